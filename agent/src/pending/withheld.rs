//! Why a stuck pod is only flagged, though its rule asks for more. The flag's message ends with the reason.

use super::cause::{Diagnosis, MAX_MESSAGE};
use super::settings::PendingAction;
use crate::pod::{Owner, sanitize};

const OPENINGS: [&str; 3] = ["(not failed: ", "(not deleted: ", "(not removed: "];

#[derive(Clone, Copy)]
pub enum Withheld<'a> {
    OwnerReplacesIt(PendingAction, &'a Owner),
    JobIgnoresFailure,
    JobUnreadable,
    EventsUnreadable,
}

impl Withheld<'_> {
    /// The reasons that only a look-up can give or take away.
    pub const FROM_LOOKUPS: [Self; 3] = [
        Self::JobIgnoresFailure,
        Self::JobUnreadable,
        Self::EventsUnreadable,
    ];

    pub fn words(self) -> String {
        let advice = |kind: &dyn std::fmt::Display| {
            format!("to allow it, name {kind} under ownerKinds in a rule above this one")
        };
        match self {
            Self::OwnerReplacesIt(action, owner) => {
                let done = action.past_tense();
                let verb = if matches!(owner, Owner::Known(_)) {
                    "would"
                } else {
                    "may"
                };
                format!(
                    "(not {done}: its owner {verb} replace it without limit; {})",
                    advice(owner)
                )
            }
            Self::JobIgnoresFailure => format!(
                "(not failed: its Job's podFailurePolicy would ignore that, and replace it without limit; {})",
                advice(&"Job")
            ),
            Self::JobUnreadable => {
                format!(
                    "(not failed: podhold cannot get its Job, to read the podFailurePolicy; {})",
                    advice(&"Job")
                )
            }
            Self::EventsUnreadable => "(not removed: podhold cannot read its Events)".into(),
        }
    }

    pub fn add_to(self, diagnosis: &Diagnosis) -> Diagnosis {
        let words = self.words();
        let message = sanitize(&diagnosis.message, MAX_MESSAGE - words.len() - 1);
        Diagnosis::new(diagnosis.cause, &format!("{message} {words}"))
    }
}

/// Returns the words of the reason in a flag, if it has one.
pub fn words_in(flag: &Diagnosis) -> Option<&str> {
    let start = OPENINGS
        .iter()
        .filter_map(|opening| flag.message.rfind(opening))
        .max()?;
    Some(&flag.message[start..])
}
