//! What each key of the configuration means, and which values it takes.

use std::collections::BTreeMap;

use super::{
    parse_checkpoint::checkpoint,
    parse_match::{check_order, matcher, warn_of_empty_keys},
    record_format::RecordFormat,
    schema::{CauseSettings, Config, ConsumerSpec, Feature, HoldSettings, PendingSettings, Rule, TtlSettings},
    yaml::{self, ConfigError, YamlFields, YamlValue},
};
use crate::model::{
    duration, labels,
    pending::{Cause, PendingAction},
    state::{Consumer, MAX_CONSUMER_NAME, MAX_CONSUMERS, is_consumer_name},
    text::{parse_variant, quoted, sanitize},
};

const MAX_RULES: usize = 256;
const MAX_REMOVALS: usize = 100_000;

impl Config {
    /// Gives the configuration with its warnings, or every error.
    pub fn parse(text: &str) -> Result<(Self, Vec<ConfigError>), Vec<ConfigError>> {
        yaml::read(text, document)
    }
}

pub(super) fn document(root: &YamlValue) -> Config {
    let mut config = Config::default();
    root.fields(|fields| {
        fields.parse("version", |text| match text {
            "1" => Ok(()),
            _ => Err(format!("this podhold reads version 1, not {}", quoted(text))),
        });
        if let Some(value) = fields.get("consumers") {
            config.consumers = consumers(&value);
        }
        if let Some(value) = fields.get("hold") {
            config.hold = rules(&value, |fields| hold(fields, &config), |_| false, Some("StatefulSet"));
        }
        if let Some(value) = fields.get("ttl") {
            config.ttl = rules(&value, ttl, TtlSettings::can_remove, None);
        }
        if let Some(value) = fields.get("pending") {
            config.pending = rules(&value, pending, PendingSettings::can_remove, None);
        }
        if let Some(value) = fields.get("annotations") {
            value.fields(|fields| {
                if let Some(allow) = fields.get("allow") {
                    config.annotations.allow = allow.parse_items(parse_variant::<Feature>);
                }
                let section = fields.get("match");
                if config.annotations.allow.iter().any(|feature| *feature != Feature::Hold) {
                    section.iter().for_each(warn_of_empty_keys);
                }
                config.annotations.matcher = matcher(section, false);
            });
        }
        config.analysis_runs = fields.parse("analysisRuns", boolean).unwrap_or(false);
        if let Some(value) = fields.get("limits") {
            let limits = &mut config.limits;
            value.fields(|fields| {
                limits.max_hold = fields.parse("maxHold", duration::parse).unwrap_or(limits.max_hold);
                limits.max_kept_bytes = fields.parse("maxKeptBytes", bytes).unwrap_or(limits.max_kept_bytes);
                limits.removals_per_minute =
                    fields.parse("removalsPerMinute", removals).unwrap_or(limits.removals_per_minute);
            });
        }
    });
    config
}

fn consumers(section: &YamlValue) -> BTreeMap<Consumer, ConsumerSpec> {
    let entries = section.entries();
    if entries.len() > MAX_CONSUMERS {
        section.reject(format!("{} consumers; at most {MAX_CONSUMERS} are allowed", entries.len()));
    }
    let read = |(name, value): (&str, YamlValue)| {
        if !is_consumer_name(name) {
            value.reject(format!(
                "a consumer's name is at most {MAX_CONSUMER_NAME} letters and digits, with '-', '_' or '.' between them"
            ));
        }
        let spec = value.fields(consumer);
        if spec.label.is_some() && spec.record_format.is_some() {
            value.reject("a consumer has either a label or a recordFormat");
        }
        if spec.checkpoint.is_some() && (spec.label.is_some() || spec.record_format.is_some()) {
            value.reject("a consumer with a checkpoint has no label and no recordFormat");
        }
        (name.into(), spec)
    };
    entries.into_iter().map(read).collect()
}

fn consumer(fields: &mut YamlFields) -> ConsumerSpec {
    ConsumerSpec {
        token_file: fields.parse("tokenFile", not_empty).map(Into::into),
        record_format: fields.get("recordFormat").and_then(|value| RecordFormat::read(&value)),
        checkpoint: fields.get("checkpoint").and_then(|value| checkpoint(&value)),
        label: fields.parse("label", label),
        success_only: fields.parse("successOnly", boolean).unwrap_or(false),
    }
}

