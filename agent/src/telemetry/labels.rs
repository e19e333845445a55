//! The metrics' labels. Each is a type, so that no free text can become a series.

use std::{collections::HashMap, sync::Mutex};

use strum::{IntoStaticStr, VariantArray};

use crate::{
    decide::engine::WatchKind,
    model::{
        pending::{Cause, PendingAction},
        state::{Consumer, MAX_CONSUMERS, Outcome},
    },
};

pub type LabelPairs = Vec<(&'static str, String)>;

pub trait LabelSet {
    fn pairs(self) -> LabelPairs;
}

impl<A: LabelSet, B: LabelSet> LabelSet for (A, B) {
    fn pairs(self) -> LabelPairs {
        [self.0.pairs(), self.1.pairs()].concat()
    }
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Patch,
    Delete,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Route {
    Acks,
    Holds,
    Records,
    Other,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RecordResult {
    Accepted,
    NoMetadata,
    NoTime,
    Malformed,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum KeptLogResult {
    Offered,
    Dropped,
    Error,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReloadResult {
    Ok,
    Error,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum TtlOutcome {
    Succeeded,
    Failed,
}

#[derive(Clone, Copy)]
pub enum WatchName {
    Pods(WatchKind),
    AnalysisRuns,
}

impl From<WatchName> for &'static str {
    fn from(name: WatchName) -> Self {
        match name {
            WatchName::Pods(kind) => kind.into(),
            WatchName::AnalysisRuns => "analysis-runs",
        }
    }
}

/// An HTTP status; 0 is no answer.
pub struct CodeLabel(pub u16);
pub struct ConsumerLabel(Consumer);
pub struct NamespaceLabel(pub Box<str>);
pub struct VersionLabel(pub &'static str);

/// The terms on a pod can name any consumer. Past [`MAX_CONSUMERS`] names that no configuration has had, all are one.
#[derive(Default)]
pub struct ConsumerLabels {
    /// With whether each has been configured.
    known: Mutex<HashMap<Consumer, bool>>,
}

impl ConsumerLabels {
    pub fn allow<'a>(&self, configured: impl Iterator<Item = &'a Consumer>) {
        self.known.lock().expect("nothing panics with it").extend(configured.map(|name| (name.clone(), true)));
    }

    pub fn label(&self, name: &Consumer) -> ConsumerLabel {
        let mut known = self.known.lock().expect("nothing panics with it");
        if !known.contains_key(name) {
            if known.values().filter(|is_configured| !**is_configured).count() >= MAX_CONSUMERS {
                return ConsumerLabel("(other)".into());
            }
            known.insert(name.clone(), false);
        }
        ConsumerLabel(name.clone())
    }
}

macro_rules! labels {
    ($($key:literal: $($kind:ty),+ => $value:expr;)+) => {
        $($(impl LabelSet for $kind {
            fn pairs(self) -> LabelPairs {
                let value: fn(Self) -> String = $value;
                vec![($key, value(self))]
            }
        })+)+
    };
}

fn variant_name(variant: impl Into<&'static str>) -> String {
    variant.into().to_owned()
}

labels! {
    "action": PendingAction => variant_name;
    "cause": Cause => variant_name;
    "code": CodeLabel => |code| code.0.to_string();
    "consumer": ConsumerLabel => |name| name.0.into();
    "namespace": NamespaceLabel => |name| name.0.into();
    "outcome": Outcome, TtlOutcome => variant_name;
    "result": KeptLogResult, RecordResult, ReloadResult => variant_name;
    "route": Route => variant_name;
    "verb": Verb => variant_name;
    "version": VersionLabel => |version| version.0.into();
    "watch": WatchName => variant_name;
}
