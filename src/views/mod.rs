//! The readers of the event stream.

pub mod lines;
pub mod live;
pub mod log;
pub mod notify;
pub mod report;
pub mod status;
pub mod stderr;
pub mod telemetry;
