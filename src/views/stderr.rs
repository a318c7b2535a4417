//! What harness says for itself, on standard error.

use indicatif::ProgressBar;
use std::io::Write;
use std::sync::OnceLock;
use std::time::Duration;

pub fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "harness: {}", crate::text::line(message, 4000));
}

/// Shows an image's build: on one moving line, or else by its steps.
pub fn image_progress() -> impl Fn(&str) + Send + Sync {
    let spinner = OnceLock::new();
    move |line| {
        let spinner = spinner.get_or_init(|| {
            complain(line);
            let spinner = ProgressBar::new_spinner();
            spinner.enable_steady_tick(Duration::from_millis(200));
            spinner
        });
        if spinner.is_hidden() && line.to_lowercase().starts_with("step ") {
            complain(&crate::text::line(line, 100));
        }
        spinner.set_message(crate::text::line(line, 70));
    }
}
