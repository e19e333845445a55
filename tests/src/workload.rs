//! Short-lived pods on the real node, and what became of their lines.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    sync::Mutex,
};

use serde_json::{Value, json};

use crate::{Backend, TestEnv, pods, until, until_within};

pub const LINES_EACH: usize = 10;

pub struct Workload<'a> {
    env: &'a TestEnv,
    /// The UID of each pod, by name.
    uids: Mutex<HashMap<String, String>>,
    delete_running: DeleteRunning<'a>,
}

/// When a pod that does not finish is deleted.
#[derive(Clone, Copy)]
pub enum DeleteRunning<'a> {
    AtOnce,
    /// Once the shipper has found its log, for one that reads no offer.
    OnceFound(&'a Backend),
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub arrived: usize,
    pub with_metadata: usize,
    pub twice: usize,
    pub pods_with_repeats: BTreeSet<String>,
}

impl<'a> Workload<'a> {
    pub fn new(env: &'a TestEnv, delete_running: DeleteRunning<'a>) -> Self {
        Self {
            env,
            uids: Mutex::default(),
            delete_running,
        }
    }

    /// An even pod is deleted as soon as it has finished. An odd one is deleted while it runs, and prints its last line
    /// then.
    pub fn run_pod(&self, number: usize) {
        let env = self.env;
        let name = format!("pod-{number}");
        let finishes = number.is_multiple_of(2);
        let last = format!("echo line:{name}:{LINES_EACH}");
        let ending = if finishes { &last } else { "sleep 9999 & wait" };
        let script = format!(
            "trap '{last}; exit' TERM; for n in $(seq {}); do echo line:{name}:$n; done; {ending}",
            LINES_EACH - 1
        );
        let container = pods::container("main", &script);
        let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "w", "uid": "w"});
        let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 30});
        let uid = env.create(
            &name,
            json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}),
        );
        env.wait_for_phase(&name, if finishes { "Succeeded" } else { "Running" });
        if !finishes {
            let node = env.cluster.node.as_ref().unwrap();
            let log = node.path(&format!(
                "/var/log/pods/{}_{name}_{uid}/main/0.log",
                env.namespace
            ));
            until("it has set its trap", || {
                fs::read_to_string(&log).is_ok_and(|text| !text.is_empty())
            });
            until("it may be deleted", || match self.delete_running {
                DeleteRunning::AtOnce => true,
                DeleteRunning::OnceFound(backend) => backend.has_text(&format!("line:{name}:")),
            });
        }
        env.delete(&name);
        self.uids.lock().unwrap().insert(name, uid);
    }

    pub fn wait_until_gone(&self) {
        until_within(400, "every pod has gone", || {
            self.env.api.items(&self.env.collection("pods")).is_empty()
        });
    }

    /// What a run in which nothing is lost gives.
    pub fn perfect(&self) -> Tally {
        let lines = self.uids.lock().unwrap().len() * LINES_EACH;
        Tally {
            arrived: lines,
            with_metadata: lines,
            ..Tally::default()
        }
    }

    pub fn tally(&self, backend: &Backend) -> Tally {
        let uids = self.uids.lock().unwrap();
        let mut seen = HashMap::<String, Vec<Value>>::new();
        for mut record in backend.records("line:") {
            if let Some(line) = record["log"]
                .as_str()
                .and_then(|text| text.strip_prefix("line:"))
            {
                seen.entry(line.into())
                    .or_default()
                    .push(record["kubernetes"].take());
            }
        }
        let mut tally = Tally::default();
        for (line, copies) in seen {
            let Some((name, uid)) = line
                .split(':')
                .next()
                .and_then(|name| uids.get_key_value(name))
            else {
                continue;
            };
            // Fluentd makes a pod_id up for a pod that is gone, but no host.
            let has_metadata = |pod: &Value| pod["pod_id"] == **uid && pod["host"].is_string();
            tally.arrived += 1;
            tally.with_metadata += usize::from(copies.iter().any(has_metadata));
            tally.twice += usize::from(copies.len() > 1);
            tally
                .pods_with_repeats
                .extend((copies.len() > 1).then(|| name.clone()));
        }
        tally
    }
}
