//! Drives Chromium over its DevTools pipe, for the `browser` tool and for checks.
//!
//! Rust sends the input and follows the page's events. The `.js` files beside it run in an isolated world of the
//! page, where they find elements and wait for them. All that comes back is untrusted, and bounded in `limits`.

mod chromium;
mod connection;
mod input;
mod keys;
mod limits;
mod observed;
mod page;
mod parse;
mod perform;
mod report;
mod screenshot;
mod selector;
mod step;
mod tab;

pub use chromium::{Browser, Launcher, PROGRAMS, flags};
pub use connection::Pipe;
pub use report::{Detail, Entries, Events, Failure, Report, StepResult};
pub use step::Step;
pub use tab::Tab;

/// Steps and selectors, described for a model.
pub const STEPS_HELP: &str = include_str!("help.txt");
