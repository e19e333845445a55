//! Moves what an earlier release stored on a held pod into sealed conditions, once.
//!
//! Format 1 is in annotations, which a pod's author can write too. Once a pod's terms are sealed, they are not read.

use super::state::{HoldChange, HoldState, HoldWrite, MigratedFacts};

/// Has a write that stores terms, and so seals them, take along what the annotations say.
pub fn add_facts(stored: &HoldState, write: &mut HoldWrite) {
    let seals = matches!(write.change.terms(), Some(Some(_)));
    if seals && stored.is_unsealed {
        write.migrated = Some(Box::new(MigratedFacts {
            acks: stored.acks.clone(),
            stopped: stored.stopped,
            has_lost_logs: stored.has_lost_logs,
        }));
    }
}

/// Stores a held pod's terms again if they are not sealed. Any other write goes first.
pub fn seal(stored: &HoldState, write: &mut HoldWrite) {
    let is_due = stored.is_unsealed && stored.finalizer && write.is_empty();
    if is_due && let Some(terms) = stored.terms.known() {
        write.change = HoldChange::SetTerms(terms.clone());
        // Otherwise it could arrive late, and undo a change of the terms.
        write.conditional = true;
    }
}
