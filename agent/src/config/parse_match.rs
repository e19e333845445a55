//! The `match` section of a rule.

use super::{
    matcher::Matcher,
    owner_kind::OwnerKind,
    schema::Rule,
    shadowing::{is_contradictory, overlap, shadowing_rules},
    yaml::YamlValue,
};
use crate::model::{labels, selector::Selector, text::quoted};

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
            owner_kinds: get("ownerKinds").map(|list| narrowing(&list, OwnerKind::parse)).unwrap_or_default(),
        }
    })
}

/// Whether the rule at `item` gets the pods that it asks for.
pub fn check_order<T>(
    item: &YamlValue,
    rule: &Rule<T>,
    earlier: &[Rule<T>],
    can_remove: fn(&T) -> bool,
    only_if_named: Option<&str>,
) {
    let name = &rule.name;
    if is_contradictory(&rule.matcher) {
        return item.reject(format!("rule {name} can never apply: no pod can match all that it asks for"));
    }
    let shadowing = shadowing_rules(earlier, &rule.matcher, only_if_named);
    let names: Vec<_> = shadowing.into_iter().map(|at| earlier[at].name.as_str()).collect();
    if !names.is_empty() {
        let first = if names.len() == 1 { "comes first, and matches" } else { "come first, and match" };
        return item.reject(format!(
            "rule {name} can never apply: {} {first} all its pods. The first rule that matches decides, so move {name} \
             up or delete it",
            names.join(" and ")
        ));
    }
    // One that lies wholly within the skip is an exception to it, and is meant.
    let cuts_across = |other: &&Rule<T>| {
        overlap(&other.matcher, &rule.matcher)
            && shadowing_rules(std::slice::from_ref(rule), &other.matcher, None).is_empty()
    };
    if let Some(other) = earlier.iter().filter(|other| rule.skip && can_remove(&other.settings)).find(cuts_across) {
        let other = &other.name;
        item.warn(format!(
            "{other} comes first, and removes some of the pods that {name} skips; to spare them, move {name} up"
        ));
    }
}

/// For `annotations.match`, where annotations may ask for a removal.
pub fn warn_of_empty_keys(section: &YamlValue) {
    let entries = if section.is_map() { section.entries() } else { vec![] };
    for (_, value) in entries.iter().filter(|(_, value)| value.is_blank()) {
        value.warn("it is empty, so more pods may ask for their own removal; give a value or leave it out");
    }
}

fn narrowing<T>(list: &YamlValue, parse: fn(&str) -> Result<T, String>) -> Vec<T> {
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
