//! End-to-end tests: the real binary against a real cluster. Modules named `node_*` use the real kubelet.

mod analysis_runs;
mod chart;
mod chart_values;
mod checkpoints;
mod clocks;
mod commands;
mod configuration;
mod container_image;
mod detaching;
mod explain;
mod faults;
mod hold_at_creation;
mod holds;
mod hook;
mod installer;
mod isolation;
mod kept_logs;
mod kubeconfigs;
mod limits;
mod log_root;
mod loops;
mod missing_acks;
mod monitoring;
mod node_argo;
mod node_causes;
mod node_check;
mod node_config_check;
mod node_getting_started;
mod node_hold_at_creation;
mod node_holds;
mod node_kept_logs;
mod node_pending;
mod node_real_shippers;
mod node_removals;
mod node_rollout;
mod node_shippers;
mod node_tekton;
mod node_uninstall;
mod odd_pods;
mod openapi;
mod overload;
mod owners;
mod pending;
mod plan;
mod records;
mod release_scripts;
mod removals;
mod samples;
mod stalls;
mod startup;
mod stored;
mod sweeper;

/// A code block of docs/examples.md, so that each case is tested with the very example that the docs give.
pub fn example(heading: &str, index: usize) -> String {
    harness::snippet("docs/examples.md", heading, index)
}

pub const WAIT_FOR_A: &str = "consumers: {a: , b: }\nhold: [{waitFor: [a], ackTimeout: 10m}]";
pub const WAIT_FOR_BOTH: &str = "consumers: {a: , b: }\nhold: [{waitFor: [a, b], ackTimeout: 10m}]";
