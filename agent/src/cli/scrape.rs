//! Reads a podhold process's metrics through the API server's proxy, for what only that process knows.

use super::install::OwnPod;
use crate::{
    api::{client::Api, error::ApiError},
    telemetry::labels::Verb,
};

pub struct Scrape(String);

impl Scrape {
    pub async fn of(api: &Api, own: &OwnPod) -> Result<Self, ApiError> {
        let (id, port) =
            (&own.pod.id, own.metrics_port.ok_or(ApiError::Malformed("the pod has no metrics port".into()))?);
        let path = format!("/api/v1/namespaces/{}/pods/{}:{port}/proxy/metrics", id.namespace, id.name);
        let request = hyper::Request::get(path).body(vec![]).map_err(kube::core::request::Error::BuildRequest);
        let text = api.call(Verb::Get, request).await?;
        // Hundreds of these are kept at once, and the histograms are most of each.
        let text = String::from_utf8_lossy(&text);
        Ok(Self(
            text.lines()
                .filter(|line| !line.starts_with('#') && !line.contains("_bucket{"))
                .collect::<Vec<_>>()
                .join("\n"),
        ))
    }

    /// A gauge that has no labels.
    pub fn is_on(&self, name: &str) -> Option<bool> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix("podhold_")?.strip_prefix(name)?.strip_prefix(' '))
            .map(|value| value != "0")
    }

    /// The same, for one consumer.
    pub fn is_on_for(&self, name: &str, consumer: &str) -> Option<bool> {
        self.is_on(&format!("{name}{{consumer=\"{consumer}\"}}"))
    }
}
