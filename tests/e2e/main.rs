//! End-to-end tests of the real binary, grouped by what they need.

mod api;
mod chart;
mod node;
mod repository;

pub const WAIT_FOR_A: &str = "consumers: {a: , b: }\nhold: [{waitFor: [a], ackTimeout: 10m}]";
pub const WAIT_FOR_BOTH: &str = "consumers: {a: , b: }\nhold: [{waitFor: [a, b], ackTimeout: 10m}]";
