//! What must hold with any shipper, on a real node, with podhold's chart as it comes.

use std::collections::BTreeMap;

use harness::log_root::texts;
use harness::shipper::shipper_pod;
use harness::workload::{DeleteRunning, Workload};
use harness::{
    Http, NODE_ADDRESS, TestEnv, Value, in_parallel, json, now, pods, say, shipper::Shipper, until,
    until_within,
};

use super::kept_logs::entries;

/// Pods have this many lines, unless their story says otherwise.
const LINES: usize = 10;
/// No pod that prints steadily prints more.
pub const LINES_A_SECOND: usize = 20;

/// Of one pod's lines.
#[derive(Debug, Default, PartialEq)]
pub struct Arrivals {
    pub missing: usize,
    pub repeated: usize,
}

pub struct Stories {
    pub env: TestEnv,
    pub shipper: Shipper,
    /// Whether the shipper's records have the pod's metadata.
    pub has_metadata: bool,
    /// Where the shipper leaves podhold in doubt, lines may arrive twice.
    pub allows_repeats: bool,
    /// A probe or a checkpoint shows what the shipper does with the logs that it finds at its start.
    pub shows_skips: bool,
    /// Only its pod suggests that it skips nothing, so podhold offers nothing and claims nothing.
    pub seems_to_resume: bool,
}

/// The agent's counters that begin with `podhold_` and then `series`, added up.
#[track_caller]
pub fn metric(series: &str) -> usize {
    let probes = Http::new(format!("http://{NODE_ADDRESS}:9741"));
    harness::metrics::sum(&probes, series) as usize
}

/// A log that begins before a shipper's first scan may have been skipped, and so is rightly `unknown`.
pub fn wait_for_shipper() {
    until("the agent has seen the shipper", || {
        metric("log_shipper_present") == 1
    });
}

pub fn install(values: Value) -> TestEnv {
    let env = TestEnv::with_node();
    install_on(&env, values);
    env
}

pub fn install_on(env: &TestEnv, values: Value) {
    env.cluster.load_podhold_image();
    env.cluster
        .helm_install(pods::merge(
            json!({"configCheck": {"enabled": false}}),
            values,
        ))
        .ok();
}

/// Prints all lines but the last at once, and that one when it is told to stop.
fn until_killed(name: &str) -> Value {
    let script = format!(
        "trap 'echo {name}:{LINES}; exit' TERM; for n in $(seq {}); do echo {name}:$n; done; sleep 9999 & wait",
        LINES - 1
    );
    pods::merge(
        pods::running(&script),
        json!({"spec": {"terminationGracePeriodSeconds": 30}}),
    )
}

fn finishing(name: &str) -> Value {
    pods::running(&format!("for n in $(seq {LINES}); do echo {name}:$n; done"))
}

impl Stories {
    pub fn new(env: TestEnv, shipper: Shipper) -> Self {
        Self {
            env,
            shipper,
            has_metadata: true,
            allows_repeats: false,
            shows_skips: true,
            seems_to_resume: false,
        }
    }

    /// Each story has a namespace of its own, and so an account of its own.
    fn begin(&mut self, story: &str) {
        say(story);
        self.env = TestEnv::on(&self.env.cluster);
    }

    fn create(&self, name: &str, pod: Value) -> String {
        self.env
            .create_held(name, pods::merge(pod, pods::of_workflow()))
    }

    fn start(&self, name: &str) -> String {
        let uid = self.create(name, until_killed(name));
        self.wait_until_printed(name);
        uid
    }

    fn wait_until_printed(&self, name: &str) {
        until("it has set its trap", || {
            self.env
                .api
                .get(&format!("{}/log", self.env.path(name)))
                .text
                .contains(":9\n")
        });
    }

