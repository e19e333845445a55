//! Plays the owners, the kubelet and the consumers of short-lived pods.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use fastrand::Rng;

use super::{OTHER_FINALIZER, RECOVERY, SKEWED_NODE, checker::Checker};
use crate::{Http, NODE, TestEnv, Value, json, now, pods, until, wait::until_within};

/// Few enough that pods get the names of earlier ones.
const NAMES: usize = 400;

pub struct Churn<'a> {
    pub env: &'a TestEnv,
    pub checker: &'a Checker,
    /// By node. Each restart of an agent changes its port.
    pub hooks: Mutex<HashMap<String, Http>>,
    /// How far the clock of [`SKEWED_NODE`] is ahead, in seconds.
    pub skew: Mutex<f64>,
}

impl Churn<'_> {
    /// On [`NODE`] a real kubelet runs the pod.
    pub fn run_one_pod(&self, node: &str, number: usize, mut rng: Rng) {
        let env = self.env;
        let checker = self.checker;
        let has_agent = rng.u8(..20) > 0;
        let has_other = rng.u8(..4) == 0;
        let is_real = has_agent && node == NODE;
        let has_ttl = has_agent && rng.u8(..3) == 0;
        let finalizers = [(pods::FINALIZER, !has_agent), (OTHER_FINALIZER, has_other)]
            .into_iter()
            .filter_map(|(name, has)| has.then_some(name));
        let phase = if rng.u8(..5) == 0 {
            "Failed"
        } else {
            "Succeeded"
        };
        let script = format!("sleep 1; exit {}", u8::from(phase == "Failed"));
        let overlay = json!({
            "metadata": {"finalizers": finalizers.collect::<Vec<_>>(), "labels": {if has_ttl { "ttl" } else { "keep" }: ""}},
            "spec": {"nodeName": if has_agent { node } else { "node-with-no-agent" }, "containers": [pods::container("main", &script)]},
        });
        let create = |name: String| {
            let answer = env.api.post(
                &env.collection("pods"),
                &env.manifest(&name, overlay.clone()),
            );
            (answer.status != 409).then(|| (name, pods::uid(&answer.ok()).to_owned()))
        };
        let (name, uid) = create(format!("pod-{}", number % NAMES))
            .or_else(|| create(format!("spare-{node}-{number}")))
            .unwrap();
        checker.count("pods");

        let mut steps = vec!["finish", "a", "b"];
        // Some that no TTL selects stay for good, as bait for a wrong deletion.
        steps.extend((!has_agent || !has_ttl && rng.u8(..10) > 0).then_some("delete"));
        rng.shuffle(&mut steps);
        let mut has_finished = false;
        for step in steps {
            std::thread::sleep(Duration::from_millis(rng.u64(..300)));
            match step {
                "finish" if is_real => until("the kubelet reports the end", || {
                    env.find(&name)
                        .is_none_or(|pod| pods::uid(&pod) != uid || pods::has_stopped(&pod))
                }),
                "delete" if is_real => {
                    checker.note(&uid, |history| {
                        history.deleted = true;
                        history.stop_by(now().floor() + 1.0);
                    });
                    send_delete(env, &name, &uid, 1);
                }
                "finish" => {
                    let skew = if node == SKEWED_NODE {
                        *self.skew.lock().unwrap()
                    } else {
                        0.0
                    };
                    self.finish(env, &name, &uid, phase, skew);
                    has_finished = true;
                }
                "delete" => self.delete(env, &name, &uid, has_finished),
                consumer if has_agent && rng.u8(..10) > 0 => {
                    for _ in (0..3).take_while(|_| !self.acknowledge(consumer, node, &name, &uid)) {
                        std::thread::sleep(Duration::from_millis(200));
                    }
                }
                _ => {}
            }
        }
        if has_other && rng.bool() {
            checker.note(&uid, |history| history.other_finalizer_removed = true);
            let patch = json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": [OTHER_FINALIZER]}});
            env.api.patch(&env.path(&name), &patch);
        }
    }

    pub fn new_namespace(&self) -> TestEnv {
        TestEnv {
            node: self.env.node.clone(),
            ..TestEnv::on(&self.env.cluster)
        }
    }

    /// Returns once a new pod has been held. With `must_take_ack`, the first try at acknowledging it must succeed.
    pub fn probe(&self, must_take_ack: bool) {
        let env = self.env;
        let name = self.env.cluster.workspace.unique("probe");
        let uid = env.create(&name, json!({}));
        until_within(RECOVERY.as_secs(), "the agent holds new pods", || {
            pods::is_held(&env.get(&name))
        });
        if must_take_ack && !self.acknowledge("a", &env.node, &name, &uid) {
            self.checker
                .violation("acknowledgement refused", &env.get(&name));
        }
        self.end(env, &name, &uid);
    }

    pub fn end(&self, env: &TestEnv, name: &str, uid: &str) {
        self.finish(env, name, uid, "Succeeded", 0.0);
        self.delete(env, name, uid, true);
    }

    fn finish(&self, env: &TestEnv, name: &str, uid: &str, phase: &str, skew: f64) {
        let stopped = now().floor();
        self.checker.note(uid, |history| history.stop_by(stopped));
        let patch =
            json!({"metadata": {"uid": uid}, "status": pods::finished(phase, stopped + skew)});
        env.api.patch(&format!("{}/status", env.path(name)), &patch);
    }

    /// With no grace period, since there is no kubelet to make the final delete.
    fn delete(&self, env: &TestEnv, name: &str, uid: &str, has_finished: bool) {
        self.checker.note(uid, |history| {
            history.deleted = true;
            // Until its stop is reported, it counts as stopped its own grace period of 1 s after this.
            history.stopped = if has_finished {
                history.stopped
            } else {
                Some(now().floor() + 1.0)
            };
        });
        send_delete(env, name, uid, 0);
    }

    /// Returns whether it was accepted.
    fn acknowledge(&self, consumer: &'static str, node: &str, name: &str, uid: &str) -> bool {
        self.checker.note(uid, |history| {
            history.acks_sent.entry(consumer).or_insert_with(now);
        });
        let hook = self.hooks.lock().unwrap()[node].clone();
        let status = hook
            .post("/v1/acks", &json!({"consumer": consumer, "uid": uid}))
            .status;
        self.checker
            .count(&format!("acknowledgements answered {status}"));
        if status != 200 {
            return false;
        }
        // The pod must show it now, or else by the time that any later hold ends.
        let is_open = |pod: &Value| pods::uid(pod) == uid && pods::state(pod, "Released").is_null();
        if let Some(pod) = self.env.find(name).filter(is_open) {
            self.checker
                .note(uid, |history| history.acks_accepted.extend([consumer]));
            if pods::is_held(&pod) && pods::state(&pod, &format!("Acked.{consumer}")).is_null() {
                self.checker.violation("acknowledgement lost", &pod);
            }
        }
        true
    }
}

fn send_delete(env: &TestEnv, name: &str, uid: &str, grace: u8) {
    let options = json!({"gracePeriodSeconds": grace, "preconditions": {"uid": uid}}).to_string();
    env.api.send(
        "DELETE",
        &env.path(name),
        &[("Content-Type", "application/json")],
        options.as_bytes(),
    );
}
