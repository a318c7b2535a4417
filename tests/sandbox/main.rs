//! The sandbox's promises, on a real engine, through the built program. Each denial stands beside its control.
#![allow(clippy::unwrap_used, reason = "clippy exempts tests, but not their helpers")]

mod approvals;
mod cells;
mod egress;
mod engines;
#[path = "../support/fixture.rs"]
mod fixture;
mod git;
mod hidden;
#[path = "../support/mcp.rs"]
mod mcp;
mod protected;
mod registries;
mod stress;
#[path = "../support/terminal.rs"]
mod terminal;
mod tools;
#[path = "../support/web.rs"]
mod web;
mod wrapper;
mod writing;

use fixture::*;
use mcp::{Mcp, refused};
use serde_json::json;
use web::{Authority, Web, page};

const WRITE: &[&str] = &["--allow-write"];
