//! The caps on money, tokens and time. A request's worst case is set aside before it is sent, so no number of sessions
//! can pass a cap.

use crate::model::{Price, Usage};
use parking_lot::Mutex;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

/// A reply with less room than this could not finish a thought.
const LEAST_OUTPUT: u64 = 2000;
/// With room for fewer requests than this, it is time to wrap up.
const WRAP_UP_REQUESTS: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    pub cost_usd: Option<f64>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    cost_usd: f64,
    tokens: f64,
}

pub struct Budget {
    caps: Caps,
    started: Instant,
    /// What is spent, and what is set aside for requests on their way.
    amounts: Mutex<(Amount, Amount)>,
    released: Notify,
}

/// Room for one request.
pub struct Reservation<'a> {
    budget: &'a Budget,
    amount: Amount,
    /// The longest reply that there is room for.
    pub output: u64,
    /// Why this is one of the last requests.
    pub running_out: Option<String>,
}

impl Amount {
    fn of(usage: Usage, price: Option<Price>) -> Amount {
        Amount { cost_usd: price.map_or(0.0, |price| price.cost(&usage)), tokens: usage.total() as f64 }
    }

    fn plus(self, times: f64, other: Amount) -> Amount {
        Amount { cost_usd: self.cost_usd + times * other.cost_usd, tokens: self.tokens + times * other.tokens }
    }
}

impl Budget {
    pub fn new(caps: Caps) -> Budget {
        Budget { caps, started: Instant::now(), amounts: Mutex::default(), released: Notify::new() }
    }

    /// Returns the cost.
    pub fn spend(&self, usage: Usage, price: Option<Price>) -> f64 {
        let ((spent, _), amount) = (&mut *self.amounts.lock(), Amount::of(usage, price));
        *spent = spent.plus(1.0, amount);
        amount.cost_usd
    }

    /// Completes when the time is up, with the reason to give.
    pub async fn time_up(&self) -> String {
        let Some(time) = self.caps.time else { return std::future::pending().await };
        tokio::time::sleep(time.saturating_sub(self.started.elapsed())).await;
        format!("the time limit of {} is reached (--max-time)", crate::text::duration(time.as_secs()))
    }

    /// Waits while other requests hold the room. The error says which cap leaves none.
    pub async fn reserve(&self, worst: Usage, price: Option<Price>) -> Result<Reservation<'_>, String> {
        let with = |output| Amount::of(Usage { output, ..worst }, price);
        let least = with(worst.output.min(LEAST_OUTPUT));
        loop {
            let released = self.released.notified();
            {
                let (spent, held) = &mut *self.amounts.lock();
                self.passed_by(spent.plus(1.0, least)).map_or(Ok(()), Err)?;
                let taken = spent.plus(1.0, *held);
                // A shorter reply is accepted only when no room will come back.
                let shortest = if held.tokens > 0.0 { worst.output } else { worst.output.min(LEAST_OUTPUT) };
                let lengths = std::iter::successors(Some(worst.output), |&output| {
                    (output > shortest).then(|| (output * 3 / 4).max(shortest))
                });
                if let Some(output) =
                    lengths.into_iter().find(|output| self.passed_by(taken.plus(1.0, with(*output))).is_none())
                {
                    *held = held.plus(1.0, with(output));
                    let is_late = self
                        .caps
                        .time
                        .is_some_and(|time| self.started.elapsed() > time - (time / 20).min(Duration::from_secs(180)));
                    let running_out = self
                        .passed_by(spent.plus(WRAP_UP_REQUESTS, least))
                        .or(is_late.then(|| "time is nearly up".into()));
                    return Ok(Reservation { budget: self, amount: with(output), output, running_out });
                }
            }
            released.await;
        }
    }

    fn passed_by(&self, amount: Amount) -> Option<String> {
        let cost = self.caps.cost_usd.filter(|cap| amount.cost_usd > *cap);
        let tokens = self.caps.tokens.filter(|cap| amount.tokens > *cap as f64);
        cost.map(|cap| format!("the budget of ${cap:.2} has no room for another request (--max-cost)"))
            .or(tokens.map(|cap| format!("the budget of {cap} tokens has no room for another request (--max-tokens)")))
    }
}

impl Reservation<'_> {
    /// Why another attempt at the request cannot be afforded, now that failed ones have been billed.
    pub fn overdrawn(&self) -> Option<String> {
        let (spent, held) = *self.budget.amounts.lock();
        self.budget.passed_by(spent.plus(1.0, held))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let (_, held) = &mut *self.budget.amounts.lock();
        *held = Some(held.plus(-1.0, self.amount)).filter(|left| left.tokens > 0.0).unwrap_or_default();
        self.budget.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    const PRICE: Option<Price> =
        Some(Price { input: 1.0, output: 10.0, cache_read: 0.0, cache_write: 0.0, long_prompt: None });
    const WORST: Usage = Usage { input: 100_000, output: 50_000, cache_read: 0, cache_write: 0 };

    #[test]
    fn requests_on_their_way_count_against_the_cap() {
        let budget = Budget::new(Caps { cost_usd: Some(1.0), ..Caps::default() });
        let reserve = || budget.reserve(WORST, PRICE).now_or_never();
        let first = reserve().unwrap().unwrap();
        assert_eq!(first.output, 50_000);
        assert!(reserve().is_none(), "a second request waits");
        budget.spend(WORST, PRICE);
        drop(first);
        assert!((2000..=30_000).contains(&reserve().unwrap().unwrap().output), "the last has a shorter reply");
        budget.spend(Usage { input: 300_000, ..Usage::default() }, PRICE);
        assert!(reserve().unwrap().is_err_and(|why| why.contains("--max-cost")));
    }
}
