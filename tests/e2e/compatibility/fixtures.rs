//! Records a release's fixtures, and compares the current build with them.

use std::{fs, path::PathBuf};

use harness::{Value, repository};

fn releases() -> PathBuf {
    repository().join("tests/releases")
}

/// Writes the fixture, if `PODHOLD_TEST_RECORD` names a release.
pub fn record(name: &str, make: impl FnOnce() -> Value) {
    let Some(release) = std::env::var_os("PODHOLD_TEST_RECORD") else { return };
    let folder = releases().join(release);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(format!("{name}.json")), format!("{:#}\n", make())).unwrap();
}

/// The fixture of each release.
pub fn recorded(name: &str) -> Vec<Value> {
    let read = |release: fs::DirEntry| {
        let path = release.path().join(format!("{name}.json"));
        serde_json::from_slice(&fs::read(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))).unwrap()
    };
    let fixtures: Vec<_> = fs::read_dir(releases()).unwrap().flatten().map(read).collect();
    assert!(!fixtures.is_empty());
    fixtures
}

#[track_caller]
pub fn assert_same_as_released(name: &str, current: &Value) {
    record(name, || current.clone());
    recorded(name).iter().for_each(|released| assert_includes(current, released));
}

/// The current build may add fields and items, but not change or drop any.
#[track_caller]
pub fn assert_includes(current: &Value, released: &Value) {
    if let Some(difference) = difference(current, released) {
        panic!("not as released: {difference}");
    }
}

fn difference(current: &Value, released: &Value) -> Option<String> {
    match (current, released) {
        (Value::Object(current), Value::Object(released)) => released.iter().find_map(|(key, released)| {
            let Some(current) = current.get(key) else { return Some(format!("/{key} is gone")) };
            difference(current, released).map(|inner| format!("/{key}{inner}"))
        }),
        (Value::Array(current), Value::Array(released)) => released
            .iter()
            .find(|released| current.iter().all(|item| difference(item, released).is_some()))
            .map(|lost| format!(" lacks {lost}")),
        _ => (current != released).then(|| format!(" is {current}, and was {released}")),
    }
}

/// Replaces text anywhere in a value, keys included.
pub fn replace(value: &Value, pairs: &[(&str, &str)]) -> Value {
    serde_json::from_str(&pairs.iter().fold(value.to_string(), |text, (from, to)| text.replace(from, to))).unwrap()
}

#[test]
fn only_additions_count_as_compatible() {
    use harness::json;
    let released = json!({"a": [1, {"b": null}]});
    assert_eq!(difference(&json!({"a": [{"b": null, "c": 2}, 1, 3], "d": 4}), &released), None);
    for changed in [json!({}), json!({"a": [1, {}]}), json!({"a": ["1", {"b": null}]}), json!({"a": 1})] {
        assert!(difference(&changed, &released).is_some(), "{changed}");
    }
}
