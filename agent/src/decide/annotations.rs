//! Reads the policy that a pod asks for in its own annotations.

use super::{
    config::{Config, HoldSettings, Job, Patience, TtlSettings},
    duration,
    pending::Remedy,
    pod::Pod,
    text::{Word, alternatives, plain},
};

pub const PREFIX: &str = "podhold.io/";

#[derive(Debug, Default)]
pub struct Wishes {
    pub hold: HoldSettings,
    pub ttl: TtlSettings,
    pub pending: Patience,
    pub skip: Vec<Job>,
    /// Jobs for which the pod had the right to speak, and said something that can't be understood.
    pub garbled: Vec<Job>,
    pub ignored: Vec<Ignored>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Ignored {
    pub key: String,
    pub why: String,
}

type Read = fn(&mut Wishes, &str, &Config) -> Result<(), String>;

const KEYS: &[(&str, Job, Read)] = &[
    ("wait-for", Job::Hold, |wishes, text, config| {
        let names = list(text).map(|name| config.consumer(name).map(|(name, _)| name.clone()));
        set(&mut wishes.hold.wait_for, names.collect())
    }),
    ("delay", Job::Hold, |wishes, text, _| set(&mut wishes.hold.delay, duration::parse(text))),
    ("ack-timeout", Job::Hold, |wishes, text, _| set(&mut wishes.hold.ack_timeout, duration::parse(text))),
    ("ttl-after-completion", Job::Ttl, |wishes, text, _| {
        set(&mut wishes.ttl.after_completion, duration::parse_timeout(text))
    }),
    ("ttl-after-success", Job::Ttl, |wishes, text, _| {
        set(&mut wishes.ttl.after_success, duration::parse_timeout(text))
    }),
    ("ttl-after-failure", Job::Ttl, |wishes, text, _| {
        set(&mut wishes.ttl.after_failure, duration::parse_timeout(text))
    }),
    ("pending-action", Job::Pending, |wishes, text, _| set(&mut wishes.pending.action, Remedy::from_word(text))),
    ("pending-timeout", Job::Pending, |wishes, text, _| {
        set(&mut wishes.pending.timeout, duration::parse_timeout(text))
    }),
];

fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

impl Wishes {
    pub fn of(pod: &Pod, config: &Config) -> Self {
        let mut wishes = Self::default();
        for (key, text) in &pod.wishes {
            if let Err(why) = wishes.read(key, text, pod, config) {
                wishes.ignored.push(Ignored { key: format!("{PREFIX}{}", plain(key, 63)), why });
            }
        }
        wishes
    }

    fn read(&mut self, key: &str, text: &str, pod: &Pod, config: &Config) -> Result<(), String> {
        if !config.annotations.matcher.matches(pod) {
            return Err("annotations.match in podhold's configuration leaves this pod out".into());
        }
        let allowed = |job: Job| match config.annotations.allow.contains(&job) {
            true => Ok(job),
            false => Err(format!("annotations.allow in podhold's configuration does not list {}", job.word())),
        };
        if key == "skip" {
            let jobs: Vec<_> = list(text).map(Job::from_word).collect();
            if jobs.iter().any(Result::is_err) {
                self.garbled.extend(&config.annotations.allow);
            }
            self.skip = jobs.iter().flatten().filter_map(|job| allowed(*job).ok()).collect();
            return jobs.into_iter().try_for_each(|job| job.and_then(allowed).map(drop));
        }
        let Some((_, job, read)) = KEYS.iter().find(|(known, ..)| *known == key) else {
            // There is no telling which job a mistyped key was meant for.
            self.garbled.extend(&config.annotations.allow);
            return Err(format!(
                "unknown; expected {}",
                alternatives(KEYS.iter().map(|(key, ..)| *key).chain(["skip"]))
            ));
        };
        allowed(*job)?;
        read(self, text, config).inspect_err(|_| self.garbled.push(*job))
    }
}
