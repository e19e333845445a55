//! Reads a podhold process's metrics through the API server's proxy, for what only that process knows.

use super::install::OwnPod;
use crate::kube::{Api, ApiError};
use crate::pod::{PodRef, sanitize};

pub struct Scrape(String);

impl Scrape {
    pub async fn of(api: &Api, own: &OwnPod) -> Result<Self, ApiError> {
        let port = own
            .metrics_port
            .ok_or(ApiError::Malformed("the pod has no metrics port".into()))?;
        let PodRef {
            namespace, name, ..
        } = &own.pod.id;
        let text = api
            .get_path(&format!(
                "/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics"
            ))
            .await?;
        Ok(Self::parse(&String::from_utf8_lossy(&text)))
    }

    pub fn parse(text: &str) -> Self {
        // Hundreds of these are kept at once, and the histograms are most of each.
        let samples = text
            .lines()
            .filter(|line| !line.contains("_bucket{"))
            .filter_map(|line| line.strip_prefix("podhold_"));
        Self(samples.collect::<Vec<_>>().join("\n"))
    }

    /// Reads a gauge that has no labels.
    pub fn is_on(&self, name: &str) -> Option<bool> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
            .map(|value| value != "0")
    }

    /// Adds up the series of a metric whose labels contain `labels`.
    pub fn sum(&self, name: &str, labels: &str) -> u64 {
        let series = self
            .0
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let wanted = series
            .filter(|(own, _)| (own.is_empty() || own.starts_with('{')) && own.contains(labels));
        wanted
            .filter_map(|(_, value)| value.parse::<u64>().ok())
            .sum()
    }

    /// Returns the values of the labels of each of a metric's series.
    pub fn labels(&self, name: &str) -> impl Iterator<Item = Vec<String>> {
        let series = self
            .0
            .lines()
            .filter_map(move |line| line.strip_prefix(name)?.strip_prefix('{'));
        series.map(|labels| {
            labels
                .split('"')
                .skip(1)
                .step_by(2)
                .map(|value| sanitize(value, 320))
                .collect()
        })
    }

    /// Reads a gauge for one consumer.
    pub fn is_on_for(&self, name: &str, consumer: &str) -> Option<bool> {
        self.is_on(&format!("{name}{{consumer=\"{consumer}\"}}"))
    }
}
