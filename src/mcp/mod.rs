//! The Model Context Protocol, both ways: our tools for another agent, and other servers' tools for ours.

mod client;
mod server;

pub use client::{PREFIX, Servers};
pub use server::serve;
