//! One version of a pod: what the features share, and what each of them reads from it.

use std::ops::{Deref, DerefMut};
use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::refusal::{REFUSED_CONDITION, Refusal};
use crate::hold::{HoldState, Lingering};
use crate::pod::{Pod, STATE_PREFIX, WirePod, parse_variant};
use crate::{config::condense, pending::PendingStatus};

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub pod: Pod,
    /// [`Details`] as JSON. The engine drops them to stay in budget.
    pub details: Option<Box<str>>,
    pub hold: HoldState,
    pub lingering: Option<Box<Lingering>>,
    pub pending: PendingStatus,
    pub refusal: Option<Box<Refusal>>,
}

/// What only consumers need of a pod.
#[derive(Default, Serialize, Deserialize)]
pub struct Details<'a> {
    /// Without podhold's own.
    pub annotations: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    pub owner: Value,
    /// The exit code and the termination message of each container that has ended.
    pub exits: BTreeMap<Cow<'a, str>, (i32, Cow<'a, str>)>,
}

impl Snapshot {
    pub fn read(json: &[u8], own_namespace: Option<&str>) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(json).map(|wire| Self::new(&wire, own_namespace))
    }

    pub fn new(wire: &WirePod, own_namespace: Option<&str>) -> Self {
        let WirePod {
            metadata, status, ..
        } = wire;
        let annotations = metadata
            .annotations
            .iter()
            .map(|(key, value)| (&**key, &**value));
        let users = annotations.filter(|(key, _)| !key.starts_with(STATE_PREFIX));
        let pod = Pod::read(wire, own_namespace, condense(users.clone()));
        let owner = metadata.owner().map(
            |owner| json!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}),
        );
        let ended = status
            .all_containers()
            .filter_map(|found| Some((&found.name, found.state.terminated.as_ref()?)));
        let details = Details {
            annotations: users
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            owner: owner.into(),
            exits: ended
                .map(|(name, end)| (name.into(), (end.exit_code, end.message.as_str().into())))
                .collect(),
        };
        let refused = status.condition(REFUSED_CONDITION, "True");
        Self {
            details: serde_json::to_string(&details)
                .ok()
                .map(|json| json.as_str().into()),
            hold: HoldState::read(wire),
            lingering: Lingering::read(metadata).map(Box::new),
            pending: PendingStatus::read(wire, pod.phase),
            refusal: refused.and_then(|shown| {
                Some(Refusal::new(parse_variant(&shown.reason).ok()?, &shown.message).into())
            }),
            pod,
        }
    }

    /// Returns what is left to do until the deleted pod looks gone to its owner.
    pub fn to_detach(&self) -> Option<&Lingering> {
        self.lingering
            .as_deref()
            .filter(|lingering| !lingering.detach.is_empty())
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
