//! The `harness` program, as a library for its own tests and benchmarks. Its interface is the command line.
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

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

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
