//! Makes the chart's schema for `config` from the types that podhold reads, and keeps the two in step.

use std::{borrow::Cow, fs};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use super::schema::{AckLabel, Config};
use crate::pod::{LabelSelector, OwnerKind, Timeout};
use crate::shipping::RecordFormat;

const CHART_SCHEMA: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../daemonset/chart/values.schema.json"
);

macro_rules! written_as {
    ($($kind:ty => $json_type:tt),+) => {
        $(impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": $json_type})
            }
        })+
    };
}

written_as!(Timeout => "string", OwnerKind => "string", LabelSelector => "string", AckLabel => "string");
written_as!(RecordFormat => ["string", "object"]);

/// Keeps the keys, lists and choices, and allows what podhold does: any key may be empty, and any single value quoted.
fn as_podhold_reads(schema: &Value) -> Value {
    // An optional value is a choice between that value and null.
    let schema = schema["anyOf"].get(0).unwrap_or(schema);
    let is_duration = schema["properties"]["nanos"].is_object();
    let has_type = |name| {
        schema["type"] == name
            || schema["type"]
                .as_array()
                .is_some_and(|all| all.contains(&json!(name)))
    };
    if let Some(choices) = schema["enum"].as_array() {
        json!({"enum": choices.iter().filter(|choice| !choice.is_null()).chain([&Value::Null]).collect::<Vec<_>>()})
    } else if has_type("array") {
        json!({"type": ["array", "null"], "items": as_podhold_reads(&schema["items"])})
    } else if has_type("object") && has_type("string") {
        json!({"type": ["string", "object", "null"]})
    } else if schema["additionalProperties"].is_object() {
        json!({"type": ["object", "null"], "additionalProperties": as_podhold_reads(&schema["additionalProperties"])})
    } else if let Some(properties) = schema["properties"].as_object().filter(|_| !is_duration) {
        let (keys, values): (Vec<_>, Vec<_>) = properties
            .iter()
            .map(|(key, value)| (key, as_podhold_reads(value)))
            .unzip();
        // Every cause has the same settings, which need not be repeated.
        if values
            .iter()
            .all(|value| *value == values[0] && value["properties"].is_object())
        {
            return json!({"type": ["object", "null"], "propertyNames": {"enum": keys}, "additionalProperties": values[0]});
        }
        let properties: Value = keys.into_iter().zip(values).collect();
        json!({"type": ["object", "null"], "additionalProperties": false, "properties": properties})
    } else {
        json!({"$ref": "#/definitions/scalar"})
    }
}

/// Puts each short object on one line.
fn print(value: &Value, indent: &str) -> String {
    let Some(entries) = value.as_object().filter(|_| value.to_string().len() > 80) else {
        return value.to_string();
    };
    let inner = format!("{indent}  ");
    let lines: Vec<_> = entries
        .iter()
        .map(|(key, value)| format!("{inner}\"{key}\": {}", print(value, &inner)))
        .collect();
    format!("{{\n{}\n{indent}}}", lines.join(",\n"))
}

#[test]
fn the_charts_schema_is_made_from_the_types() {
    let generator = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut config = as_podhold_reads(generator.into_root_schema_for::<Config>().as_value());
    config["type"] = "object".into();
    let chart = fs::read_to_string(CHART_SCHEMA).unwrap();
    let (before, rest) = chart.split_once("\n    \"config\": ").unwrap();
    let (_, after) = rest.split_once("\n    }").unwrap();
    let wanted = format!(
        "{before}\n    \"config\": {}{after}",
        print(&config, "    ")
    );
    if std::env::var_os("PODHOLD_UPDATE_SCHEMA").is_some() {
        return fs::write(CHART_SCHEMA, wanted).unwrap();
    }
    assert!(
        chart == wanted,
        "run PODHOLD_UPDATE_SCHEMA=1 cargo test -p podhold json_schema"
    );
}
