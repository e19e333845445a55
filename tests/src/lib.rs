//! Starts throwaway Kubernetes clusters and the real `podhold` against them.
//!
//! Every function panics on failure, with the cause. Nothing here reads the user's kubeconfig.

mod backend;
mod chart;
mod cluster;
pub mod faults;
mod http;
pub mod log_root;
pub mod manual;
pub mod metrics;
mod node;
mod owners;
mod parallel;
mod played_exec;
mod played_karpenter;
mod played_node;
mod podhold;
pub mod pods;
mod process;
pub mod proxy;
mod registry;
mod relay;
pub mod shipper;
mod test_env;
mod tools;
mod wait;
pub mod workload;

pub use backend::Backend;
pub use cluster::{Cluster, free_port};
pub use http::{Api, Http, HttpResponse};
pub use manual::blocks;
pub use node::{NODE, NODE_ADDRESS, Node, has_root};
pub use owners::PlayedOwner;
pub use parallel::in_parallel;
pub use played_exec::PlayedExec;
pub use played_karpenter::{DO_NOT_DISRUPT, PlayedKarpenter, blocks_disruption_until};
pub use played_node::PlayedNode;
pub use podhold::{Daemon, binary, podhold};
pub use process::{Process, RunOutput, Workspace, run};
pub use registry::{Registry, RegistryState};
pub use relay::Relay;
pub use serde_json::{Value, json};
pub use test_env::TestEnv;
pub use tools::{
    debian_packages, locate, repository, require_programs, say, shippers, yaml, yaml_documents,
};
pub use wait::{now, seconds_of, timestamp, until, until_within};
