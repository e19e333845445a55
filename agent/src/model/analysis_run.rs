//! The little that podhold reads of an Argo Rollouts AnalysisRun.

use std::collections::BTreeMap;

pub const ANALYSIS_RUN_API_VERSION: &str = "argoproj.io/v1alpha1";

/// Seconds, by the name of the field.
pub type TtlStrategy = BTreeMap<&'static str, i32>;

pub struct AnalysisRun {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// Each name with its value.
    pub args: Vec<(String, Option<String>)>,
    pub has_ttl_strategy: bool,
}

impl std::fmt::Display for AnalysisRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
