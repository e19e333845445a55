//! Checks what the types cannot: limits, keys that depend on each other, empty keys, and the order of the rules.

use super::rule::{Feature, Rule, RuleMatch};
use super::shadowing::{is_contradictory, overlap, shadowing_rules};
use super::yaml::{Shape, key_path};
use super::{document::Document, schema::Config};
use crate::pod::{MAX_CONSUMER_NAME, MAX_CONSUMERS, is_consumer_name, labels, quoted};
use crate::{pending::PendingSettings, ttl::TtlSettings};

const MAX_RULES: usize = 256;
const MATCH_KEYS: [&str; 4] = [
    "namespaces",
    "excludeNamespaces",
    "labelSelector",
    "ownerKinds",
];

pub fn validate(document: &mut Document, config: &Config) {
    if config.version != "1" {
        document.reject(
            "version",
            &format!(
                "this podhold reads version 1, not {}",
                quoted(&config.version)
            ),
        );
    }
    check_consumers(document, config);
    for (index, rule) in config.hold.iter().enumerate() {
        for (at, name) in rule.settings.wait_for.iter().flatten().enumerate() {
            if let Err(why) = config.can_await(name) {
                document.reject(&format!("hold[{index}].waitFor[{at}]"), &why);
            }
        }
    }
    check_rules(document, Feature::Hold, &config.hold, |_| false);
    check_rules(document, Feature::Ttl, &config.ttl, TtlSettings::can_remove);
    check_rules(
        document,
        Feature::Pending,
        &config.pending,
        PendingSettings::can_remove,
    );
    check_match(document, "annotations.match", &config.annotations.matcher);
    if config
        .annotations
        .allow
        .iter()
        .any(|feature| *feature != Feature::Hold)
    {
        for key in blank_keys(document, "annotations.match") {
            document
                .warn(&key, "it is empty, so more pods may ask for their own removal; give a value or leave it out");
        }
    }
}

fn check_consumers(document: &mut Document, Config { consumers, .. }: &Config) {
    if consumers.len() > MAX_CONSUMERS {
        document.reject(
            "consumers",
            &format!(
                "{} consumers; at most {MAX_CONSUMERS} are allowed",
                consumers.len()
            ),
        );
    }
    for (name, spec) in consumers {
        let path = key_path("consumers", name);
        if !is_consumer_name(name) {
            let form = format!(
                "at most {MAX_CONSUMER_NAME} letters and digits, with '-', '_' or '.' between them"
            );
            document.reject(&path, &format!("a consumer's name is {form}"));
        } else if spec.checkpoint.is_some()
            && (spec.label.is_some() || spec.record_format.is_some())
        {
            document.reject(
                &path,
                "a consumer with a checkpoint has no label and no recordFormat",
            );
        } else if spec.label.is_some() && spec.record_format.is_some() {
            document.reject(&path, "a consumer has either a label or a recordFormat");
        }
        let is_account =
            |(namespace, name)| labels::is_dns_label(namespace) && labels::is_dns_name(name);
        if let Some(account) = spec
            .service_account
            .as_ref()
            .filter(|text| !text.split_once('/').is_some_and(is_account))
        {
            let message = format!(
                "{} is not a service account; write it as NAMESPACE/NAME",
                quoted(account)
            );
            document.reject(&format!("{path}.serviceAccount"), &message);
        }
        reject_if(
            document,
            &format!("{path}.tokenFile"),
            Shape::BlankText,
            "must not be empty",
        );
    }
}

fn check_rules<T: Default + PartialEq>(
    document: &mut Document,
    list: Feature,
    rules: &[Rule<T>],
    can_remove: fn(&T) -> bool,
) {
    if rules.len() > MAX_RULES {
        return document.reject(
            list.into_str(),
            &format!("{} rules; at most {MAX_RULES} are allowed", rules.len()),
        );
    }
    let path_of = |index| format!("{}[{index}]", list.into_str());
    for (index, rule) in rules.iter().enumerate() {
        let path = path_of(index);
        reject_if(
            document,
            &path,
            Shape::Null,
            "an empty rule would match every pod; write {} if that is meant",
        );
        reject_if(
            document,
            &format!("{path}.name"),
            Shape::BlankText,
            "must not be empty",
        );
        // A template's empty variable must not turn a trial into the real thing.
        if list != Feature::Hold {
            reject_if(
                document,
                &format!("{path}.dryRun"),
                Shape::Null,
                "expected true or false, found nothing",
            );
        }
        if rule.skip && rule.settings != T::default() {
            document.reject(&path, "a rule with skip: true takes only name and match");
        }
        check_match(document, &format!("{path}.match"), &rule.matcher);
        if can_remove(&rule.settings) {
            check_removing_match(document, &format!("{path}.match"));
        }
    }
    // A rule with an error may match more than was meant.
    if !document.has_errors_under(list.into_str()) {
        for (index, rule) in rules.iter().enumerate() {
            check_order(
                document,
                &path_of(index),
                list,
                (rule, &rules[..index]),
                can_remove,
            );
        }
    }
}

