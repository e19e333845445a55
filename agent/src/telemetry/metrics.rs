//! The Prometheus metrics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{logging, recent::RecentHolds};
use crate::pod::{ANNOTATION, Consumer, MAX_CONSUMERS};

const HOLD_BUCKETS: [f64; 12] = [
    0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 95.0, 125.0, 300.0, 605.0, 1800.0,
];
const API_BUCKETS: [f64; 8] = [0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

const MAX_NAMESPACES: usize = 256;
/// Longer than any range in the dashboard's and the alerts' queries needs a counter to stay.
const NAMESPACE_IDLE: Duration = Duration::from_secs(2 * 3600);

struct NamespaceUse {
    last_used: Instant,
    /// The values of `result` and of `reason`.
    labels: [Vec<&'static str>; 2],
}

/// A metric with `N` labels. Their values must come from a small set: never from a pod's own text.
pub struct Labeled<M, const N: usize> {
    names: [&'static str; N],
    family: Family<Vec<(&'static str, String)>, M>,
}

impl<M: Clone, const N: usize> Labeled<M, N> {
    fn pairs(&self, values: [&str; N]) -> Vec<(&'static str, String)> {
        self.names
            .into_iter()
            .zip(values.map(String::from))
            .collect()
    }

    pub fn with(&self, values: [&str; N]) -> M {
        self.family.get_or_create(&self.pairs(values)).clone()
    }

    pub fn remove(&self, values: [&str; N]) {
        self.family.remove(&self.pairs(values));
    }

    pub fn clear(&self) {
        self.family.clear();
    }
}

/// Declares [`Metrics`]. A field's name is the metric's, after `podhold_`.
macro_rules! metrics {
    (
        plain { $($name:ident: $kind:ty = $help:literal;)+ }
        labeled { $($family:ident $labels:tt: $family_kind:ty = $family_help:literal;)+ }
    ) => {
        pub struct Metrics {
            registry: Registry,
            /// Each consumer that has been a label, with whether a configuration has had it.
            consumers: Mutex<HashMap<Consumer, bool>>,
            /// Each namespace that is a label of the account, with when it last was used and its series' other labels.
            namespaces: Mutex<HashMap<Box<str>, NamespaceUse>>,
            rules: Mutex<BTreeSet<(&'static str, Box<str>)>>,
            recent: Mutex<RecentHolds>,
            pub hold_duration: Histogram,
            pub api_duration: Labeled<Histogram, 1>,
            $(pub $name: $kind,)+
            $(pub $family: Labeled<$family_kind, { $labels.len() }>,)+
        }

        impl Metrics {
            pub fn new() -> Self {
                let mut new = Self {
                    registry: Registry::with_prefix("podhold"),
                    consumers: Mutex::default(),
                    namespaces: Mutex::default(),
                    rules: Mutex::default(),
                    recent: Mutex::default(),
                    hold_duration: Histogram::new(HOLD_BUCKETS),
                    api_duration: Labeled {
                        names: ["verb"],
                        family: Family::new_with_constructor(|| Histogram::new(API_BUCKETS)),
                    },
                    $($name: Default::default(),)+
                    $($family: Labeled { names: $labels, family: Family::default() },)+
                };
                let hold = new.hold_duration.clone();
                let api = new.api_duration.family.clone();
                new.registry.register("hold_duration_seconds", "From a pod's stop to its release", hold);
                new.registry.register("api_request_duration_seconds", "Until the API server's answer began", api);
                $(new.registry.register(stringify!($name), $help, new.$name.clone());)+
                $(new.registry.register(stringify!($family), $family_help, new.$family.family.clone());)+
                new.build_info.with([env!("CARGO_PKG_VERSION")]).set(1);
                new
            }
        }
    };
}

metrics! {
    plain {
        tracked_pods: Gauge = "Pods in this process's memory";
        held_pods: Gauge = "Pods that carry the finalizer";
        overdue_holds: Gauge = "Pods whose hold is over but whose finalizer is still on";
        missed_pods: Counter = "Pods deleted before the finalizer was on";
        stripped_pods: Counter = "Pods whose finalizer another writer kept removing";
        waiting_removals: Gauge = "Deletes and fails that are due and not yet made, usually for the rate limit";
        waiting_for_owners: Gauge = "Finished pods whose owner is unfinished or unreadable";
        removal_limit_reached: Gauge = "1 while limits.removalsPerMinute allows a busy namespace no more";
        refused_pods: Gauge = "Pods whose flag, removal or detaching keeps being refused";
        analysis_runs: Counter = "AnalysisRuns given a ttlStrategy";
        ignored_annotations: Counter = "Annotations and AnalysisRun args that were invalid or not allowed";
        dropped_log_lines: Counter = "Lines of podhold's own log lost because standard error was not read";
        dropped_events: Counter = "Events that could not be sent";
        kept_log_bytes: Gauge = "Bytes of logs that only podhold's links keep on disk";
        log_shipper_present: Gauge = "1 if the node has a log shipper";
        log_root_usable: Gauge = "0 while the log root is missing or cannot be written; always 0 on the sweeper";
        oldest_unread_log_seconds: Gauge = "How long the oldest finished log has waited for a shipper";
        node_kept_seconds: Counter = "Seconds for which the agent kept Karpenter from removing its node";
        config_valid: Gauge = "0 while the file is bad and the last good configuration is in force";
        dry_run: Gauge = "1 if the counts are of writes that were held back";
    }
    labeled {
        build_info["version"]: Gauge = "Always 1";
        waiting_pods["consumer"]: Gauge = "Stopped pods that wait for a consumer";
        holds["rule"]: Counter = "Times the finalizer was put on";
        releases["outcome"]: Counter = "Holds ended, except by podhold release";
        acks["consumer"]: Counter = "Acknowledgements stored";
        missed_acks["consumer"]: Counter = "Holds that ended without a consumer's acknowledgement";
        consumer_refused["consumer"]: Gauge = "1 if its latest request was refused in the last two minutes, or its tokenFile cannot be read";
        recent_holds["consumer", "result"]: Gauge = "Holds of the last 15 minutes that the consumer acked or missed";
        consumer_missed["consumer"]: Gauge = "1 if the latest hold for the consumer ended without it";
        stuck_pods["namespace", "cause"]: Gauge = "Pending pods that are flagged";
        pending_actions["action", "rule"]: Counter = "Flags, fails and deletes of stuck pods";
        ttl_deletions["outcome", "rule"]: Counter = "Finished pods deleted by their TTL";
        dry_run_removals["action", "rule"]: Counter = "Deletes and fails that a rule with dryRun held back";
        records["consumer", "result"]: Counter = "Records that shippers sent: accepted, no_metadata, no_time or malformed";
        dropped_batches["consumer"]: Counter = "Batches of records thrown away unread, for lack of room or time";
        checkpoint_readable["consumer"]: Gauge = "0 if the latest reads of the checkpoint failed; absent until a pod needs it";
        kept_logs["result"]: Counter = "Kept files offered to the shipper or dropped at a limit, and each error in keeping one";
        log_shipper_info["shipper", "evidence"]: Gauge = "Always 1; the node's shippers, whose evidence is checkpoint, probes, none, stopped or candidate";
        unreadable_logs["reason"]: Counter = "Containers whose logs the agent could not open, for the reason link, permission or other";
        logs["namespace", "result"]: Counter = "Container runs of selected pods, by what became of their logs";
        lost_log_bytes["namespace", "reason"]: Counter = "Bytes of logs that went unread; a log that no agent saw adds none";
        hook_requests["route", "code"]: Counter = "Requests to the hook";
        api_requests["verb"]: Counter = "Requests to the API server";
        api_errors["verb", "code"]: Counter = "Requests to the API server that failed; code 0 is no answer; 404, 409 and 422 are normal races";
        watch_up["watch"]: Gauge = "1 while the watch is connected";
        watch_lists["watch"]: Counter = "Full lists completed";
        config_info["hash"]: Gauge = "Always 1; the start of the SHA-256 of the configuration file in force";
        config_reloads["result"]: Counter = "Changes of the configuration file: ok or error";
    }
}

impl<const N: usize> Labeled<Counter, N> {
    /// Shows these series at zero: `increase()` cannot see a series' first step otherwise.
    pub fn init<'a>(&self, series: impl IntoIterator<Item = [&'a str; N]>) {
        for values in series {
            drop(self.with(values));
        }
    }
}

impl Metrics {
    /// Call with the rules of each new configuration, each as its list and its name.
    /// Their series start at zero, and those of other rules go.
    pub fn set_rules<'a>(&self, rules: impl Iterator<Item = (&'static str, &'a str)>) {
        let of_annotations = ["hold", "ttl", "pending"].map(|list| (list, ANNOTATION));
        let new: BTreeSet<_> = rules
            .chain(of_annotations)
            .map(|(list, name)| (list, Box::from(name)))
            .collect();
        let old = std::mem::replace(
            &mut *self.rules.lock().expect("nothing panics with it"),
            new.clone(),
        );
        for (list, rule) in old.difference(&new) {
            for (metric, value) in self.series_of(list) {
                metric.remove([value, rule]);
            }
            if *list == "hold" {
                self.holds.remove([rule]);
            }
        }
        for (list, rule) in &new {
            for (metric, value) in self.series_of(list) {
                metric.init([[value, rule]]);
            }
            self.holds.init((*list == "hold").then_some([&**rule]));
        }
    }

    /// Returns the series that count a rule's flags and removals.
    fn series_of(&self, list: &str) -> Vec<(&Labeled<Counter, 2>, &'static str)> {
        let Self {
            ttl_deletions: ttl,
            pending_actions: pending,
            dry_run_removals: dry_run,
            ..
        } = self;
        match list {
            "ttl" => vec![(ttl, "succeeded"), (ttl, "failed"), (dry_run, "delete")],
            "pending" => {
                vec![
                    (pending, "flag"),
                    (pending, "fail"),
                    (pending, "delete"),
                    (dry_run, "fail"),
                    (dry_run, "delete"),
                ]
            }
            _ => vec![],
        }
    }

    /// Call with the consumers of each new configuration.
    pub fn set_consumers<'a>(&self, configured: impl Iterator<Item = &'a Consumer>) {
        // These are unknown until the next read or hold, since the consumer's settings may have changed.
        self.checkpoint_readable.clear();
        self.consumer_missed.clear();
        for name in configured {
            self.consumers
                .lock()
                .expect("nothing panics with it")
                .insert(name.clone(), true);
            self.acks.init([[&**name]]);
            self.missed_acks.init([[&**name]]);
        }
    }

    /// The terms on a pod can name any consumer.
    /// Past [`MAX_CONSUMERS`] names that no configuration has had, all are one.
    pub fn consumer<'a>(&self, name: &'a Consumer) -> &'a str {
        let mut known = self.consumers.lock().expect("nothing panics with it");
        if !known.contains_key(name) {
            if known
                .values()
                .filter(|is_configured| !**is_configured)
                .count()
                >= MAX_CONSUMERS
            {
                return "(other)";
            }
            known.insert(name.clone(), false);
        }
        name
    }

    /// Returns the namespace as a label of the account, and shows its results at zero.
    /// Past [`MAX_NAMESPACES`], all are one.
    pub fn namespace<'a>(
        &self,
        name: &'a str,
        labels: impl FnOnce() -> [Vec<&'static str>; 2],
    ) -> &'a str {
        let mut known = self.namespaces.lock().expect("nothing panics with it");
        let name = if known.len() < MAX_NAMESPACES || known.contains_key(name) {
            name
        } else {
            "(other)"
        };
        let found = known.entry(name.into()).or_insert_with(|| {
            let labels = labels();
            self.logs
                .init(labels[0].iter().map(|result| [name, *result]));
            NamespaceUse {
                last_used: Instant::now(),
                labels,
            }
        });
        found.last_used = Instant::now();
        name
    }

    pub fn forget_idle_namespaces(&self) {
        let mut known = self.namespaces.lock().expect("nothing panics with it");
        for (name, NamespaceUse { labels, .. }) in
            known.extract_if(|_, found| found.last_used.elapsed() > NAMESPACE_IDLE)
        {
            for (metric, values) in [&self.logs, &self.lost_log_bytes].into_iter().zip(labels) {
                for value in &values {
                    metric.remove([&name, value]);
                }
            }
        }
    }

    /// Counts an acknowledgement, or a hold that has ended without it.
    pub fn count_ack(&self, consumer: &Consumer, is_missed: bool) {
        let consumer = self.consumer(consumer);
        if is_missed {
            &self.missed_acks
        } else {
            &self.acks
        }
        .with([consumer])
        .inc();
        self.consumer_missed.with([consumer]).set(is_missed.into());
        let result = if is_missed { "missed" } else { "acked" };
        self.recent
            .lock()
            .expect("nothing panics with it")
            .add(consumer, result, Instant::now());
    }

    pub fn open_metrics(&self) -> String {
        self.recent_holds.clear();
        for (consumer, result, count) in self
            .recent
            .lock()
            .expect("nothing panics with it")
            .counts(Instant::now())
        {
            self.recent_holds.with([consumer, result]).inc_by(count);
        }
        self.dropped_log_lines
            .inc_by(logging::dropped_lines() - self.dropped_log_lines.get());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a String");
        text
    }
}

/// The older text format, which prometheus-client does not write: there a counter's name includes `_total`.
pub fn classic_format(open_metrics: &str) -> String {
    let mut text = open_metrics.trim_end_matches("# EOF\n").to_owned();
    for name in open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
    {
        for kind in ["HELP", "TYPE"] {
            text = text.replacen(
                &format!("# {kind} {name} "),
                &format!("# {kind} {name}_total "),
                1,
            );
        }
    }
    text
}