    /// Waits until the story's logs are all counted, and returns how many have each result.
    fn account(&self, logs: usize) -> BTreeMap<&'static str, usize> {
        let series = format!("logs_total{{namespace=\"{}\"", self.env.namespace);
        until_within(200, "the logs are accounted for", || {
            metric(&series) >= logs
        });
        let counts = ["read", "late", "unknown", "skipped", "lost"]
            .map(|result| (result, metric(&format!("{series},result=\"{result}\""))));
        let account = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        say(&format!("  {account:?}"));
        account
    }

    #[track_caller]
    fn assert_read_in_time(&self, logs: usize) {
        let account = self.account(logs);
        assert_eq!(account, [("read", logs)].into());
        assert_eq!(
            self.env.api.items(&format!(
                "{}?fieldSelector=reason=HoldExpired",
                self.env.collection("events")
            )),
            [Value::Null; 0]
        );
    }

    /// Waits for all the pod's lines. With a UID, each must have the pod's metadata.
    #[track_caller]
    fn assert_arrived(&self, name: &str, lines: usize, uid: Option<&str>) {
        let prefix = format!("{name}:");
        let arrived = || {
            let mut arrived = BTreeMap::<String, Vec<Value>>::new();
            for mut record in self.shipper.backend.records(&prefix) {
                let text = record["log"]
                    .as_str()
                    .filter(|text| text.starts_with(&prefix))
                    .map(String::from);
                if let Some(text) = text {
                    arrived
                        .entry(text)
                        .or_default()
                        .push(record["kubernetes"].take())
                }
            }
            arrived
        };
        let arrived = until_within(150, &format!("all lines of {name} have arrived"), || {
            Some(arrived()).filter(|found| found.len() >= lines)
        });
        let twice = arrived.values().filter(|copies| copies.len() > 1).count();
        if lines > 1 {
            say(&format!(
                "  {name}: {} lines, {twice} more than once",
                arrived.len()
            ));
        }
        assert!(
            twice == 0 || self.allows_repeats,
            "{twice} lines of {name} arrived more than once"
        );
        for (line, copies) in arrived
            .iter()
            .filter(|_| self.has_metadata && uid.is_some())
        {
            // Fluentd makes a pod_id up for a pod that is gone, but no host.
            assert!(
                copies
                    .iter()
                    .any(|pod| pod["pod_id"].as_str() == uid && pod["host"].is_string()),
                "{line}: {copies:?}"
            );
        }
    }

    pub fn killed_by_a_deadline_or_evicted(&mut self) {
        self.begin("A Job is killed by its deadline, and a pod is evicted.");
        let job = self.env.create_job(
            "deadline",
            json!({"activeDeadlineSeconds": 8}),
            until_killed("deadline"),
        );
        let job_uid = pods::uid(&self.env.get(&job)).to_owned();
        let evicted = self.start("evicted");
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}});
        self.env
            .api
            .post(&format!("{}/eviction", self.env.path("evicted")), &eviction)
            .ok();
        self.assert_read_in_time(2);
        self.assert_arrived("deadline", LINES, Some(&job_uid));
        self.assert_arrived("evicted", LINES, Some(&evicted));
    }

    pub fn already_tailed(&mut self) {
        self.begin("A pod that the shipper already tails is deleted.");
        let uid = self.start("tailed");
        until("the shipper tails it", || {
            self.shipper.backend.has_text("tailed:9")
        });
        let deleted = now();
        self.env.delete("tailed");
        self.env.wait_until_gone("tailed");
        say(&format!("  gone after {:.1} s", now() - deleted));
        self.assert_read_in_time(1);
        self.assert_arrived("tailed", LINES, Some(&uid));
    }

    /// Half are deleted as soon as they have finished, and half while they run. The shipper gets to them only at the end.
    pub fn a_swarm(&mut self, count: usize) {
        self.begin("A swarm of short-lived pods comes and goes.");
        self.shipper.set_frozen(true);
        let workload = Workload::new(&self.env, DeleteRunning::AtOnce);
        in_parallel(count, 5, |number| workload.run_pod(number));
        self.shipper.set_frozen(false);
        self.assert_read_in_time(count);
        workload.wait_until_gone();
        let tally = until("all lines have arrived", || {
            Some(workload.tally(&self.shipper.backend))
                .filter(|tally| tally.arrived == count * LINES)
        });
        say(&format!("  {tally:?}"));
        assert_eq!(tally, workload.perfect());
    }

    pub fn rotated_seven_times(&mut self) {
        self.begin("A log rotates seven times.");
        // Each round takes the log past the node's limit, and each pause outlasts the kubelet's look at it.
        let script = "for r in $(seq 7); do sleep 5; seq -w 1100 | sed \"s/.*/rotated:$r.&.$(printf %0220d 0)/\"; done; sleep 4";
        let uid = self.create("rotated", pods::running(script));
        self.assert_read_in_time(1);
        self.assert_arrived("rotated", 7700, Some(&uid));
    }

    pub fn written_while_the_shipper_restarts(&mut self) {
        self.begin("Two pods print while the shipper restarts, and one of them runs on.");
        self.shipper.stop();
        let finished = self.create("finished", finishing("finished"));
        let running = self.start("running");
        self.env.wait_for_phase("finished", "Succeeded");
        self.shipper.start();
        if !self.shows_skips {
            self.assert_arrived("finished", LINES, Some(&finished));
            self.env.delete("running");
            let expected = match self.seems_to_resume {
                true => [("unknown", 2)].into(),
                false => [("read", 1), ("unknown", 1)].into(),
            };
            assert_eq!(self.account(2), expected);
            // By now any repeat has arrived too.
            self.assert_arrived("finished", LINES, Some(&finished));
            return;
        }
        self.assert_arrived("running", LINES - 1, Some(&running));
        self.env.delete("running");
        self.assert_read_in_time(2);
        self.assert_arrived("finished", LINES, Some(&finished));
        self.assert_arrived("running", LINES, Some(&running));
    }

    /// `pause` keeps the shipper from reading, and lets it go on.
    pub fn killed_during_an_outage(&mut self, pause: impl Fn(&Self, bool)) {
        self.begin("A pod is killed while the shipper can't read.");
        pause(self, true);
        let uid = self.start("outage");
        self.env.delete("outage");
        until("its log has waited for a while", || {
            metric("oldest_unread_log_seconds") >= 12
        });
        assert!(pods::is_held(&self.env.get("outage")));
        let check = self.env.podhold(&["check"]).stdout;
        assert!(
            check.contains("the oldest unread log has waited"),
            "{check}"
        );
        pause(self, false);
        self.assert_read_in_time(1);
        self.assert_arrived("outage", LINES, Some(&uid));
    }

    /// The shipper returns `away` seconds after the pod's end, which is after its hold.
    pub fn read_after_the_pod_and_the_agent_have_gone(&mut self, away: usize) {
        self.begin("The shipper returns after the hold has expired and the agent has restarted.");
        self.shipper.stop();
        self.start("late");
        self.env.edit(
            "late",
            json!({"annotations": {"podhold.io/ack-timeout": "5s"}}),
        );
        self.env.wait_for("late", "has the new terms", |pod| {
            pods::state(pod, "Hold")["ackTimeout"] == "5s"
        });
        self.env.delete("late");
        self.env.wait_until_gone("late");
        self.restart_agent();
        until_within(200, "the log has waited", || {
            metric("oldest_unread_log_seconds") >= away
        });
        self.shipper.start();
        assert_eq!(self.account(1), [("late", 1)].into());
        self.assert_arrived("late", LINES, None);
    }

    /// The chart must have a TTL of 0s for Workflows' pods.
    pub fn with_no_newline(&mut self, count: usize) {
        self.begin(
            "Pods print a last line with no newline, and are deleted as soon as they are released.",
        );
        let done = json!({"metadata": {"labels": {"tidy": "", "workflows.argoproj.io/completed": "true"}}});
        let name = |number| format!("open-{number}");
        let create = |number| {
            self.create(
                &name(number),
                pods::merge(
                    pods::running(&format!("printf {}:x", name(number))),
                    done.clone(),
                ),
            )
        };
        let uids: Vec<_> = (0..count).map(create).collect();
        self.assert_read_in_time(count);
        for number in 0..count {
            self.env.wait_until_gone(&name(number));
        }
        for (number, uid) in uids.iter().enumerate() {
            self.assert_arrived(&name(number), 1, Some(uid));
        }
    }

    /// The shipper must exclude containers named `sidecar`.
    pub fn with_an_excluded_sidecar(&mut self) {
        self.begin("A sidecar's log is excluded.");
        let containers = [
            pods::container("main", "echo mesh:1"),
            pods::container("sidecar", "echo noise; sleep 3"),
        ];
        let uid = self.create("mesh", json!({"spec": {"containers": containers}}));
        assert_eq!(self.env.wait_for_release("mesh")["outcome"], "acked");
        assert_eq!(self.account(2).get("skipped"), Some(&1));
        self.assert_arrived("mesh", 1, Some(&uid));
    }

    /// Starts a pod and its twin. Each prints numbered lines until it is deleted, and then says how many.
    fn start_printing(&self, name: &str) -> [String; 2] {
        let names = [name.to_owned(), format!("twin-{name}")];
        let pause = 1.0 / LINES_A_SECOND as f64;
        let pod = |name: &str| {
            let script = format!(
                "trap 'stop=1' TERM; n=0; until [ $stop ]; do n=$((n+1)); echo {name}:$n; sleep {pause}; done; echo {name}:of.$n"
            );
            pods::merge(
                pods::running(&script),
                json!({"spec": {"terminationGracePeriodSeconds": 30}}),
            )
        };
        self.create(&names[0], pod(&names[0]));
        let skip = pods::merge(
            pods::of_workflow(),
            pods::annotated(json!({"podhold.io/skip": "hold"})),
        );
        self.env
            .create(&names[1], pods::merge(pod(&names[1]), skip));
        self.wait_for_more_lines(&names);
        names
    }

    fn texts_of(&self, name: &str) -> Vec<String> {
        let prefix = format!("{name}:");
        let records = self.shipper.backend.records(&prefix);
        records
            .iter()
            .filter_map(|record| Some(record["log"].as_str()?.strip_prefix(&prefix)?.to_owned()))
            .collect()
    }

    /// Returns once the shipper has sent three seconds of each pod's lines beyond those that it had.
    fn wait_for_more_lines(&self, names: &[String]) {
        let newest = |name: &String| {
            self.texts_of(name)
                .iter()
                .filter_map(|text| text.parse::<usize>().ok())
                .max()
        };
        for name in names {
            let before = newest(name);
            let first = until_within(150, "the shipper sends its lines", || {
                newest(name).filter(|now| Some(*now) > before)
            });
            until("it goes on", || {
                newest(name) > Some(first + 3 * LINES_A_SECOND / 2)
            });
        }
    }

    /// Deletes the pod and its twin, and returns what became of their lines.
    fn stop_printing(&self, names: &[String; 2]) -> (Arrivals, Arrivals) {
        for name in names {
            self.env.delete(name);
        }
        self.account(1);
        let [own, twins] = names.each_ref().map(|name| {
            let total = until("its last line has arrived", || {
                self.texts_of(name)
                    .iter()
                    .find_map(|text| text.strip_prefix("of.")?.parse::<usize>().ok())
            });
            let mut copies = vec![0; total];
            for number in self
                .texts_of(name)
                .iter()
                .filter_map(|text| text.parse::<usize>().ok())
            {
                copies[number - 1] += 1;
            }
            let arrivals = Arrivals {
                missing: copies.iter().filter(|count| **count == 0).count(),
                repeated: copies.iter().filter(|count| **count > 1).count(),
            };
            say(&format!("  {name}: {total} lines, {arrivals:?}"));
            arrivals
        });
        (own, twins)
    }

    fn restart_agent(&self) {
        self.env
            .kubectl(&[
                "--namespace=podhold",
                "rollout",
                "restart",
                "daemonset/podhold-agent",
            ])
            .ok();
        self.env.cluster.wait_for_rollout();
    }

    pub fn the_agent_restarts_and_another_pod_mounts_the_logs(&mut self) {
        self.begin(
            "While a pod prints, the agent restarts, and then another pod mounts the log folders.",
        );
        let names = self.start_printing("steady");
        self.restart_agent();
        self.wait_for_more_lines(&names);
        let other = TestEnv::on(&self.env.cluster);
        other.create("node-agent", shipper_pod());
        other.wait_for_phase("node-agent", "Running");
        self.wait_for_more_lines(&names);
        self.wait_for_more_lines(&names);
        assert_eq!(self.stop_printing(&names).0, Arrivals::default());
        self.assert_read_in_time(1);
        other.force_delete("node-agent");
    }

    /// Returns what became of the lines of a pod that runs meanwhile, and of its twin's.
    pub fn the_shipper_is_rolled_twice(&mut self) -> (Arrivals, Arrivals) {
        self.begin("The shipper is rolled twice while a pod prints.");
        let names = self.start_printing("rolled");
        for _ in 0..2 {
            self.shipper.stop();
            self.shipper.start();
            self.wait_for_more_lines(&names);
        }
        self.stop_printing(&names)
    }

    pub fn a_bare_pod_is_killed_before_the_scan(&mut self) {
        self.begin("A pod that no rule holds is killed before the shipper has found it.");
        self.shipper.set_frozen(true);
        self.env.create("bare", until_killed("bare"));
        self.wait_until_printed("bare");
        let pod = self.env.get("bare");
        self.env.delete("bare");
        self.env.wait_until_gone("bare");
        self.shipper.set_frozen(false);
        assert_eq!(self.account(1), [("late", 1)].into());
        self.assert_arrived("bare", LINES, None);
        assert!(
            !pod.to_string().contains("podhold"),
            "podhold wrote to it: {pod}"
        );
    }

    /// `pause` keeps the shipper from reading, and lets it go on.
    pub fn a_job_prints_twice_its_storage_limit(&mut self, pause: impl Fn(&Self, bool)) {
        self.begin("A pod prints twice its ephemeral-storage limit while the shipper can't read.");
        pause(self, true);
        // Each round takes the log past the node's limit. The last pause outlasts the kubelet's look at the pod's usage.
        let script = "for r in $(seq 7); do seq -w 1100 | sed \"s/.*/limited:$r.&.$(printf %0220d 0)/\"; sleep 4; done; sleep 12";
        let mut pod = pods::running(script);
        pod["spec"]["containers"][0]["resources"] = json!({"limits": {"ephemeral-storage": "1Mi"}});
        let uid = self.create("limited", pod.clone());
        // It shows that the kubelet does check.
        pod["spec"]["containers"][0]["resources"] =
            json!({"limits": {"ephemeral-storage": "100Ki"}});
        pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", "seq 4000; sleep 9999"]);
        let other = TestEnv::on(&self.env.cluster);
        other.create(
            "over",
            pods::merge(pod, pods::annotated(json!({"podhold.io/skip": "hold"}))),
        );
        let stopped = self
            .env
            .wait_for("limited", "has stopped", pods::has_stopped);
        assert_eq!(pods::phase(&stopped), "Succeeded", "{}", stopped["status"]);
        assert_eq!(
            other.wait_for_phase("over", "Failed")["status"]["reason"],
            "Evicted"
        );
        pause(self, false);
        self.assert_read_in_time(1);
        self.assert_arrived("limited", 7700, Some(&uid));
    }

    /// The shipper has a checkpoint, and no buffer on the disk.
    pub fn the_shipper_restarts_while_its_backend_is_down(&mut self) {
        self.begin(
            "The backend is down, and the shipper restarts with the lines that it has read.",
        );
        self.shipper.backend.set_down(true);
        let uid = self.start("undelivered");
        self.env.delete("undelivered");
        self.assert_read_in_time(1);
        self.shipper.stop();
        self.shipper.backend.set_down(false);
        self.shipper.start();
        let node = self.env.cluster.node.as_ref().unwrap();
        let kept = node.path(&format!(
            "/var/log/podhold/{}_undelivered_{uid}/main/0.0.kept",
            self.env.namespace
        ));
        assert_eq!(texts(&kept).unwrap().len(), LINES);
        assert_eq!(self.texts_of("undelivered"), [""; 0]);
    }
}

impl Drop for Stories {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let agent =
                "kubectl -n podhold get pods; kubectl -n podhold logs ds/podhold-agent --tail=200";
            say(&self.env.cluster.shell(agent).stdout);
            let node = self.env.cluster.node.as_ref().unwrap();
            for pod in entries(
                node,
                "/var/log/podhold",
                &format!("{}_", self.env.namespace),
            ) {
                let note = std::fs::read_to_string(pod.join("note.json"));
                say(&format!("{}: {}", pod.display(), note.unwrap_or_default()));
            }
        }
    }
}
