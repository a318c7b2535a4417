//! One agent at work: a model, its tools, and the limits on both.

pub mod approval;
pub mod budget;
mod session;
mod stall;
pub mod tools;

pub use session::{End, Extra, Session, Supervision};
