//! Reads the configuration from its own file, or from files of Helm values, which are laid over the chart's own.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use strum::VariantArray;

use super::document::{Document, Parsed, RULE_KEYS, SETTINGS};
use super::rule::{Feature, Rule};
use super::{schema::Config, validate::validate, yaml::key_path};
use crate::pod::{ANNOTATION, FromText, parse_variant, sanitize};

/// `config` in the chart's values.yaml. A test compares the two, and the keys below.
pub const CHART_DEFAULTS: &str = "{
  hold: [
    {name: batch, match: {ownerKinds: [Job, Workflow, TaskRun, EphemeralRunner.actions.github.com]}, waitFor: [log-shippers]},
    {name: airflow, match: {labelSelector: kubernetes_executor=True}, waitFor: [log-shippers]},
    {name: spark, match: {labelSelector: 'spark-role=executor,!sparkoperator.k8s.io/connect-name'}, waitFor: [log-shippers]},
    {name: others, delay: 0s}
  ],
  pending: [{timeout: 5m}]
}";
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
    pub fn parse(text: &str) -> Parsed<Self> {
        Document::read(&[text], read_config)
    }

    pub fn parse_values(files: &[&str]) -> Parsed<Self> {
        let (chart, _) = Self::parse(CHART_DEFAULTS)?;
        Document::read(files, |document, root| {
            let mut values: BTreeMap<String, Value> = document.deserialize(root);
            let given = values.remove("config").unwrap_or(json!({}));
            if given.is_null() {
                document.reject(
                    "config",
                    "it is empty; leave it out to keep the chart's rules",
                );
                return chart;
            }
            let dry_run = values.remove("dryRun").filter(|value| !value.is_null());
            match dry_run.map(|value| bool::from_text(value.as_str().unwrap_or_default())) {
                Some(Ok(true)) => document.warn(
                    "dryRun",
                    "with it podhold only logs what it would do; a plan shows what it does without",
                ),
                Some(Err(why)) => document.reject("dryRun", &why),
                Some(Ok(false)) | None => {}
            }
            for key in values
                .keys()
                .map(String::as_str)
                .filter(|key| !OTHER_VALUES.contains(key) && !HEADINGS.contains(key))
            {
                document.reject(
                    &key_path("", key),
                    "podhold's chart has no such value; the rules go under config",
                );
            }
            document.base = "config";
            let config = read_config(document, given);
            check_for_chart(document, &config);
            // Helm takes a null as a wish to remove the chart's value.
            let hold = if document.shape("hold").is_none() {
                chart.hold
            } else {
                config.hold
            };
            let pending = if document.shape("pending").is_none() {
                chart.pending
            } else {
                config.pending
            };
            Self {
                hold,
                pending,
                ..config
            }
        })
    }
}

fn check_for_chart(document: &mut Document, config: &Config) {
    for list in Feature::VARIANTS.iter().map(|list| list.into_str()) {
        if document.replaces_list(list) {
            document.warn(
                list,
                "it replaces the list of an earlier file, since Helm does not merge lists",
            );
        }
    }
    for (name, _) in config
        .consumers
        .iter()
        .filter(|(_, spec)| spec.calls_the_hook() && !spec.has_credentials())
    {
        let path = key_path("consumers", name);
        if !document.has_errors_under(&path) {
            document.reject(
                &path,
                "it needs a serviceAccount or a tokenFile: under the chart, no call comes from loopback",
            );
        }
    }
}

fn read_config(document: &mut Document, mut root: Value) -> Config {
    prepare(document, "", ["", ""], &mut root);
    let mut config: Config = document.deserialize(root);
    name_rules(&mut config.hold, Feature::Hold);
    name_rules(&mut config.ttl, Feature::Ttl);
    name_rules(&mut config.pending, Feature::Pending);
    validate(document, &config);
    config
}

/// Brings the sections into the form that serde reads.
/// The keys are the value's own and its parent's; `-` is a list's item.
fn prepare(document: &mut Document, path: &str, [parent, key]: [&str; 2], value: &mut Value) {
    let is_rule = key == "-" && parse_variant::<Feature>(parent).is_ok();
    let is_named = key != "-" && matches!(parent, "consumers" | "causes");
    let is_section = is_rule
        || is_named
        || matches!(key, "" | "match" | "annotations" | "limits" | "checkpoint");
    // serde would take a list for a section's values in their order.
    if is_section && !value.is_object() && !value.is_null() {
        document.reject(path, "expected keys with values");
        *value = json!({});
    }
    if (is_rule || is_named) && value.is_null() {
        *value = json!({});
    }
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                prepare(document, &format!("{path}[{index}]"), [key, "-"], item);
            }
        }
        Value::Object(entries) => {
            for (name, entry) in entries.iter_mut() {
                prepare(
                    document,
                    &key_path(path, name),
                    [if is_named { "*" } else { key }, name],
                    entry,
                );
            }
            if is_rule {
                let (own, settings) = std::mem::take(entries)
                    .into_iter()
                    .partition(|(key, _)| RULE_KEYS.contains(&&**key));
                *entries = own;
                entries.insert(SETTINGS.into(), Value::Object(settings));
            }
        }
        _ => {}
    }
}

/// A rule that is called [`ANNOTATION`] could not be told from a pod's annotations.
fn name_rules<T: Default>(rules: &mut [Rule<T>], list: Feature) {
    for (index, rule) in rules.iter_mut().enumerate() {
        rule.name = if rule.name.is_empty() || rule.name == ANNOTATION {
            format!("{}[{index}]", list.into_str())
        } else {
            sanitize(&rule.name, 63)
        };
    }
}

#[cfg(test)]
mod tests;
