//! The `match` section of a rule.

use super::{matcher::Matcher, yaml::YamlValue};
use crate::model::labels;
use crate::model::{selector::Selector, text::quoted};

/// A template renders an empty variable as an empty key. That must not widen a rule that `can_remove` pods.
pub fn matcher(section: Option<YamlValue>, can_remove: bool) -> Matcher {
    let Some(section) = section else { return Matcher::default() };
    if can_remove && section.is_null() {
        section.warn("it is empty, so this rule can remove any pod in the cluster; write match: {} if that is meant");
    }
    section.fields(|fields| {
        let mut get = |key| {
            let value = fields.get_even_if_empty(key)?;
            if can_remove && value.is_blank() {
                value.reject(
                    "it is empty, which would widen a rule that removes pods; give a value or leave the key out",
                );
                return None;
            }
            Some(value).filter(|value| !value.is_null())
        };
        let exclusions = |list: YamlValue| {
            if can_remove && list.is_empty_list() {
                list.warn("it is empty, so this rule spares no namespace; leave the key out if that is meant");
            }
            list.parse_items(namespace)
        };
        Matcher {
            namespaces: get("namespaces").map(|list| narrowing(&list, namespace)).unwrap_or_default(),
            exclude_namespaces: get("excludeNamespaces").map(exclusions).unwrap_or_default(),
            selector: get("labelSelector").and_then(|value| selector(&value)).unwrap_or_default(),
            owner_kinds: get("ownerKinds").map(|list| narrowing(&list, owner_kind)).unwrap_or_default(),
        }
    })
}

/// For `annotations.match`, where annotations may ask for a removal.
pub fn warn_of_empty_keys(section: &YamlValue) {
    let entries = if section.is_map() { section.entries() } else { vec![] };
    for (_, value) in entries.iter().filter(|(_, value)| value.is_blank()) {
        value.warn("it is empty, so more pods may ask for their own removal; give a value or leave it out");
    }
}

fn narrowing(list: &YamlValue, parse: fn(&str) -> Result<String, String>) -> Vec<String> {
    if list.is_empty_list() {
        list.reject("an empty list is ambiguous; leave the key out to match all");
    }
    list.parse_items(parse)
}

fn selector(value: &YamlValue) -> Option<Selector> {
    if value.is_map() {
        value.reject("write the selector as one string, as for kubectl -l: \"app=etl,tier in (a,b)\"");
        return None;
    }
    value.parse(Selector::parse)
}

fn namespace(text: &str) -> Result<String, String> {
    if labels::is_dns_label(&text.replace('*', "x")) {
        Ok(text.to_owned())
    } else {
        Err(format!("{} is not a namespace: use lower-case letters, digits, '-' and the wildcard '*'", quoted(text)))
    }
}

fn owner_kind(text: &str) -> Result<String, String> {
    const INDIRECT: [(&str, &str); 6] = [
        ("CronJob", "Job"),
        ("Deployment", "ReplicaSet"),
        ("Rollout", "ReplicaSet"),
        ("CronWorkflow", "Workflow"),
        ("WorkflowTemplate", "Workflow"),
        ("PipelineRun", "TaskRun"),
    ];
    if let Some((owner, direct)) = INDIRECT.iter().find(|(owner, _)| owner.eq_ignore_ascii_case(text)) {
        return Err(format!("a {owner} does not own its pods directly; use {direct}"));
    }
    if text.starts_with(|c: char| c.is_ascii_uppercase()) && text.chars().all(|c| c.is_ascii_alphanumeric()) {
        Ok(text.to_owned())
    } else {
        Err(format!("{} is not a kind; write it as in ownerReferences, such as Job or Workflow", quoted(text)))
    }
}
