//! Runs argv calls in warm containers.
