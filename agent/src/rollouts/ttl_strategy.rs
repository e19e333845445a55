//! Turns the args of an Argo Rollouts AnalysisRun into its `ttlStrategy`.

use std::collections::BTreeMap;

use crate::pod::{Timeout, alternatives, duration, sanitize};

const PREFIX: &str = "podhold-";
const ARGS: [(&str, &str); 3] = [
    ("podhold-ttl-after-completion", "secondsAfterCompletion"),
    ("podhold-ttl-after-success", "secondsAfterSuccess"),
    ("podhold-ttl-after-failure", "secondsAfterFailure"),
];
/// Rollouts has no "never", and an outcome that is left out falls back to the general TTL. This is 68 years.
const NEVER: i32 = i32::MAX;

/// Seconds, by the name of the field.
pub type TtlStrategy = BTreeMap<&'static str, i32>;

/// The result is empty if nothing is to be set. One bad arg spoils all: it may have been the exception to another.
pub fn from_args<'a>(
    args: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<TtlStrategy, String> {
    let mut strategy = TtlStrategy::new();
    for (name, value) in args
        .into_iter()
        .filter(|(name, _)| name.starts_with(PREFIX))
    {
        let bad = |why: String| {
            format!(
                "arg {} is ignored, and no ttlStrategy is set: {why}",
                sanitize(name, 80)
            )
        };
        let known = ARGS.iter().find(|(known, _)| *known == name);
        let (_, field) = known.ok_or_else(|| {
            bad(format!(
                "unknown; expected {}",
                alternatives(ARGS.map(|(name, _)| name))
            ))
        })?;
        let Timeout(ttl) = duration::parse_timeout(value.unwrap_or_default()).map_err(bad)?;
        strategy.insert(
            *field,
            ttl.and_then(|ttl| ttl.as_nanos().div_ceil(1_000_000_000).try_into().ok())
                .unwrap_or(NEVER),
        );
    }
    if strategy.values().all(|seconds| *seconds == NEVER) {
        strategy.clear();
    }
    Ok(strategy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn args_become_whole_seconds_rounded_up() {
        let args = [
            ("other", None),
            (ARGS[0].0, Some("1h")),
            (ARGS[1].0, Some("1500ms")),
            (ARGS[2].0, Some("never")),
        ];
        assert_eq!(
            from_args(args),
            Ok([(ARGS[0].1, 3600), (ARGS[1].1, 2), (ARGS[2].1, NEVER)].into())
        );
        assert_eq!(from_args([(ARGS[0].0, Some("never"))]), Ok([].into()));
    }

    #[test]
    fn one_bad_arg_sets_nothing() {
        for bad in [
            (ARGS[2].0, Some("nevr")),
            (ARGS[2].0, None),
            ("podhold-ttl-after-fail", Some("never")),
        ] {
            assert!(
                from_args([(ARGS[0].0, Some("0s")), bad]).is_err_and(|why| why.contains(bad.0))
            );
        }
    }
}
