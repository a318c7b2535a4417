//! Sends a request until a whole reply arrives, or until trying again is pointless.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    Progress, Usage, anthropic, bounds,
    draft::Weight,
    fault::{Fault, Kind},
    openai,
    remote::Remote,
    settings::Protocol,
    stream::{CallIds, Reader, Received},
    types::OnProgress,
};

/// The time before which no conversation may send, because one of them met a rate limit.
#[derive(Default)]
pub struct Hold(Mutex<Option<Instant>>);

impl Hold {
    fn extend(&self, delay: Duration) {
        let mut until = self.0.lock();
        *until = (*until).max(Some(Instant::now() + delay));
    }

    fn remaining(&self) -> Option<Duration> {
        self.0.lock().map(|until| until.saturating_duration_since(Instant::now())).filter(|left| !left.is_zero())
    }
}

/// Reports an attempt's usage however the attempt ends, even if its future is dropped.
struct Meter<'a> {
    reader: Box<dyn Reader>,
    progress: OnProgress<'a>,
    /// Until the reply is whole: the prompt as estimated, and the longest reply.
    worst: Option<Usage>,
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let (mut usage, streamed) = (self.reader.usage(), Weight::of_bytes(self.reader.kept().bytes()).tokens);
        // Output is counted at the end of a stream, and is paid for even if that never comes.
        if let Some(worst) = self.worst.filter(|_| streamed > 0) {
            let usage = usage.get_or_insert(Usage { output: 0, ..worst });
            usage.output = usage.output.max(streamed.min(worst.output));
        }
        if let Some(usage) = usage {
            (self.progress)(Progress::Billed(usage));
        }
    }
}

/// Returns the reply with its usage, if the server gave any, or the fault at which it gave up.
pub async fn send(
    remote: &Remote,
    request: Bytes,
    worst: Usage,
    earlier_ids: &HashSet<String>,
    progress: OnProgress<'_>,
) -> Result<(Received, Option<Usage>), Fault> {
    let mut backoff = remote.timing.backoff;
    let mut doubts = 0;
    let mut give_up_at = None;
    loop {
        while let Some(delay) = remote.hold.remaining() {
            progress(Progress::Waiting { reason: "the API's rate limit".into(), delay });
            sleep(delay).await;
        }
        let mut fault = match attempt(remote, request.clone(), worst, earlier_ids, progress).await {
            Ok(reply) => return Ok(reply),
            Err(fault) => fault,
        };
        match fault.kind {
            Kind::Transient | Kind::RateLimit => {}
            Kind::Unreachable if remote.has_answered() => fault.kind = Kind::Transient,
            Kind::Unreachable | Kind::Doubtful => doubts += 1,
            _ => return Err(fault),
        }

        // Patience runs from the first failure, so that a long reply that breaks is still tried again.
        let now = Instant::now();
        let left = give_up_at.get_or_insert(now + remote.timing.patience).saturating_duration_since(now);
        if let Some(wait) = fault.retry_after.filter(|&wait| wait > left) {
            fault.detail = format!("asked to wait {:.0} s; {}", wait.as_secs_f64().ceil(), fault.detail);
            return Err(fault);
        }
        if doubts >= bounds::DOUBTFUL_ATTEMPTS || left.is_zero() {
            return Err(fault);
        }
        // Jitter keeps parallel conversations from coming back in step.
        let delay = fault.retry_after.unwrap_or_else(|| backoff.mul_f64(1.0 - fastrand::f64() / 4.0).min(left));
        backoff = (backoff * 2).min(bounds::MAX_BACKOFF);
        if fault.kind == Kind::RateLimit {
            remote.hold.extend(delay);
        }
        progress(Progress::Waiting { reason: remote.endpoint.quote(&fault.detail), delay });
        sleep(delay).await;
    }
}

async fn attempt(
    remote: &Remote,
    request: Bytes,
    worst: Usage,
    earlier_ids: &HashSet<String>,
    progress: OnProgress<'_>,
) -> Result<(Received, Option<Usage>), Fault> {
    let reader: Box<dyn Reader> = match remote.protocol {
        Protocol::Anthropic => Box::new(anthropic::MessageReader::default()),
        Protocol::OpenAi => Box::new(openai::ChunkReader::default()),
    };
    let mut meter = Meter { reader, progress, worst: Some(worst) };
    remote.attempt(request, meter.reader.as_mut(), progress).await?;
    let received = meter.reader.finish(CallIds::after(earlier_ids), progress)?;
    meter.worst = None;
    Ok((received, meter.reader.usage()))
}
