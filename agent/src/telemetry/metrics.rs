//! The Prometheus metrics.

use std::{marker::PhantomData, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use strum::VariantArray;

use super::{
    labels::{
        CodeLabel, ConsumerLabel, ConsumerLabels, KeptLogResult, LabelPairs, LabelSet, NamespaceLabel, RecordResult,
        ReloadResult, Route, TtlOutcome, Verb, VersionLabel, WatchName,
    },
    logging,
};
use crate::{
    config::schema::Config,
    decide::engine::Stats,
    model::{
        pending::{Cause, PendingAction},
        state::{Consumer, Outcome},
    },
};

/// A metric with one series for each value of `L`.
pub struct Labeled<L, M> {
    family: Family<LabelPairs, M>,
    labels: PhantomData<fn(L)>,
}

impl<L: LabelSet, M: Clone> Labeled<L, M> {
    pub fn with(&self, labels: L) -> M {
        self.family.get_or_create(&labels.pairs()).clone()
    }

    pub fn remove(&self, labels: L) {
        self.family.remove(&labels.pairs());
    }
}

pub struct Metrics {
    registry: Registry,
    consumers: ConsumerLabels,
    pods: Gauge,
    held_pods: Gauge,
    overdue_holds: Gauge,
    waiting_pods: Labeled<ConsumerLabel, Gauge>,
    stuck_pods: Labeled<(NamespaceLabel, Cause), Gauge>,
    pub holds: Counter,
    pub releases: Labeled<Outcome, Counter>,
    pub hold_duration: Histogram,
    pub acks: Labeled<ConsumerLabel, Counter>,
    pub missed_acks: Labeled<ConsumerLabel, Counter>,
    pub missed_pods: Counter,
    pub pending_actions: Labeled<PendingAction, Counter>,
    pub ttl_deletions: Labeled<TtlOutcome, Counter>,
    waiting_removals: Gauge,
    waiting_for_owners: Gauge,
    removal_limit_reached: Gauge,
    refused_pods: Gauge,
    pub dry_run_removals: Labeled<PendingAction, Counter>,
    consumer_refused: Labeled<ConsumerLabel, Gauge>,
    pub consumer_missed: Labeled<ConsumerLabel, Gauge>,
    pub analysis_runs: Counter,
    pub ignored_annotations: Counter,
    pub stripped_pods: Counter,
    pub dropped_events: Counter,
    dropped_log_lines: Counter,
    pub records: Labeled<(ConsumerLabel, RecordResult), Counter>,
    pub dropped_batches: Labeled<ConsumerLabel, Counter>,
    pub checkpoint_readable: Labeled<ConsumerLabel, Gauge>,
    pub kept_log_bytes: Gauge,
    pub kept_logs: Labeled<KeptLogResult, Counter>,
    pub hook_requests: Labeled<(Route, CodeLabel), Counter>,
    api_requests: Labeled<Verb, Counter>,
    api_errors: Labeled<(Verb, CodeLabel), Counter>,
    api_duration: Labeled<Verb, Histogram>,
    pub watch_up: Labeled<WatchName, Gauge>,
    pub watch_lists: Labeled<WatchName, Counter>,
    pub config_reloads: Labeled<ReloadResult, Counter>,
    pub config_valid: Gauge,
    pub dry_run: Gauge,
}

struct RegistryBuilder(Registry);

impl RegistryBuilder {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    fn add_family<L, M>(&mut self, name: &str, help: &str, new: fn() -> M) -> Labeled<L, M>
    where
        Family<LabelPairs, M>: Metric,
    {
        Labeled { family: self.add(name, help, Family::new_with_constructor(new)), labels: PhantomData }
    }

    fn labeled<L, M: Default>(&mut self, name: &str, help: &str) -> Labeled<L, M>
    where
        Family<LabelPairs, M>: Metric,
    {
        self.add_family(name, help, M::default)
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut new = RegistryBuilder(Registry::with_prefix("podhold"));
        new.labeled::<_, Gauge>("build_info", "Always 1").with(VersionLabel(env!("CARGO_PKG_VERSION"))).set(1);
        let hold_buckets = [0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 95.0, 125.0, 300.0, 605.0, 1800.0];
        let api_histogram: fn() -> Histogram = || Histogram::new([0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0]);
        Self {
            pods: new.plain("tracked_pods", "Pods in this process's memory"),
            held_pods: new.plain("held_pods", "Pods that carry the finalizer"),
            overdue_holds: new.plain("overdue_holds", "Pods whose hold is over but whose finalizer is still on"),
            waiting_pods: new.labeled("waiting_pods", "Stopped pods that wait for a consumer"),
            stuck_pods: new.labeled("stuck_pods", "Pending pods that are flagged"),
            holds: new.plain("holds", "Times the finalizer was put on"),
            releases: new.labeled("releases", "Holds ended"),
            hold_duration: new.add(
                "hold_duration_seconds",
                "From a pod's stop to its release",
                Histogram::new(hold_buckets),
            ),
            acks: new.labeled("acks", "Acknowledgements stored"),
            missed_acks: new.labeled("missed_acks", "Holds that ended without a consumer's acknowledgement"),
            missed_pods: new.plain("missed_pods", "Pods deleted before the finalizer was on"),
            pending_actions: new.labeled("pending_actions", "Actions taken on stuck pods"),
            ttl_deletions: new.labeled("ttl_deletions", "Finished pods deleted by their TTL"),
            waiting_removals: new.plain("waiting_removals", "Deletes and fails that are due and not yet made"),
            waiting_for_owners: new
                .plain("waiting_for_owners", "Finished pods whose owner is unfinished or unreadable"),
            removal_limit_reached: new
                .plain("removal_limit_reached", "1 while limits.removalsPerMinute allows no more"),
            refused_pods: new.plain("refused_pods", "Pods whose flag, removal or detaching keeps being refused"),
            dry_run_removals: new.labeled("dry_run_removals", "Deletes and fails that a rule with dryRun held back"),
            consumer_refused: new.labeled("consumer_refused", "1 while the hook refuses the consumer's requests"),
            consumer_missed: new.labeled("consumer_missed", "1 if the latest hold for the consumer ended without it"),
            analysis_runs: new.plain("analysis_runs", "AnalysisRuns given a ttlStrategy"),
            ignored_annotations: new.plain("ignored_annotations", "Annotations that were invalid or not allowed"),
            stripped_pods: new.plain("stripped_pods", "Pods whose finalizer another writer kept removing"),
            dropped_log_lines: new.plain("dropped_log_lines", "Log lines lost because standard error was not read"),
            dropped_events: new.plain("dropped_events", "Events that could not be sent"),
            records: new.labeled("records", "Records that shippers sent"),
            dropped_batches: new
                .labeled("dropped_batches", "Batches of records thrown away unread, for lack of room or time"),
            checkpoint_readable: new.labeled("checkpoint_readable", "0 if the latest reads of the checkpoint failed"),
            kept_log_bytes: new.plain("kept_log_bytes", "Bytes of logs that only podhold's links keep on disk"),
            kept_logs: new
                .labeled("kept_logs", "Kept logs offered again or dropped at the cap, and failures to keep one"),
            hook_requests: new.labeled("hook_requests", "Requests to the hook"),
            api_requests: new.labeled("api_requests", "Requests to the API server"),
            api_errors: new.labeled("api_errors", "Requests to the API server that failed; code 0 is no answer"),
            api_duration: new.add_family(
                "api_request_duration_seconds",
                "Until the API server's answer began",
                api_histogram,
            ),
            watch_up: new.labeled("watch_up", "1 while the watch is connected"),
            watch_lists: new.labeled("watch_lists", "Full lists completed"),
            config_reloads: new.labeled("config_reloads", "Changes of the configuration file"),
            config_valid: new
                .plain("config_valid", "0 while the file is bad and the last good configuration is in force"),
            dry_run: new.plain("dry_run", "1 if the counts are of writes that were held back"),
            consumers: ConsumerLabels::default(),
            registry: new.0,
        }
    }

    /// Shows counters at zero: `increase()` cannot see a series' first step otherwise.
    pub fn init_series(&self, config: &Config) {
        fn init<L: LabelSet>(counter: &Labeled<L, Counter>, labels: impl IntoIterator<Item = L>) {
            labels.into_iter().for_each(|labels| drop(counter.with(labels)));
        }
        init(&self.pending_actions, PendingAction::VARIANTS.iter().copied());
        init(&self.dry_run_removals, [PendingAction::Fail, PendingAction::Delete]);
        init(&self.ttl_deletions, TtlOutcome::VARIANTS.iter().copied());
        init(&self.config_reloads, ReloadResult::VARIANTS.iter().copied());
        init(&self.releases, Outcome::VARIANTS.iter().copied().filter(|outcome| *outcome != Outcome::Manual));
        // Until the next read, since its path may have changed.
        self.checkpoint_readable.family.clear();
        self.consumer_missed.family.clear();
        self.consumers.allow(config.consumers.keys());
        for counter in [&self.acks, &self.missed_acks] {
            init(counter, config.consumers.keys().map(|name| self.consumer(name)));
        }
    }

    pub fn consumer(&self, name: &Consumer) -> ConsumerLabel {
        self.consumers.label(name)
    }

    pub fn api_request(&self, verb: Verb, error_code: Option<u16>, took: Duration) {
        self.api_requests.with(verb).inc();
        self.api_duration.with(verb).observe(took.as_secs_f64());
        if let Some(code) = error_code {
            self.api_errors.with((verb, CodeLabel(code))).inc();
        }
    }

    /// Gauges are set from the engine at each scrape, so they cannot drift.
    pub fn open_metrics(&self, stats: &Stats) -> String {
        self.dropped_log_lines.inc_by(logging::dropped_lines() - self.dropped_log_lines.get());
        self.pods.set(stats.pods as i64);
        self.held_pods.set(stats.held as i64);
        self.overdue_holds.set(stats.overdue as i64);
        self.waiting_removals.set(stats.waiting_removals as i64);
        self.waiting_for_owners.set(stats.waiting_for_owners as i64);
        self.removal_limit_reached.set(stats.is_at_removal_limit.into());
        self.refused_pods.set(stats.refused_pods as i64);
        self.consumer_refused.family.clear();
        for (consumer, is_refused) in &stats.refused {
            self.consumer_refused.with(self.consumer(consumer)).set((*is_refused).into());
        }
        self.waiting_pods.family.clear();
        for (consumer, count) in &stats.waiting_for {
            self.waiting_pods.with(self.consumer(consumer)).inc_by(*count as i64);
        }
        self.stuck_pods.family.clear();
        for ((namespace, cause), count) in &stats.stuck {
            self.stuck_pods.with((NamespaceLabel(namespace.clone()), *cause)).set(*count as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("writing to a String");
        text
    }
}

/// The older text format, which prometheus-client does not write: there a counter's name includes `_total`.
pub fn classic_format(open_metrics: &str) -> String {
    let mut text = open_metrics.trim_end_matches("# EOF\n").to_owned();
    for name in open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")) {
        for kind in ["HELP", "TYPE"] {
            text = text.replacen(&format!("# {kind} {name} "), &format!("# {kind} {name}_total "), 1);
        }
    }
    text
}
