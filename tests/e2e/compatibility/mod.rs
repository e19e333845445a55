//! What a release offered keeps working, and what it stored is still read.
//!
//! `tests/releases/COMMIT/` holds what each release's own binary and chart gave. docs/testing.md says how to record one.

mod chart;
mod fixtures;
mod interface;
mod stored;
mod upgrade;
