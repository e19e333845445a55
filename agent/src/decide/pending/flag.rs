//! When the flag on a stuck pod is written.

use super::withheld;
use crate::model::{
    pending::{Cause, Diagnosis},
    pod::Pod,
    request::{FlagChange, Write},
};

/// The kubelet's message changes with every retry, so new words alone are worth a write only where they are the news:
/// for a `Slow` pod, and where they say why it is not removed.
pub fn update(pod: &Pod, wanted: &Diagnosis, may_reword: bool) -> Option<Write> {
    let flag = pod.flag.as_deref();
    let change = match flag.and_then(|flag| flag.condition.as_ref()) {
        None => FlagChange::First,
        Some(shown) if shown.cause != wanted.cause => FlagChange::NewCause,
        Some(shown) => {
            let has_label = flag.is_some_and(|flag| flag.label == Some(wanted.cause));
            let has_news = withheld::words_in(shown) != withheld::words_in(wanted)
                || wanted.cause == Cause::Slow && shown != wanted;
            if has_label && !(has_news && may_reword) {
                return None;
            }
            FlagChange::SameCause
        }
    };
    Some(Write::Flag { diagnosis: wanted.clone(), change })
}
