//! The few fields that podhold reads of an object around a pod, such as its owner, a claim or its node.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: ObjectMetadata,
    pub status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMetadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
}

impl Object {
    /// Returns the condition's status.
    pub fn condition(&self, kind: &str) -> Option<&str> {
        self.status["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == kind)?["status"]
            .as_str()
    }
}
