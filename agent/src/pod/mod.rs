//! What the features share: the pod summary, owners, selectors, time and text.
//!
//! # Flow
//!
//! `wire` reads the few fields that podhold needs from a pod's JSON, and `summary` cuts those down to a [`Pod`].
//! Each feature reads its own part from the same `wire` types.
//!
//! # Guarantees
//!
//! Nothing here does I/O. Every pod that the API server accepts can be read.
//!
//! # Caveats
//!
//! A pod's author chooses most of its text. Pass that through [`sanitize`] before you show it.

mod backoff;
mod consumer;
mod decision;
pub mod duration;
mod explainer;
mod glob;
pub mod labels;
mod owner;
mod owner_kind;
mod selector;
mod settings;
mod summary;
mod text;
mod time;
mod wire;

pub use backoff::Backoff;
pub use consumer::{
    Consumer, ConsumerProblem, ConsumerState, LOG_SHIPPERS, MAX_CONSUMER_NAME, MAX_CONSUMERS,
    MAX_UNDRAINED, Undrained, UndrainedReason, explain_missing_acks, is_consumer_name,
};
pub use decision::{
    AGENT_FIELD_MANAGER, AGENT_LABELS, Decision, Responsibility, Role, SWEEPER_FIELD_MANAGER,
};
pub use duration::Timeout;
pub use explainer::{Explainer, countdown, whole_seconds};
pub use glob::{glob_matches, globs_overlap};
pub use labels::Labels;
pub use owner::{
    ARGO, ARGO_COMPLETED, AwaitedOwner, BY_MARKER, FinishSign, KNOWN_OWNERS, KnownOwner, MAX_UID,
    OnFailure, Owner, Relabel,
};
pub use owner_kind::OwnerKind;
pub use selector::LabelSelector;
pub use settings::{
    ANNOTATION, Annotation, FromText, Settings, from_text, list_items, name_source, set_from_text,
};
#[cfg(test)]
pub use summary::HostAccess;
pub use summary::{
    ANNOTATION_PREFIX, Container, MAX_POD_CONTAINERS, Overrides, Phase, Pod, PodRef, STATE_PREFIX,
    Uid,
};
pub use text::{alternatives, fingerprint, parse_variant, quoted, sanitize, sanitize_path};
pub use time::{MAX_REPORT_DELAY, Time, earliest};
pub use wire::{WireContainerStatus, WireMetadata, WirePod};
