//! Checks, and the fresh checkouts that they run in. `pass_feature`, the gate and `verify` all go through here.

mod check;
mod kept;
mod prover;
mod stand;

pub use check::{Check, Trial};
pub use prover::{Lease, Prover, Provers, Until};
pub use stand::Stand;
