//! One version of a pod: what the features share, and what each of them reads from it.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use super::refusal::{REFUSED_CONDITION, Refusal};
use crate::hold::{FINALIZER, HoldState, Lingering};
use crate::pod::{Pod, STATE_PREFIX, WirePod, parse_variant};
use crate::{config::condense, pending::PendingStatus};

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub pod: Pod,
    /// All the users' annotations as a JSON object, for consumers. The engine drops them to stay in budget.
    pub annotations: Option<Box<str>>,
    pub hold: HoldState,
    pub lingering: Option<Box<Lingering>>,
    pub pending: PendingStatus,
    pub refusal: Option<Box<Refusal>>,
}

impl Snapshot {
    pub fn read(json: &[u8], own_namespace: Option<&str>) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(json).map(|wire| Self::new(&wire, own_namespace))
    }

    pub fn new(wire: &WirePod, own_namespace: Option<&str>) -> Self {
        let WirePod { metadata, status, .. } = wire;
        let annotations = metadata.annotations.iter().map(|(key, value)| (&**key, &**value));
        let (stored, users): (BTreeMap<_, _>, BTreeMap<_, _>) =
            annotations.partition(|(key, _)| key.starts_with(STATE_PREFIX));
        let pod = Pod::read(wire, own_namespace, condense(users.iter().map(|(key, value)| (*key, *value))));
        let refused = status.condition(REFUSED_CONDITION, "True");
        Self {
            annotations: serde_json::to_string(&users).ok().map(|json| json.as_str().into()),
            hold: HoldState::read(&metadata.uid, metadata.finalizers.iter().any(|name| name == FINALIZER), stored),
            lingering: Lingering::read(metadata).map(Box::new),
            pending: PendingStatus::read(wire, pod.phase),
            refusal: refused
                .and_then(|shown| Some(Refusal::new(parse_variant(&shown.reason).ok()?, &shown.message).into())),
            pod,
        }
    }

    /// Returns what is left to do until the deleted pod looks gone to its owner.
    pub fn to_detach(&self) -> Option<&Lingering> {
        self.lingering.as_deref().filter(|lingering| !lingering.detach.is_empty())
    }
}

impl Deref for Snapshot {
    type Target = Pod;
    fn deref(&self) -> &Pod {
        &self.pod
    }
}

impl DerefMut for Snapshot {
    fn deref_mut(&mut self) -> &mut Pod {
        &mut self.pod
    }
}

#[cfg(test)]
mod tests;
