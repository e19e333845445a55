//! Reads the policy that a pod asks for in its own annotations.

use std::hash::Hash;

use strum::VariantArray;

use super::{rule::Feature, schema::Config};
use crate::pod::{
    ANNOTATION_PREFIX, Annotation, MAX_CONSUMERS, Overrides, Pod, alternatives, list_items,
    parse_variant, sanitize,
};
use crate::{hold::HoldSettings, pending::PendingSettings, ttl::TtlSettings};

#[derive(Debug, Default)]
pub struct AnnotationOverrides {
    pub hold: HoldSettings,
    pub ttl: TtlSettings,
    pub pending: PendingSettings,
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

/// Returns each key that sets a field, without the prefix.
fn known_keys() -> impl Iterator<Item = (&'static str, Feature)> {
    (HoldSettings::ANNOTATIONS
        .iter()
        .map(|(key, _)| (*key, Feature::Hold)))
    .chain(
        TtlSettings::ANNOTATIONS
            .iter()
            .map(|(key, _)| (*key, Feature::Ttl)),
    )
    .chain(
        PendingSettings::ANNOTATIONS
            .iter()
            .map(|(key, _)| (*key, Feature::Pending)),
    )
}

fn set<T>(
    annotations: &[Annotation<T>],
    settings: &mut T,
    key: &str,
    text: &str,
) -> Result<(), String> {
    annotations
        .iter()
        .filter(|(known, _)| *known == key)
        .try_for_each(|(_, set)| set(settings, text))
}

/// Returns the least of a pod's annotations that means the same. Anyone can write them, at any length.
pub fn condense<'a>(annotations: impl Iterator<Item = (&'a str, &'a str)>) -> Overrides {
    // A word that is cut ends in dots, so it cannot become a valid one.
    let word = |text: &str| {
        if text.len() > MAX_WORD {
            sanitize(text, MAX_WORD)
        } else {
            text.to_owned()
        }
    };
    // One more than can be valid keeps an invalid list invalid.
    let words = |text, most_valid: usize| {
        let mut items: Vec<_> = list_items(text).collect();
        items.sort_unstable_by_key(|item| {
            (
                Feature::VARIANTS
                    .iter()
                    .all(|feature| feature.into_str() != *item),
                *item,
            )
        });
        items.dedup();
        items
            .into_iter()
            .take(most_valid + 1)
            .map(word)
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut unknown_keys = 0..MAX_UNKNOWN_KEYS;
    let condensed = annotations.filter_map(|(key, text)| {
        let key = key.strip_prefix(ANNOTATION_PREFIX)?;
        let text = match key {
            "skip" => words(text, Feature::VARIANTS.len()),
            "wait-for" => words(text, MAX_CONSUMERS),
            _ if known_keys().any(|(known, _)| known == key) => word(text.trim()),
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
                let key = format!("{ANNOTATION_PREFIX}{}", sanitize(key, 63));
                overrides.ignored.push(IgnoredAnnotation { key, why });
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
            false => Err(format!(
                "annotations.allow in podhold's configuration does not list {}",
                feature.into_str()
            )),
        };
        if key == "skip" {
            let features: Vec<_> = list_items(text).map(parse_variant::<Feature>).collect();
            if features.iter().any(Result::is_err) {
                self.invalid.extend(&config.annotations.allow);
            }
            self.skip = features
                .iter()
                .flatten()
                .filter_map(|feature| allowed(*feature).ok())
                .collect();
            return features
                .into_iter()
                .try_for_each(|feature| feature.and_then(allowed).map(drop));
        }
        let Some((_, feature)) = known_keys().find(|(known, _)| *known == key) else {
            // There is no telling which feature a mistyped key was meant for.
            self.invalid.extend(&config.annotations.allow);
            return Err(format!(
                "unknown; expected {}",
                alternatives(known_keys().map(|(key, _)| key).chain(["skip"]))
            ));
        };
        let result = match allowed(feature)? {
            _ if key == "wait-for"
                && let Some(why) =
                    list_items(text).find_map(|name| config.can_await(name).err()) =>
            {
                Err(why)
            }
            Feature::Hold => set(HoldSettings::ANNOTATIONS, &mut self.hold, key, text),
            Feature::Ttl => set(TtlSettings::ANNOTATIONS, &mut self.ttl, key, text),
            Feature::Pending => set(PendingSettings::ANNOTATIONS, &mut self.pending, key, text),
        };
        result.inspect_err(|_| self.invalid.push(feature))
    }
}
