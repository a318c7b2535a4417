//! The `harness` program: the two-agent loop and the commands around it, on top of the `sandbox` crate.

pub mod browser;
pub mod model;
pub mod picture;
