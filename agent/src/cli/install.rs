//! Finds podhold's own pods, and through them its configuration. The right to read pods is enough for the first.

use std::{collections::BTreeMap, time::Duration};

use kube::api::{GetParams, ListParams};
use serde::Deserialize;

use super::find_pods::RETRY;
use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
    },
    input::summary::summarize,
    model::{duration, pod::Pod, text::sanitize},
    telemetry::labels::Verb,
};

pub const AGENT_LABELS: &str = "app.kubernetes.io/name=podhold,app.kubernetes.io/component=agent";
const LABELS: &str = "app.kubernetes.io/name=podhold,app.kubernetes.io/component in (agent,sweeper)";
const USUAL_NAMESPACE: &str = "podhold";
const MAX_LAST_WORDS: usize = 400;

pub struct Install {
    pub namespace: Box<str>,
    pub pods: Vec<OwnPod>,
}

pub struct OwnPod {
    pub pod: Pod,
    pub is_agent: bool,
    pub is_ready: bool,
    pub dry_run: bool,
    pub slack: Option<Duration>,
    pub metrics_port: Option<u16>,
    config_map: Option<String>,
    /// Of its latest run, if that ended.
    pub last_words: Option<String>,
}

impl Install {
    /// `None` if there is no pod of podhold's.
    pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Option<Self>, ApiError> {
        let mut pods = match own_pods(api, namespace).await {
            Err(error) if error.code() == 403 && namespace.is_none() => {
                own_pods(api, Some(USUAL_NAMESPACE)).await.ok().filter(|pods| !pods.is_empty()).ok_or(error)?
            }
            found => found?,
        };
        // Anyone can put podhold's labels on a pod.
        let mut counts = BTreeMap::<_, usize>::new();
        pods.iter().for_each(|own| *counts.entry(own.pod.id.namespace.clone()).or_default() += 1);
        let likeliest = counts.into_iter().max_by_key(|(name, count)| (&**name == USUAL_NAMESPACE, *count));
        Ok(likeliest.map(|(namespace, _)| {
            pods.retain(|own| own.pod.id.namespace == namespace);
            Self { namespace, pods }
        }))
    }

    /// The ready process that acts on a pod of this node. For a pod with none, that is the sweeper.
    pub fn in_charge_of(&self, node: Option<&str>) -> Option<&OwnPod> {
        let is_meant = |own: &&OwnPod| {
            if node.is_some() { own.is_agent && own.pod.node.as_deref() == node } else { !own.is_agent }
        };
        self.pods.iter().filter(is_meant).find(|own| own.is_ready)
    }

    /// The name of the ConfigMap, and the file in it.
    pub async fn config_text(&self, api: &Api) -> Result<(String, String), ApiError> {
        #[derive(Deserialize)]
        struct ConfigMapData {
            #[serde(default)]
            data: BTreeMap<String, String>,
        }
        let name = self.pods.iter().find_map(|own| own.config_map.as_deref());
        let name = name.ok_or_else(|| ApiError::Malformed("podhold's pods mount no ConfigMap named config".into()))?;
        let collection = kube::core::Request::new(format!("/api/v1/namespaces/{}/configmaps", self.namespace));
        let json = RETRY.run(async || api.call(Verb::Get, collection.get(name, &GetParams::default())).await).await?;
        let text = serde_json::from_slice::<ConfigMapData>(&json)?.data.remove("config.yaml");
        Ok((
            format!("ConfigMap {}/{name}", self.namespace),
            text.ok_or(ApiError::Malformed("it has no config.yaml".into()))?,
        ))
    }
}

async fn own_pods(api: &Api, namespace: Option<&str>) -> Result<Vec<OwnPod>, ApiError> {
    // From the API server's cache. From etcd it would read every pod of the cluster.
    let params = ListParams::default().labels(LABELS).match_any();
    let list = async || {
        let mut pods = Vec::new();
        api.list(pod_collection(namespace).list(&params), async |json| pods.extend(OwnPod::read(json))).await?;
        Ok(pods)
    };
    RETRY.run(list).await
}

impl OwnPod {
    fn read(json: &[u8]) -> Option<Self> {
        let pod = summarize(json, None).ok().filter(|pod| !pod.phase.is_terminal())?;
        let whole: serde_json::Value = serde_json::from_slice(json).ok()?;
        let named = |list, key: &str, name: &str| {
            let items: Option<&Vec<serde_json::Value>> = list;
            items?.iter().rfind(|item| item[key] == name).cloned()
        };
        let container = named(whole["spec"]["containers"].as_array(), "name", "podhold")?;
        let status = named(whole["status"]["containerStatuses"].as_array(), "name", "podhold").unwrap_or_default();
        let args = || container["args"].as_array().into_iter().flatten().filter_map(|arg| arg.as_str());
        let dry_run = named(container["env"].as_array(), "name", "PODHOLD_DRY_RUN").unwrap_or_default();
        let is_on = |text: &str| ["true", "t", "yes", "y", "on", "1"].contains(&text.to_lowercase().as_str());
        let ended = [&status["state"], &status["lastState"]].map(|state| &state["terminated"]);
        let last_words = ended.into_iter().find(|ended| ended.is_object()).map(|ended| {
            let words = ended["message"].as_str().and_then(|log| log.lines().next_back()).or(ended["reason"].as_str());
            format!("exit code {}: {}", ended["exitCode"], sanitize(words.unwrap_or_default(), MAX_LAST_WORDS))
        });
        let port = named(container["ports"].as_array(), "name", "metrics");
        let volume = named(whole["spec"]["volumes"].as_array(), "name", "config").unwrap_or_default();
        Some(Self {
            is_agent: pod.labels.get("app.kubernetes.io/component") == Some("agent"),
            is_ready: status["ready"] == true
                && pod.deletion.is_none()
                && named(whole["status"]["conditions"].as_array(), "type", "Ready")
                    .is_none_or(|ready| ready["status"] == "True"),
            dry_run: args().any(|arg| arg == "--dry-run") || dry_run["value"].as_str().is_some_and(is_on),
            slack: args().find_map(|arg| duration::parse(arg.strip_prefix("--slack=")?).ok()),
            metrics_port: port.and_then(|port| port["containerPort"].as_u64()?.try_into().ok()),
            config_map: volume["configMap"]["name"]
                .as_str()
                .filter(|name| crate::model::labels::is_dns_name(name))
                .map(Into::into),
            last_words,
            pod,
        })
    }
}
