//! Finds podhold's own pods, and through them its configuration. The right to read pods is enough for the first.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{GetParams, ListParams};
use serde_json::Value;

use super::find_pods::RETRY;
use crate::config::{Config, ConfigText, parse_config};
use crate::engine::Snapshot;
use crate::kube::{Api, ApiError, Object, Verb, collection, pod_collection};
use crate::pod::{AGENT_LABELS, duration, labels, sanitize};

const LABELS: &str =
    "app.kubernetes.io/name=podhold,app.kubernetes.io/component in (agent,sweeper)";
const USUAL_NAMESPACE: &str = "podhold";
const MAX_LAST_WORDS: usize = 400;

pub struct Install {
    pub namespace: Box<str>,
    pub pods: Vec<OwnPod>,
}

pub struct OwnPod {
    pub pod: Snapshot,
    pub is_agent: bool,
    pub is_ready: bool,
    pub dry_run: bool,
    pub keeps_node: bool,
    pub slack: Option<Duration>,
    pub metrics_port: Option<u64>,
    /// The flags that `serve-logs` needs. `None` if the agent keeps no logs, or is of an earlier release.
    pub log_flags: Option<Vec<String>>,
    config_map: Option<String>,
    /// The exit code and last log line of the pod's latest run, if that ended.
    pub last_words: Option<String>,
}

impl Install {
    /// `None` if there is no pod of podhold's.
    pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Option<Self>, ApiError> {
        let mut pods = match own_pods(api, namespace).await {
            Err(error) if error.code() == 403 && namespace.is_none() => {
                own_pods(api, Some(USUAL_NAMESPACE))
                    .await
                    .ok()
                    .filter(|pods| !pods.is_empty())
                    .ok_or(error)?
            }
            found => found?,
        };
        // Anyone can put podhold's labels on a pod.
        let mut counts = BTreeMap::<_, usize>::new();
        for own in &pods {
            *counts.entry(own.pod.id.namespace.clone()).or_default() += 1;
        }
        let likeliest = counts
            .into_iter()
            .max_by_key(|(name, count)| (&**name == USUAL_NAMESPACE, *count));
        Ok(likeliest.map(|(namespace, _)| {
            pods.retain(|own| own.pod.id.namespace == namespace);
            Self { namespace, pods }
        }))
    }

    pub fn agents(&self) -> impl Iterator<Item = &OwnPod> {
        self.pods
            .iter()
            .filter(|own| own.is_agent && own.pod.node.is_some())
    }

    /// Returns the ready process that acts on a pod of this node. For a pod with none, that is the sweeper.
    pub fn in_charge_of(&self, node: Option<&str>) -> Option<&OwnPod> {
        let is_meant = |own: &&OwnPod| {
            if node.is_some() {
                own.is_agent && own.pod.node.as_deref() == node
            } else {
                !own.is_agent
            }
        };
        self.pods.iter().filter(is_meant).find(|own| own.is_ready)
    }

    pub async fn config_text(&self, api: &Api) -> Result<[ConfigText; 1], ApiError> {
        let name = self.pods.iter().find_map(|own| own.config_map.as_deref());
        let name = name.ok_or_else(|| {
            ApiError::Malformed("podhold's pods mount no ConfigMap named config".into())
        })?;
        let maps = collection("api/v1", Some(&self.namespace), "configmaps");
        let json = RETRY
            .run(async || {
                api.call(Verb::Get, maps.get(name, &GetParams::default()))
                    .await
            })
            .await?;
        let text = serde_json::from_slice::<ConfigMap>(&json)?
            .data
            .and_then(|mut data| data.remove("config.yaml"));
        let text = text.ok_or(ApiError::Malformed("it has no config.yaml".into()))?;
        Ok([ConfigText {
            source: format!("ConfigMap {}/{name}", self.namespace),
            text,
        }])
    }

    /// The error says why it is not known.
    pub async fn config(&self, api: &Api) -> Result<(Config, ConfigText), String> {
        let files = self
            .config_text(api)
            .await
            .map_err(|error| format!("cannot read the installed one: {error}"))?;
        let parsed = parse_config(&files, false);
        let [file] = files;
        let (config, _) =
            parsed.map_err(|_| format!("{} is not valid; run podhold check", file.source))?;
        Ok((config, file))
    }
}

