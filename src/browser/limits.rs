//! Bounds on steps, and on everything that the browser sends.

use std::time::Duration;

pub const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// A dev server compiles the app during the first load.
pub const LOAD_TIMEOUT: Duration = Duration::from_secs(15);
pub const MAX_TIMEOUT_MS: u64 = 60_000;
/// How long past its step's deadline the page may take to answer, before it counts as hung.
pub const ANSWER_GRACE: Duration = Duration::from_secs(5);
/// Covers a cold container on a busy machine.
pub const LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);
pub const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this, a new context is cheaper than waiting for the page to leave.
pub const RESET_TIMEOUT: Duration = Duration::from_secs(2);
/// A request older than this is taken for a long poll or a stream, and no step waits for it.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
/// Chromium holds back our commands once it starts a navigation. This covers the gap after the page asks for one.
pub const LEAVE_PATIENCE: Duration = Duration::from_millis(500);

/// Room for the largest screenshot as base64.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A browser with this many commands unread has stopped reading.
pub const MAX_QUEUED_COMMANDS: usize = 4096;
pub const MAX_TRACKED_REQUESTS: usize = 1000;
/// Entries in each list of a report.
pub const MAX_ENTRIES: usize = 20;
pub const MAX_ENTRY_CHARS: usize = 500;
/// A failure's message, or the value of `evaluate`.
pub const MAX_RESULT_CHARS: usize = 4000;
/// About 3,000 tokens.
pub const MAX_OUTLINE_CHARS: usize = 12_000;
/// The API takes smaller pictures once a request holds more than 20.
pub const MAX_SCREENSHOTS: usize = 10;
/// A taller picture is unreadable once it is scaled for a model.
pub const MAX_SCREENSHOT_SIDE: u64 = 8000;

pub const VIEWPORT: (u64, u64) = (1280, 720);
pub const VIEWPORT_SIDES: std::ops::RangeInclusive<u64> = 100..=4000;

/// Text from the browser, cut to `limit` characters and free of terminal control sequences.
pub fn clip(text: &str, limit: usize) -> String {
    let mut rest = text.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c });
    let mut clipped: String = rest.by_ref().take(limit).collect();
    if rest.next().is_some() {
        clipped.push('…');
    }
    clipped
}

/// Like [`clip`], on one line, so that a page cannot forge a line of the report.
pub fn clip_line(text: &str) -> String {
    clip(text, MAX_ENTRY_CHARS).replace('\n', " ")
}