fn rules<T: Default + PartialEq>(
    section: &YamlValue,
    settings: impl Fn(&mut YamlFields) -> T,
    can_remove: fn(&T) -> bool,
    only_if_named: Option<&str>,
) -> Vec<Rule<T>> {
    let errors_before = section.error_count();
    let items = section.items();
    if items.len() > MAX_RULES {
        section.reject(format!("{} rules; at most {MAX_RULES} are allowed", items.len()));
    }
    let read = |item: &YamlValue| {
        if item.is_null() {
            item.reject("an empty rule would match every pod; write {} if that is meant");
        }
        let rule = item.fields(|fields| {
            // In Helm values too, a rule is called as the agent will call it.
            let place = item.path().trim_start_matches("config.");
            let name = fields.parse("name", not_empty).map_or_else(|| place.to_owned(), |name| sanitize(&name, 63));
            let (section, skip) = (fields.get_even_if_empty("match"), fields.parse("skip", boolean).unwrap_or(false));
            let settings = settings(fields);
            Rule { name, matcher: matcher(section, can_remove(&settings)), skip, settings }
        });
        if rule.skip && rule.settings != T::default() {
            item.reject("a rule with skip: true takes only name and match");
        }
        rule
    };
    let rules: Vec<_> = items.iter().map(read).collect();
    // A rule with an error may match more than was meant.
    if section.error_count() == errors_before {
        for (at, item) in items.iter().enumerate() {
            check_order(item, &rules[at], &rules[..at], can_remove, only_if_named);
        }
    }
    rules
}

fn hold(fields: &mut YamlFields, config: &Config) -> HoldSettings {
    let known = |name: &str| config.consumer(name).map(|(name, _)| name.clone());
    HoldSettings {
        wait_for: fields.get("waitFor").map(|list| list.parse_items(known)),
        delay: fields.parse("delay", duration::parse),
        ack_timeout: fields.parse("ackTimeout", duration::parse),
        keep_logs: fields.parse("keepLogs", boolean).unwrap_or(false),
    }
}

fn ttl(fields: &mut YamlFields) -> TtlSettings {
    let [after_completion, after_success, after_failure, after_missed_ack] =
        ["afterCompletion", "afterSuccess", "afterFailure", "afterMissedAck"]
            .map(|key| fields.parse(key, duration::parse_timeout));
    TtlSettings { after_completion, after_success, after_failure, after_missed_ack, dry_run: dry_run(fields) }
}

fn pending(fields: &mut YamlFields) -> PendingSettings {
    let general = cause_settings(fields);
    let read = |(name, value): (&str, YamlValue)| {
        let cause = parse_variant::<Cause>(name).map_err(|message| value.reject(message)).ok()?;
        Some((cause, value.fields(cause_settings)))
    };
    let causes = fields.get("causes").map(|causes| causes.entries().into_iter().filter_map(read).collect());
    PendingSettings { general, causes: causes.unwrap_or_default(), dry_run: dry_run(fields) }
}

fn dry_run(fields: &mut YamlFields) -> bool {
    // A template's empty variable must not turn a trial into the real thing.
    fields.get_even_if_empty("dryRun").and_then(|value| value.parse(boolean)).unwrap_or(false)
}

fn cause_settings(fields: &mut YamlFields) -> CauseSettings {
    CauseSettings {
        timeout: fields.parse("timeout", duration::parse_timeout),
        action: fields.parse("action", parse_variant::<PendingAction>),
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("expected true or false, found {}", quoted(text))),
    }
}

fn label(text: &str) -> Result<(String, Option<String>), String> {
    let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value)));
    Ok((labels::key(key)?, value.map(labels::value).transpose()?))
}

fn removals(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| *count <= MAX_REMOVALS);
    count.ok_or_else(|| format!("expected a whole number from 0 to {MAX_REMOVALS}, found {}", quoted(text)))
}

fn bytes(text: &str) -> Result<u64, String> {
    let units = [
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
        ("k", 1_000),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("", 1),
    ];
    let size =
        units.into_iter().find_map(|(suffix, unit)| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(unit));
    size.ok_or_else(|| format!("{} is not a size; write it like 512Mi or 2Gi", quoted(text)))
}

fn not_empty(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("must not be empty".into()) } else { Ok(text.to_owned()) }
}

#[cfg(test)]
mod tests;
