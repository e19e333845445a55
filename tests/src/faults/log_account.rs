//! Judges the account of logs against the lines that arrived, and podhold's repeats against the twins'.

use std::collections::{BTreeMap, HashMap};

use super::Report;
use crate::Backend;

/// With no checkpoint, fewer than one line in so many may be missing from logs that count as read.
const LINES_PER_MISSING: usize = 10_000;
const MAX_UNKNOWN_PERCENT: usize = 5;
const MAX_REPEATED_PERCENT: usize = 2;
/// One fault hits every pod that runs, so the share of unknown logs is judged only over this many.
const FAULTS_FOR_A_SHARE: usize = 200;
/// For the same reason, a short run may repeat this many bursts of lines.
const BURSTS_IN_SHORT_RUN: usize = 2;

/// By pod and line: how often that has arrived.
pub struct Arrivals(HashMap<String, HashMap<String, usize>>);

#[derive(Clone, Copy, Default)]
struct Tally {
    logs: usize,
    lines: usize,
    missing: usize,
    repeated: usize,
}

#[derive(Default)]
pub struct LogAccount {
    by_result: BTreeMap<&'static str, Tally>,
    all: Tally,
    twins: Tally,
    /// The logs that count as read, and lack lines.
    incomplete: Vec<String>,
}

impl Arrivals {
    pub fn of(backend: &Backend) -> Self {
        let mut arrivals = HashMap::<String, HashMap<String, usize>>::new();
        for record in backend.records("pod-") {
            if let Some((pod, line)) = record["log"].as_str().and_then(|text| text.split_once(':'))
            {
                let number = line[..line.len().min(12)].to_owned();
                *arrivals
                    .entry(pod.into())
                    .or_default()
                    .entry(number)
                    .or_default() += 1;
            }
        }
        Self(arrivals)
    }

    fn tally(&self, pod: &str, lines: usize) -> Tally {
        let arrived = || self.0.get(pod).into_iter().flat_map(HashMap::values);
        Tally {
            logs: 1,
            lines,
            missing: lines.saturating_sub(arrived().count()),
            repeated: arrived().filter(|copies| **copies > 1).count(),
        }
    }
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.logs += other.logs;
        self.lines += other.lines;
        self.missing += other.missing;
        self.repeated += other.repeated;
    }

    fn show(&self, name: &str, report: &mut Report) {
        report.counts.insert(format!("{name}: logs"), self.logs);
        report.counts.insert(format!("{name}: lines"), self.lines);
        report
            .counts
            .insert(format!("{name}: lines missing"), self.missing);
        report
            .counts
            .insert(format!("{name}: lines more than once"), self.repeated);
    }
}

impl LogAccount {
    pub fn add(
        &mut self,
        pod: &str,
        lines: usize,
        result: Option<&'static str>,
        arrivals: &Arrivals,
    ) {
        let result = result.unwrap_or("uncounted");
        let tally = arrivals.tally(pod, lines);
        self.by_result.entry(result).or_default().add(tally);
        self.all.add(tally);
        self.twins
            .add(arrivals.tally(&format!("twin-{pod}"), lines));
        let summary = format!(
            "{pod} is {result}: of {lines} lines, {} are missing and {} repeated",
            tally.missing, tally.repeated
        );
        if tally.repeated > 0 || !["read", "late"].contains(&result) {
            crate::say(&summary);
        }
        if tally.missing > 0 && ["read", "late"].contains(&result) {
            self.incomplete.push(summary);
        }
    }

    fn of(&self, result: &str) -> Tally {
        self.by_result.get(result).copied().unwrap_or_default()
    }

    /// `burst` is the most lines that a pod prints at once.
    pub fn judge(self, has_checkpoint: bool, burst: usize, report: &mut Report) {
        for (result, tally) in &self.by_result {
            tally.show(result, report);
        }
        self.all.show("all", report);
        self.twins.show("twins", report);

        let mut read = self.of("read");
        read.add(self.of("late"));
        if has_checkpoint || read.missing * LINES_PER_MISSING >= read.lines {
            report.violations.extend(self.incomplete.iter().cloned());
        }
        for result in ["skipped", "uncounted"] {
            if self.of(result).logs > 0 {
                report
                    .violations
                    .push(format!("{} logs are {result}", self.of(result).logs));
            }
        }
        let unknown = self.of("unknown").logs;
        let faults: usize = report.faults.values().map(|counts| counts.0).sum();
        if faults >= FAULTS_FOR_A_SHARE && 100 * unknown >= MAX_UNKNOWN_PERCENT * self.all.logs {
            report
                .violations
                .push(format!("{unknown} of {} logs are unknown", self.all.logs));
        }
        let repeated = self.all.repeated.saturating_sub(self.twins.repeated);
        if repeated > BURSTS_IN_SHORT_RUN * (burst + 10)
            && 100 * repeated >= MAX_REPEATED_PERCENT * self.all.lines
        {
            report.violations.push(format!(
                "{repeated} of {} lines are repeated beyond the twins'",
                self.all.lines
            ));
        }
    }
}