pub async fn agent_daemon_sets(
    api: &Api,
    namespace: Option<&str>,
) -> Result<Vec<Object>, ApiError> {
    let daemon_sets = collection("apis/apps/v1", namespace, "daemonsets");
    list(
        api,
        &daemon_sets,
        &ListParams::default().labels(AGENT_LABELS),
        |json| serde_json::from_slice(json).ok(),
    )
    .await
}

/// Keeps only what `read` makes of each item.
pub async fn list<T>(
    api: &Api,
    collection: &kube::core::Request,
    params: &ListParams,
    read: fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let list = async || {
        let mut items = Vec::new();
        api.list(collection.list(params), async |json| {
            items.extend(read(json))
        })
        .await?;
        Ok(items)
    };
    RETRY.run(list).await
}

async fn own_pods(api: &Api, namespace: Option<&str>) -> Result<Vec<OwnPod>, ApiError> {
    // This reads the API server's cache. From etcd it would read every pod of the cluster.
    list(
        api,
        &pod_collection(namespace),
        &ListParams::default().labels(LABELS).match_any(),
        OwnPod::read,
    )
    .await
}

/// Returns the item of a list whose `key` has this value, or null.
fn item<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    list.as_array()
        .into_iter()
        .flatten()
        .rfind(|item| item[key] == value)
        .unwrap_or(&Value::Null)
}

impl OwnPod {
    /// Returns an agent's node, or words for the sweeper.
    pub fn place(&self) -> &str {
        if self.is_agent {
            self.pod.node.as_deref().unwrap_or("no node")
        } else {
            "the sweeper"
        }
    }

    fn read(json: &[u8]) -> Option<Self> {
        let pod = Snapshot::read(json, None)
            .ok()
            .filter(|pod| !pod.phase.is_terminal())?;
        let whole: Value = serde_json::from_slice(json).ok()?;
        let container = Some(item(&whole["spec"]["containers"], "name", "podhold"))
            .filter(|found| !found.is_null())?;
        let status = item(&whole["status"]["containerStatuses"], "name", "podhold");
        let args = || {
            container["args"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|arg| arg.as_str())
        };
        let dry_run = item(&container["env"], "name", "PODHOLD_DRY_RUN")["value"].as_str();
        let is_on = |text: &str| {
            ["true", "t", "yes", "y", "on", "1"].contains(&text.to_lowercase().as_str())
        };
        let ended = [&status["state"], &status["lastState"]].map(|state| &state["terminated"]);
        let last_words = ended
            .into_iter()
            .find(|ended| ended.is_object())
            .map(|ended| {
                let words = ended["message"]
                    .as_str()
                    .and_then(|log| log.lines().next_back())
                    .or(ended["reason"].as_str());
                format!(
                    "exit code {}: {}",
                    ended["exitCode"],
                    sanitize(words.unwrap_or_default(), MAX_LAST_WORDS)
                )
            });
        let ready = item(&whole["status"]["conditions"], "type", "Ready");
        let config_map =
            item(&whole["spec"]["volumes"], "name", "config")["configMap"]["name"].as_str();
        let flag = |name: &str| args().find(|arg| arg.starts_with(name)).map(String::from);
        Some(Self {
            log_flags: ["--log-root=", "--log-socket="]
                .into_iter()
                .map(flag)
                .collect(),
            is_agent: pod.labels.get("app.kubernetes.io/component") == Some("agent"),
            is_ready: status["ready"] == true
                && pod.deletion.is_none()
                && (ready.is_null() || ready["status"] == "True"),
            dry_run: args().any(|arg| arg == "--dry-run") || dry_run.is_some_and(is_on),
            keeps_node: item(&container["env"], "name", "PODHOLD_POD_UID").is_object(),
            slack: args().find_map(|arg| duration::parse(arg.strip_prefix("--slack=")?).ok()),
            metrics_port: item(&container["ports"], "name", "metrics")["containerPort"].as_u64(),
            config_map: config_map
                .filter(|name| labels::is_dns_name(name))
                .map(Into::into),
            last_words,
            pod,
        })
    }
}
