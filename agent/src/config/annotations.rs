//! Reads the policy that a pod asks for in its own annotations.

use strum::VariantArray;

use super::schema::{CauseSettings, Config, Feature, HoldSettings, TtlSettings};
use crate::model::{
    duration,
    pending::PendingAction,
    pod::{ANNOTATION_PREFIX, Pod},
    state::MAX_CONSUMERS,
    text::{alternatives, parse_variant, sanitize},
};

#[derive(Debug, Default)]
pub struct AnnotationOverrides {
    pub hold: HoldSettings,
    pub ttl: TtlSettings,
    pub pending: CauseSettings,
    pub skip: Vec<Feature>,
    /// Features that the pod's annotations may set, and set to something invalid.
    pub invalid: Vec<Feature>,
    pub ignored: Vec<IgnoredAnnotation>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct IgnoredAnnotation {
    pub key: String,
    pub why: String,
}

const MAX_UNKNOWN_KEYS: usize = 16;
/// Longer than any sensible duration, and than any consumer's name.
const MAX_WORD: usize = 64;

type ParseAnnotation = fn(&mut AnnotationOverrides, &str, &Config) -> Result<(), String>;

const KEYS: &[(&str, Feature, ParseAnnotation)] = &[
    ("wait-for", Feature::Hold, |overrides, text, config| {
        let names = list(text).map(|name| config.consumer(name).map(|(name, _)| name.clone()));
        set(&mut overrides.hold.wait_for, names.collect())
    }),
    ("delay", Feature::Hold, |overrides, text, _| set(&mut overrides.hold.delay, duration::parse(text))),
    ("ack-timeout", Feature::Hold, |overrides, text, _| set(&mut overrides.hold.ack_timeout, duration::parse(text))),
    ("ttl-after-completion", Feature::Ttl, |overrides, text, _| {
        set(&mut overrides.ttl.after_completion, duration::parse_timeout(text))
    }),
    ("ttl-after-success", Feature::Ttl, |overrides, text, _| {
        set(&mut overrides.ttl.after_success, duration::parse_timeout(text))
    }),
    ("ttl-after-failure", Feature::Ttl, |overrides, text, _| {
        set(&mut overrides.ttl.after_failure, duration::parse_timeout(text))
    }),
    ("pending-action", Feature::Pending, |overrides, text, _| {
        set(&mut overrides.pending.action, parse_variant::<PendingAction>(text))
    }),
    ("pending-timeout", Feature::Pending, |overrides, text, _| {
        set(&mut overrides.pending.timeout, duration::parse_timeout(text))
    }),
];

fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// Of a pod's annotations, the least that means the same, for [`Pod::overrides`]. Anyone can write them, at any length.
pub fn condense<'a>(annotations: impl Iterator<Item = (&'a str, &'a str)>) -> Box<[(Box<str>, Box<str>)]> {
    // A word that is cut ends in dots, so it cannot become a valid one.
    let word = |text: &str| if text.len() > MAX_WORD { sanitize(text, MAX_WORD) } else { text.to_owned() };
    // One more than can be valid keeps an invalid list invalid.
    let words = |text, most_valid: usize| {
        let mut items: Vec<_> = list(text).collect();
        items.sort_by_key(|item| (Feature::VARIANTS.iter().all(|feature| feature.into_str() != *item), *item));
        items.dedup();
        items.into_iter().take(most_valid + 1).map(word).collect::<Vec<_>>().join(",")
    };
    let mut unknown_keys = 0..MAX_UNKNOWN_KEYS;
    let condensed = annotations.filter_map(|(key, text)| {
        let key = key.strip_prefix(ANNOTATION_PREFIX)?;
        let text = match key {
            "skip" => words(text, Feature::VARIANTS.len()),
            "wait-for" => words(text, MAX_CONSUMERS),
            _ if KEYS.iter().any(|(known, ..)| *known == key) => word(text.trim()),
            _ => unknown_keys.next().map(|_| String::new())?,
        };
        Some((key.into(), text.as_str().into()))
    });
    condensed.collect()
}

impl AnnotationOverrides {
    pub fn of(pod: &Pod, config: &Config) -> Self {
        let mut overrides = Self::default();
        for (key, text) in &pod.overrides {
            if let Err(why) = overrides.read(key, text, pod, config) {
                overrides
                    .ignored
                    .push(IgnoredAnnotation { key: format!("{ANNOTATION_PREFIX}{}", sanitize(key, 63)), why });
            }
        }
        overrides
    }

    fn read(&mut self, key: &str, text: &str, pod: &Pod, config: &Config) -> Result<(), String> {
        if !config.annotations.matcher.matches(pod) {
            return Err("annotations.match in podhold's configuration leaves this pod out".into());
        }
        let allowed = |feature: Feature| match config.annotations.allow.contains(&feature) {
            true => Ok(feature),
            false => Err(format!("annotations.allow in podhold's configuration does not list {}", feature.into_str())),
        };
        if key == "skip" {
            let features: Vec<_> = list(text).map(parse_variant::<Feature>).collect();
            if features.iter().any(Result::is_err) {
                self.invalid.extend(&config.annotations.allow);
            }
            self.skip = features.iter().flatten().filter_map(|feature| allowed(*feature).ok()).collect();
            return features.into_iter().try_for_each(|feature| feature.and_then(allowed).map(drop));
        }
        let Some((_, feature, read)) = KEYS.iter().find(|(known, ..)| *known == key) else {
            // There is no telling which feature a mistyped key was meant for.
            self.invalid.extend(&config.annotations.allow);
            return Err(format!(
                "unknown; expected {}",
                alternatives(KEYS.iter().map(|(key, ..)| *key).chain(["skip"]))
            ));
        };
        allowed(*feature)?;
        read(self, text, config).inspect_err(|_| self.invalid.push(*feature))
    }
}
