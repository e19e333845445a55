//! A plan for people to read: the sums first, and then each pod.

use super::changes::{Changes, RuleChange, SettingChange};
use super::items::PlanItem;
use super::report::{ActionCounts, PlanReport, RuleMatches};
use crate::cli::console::{Columns, align, counted, print};
use crate::pod::{Time, countdown};

fn cells<const N: usize>(row: [&str; N]) -> Vec<String> {
    row.map(String::from).into()
}

pub fn print_plan(report: &PlanReport, now: Time) {
    print(&format!(
        "Plan for {} in {}. Nothing was changed.\n",
        counted(report.summary.pods, "pod"),
        report.cluster
    ));
    if let Some(changes) = &report.changes {
        print_changes(changes);
    }
    let mut sums = vec![cells(["ACTION", "NOW", "LATER", "DRY RUN"])];
    for (
        action,
        ActionCounts {
            now,
            later,
            dry_run,
        },
    ) in &report.summary.actions
    {
        sums.push(cells([
            action.into(),
            &now.to_string(),
            &later.to_string(),
            &dry_run.to_string(),
        ]));
    }
    print(&if report.items.is_empty() {
        "podhold would do nothing.".into()
    } else {
        align(&sums)
    });

    let mut rules = vec![cells(["LIST", "RULE", "PODS"])];
    for RuleMatches {
        list,
        name,
        skip,
        pods,
    } in &report.rules
    {
        rules.push(cells([
            list,
            name,
            &format!("{pods}{}", if *skip { " (skipped)" } else { "" }),
        ]));
    }
    print(&format!("\n{}", align(&rules)));
    if !report.warnings.is_empty() {
        print(&format!(
            "\nWarning: {}",
            report.warnings.join("\nWarning: ")
        ));
    }
    if report.items.is_empty() {
        return;
    }
    // Each row is made twice, so that all are never in memory at once.
    let header = cells(["NAMESPACE", "NAME", "ACTION", "WHEN", "RULE", "DETAIL"]);
    let rows = || {
        [header.clone()]
            .into_iter()
            .chain(report.items.iter().map(|item| row(item, now)))
    };
    let mut columns = Columns::default();
    for row in rows() {
        columns.fit(&row);
    }
    print("");
    for row in rows() {
        print(&columns.line(&row));
    }
}

fn print_changes(
    Changes {
        against,
        settings,
        pods,
        ..
    }: &Changes,
) {
    if settings.is_empty() {
        return print(&format!("No setting differs from {against}.\n"));
    }
    print(&format!("Changes against {against}:"));
    for SettingChange { path, from, to } in settings {
        print(&match (from, to) {
            (Some(from), Some(to)) => format!("  ~ {path}: {from} -> {to}"),
            (Some(from), None) => format!("  - {path}: {from}"),
            (None, to) => format!("  + {path}: {}", to.as_deref().unwrap_or_default()),
        });
    }
    let mut rows = vec![cells(["LIST", "RULE BEFORE", "RULE AFTER", "PODS"])];
    for (RuleChange { list, from, to }, count) in pods {
        let [from, to] = [from, to].map(|rule| rule.as_deref().unwrap_or("(none)"));
        rows.push(cells([list, from, to, &count.to_string()]));
    }
    print(&if pods.is_empty() {
        String::new()
    } else {
        format!("\n{}\n", align(&rows))
    });
}

fn row(item: &PlanItem, now: Time) -> Vec<String> {
    let when = match item.at {
        Some(at) if at <= now => "now".into(),
        Some(at) => countdown(at, now),
        None => "later".into(),
    };
    let action = format!(
        "{}{}",
        <&str>::from(item.action),
        if item.dry_run { " (dry run)" } else { "" }
    );
    cells([
        &item.namespace,
        &item.name,
        &action,
        &when,
        &item.rule,
        &item.detail,
    ])
}
