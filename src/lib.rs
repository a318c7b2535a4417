//! The `harness` program, as a library for its own tests and benchmarks. Its interface is the command line.

pub mod agent;
pub mod browser;
pub mod cli;
mod daemon;
pub mod events;
mod mcp;
pub mod model;
pub mod picture;
pub mod policies;
mod prompts;
pub mod run;
mod task;
mod terminal;
mod text;
pub mod views;
