//! A configuration as a flat list of what its files set, to show what differs between two.

use std::collections::BTreeMap;

use serde_json::Value;
use strum::VariantArray;

use super::yaml::{merge, read_yaml};
use super::{parse::CHART_DEFAULTS, rule::Feature, schema::Config};
use crate::pod::sanitize;

/// Each value by its path, such as `hold.batch.delay`. A rule goes by its name, so that moving it changes only the order.
pub type SettingsList = BTreeMap<String, String>;

/// `texts` are the valid files that gave `config`.
pub fn list_settings(config: &Config, texts: &[&str], is_values: bool) -> SettingsList {
    let read = |text: &str| read_yaml(text).map(|(root, _)| root).unwrap_or_default();
    let mut root = if is_values {
        read(CHART_DEFAULTS)
    } else {
        Value::Null
    };
    for mut file in texts.iter().map(|text| read(text)) {
        if !is_values {
            merge(&mut root, file);
        } else if let Some(given) = file.get_mut("config") {
            merge(&mut root, given.take());
        }
    }
    let mut list = SettingsList::new();
    for feature in Feature::VARIANTS {
        let key = feature.into_str();
        let names: Vec<_> = config
            .rules()
            .filter(|(list, ..)| list == feature)
            .map(|(_, name, ..)| name)
            .collect();
        if !names.is_empty() {
            list.insert(key.into(), format!("[{}]", names.join(", ")));
        }
        let Some(Value::Array(rules)) = root.get_mut(key).map(Value::take) else {
            continue;
        };
        for (index, (name, mut rule)) in names.iter().zip(rules).enumerate() {
            if let Some(keys) = rule.as_object_mut() {
                keys.remove("name");
            }
            // Two rules may share a name.
            let is_by_place = name.starts_with(&format!("{key}[")) || names[..index].contains(name);
            let path = if is_by_place {
                format!("{key}[{index}]")
            } else {
                format!("{key}.{name}")
            };
            flatten(path, &rule, &mut list);
        }
    }
    let consumers: Vec<_> = config.consumers.keys().map(|name| &**name).collect();
    if !consumers.is_empty() {
        list.insert("consumers".into(), format!("[{}]", consumers.join(", ")));
    }
    for (key, value) in root.as_object().into_iter().flatten() {
        flatten(key.clone(), value, &mut list);
    }
    list
}

fn flatten(path: String, value: &Value, list: &mut SettingsList) {
    let text = match value {
        Value::Null => return,
        Value::Object(entries) => {
            for (key, entry) in entries {
                flatten(format!("{path}.{key}"), entry, list);
            }
            return;
        }
        Value::Array(items) => format!(
            "[{}]",
            items
                .iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join(", ")
        ),
        single => single.as_str().unwrap_or_default().into(),
    };
    list.insert(sanitize(&path, 300), sanitize(&text, 1000));
}
