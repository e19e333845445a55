//! The configuration in a file of Helm values, which is laid over the chart's own.

use super::{
    parse::{boolean, document},
    schema::Config,
    yaml::{self, ConfigError, YamlValue},
};

/// `config` in the chart's values.yaml. A test compares the two, and the keys below.
const CHART_DEFAULTS: &str =
    "{hold: [{name: batch, match: {ownerKinds: [Job, Workflow, TaskRun]}, delay: 90s}], pending: [{timeout: 5m}]}";
/// A file with any other key is not for this chart, and would pass for one that changes nothing.
const OTHER_VALUES: &[&str] = &[
    "admissionPolicy",
    "agent",
    "commonLabels",
    "configCheck",
    "enabled",
    "extraEnv",
    "global",
    "holdAtCreation",
    "image",
    "imagePullSecrets",
    "logFormat",
    "logLevel",
    "monitoring",
    "priorityQuota",
    "sweeper",
    "tokens",
];
/// The first line of what `helm get values` prints.
const HEADINGS: &[&str] = &["USER-SUPPLIED VALUES", "COMPUTED VALUES"];

impl Config {
    /// Gives the configuration with its warnings, or every error.
    pub fn parse_values(text: &str) -> Result<(Self, Vec<ConfigError>), Vec<ConfigError>> {
        let (mut config, _) = Self::parse(CHART_DEFAULTS)?;
        yaml::read(text, |root| {
            for (key, value) in root.entries() {
                match key {
                    "config" if value.is_null() => value.reject("it is empty; leave it out to keep the chart's rules"),
                    "config" => config = lay_over(config, &value),
                    "dryRun" if !value.is_null() && value.parse(boolean) == Some(true) => {
                        value.warn("with it podhold only logs what it would do; a plan shows what it does without");
                    }
                    _ if key == "dryRun" || OTHER_VALUES.contains(&key) || HEADINGS.contains(&key) => {}
                    _ => value.reject("podhold's chart has no such value; the rules go under config"),
                }
            }
            config
        })
    }
}

fn lay_over(chart: Config, given: &YamlValue) -> Config {
    let config = document(given);
    // Helm takes a null as a wish to remove the chart's value.
    let inherits = |key| given.is_map() && given.entries().iter().all(|(found, _)| *found != key);
    Config {
        hold: if inherits("hold") { chart.hold } else { config.hold },
        pending: if inherits("pending") { chart.pending } else { config.pending },
        ..config
    }
}
