//! Keeps Karpenter from removing a node while logs there wait for their shipper.
//!
//! # Flow
//!
//! 1. Once a second the engine gives a [`NodeState`], and `decide` says until when the node is to be kept.
//! 2. If that time has changed, `send` reads the agent's own pod, and `annotation` says what to write on it.
//!
//! # Guarantees
//!
//! - The annotation is a duration that runs out by itself. So an agent that has died keeps no node.
//! - A log that stays unread, or holds that follow one another, keep a node for at most `limits.maxHold`.
//! - A value that the user has set is never shortened.
//! - Only `send` does I/O.
//!
//! # Caveats
//!
//! The agent may not read its Node, so it also writes on a node that Karpenter does not manage.
//! When a chain of holds began is not stored, so an agent that restarts begins a new one.

mod annotation;
mod decide;
mod send;

pub use decide::{Keeper, NodeState};
pub use send::{Annotator, has_karpenter};