fn check_match(document: &mut Document, path: &str, matcher: &RuleMatch) {
    for key in ["namespaces", "ownerKinds"] {
        let message = "an empty list is ambiguous; leave the key out to match all";
        reject_if(
            document,
            &format!("{path}.{key}"),
            Shape::EmptyList,
            message,
        );
    }
    let message = "write the selector as one string, as for kubectl -l: \"app=etl,tier in (a,b)\"";
    reject_if(
        document,
        &format!("{path}.labelSelector"),
        Shape::Map,
        message,
    );
    for (key, names) in [
        ("namespaces", &matcher.namespaces),
        ("excludeNamespaces", &matcher.exclude_namespaces),
    ] {
        for (at, name) in names
            .iter()
            .enumerate()
            .filter(|(_, name)| !labels::is_dns_label(&name.replace('*', "x")))
        {
            let form = "use lower-case letters, digits, '-' and the wildcard '*'";
            document.reject(
                &format!("{path}.{key}[{at}]"),
                &format!("{} is not a namespace: {form}", quoted(name)),
            );
        }
    }
}

/// A template renders an empty variable as an empty key. That must not widen a rule that removes pods.
fn check_removing_match(document: &mut Document, path: &str) {
    for key in blank_keys(document, path) {
        document
            .reject(&key, "it is empty, which would widen a rule that removes pods; give a value or leave the key out");
    }
    if document.shape(path) == Some(Shape::Null) {
        document.warn(
            path,
            "it is empty, so this rule can remove any pod in the cluster; write match: {} if that is meant",
        );
    }
    let exclusions = format!("{path}.excludeNamespaces");
    if document.shape(&exclusions) == Some(Shape::EmptyList) {
        document.warn(
            &exclusions,
            "it is empty, so this rule spares no namespace; leave the key out if that is meant",
        );
    }
}

/// Checks that the rule gets the pods that it asks for.
fn check_order<T: Default>(
    document: &mut Document,
    path: &str,
    list: Feature,
    (rule, earlier): (&Rule<T>, &[Rule<T>]),
    can_remove: fn(&T) -> bool,
) {
    let name = &rule.name;
    if is_contradictory(&rule.matcher) {
        return document.reject(
            path,
            &format!("rule {name} can never apply: no pod can match all that it asks for"),
        );
    }
    let names: Vec<_> = shadowing_rules(earlier, &rule.matcher, list)
        .into_iter()
        .map(|at| &*earlier[at].name)
        .collect();
    if !names.is_empty() {
        let first = if names.len() == 1 {
            "comes first, and matches"
        } else {
            "come first, and match"
        };
        let advice = format!("The first rule that matches decides, so move {name} up or delete it");
        let names = names.join(" and ");
        return document.reject(
            path,
            &format!("rule {name} can never apply: {names} {first} all its pods. {advice}"),
        );
    }
    // A rule that lies wholly within the skip is an exception to it, and is meant.
    let cuts_across = |other: &&Rule<T>| {
        overlap(&other.matcher, &rule.matcher)
            && shadowing_rules(std::slice::from_ref(rule), &other.matcher, list).is_empty()
    };
    if let Some(other) = earlier
        .iter()
        .filter(|other| rule.skip && can_remove(&other.settings))
        .find(cuts_across)
    {
        let message = format!(
            "comes first, and removes some of the pods that {name} skips; to spare them, move {name} up"
        );
        document.warn(path, &format!("{} {message}", other.name));
    }
}

fn blank_keys(document: &Document, path: &str) -> Vec<String> {
    let paths = MATCH_KEYS.iter().map(|key| format!("{path}.{key}"));
    paths
        .filter(|path| matches!(document.shape(path), Some(Shape::Null | Shape::BlankText)))
        .collect()
}

fn reject_if(document: &mut Document, path: &str, shape: Shape, message: &str) {
    if document.shape(path) == Some(shape) {
        document.reject(path, message);
    }
}
