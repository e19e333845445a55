//! What would become of a Pending pod if nothing about it changed, also in words.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::cause::{Cause, Diagnosis};
use super::decide::PendingInputs;
use super::evidence::Evidence;
use super::flag::FlagChange;
use super::request::{PendingRequest, PendingWrite, Removal};
use super::settings::PendingPolicy;
use super::state::PendingState;
use super::status::PendingStatus;
use super::withheld;
use crate::pod::{Explainer, Pod, Responsibility, Time};

/// More than the look-ups and writes that one moment can bring.
const MAX_STEPS: usize = 8;

#[derive(Default)]
pub struct PendingOutlook {
    /// Only a flag that the pod does not have yet.
    pub flag: Option<(Time, Diagnosis)>,
    pub removal: Option<(Time, Removal)>,
    /// Why no removal follows the flag, though the rule asks for one.
    pub spared: Option<String>,
    /// When the agent would first read more about the pod.
    pub lookup_at: Option<Time>,
    pub reads_job: bool,
}

impl PendingOutlook {
    /// Plays the agent's decision forward, through each time at which a cause comes due.
    pub fn new(
        pod: &Pod,
        status: &PendingStatus,
        policy: &PendingPolicy,
        evidence: &Evidence,
        now: Time,
    ) -> Self {
        let mut outlook = Self::default();
        let mut pod = pod.clone();
        let mut status = status.clone();
        let Some(since) = status.startup.as_ref().map(|startup| startup.since) else {
            return outlook;
        };
        let times: BTreeSet<_> = Cause::VARIANTS
            .iter()
            .filter_map(|cause| Some(now.max(since + policy.timeout(*cause)?)))
            .collect();
        let mut state = PendingState::default();
        state.deadline_set_at = status.has_fail_deadline.then_some(now);
        let policy = Some(policy);
        let responsibility = Responsibility::Primary;
        for at in times.into_iter().flat_map(|at| [at; MAX_STEPS]) {
            let inputs = PendingInputs {
                pod: &pod,
                status: &status,
                policy,
                state: &state,
                responsibility,
            };
            match inputs.decide(at).request {
                Some(PendingRequest::ReadEvidence(lookup)) => {
                    state.on_lookup(&status, &lookup, Some(evidence), at);
                    outlook.lookup_at.get_or_insert(at);
                    outlook.reads_job |= lookup.job;
                }
                Some(PendingRequest::Write(PendingWrite::Remove(removal))) => {
                    return Self {
                        removal: Some((at, removal)),
                        ..outlook
                    };
                }
                Some(PendingRequest::Write(write)) => {
                    write.apply(&mut pod, &mut status);
                    if let PendingWrite::Flag(diagnosis, FlagChange::First | FlagChange::NewCause) =
                        write
                    {
                        outlook.flag.get_or_insert((at, diagnosis));
                    }
                }
                Some(PendingRequest::ReadNode(_)) | None => {}
            }
        }
        Self {
            spared: status.shown().and_then(withheld::words_in).map(Into::into),
            ..outlook
        }
    }

    /// Returns when the last thing that is announced is due.
    pub fn at(&self) -> Option<Time> {
        self.removal
            .as_ref()
            .map(|(at, _)| *at)
            .or(self.flag.as_ref().map(|(at, _)| *at))
    }

    /// Explains the outlook for `podhold status POD`.
    pub fn explain(
        &self,
        status: &PendingStatus,
        Explainer { excluded, when, .. }: &Explainer,
    ) -> String {
        let flag = self
            .flag
            .as_ref()
            .map(|(at, flag)| format!("{} ({flag})", when("flagged", *at, false)));
        let removal = self
            .removal
            .as_ref()
            .map(|(at, removal)| when(removal.action().past_tense(), *at, removal.dry_run));
        match (excluded, flag, removal) {
            (Some(why), ..) => format!("left alone: {why}"),
            _ if status.has_fail_deadline && status.flag.is_some() => {
                "podhold has failed it, and waits for its kubelet to act".into()
            }
            (_, Some(flag), Some(removal)) => format!("it {flag}, and {removal}"),
            (_, Some(only), None) | (_, None, Some(only)) => format!("it {only}"),
            _ if let Some(why) = &self.spared => format!("it is only flagged {why}"),
            _ if status.flagged_as().is_some() => "it is flagged, and no action follows".into(),
            _ => "as it is now, it will not count as stuck".into(),
        }
    }
}
