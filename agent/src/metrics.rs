//! The Prometheus metrics. Label values come from fixed words, consumer names and namespaces only.

use std::time::Duration;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use crate::decide::{config::Config, engine::Census, pending::Remedy, state::Outcome, text::Word};

type Labels<const N: usize> = [(&'static str, String); N];

/// A metric with one label.
#[derive(Clone)]
pub struct By<M> {
    label: &'static str,
    family: Family<Labels<1>, M>,
}

impl<M: Clone> By<M> {
    pub fn of(&self, value: &str) -> M {
        self.family.get_or_create(&[(self.label, value.to_owned())]).clone()
    }

    pub fn remove(&self, value: &str) {
        self.family.remove(&[(self.label, value.to_owned())]);
    }
}

pub struct Metrics {
    registry: Registry,
    pods: Gauge,
    held_pods: Gauge,
    overdue_holds: Gauge,
    waiting_pods: By<Gauge>,
    stuck_pods: Family<Labels<2>, Gauge>,
    pub holds: Counter,
    pub releases: By<Counter>,
    pub hold_duration: Histogram,
    pub acks: By<Counter>,
    pub missed_acks: By<Counter>,
    pub missed_pods: Counter,
    pub pending_actions: By<Counter>,
    pub ttl_deletions: By<Counter>,
    waiting_removals: Gauge,
    pub analysis_runs: Counter,
    pub ignored_annotations: Counter,
    pub dropped_events: Counter,
    records: Family<Labels<2>, Counter>,
    pub dropped_batches: By<Counter>,
    pub kept_log_bytes: Gauge,
    pub kept_logs: By<Counter>,
    hook_requests: Family<Labels<2>, Counter>,
    api_requests: By<Counter>,
    api_errors: Family<Labels<2>, Counter>,
    api_duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub watch_up: By<Gauge>,
    pub watch_lists: By<Counter>,
    pub config_reloads: By<Counter>,
    pub config_valid: Gauge,
    pub dry_run: Gauge,
}

struct Builder(Registry);

impl Builder {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    fn by<M: Default>(&mut self, name: &str, label: &'static str, help: &str) -> By<M>
    where
        Family<Labels<1>, M>: Metric,
    {
        By { label, family: self.plain(name, help) }
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut new = Builder(Registry::with_prefix("podhold"));
        new.by::<Gauge>("build_info", "version", "Always 1").of(env!("CARGO_PKG_VERSION")).set(1);
        let hold_buckets = [0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 95.0, 125.0, 300.0, 605.0, 1800.0];
        let api_histogram: fn() -> Histogram = || Histogram::new([0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0]);
        Self {
            pods: new.plain("tracked_pods", "Pods in this process's memory"),
            held_pods: new.plain("held_pods", "Pods that carry the finalizer"),
            overdue_holds: new.plain("overdue_holds", "Pods whose hold is over but whose finalizer is still on"),
            waiting_pods: new.by("waiting_pods", "consumer", "Stopped pods that wait for a consumer"),
            stuck_pods: new.plain("stuck_pods", "Pending pods that are flagged"),
            holds: new.plain("holds", "Times the finalizer was put on"),
            releases: new.by("releases", "outcome", "Holds ended"),
            hold_duration: new.add(
                "hold_duration_seconds",
                "From a pod's stop to its release",
                Histogram::new(hold_buckets),
            ),
            acks: new.by("acks", "consumer", "Acknowledgements stored"),
            missed_acks: new.by("missed_acks", "consumer", "Holds that ended without a consumer's acknowledgement"),
            missed_pods: new.plain("missed_pods", "Pods deleted before the finalizer was on"),
            pending_actions: new.by("pending_actions", "action", "Actions taken on stuck pods"),
            ttl_deletions: new.by("ttl_deletions", "outcome", "Finished pods deleted by their TTL"),
            waiting_removals: new.plain("waiting_removals", "Deletes and fails that are due and not yet made"),
            analysis_runs: new.plain("analysis_runs", "AnalysisRuns given a ttlStrategy"),
            ignored_annotations: new.plain("ignored_annotations", "Annotations that were invalid or not allowed"),
            dropped_events: new.plain("dropped_events", "Events that could not be sent"),
            records: new.plain("records", "Records that shippers sent"),
            dropped_batches: new.by(
                "dropped_batches",
                "consumer",
                "Batches of records thrown away unread, for lack of room or time",
            ),
            kept_log_bytes: new.plain("kept_log_bytes", "Bytes of logs that only podhold's links keep on disk"),
            kept_logs: new.by(
                "kept_logs",
                "result",
                "Kept logs offered again or dropped at the cap, and failures to keep one",
            ),
            hook_requests: new.plain("hook_requests", "Requests to the hook"),
            api_requests: new.by("api_requests", "verb", "Requests to the API server"),
            api_errors: new.plain("api_errors", "Requests to the API server that failed; code 0 is no answer"),
            api_duration: new.add(
                "api_request_duration_seconds",
                "Until the API server's answer began",
                Family::new_with_constructor(api_histogram),
            ),
            watch_up: new.by("watch_up", "watch", "1 while the watch is connected"),
            watch_lists: new.by("watch_lists", "watch", "Full lists completed"),
            config_reloads: new.by("config_reloads", "result", "Changes of the configuration file"),
            config_valid: new
                .plain("config_valid", "0 while the file is bad and the last good configuration is in force"),
            dry_run: new.plain("dry_run", "1 if the counts are of writes that were held back"),
            registry: new.0,
        }
    }

    /// Shows counters at zero: `increase()` cannot see a series' first step otherwise.
    pub fn expect(&self, config: &Config) {
        let mut expected: Vec<(&By<Counter>, &str)> = vec![];
        expected.extend(Remedy::WORDS.iter().map(|(word, _)| (&self.pending_actions, *word)));
        expected.extend(["succeeded", "failed"].map(|outcome| (&self.ttl_deletions, outcome)));
        expected.extend(["ok", "error"].map(|result| (&self.config_reloads, result)));
        expected.extend(
            Outcome::WORDS
                .iter()
                .filter(|(_, outcome)| *outcome != Outcome::Manual)
                .map(|(word, _)| (&self.releases, *word)),
        );
        expected.extend(config.consumers.keys().flat_map(|name| [(&self.acks, &**name), (&self.missed_acks, &**name)]));
        for (counter, value) in expected {
            counter.of(value);
        }
    }

    pub fn api_request(&self, verb: &str, error_code: Option<u16>, took: Duration) {
        self.api_requests.of(verb).inc();
        self.api_duration.get_or_create(&[("verb", verb.into())]).observe(took.as_secs_f64());
        if let Some(code) = error_code {
            self.api_errors.get_or_create(&[("verb", verb.into()), ("code", code.to_string())]).inc();
        }
    }

    pub fn records(&self, consumer: &str, result: &str, count: u64) {
        self.records.get_or_create(&[("consumer", consumer.into()), ("result", result.into())]).inc_by(count);
    }

    pub fn hook_request(&self, route: &str, code: u16) {
        self.hook_requests.get_or_create(&[("route", route.into()), ("code", code.to_string())]).inc();
    }

    /// Gauges are set from the census at each scrape, so they cannot drift.
    pub fn open_metrics(&self, census: &Census) -> String {
        self.pods.set(census.pods as i64);
        self.held_pods.set(census.held as i64);
        self.overdue_holds.set(census.overdue as i64);
        self.waiting_removals.set(census.waiting_removals as i64);
        self.waiting_pods.family.clear();
        for (consumer, count) in &census.waiting_for {
            self.waiting_pods.of(consumer).set(*count as i64);
        }
        self.stuck_pods.clear();
        for ((namespace, cause), count) in &census.stuck {
            let labels = [("namespace", namespace.to_string()), ("cause", cause.word().into())];
            self.stuck_pods.get_or_create(&labels).set(*count as i64);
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
