//! A tab that runs batches of steps, and outlives crashes of its page and of the browser.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    chromium::Browser,
    connection::text,
    limits::{
        ANSWER_GRACE, MAX_OUTLINE_CHARS, MAX_RESULT_CHARS, MAX_SCREENSHOTS, RESET_TIMEOUT, STEP_TIMEOUT, clip,
        clip_line,
    },
    observed::Traffic,
    page::{Fault, Page},
    perform::{Output, perform},
    report::{Detail, Failure, Report, StepResult},
    screenshot::{Extent, capture},
    step::{Action, Step},
};

const HUNG: &str = "the page stopped responding, as it does when a script is in an endless loop";

/// A page with cookies and storage of its own, which last from one `run` to the next.
pub struct Tab {
    browser: Browser,
    page: Option<Page>,
    /// Why there is no page, until a report has told of the restart.
    loss: Option<String>,
}

/// How a piece of work on the page ended badly.
enum Stop {
    Failed(String),
    /// The page cannot be used again.
    Lost(String),
}

impl Tab {
    pub(super) fn new(browser: Browser, page: Page) -> Self {
        Self { browser, page: Some(page), loss: None }
    }

    /// Runs steps up to the first that fails. A crash is a failure; `Err` means that Chromium cannot be started.
    pub async fn run(&mut self, steps: &[Step], detail: Detail) -> anyhow::Result<Report> {
        let mut report = Report::default();
        if let Some(crash) = self.page.as_ref().and_then(Page::crash) {
            (self.page, self.loss) = (None, Some(crash.to_string()));
        }
        let page = match &mut self.page {
            Some(page) => page,
            none => none.insert(self.browser.page().await?),
        };
        if let Some(loss) = self.loss.take() {
            report.notes.push(format!("{loss}; the tab was restarted, blank and with no cookies or storage"));
        }
        page.set_traffic(match detail {
            Detail::Full => Traffic::Uncached,
            // On a blank tab, the first step has no request to wait for.
            Detail::Verdict if page.require_document().is_err() && !steps.iter().skip(1).any(Step::settles) => {
                Traffic::Unwatched
            }
            Detail::Verdict | Detail::Evidence => Traffic::Watched,
        });

        let mut stop = None;
        for (number, step) in (1..).zip(steps) {
            stop = run_step(page, step, self.browser.root(), detail, &mut report).await.err();
            if let Some(Stop::Failed(message) | Stop::Lost(message)) = &stop {
                let message = clip(message, MAX_RESULT_CHARS).replace('\n', " ");
                report.failure = Some(Failure { step: number, message });
                report.not_run = steps.len() - number;
                break;
            }
        }
        if !matches!(stop, Some(Stop::Lost(_))) {
            stop = describe_page(page, detail, &mut report).await.err();
            if let Some(Stop::Failed(message) | Stop::Lost(message)) = &stop {
                report.notes.push(format!("after the last step, {}", clip_line(message)));
            }
        }
        (report.url, report.events) = page.update(|seen| (seen.url.clone(), std::mem::take(&mut seen.events)));
        if let Some(Stop::Lost(loss)) = stop {
            (self.page, self.loss) = (None, Some(loss));
        }
        Ok(report)
    }

    /// Makes the tab as good as new: blank, with no cookies, storage, service workers, history or popups, and the
    /// default viewport. The HTTP cache may be kept. It cannot fail: a page that resists is replaced at the next `run`.
    pub async fn reset(&mut self) {
        // Taken out first, so that a reset that is cancelled halfway leaves no half-clean page.
        if let Some(mut page) = self.page.take() {
            match timeout(RESET_TIMEOUT, page.scrub()).await {
                Ok(Ok(())) => self.page = Some(page),
                _ => self.loss = page.crash().map(|crash| crash.to_string()),
            }
        }
    }
}

async fn run_step(page: &mut Page, step: &Step, root: &str, detail: Detail, report: &mut Report) -> Result<(), Stop> {
    let mut result = StepResult { step: clip_line(&step.to_string()), output: None };
    let outcome = match step.action() {
        Action::Screenshot(_) if detail == Detail::Verdict => Ok(Output::Text("skipped".into())),
        Action::Screenshot(_) if report.screenshots.len() >= MAX_SCREENSHOTS => {
            Ok(Output::Text(format!("skipped: one call takes at most {MAX_SCREENSHOTS} screenshots")))
        }
        _ => {
            let deadline = Instant::now() + step.timeout();
            let outcome = timeout_at(deadline + ANSWER_GRACE, perform(page, step, root, deadline)).await;
            judge(page, outcome.ok())
        }
    };
    let outcome = outcome.map(|output| match output {
        Output::Nothing => {}
        Output::Text(output) => result.output = Some(clip(&output, MAX_RESULT_CHARS)),
        Output::Picture(picture) => report.screenshots.push(picture),
    });
    report.steps.push(result);
    outcome
}

/// Adds the outline and the final screenshot, as far as `detail` asks for them.
async fn describe_page(page: &Page, detail: Detail, report: &mut Report) -> Result<(), Stop> {
    let wants_outline = detail == Detail::Full || report.failure.is_some();
    if page.require_document().is_err() || (detail == Detail::Verdict && !wants_outline) {
        return Ok(());
    }
    let work = async {
        if report.failure.is_none() {
            page.settle(Instant::now() + STEP_TIMEOUT).await?;
        }
        if wants_outline {
            let outline = page.ask("outline", &json!({"limit": MAX_OUTLINE_CHARS - 200}), Instant::now()).await?;
            report.outline = Some(clip(text(&outline), MAX_OUTLINE_CHARS));
        }
        if detail == Detail::Evidence {
            report.screenshots.push(capture(page, Extent::Viewport).await?);
        }
        Ok(())
    };
    const LIMIT: Duration = STEP_TIMEOUT.saturating_add(ANSWER_GRACE);
    judge(page, timeout(LIMIT, work).await.ok())
}

/// `outcome` is `None` when the browser gave no answer in time.
fn judge<T>(page: &Page, outcome: Option<Result<T, Fault>>) -> Result<T, Stop> {
    match (outcome, page.crash()) {
        (Some(Ok(done)), _) => Ok(done),
        (_, Some(crash)) => Err(Stop::Lost(crash.to_string())),
        (Some(Err(fault)), None) => Err(Stop::Failed(fault.to_string())),
        (None, None) => match page.read(|seen| seen.destination.clone()) {
            Some(url) => {
                page.tell("Page.stopLoading", json!({}));
                Err(Stop::Failed(format!("the server did not answer {url}")))
            }
            None => Err(Stop::Lost(HUNG.into())),
        },
    }
}
