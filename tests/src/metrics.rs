//! Reads podhold's metrics.

use crate::{Http, manual, until};

/// Returns the sum of the series that begin with `podhold_` and then `series`.
///
/// A series is absent until it is first counted, and is then 0. So its names are checked against the manual,
/// or an assertion on a misspelt one could not fail.
#[track_caller]
pub fn sum(probes: &Http, series: &str) -> f64 {
    assert_documented(series);
    let text = until("the metrics are served", || {
        let answer = probes.get("/metrics");
        (answer.status == 200).then_some(answer.text)
    });
    let prefix = format!("podhold_{series}");
    let lines = text.lines().filter(|line| line.starts_with(&prefix));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[track_caller]
pub fn assert_documented(series: &str) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let name = name.trim_end_matches("_count").trim_end_matches("_sum");
    let page = manual::text("docs/operations.md");
    let entry = page
        .split('`')
        .find(|code| code.split('{').next() == Some(name));
    let entry = entry.unwrap_or_else(|| panic!("podhold has no metric {name}"));
    let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    for (label, _) in pairs {
        // The manual names that label once, for a whole row.
        let is_known = label == "consumer" || entry.split(['{', ',', '}']).any(|own| own == label);
        assert!(is_known, "{entry} has no label {label}");
    }
}
