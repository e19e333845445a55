//! What a hold stores on its pod, and the writes that change that.

use std::hash::Hash;

use super::settings::Terms;
use super::wait_reasons::WaitReasons;
use crate::pod::{Consumer, Time, WireMetadata};

pub const FINALIZER: &str = "podhold.io/hold";

/// Returns true if the pod is deleted, and would have gone but for podhold's finalizer.
/// That lasts until the pod goes: a deleted pod takes no new finalizer, and its grace period only shrinks.
pub fn is_kept_only_by_hold(metadata: &WireMetadata) -> bool {
    metadata.deletion_grace_period_seconds == Some(0) && metadata.finalizers == [FINALIZER]
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StoredTerms {
    #[default]
    Absent,
    /// Written by another version, or damaged.
    Unreadable,
    Known(Terms),
}

impl StoredTerms {
    pub fn known(&self) -> Option<&Terms> {
        if let Self::Known(terms) = self {
            Some(terms)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum Outcome {
    Acked,
    Delay,
    Expired,
    Swept,
    Manual,
    /// The rules stopped selecting a running pod, or `maxHold` is `0s`. Never stored: the pod may be held again.
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Release {
    /// `None` if another version stored one that this one does not know.
    pub outcome: Option<Outcome>,
    pub missing: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldState {
    pub finalizer: bool,
    pub is_kept_only_by_hold: bool,
    pub terms: StoredTerms,
    pub acks: Vec<Consumer>,
    /// When podhold first saw the stop, where the status gives no time to trust.
    pub stopped: Option<Time>,
    pub release: Option<Release>,
    pub has_lost_logs: bool,
    /// An earlier release stored some of this, so annotations still count.
    pub is_unsealed: bool,
    /// Only earlier releases store it on the pod. No decision reads it.
    pub reasons: WaitReasons,
}

/// What a migration copies into conditions.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct MigratedFacts {
    pub acks: Vec<Consumer>,
    pub stopped: Option<Time>,
    pub has_lost_logs: bool,
}

/// What a write does to the finalizer and the terms.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum HoldChange {
    #[default]
    Keep,
    /// Puts the finalizer on, with the terms if the pod has none.
    Begin(Option<Terms>),
    SetTerms(Terms),
    ClearTerms,
    /// Takes the finalizer off, and marks the hold as ended for good.
    Release(Release),
    /// Takes the finalizer and the terms off. With no mark, a later configuration can hold the pod again.
    Cancel,
    RemoveFinalizer,
}

impl HoldChange {
    /// Returns whether the finalizer goes on or off, if it changes.
    pub fn finalizer(&self) -> Option<bool> {
        match self {
            Self::Keep | Self::SetTerms(_) | Self::ClearTerms => None,
            Self::Begin(_) => Some(true),
            Self::Release(_) | Self::Cancel | Self::RemoveFinalizer => Some(false),
        }
    }

    /// `Some(None)` removes the terms.
    pub fn terms(&self) -> Option<Option<&Terms>> {
        match self {
            Self::Keep | Self::Begin(None) | Self::Release(_) | Self::RemoveFinalizer => None,
            Self::Begin(Some(terms)) | Self::SetTerms(terms) => Some(Some(terms)),
            Self::ClearTerms | Self::Cancel => Some(None),
        }
    }

    pub fn release(&self) -> Option<&Release> {
        if let Self::Release(release) = self {
            Some(release)
        } else {
            None
        }
    }
}

/// What the patch for a write has in it, and what counts as done afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum WriteMode {
    #[default]
    Whole,
    /// The pod has no room for conditions, or keeps refusing them. So they are given up.
    FinalizerOnly,
    /// Stores a release's mark. The finalizer stays until the next write.
    ConditionsOnly,
    /// The API server removes the pod at this write, and would store none of it. So only the finalizer is sent, which
    /// is quicker. The rest counts as done, since no pod is left that could lack it.
    LetsPodGo,
}

/// One write to a pod's hold: a change, and the facts that go in with it.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct HoldWrite {
    pub change: HoldChange,
    pub acks: Vec<Consumer>,
    pub stopped: Option<Time>,
    pub lost_logs: bool,
    pub migrated: Option<Box<MigratedFacts>>,
    /// Why a release lacks acknowledgements. It goes into the Event, and is not stored.
    pub reasons: Option<Box<WaitReasons>>,
    pub mode: WriteMode,
    /// First show the pod to Argo again, so that Argo sees it go.
    pub wakes_argo: bool,
    /// The write is valid only while the pod is exactly as it was seen.
    pub conditional: bool,
}

impl From<HoldChange> for HoldWrite {
    fn from(change: HoldChange) -> Self {
        Self {
            change,
            ..Self::default()
        }
    }
}

impl HoldWrite {
    pub fn is_empty(&self) -> bool {
        let empty = Self {
            conditional: self.conditional,
            ..Self::default()
        };
        *self == empty
    }

    /// Returns whether the finalizer goes on or off, if it changes.
    pub fn finalizer(&self) -> Option<bool> {
        match self.mode {
            WriteMode::Whole | WriteMode::FinalizerOnly | WriteMode::LetsPodGo => {
                self.change.finalizer()
            }
            WriteMode::ConditionsOnly => None,
        }
    }

    pub fn begins(&self) -> bool {
        self.finalizer() == Some(true)
    }

    pub fn ends(&self) -> bool {
        self.finalizer() == Some(false)
    }

    /// Changes the state to what counts once the API server has taken this write.
    pub fn apply(&self, state: &mut HoldState) {
        state.finalizer = self.finalizer().unwrap_or(state.finalizer);
        if self.mode == WriteMode::FinalizerOnly {
            return;
        }
        if let Some(terms) = self.change.terms() {
            state.terms = terms
                .cloned()
                .map_or(StoredTerms::Absent, StoredTerms::Known);
            state.is_unsealed &= terms.is_none();
        }
        for consumer in &self.acks {
            if !state.acks.contains(consumer) {
                state.acks.push(consumer.clone());
            }
        }
        state.has_lost_logs |= self.lost_logs;
        state.stopped = self.stopped.or(state.stopped);
        state.release = self.change.release().cloned().or(state.release.take());
    }
}
