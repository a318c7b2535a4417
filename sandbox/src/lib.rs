//! Runs argv calls in warm containers, each with the grants of its own rule and no others.
//!
//! A [`Policy`] turns a [`Call`] into a [`Permit`], and a [`Sandbox`] takes the permit and runs it. Everything inside a
//! cell is untrusted, the guest's frames included; the policy, the user and the engine are trusted.
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod audit;
mod call;
mod capture;
mod cell;
mod diagnosis;
pub mod disk;
mod egress;
pub mod engine;
mod error;
mod files;
mod furniture;
mod host;
mod host_call;
pub mod journal;
pub mod link;
mod machine;
pub mod policy;
mod pool;
mod ports;
mod process;
pub mod project;
mod routes;
mod sandbox;
mod scrutiny;
pub mod state;
mod watchers;
pub mod wire;

pub use call::{Call, quote};
pub use capture::{Capture, Outcome};
pub use error::Error;
pub use files::{FileResult, MAX_FILE_BYTES};
pub use host::HostEnv;
pub use machine::{Machine, Recipe};
pub use policy::{Decision, Denial, Permit, Policy, Question};
pub use ports::{Listening, Localhost};
pub use process::{Cause, Ending, Handle, Output, Process};
pub use project::Placement;
pub use sandbox::Sandbox;
pub use scrutiny::Caller;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
