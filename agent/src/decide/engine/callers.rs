//! The hook's callers that wait for an answer about one pod.

use std::collections::VecDeque;

use super::messages::{AckResult, Action, AnnotationsResult, CallId};
use crate::model::state::Consumer;

/// Callers that gave up stay listed until the request ends, so retries must not pile up.
const MAX_CALLERS: usize = 64;

/// Each call has its consumer if it is an acknowledgement, and none if it asks for the pod's annotations.
#[derive(Default)]
pub struct Callers(Vec<(CallId, Option<Consumer>)>);

impl Callers {
    pub fn push_ack(&mut self, call: CallId, consumer: Consumer) {
        self.0.push((call, Some(consumer)));
    }

    pub fn push_reader(&mut self, call: CallId) {
        self.0.push((call, None));
    }

    pub fn has_readers(&self) -> bool {
        self.0.iter().any(|(_, consumer)| consumer.is_none())
    }

    pub fn is_overfull(&self) -> bool {
        self.0.len() > MAX_CALLERS
    }

    /// Answers each acknowledgement for which `result` gives one.
    pub fn answer_acks(&mut self, result: impl Fn(&Consumer) -> Option<AckResult>, outbox: &mut VecDeque<Action>) {
        self.answer(outbox, |call, consumer| Some(Action::Answer(call, result(consumer?)?)));
    }

    pub fn answer_readers(&mut self, result: &AnnotationsResult, outbox: &mut VecDeque<Action>) {
        self.answer(outbox, |call, consumer| {
            consumer.is_none().then(|| Action::AnswerAnnotations(call, result.clone()))
        });
    }

    fn answer(&mut self, outbox: &mut VecDeque<Action>, answer: impl Fn(CallId, Option<&Consumer>) -> Option<Action>) {
        self.0.retain(|(call, consumer)| {
            answer(*call, consumer.as_ref()).map(|action| outbox.push_back(action)).is_none()
        });
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }
}
