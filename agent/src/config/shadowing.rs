//! Finds rules that cannot do what they say, because the first rule that matches a pod decides.
//!
//! The search errs on the side of silence: what it reports is certain.

use std::collections::BTreeSet;

use super::rule::{Feature, Rule, RuleMatch};
use crate::pod::{KnownOwner, OwnerKind, glob_matches, globs_overlap};

/// Past so many combinations of earlier rules, a rule is taken to apply.
const MAX_COMBINATIONS: usize = 256;

/// The places of the rules that take all pods of one case, such as one namespace.
type Takers = BTreeSet<usize>;

/// Returns true if no pod can match.
pub fn is_contradictory(matcher: &RuleMatch) -> bool {
    let has_no_value = |key| matcher.selector.sample_values(key, &[]).is_empty();
    namespace_patterns(matcher).next().is_none() || matcher.selector.keys().any(has_no_value)
}

/// Returns the earlier rules that between them take every pod of `later`. Empty if some pod may be left for it.
/// A `hold` rule without `skip` takes a StatefulSet's pods only by naming the kind.
pub fn shadowing_rules<T: Default>(
    earlier: &[Rule<T>],
    later: &RuleMatch,
    list: Feature,
) -> Takers {
    let takers = |takes: &dyn Fn(&Rule<T>) -> bool| {
        (0..earlier.len())
            .filter(|at| takes(&earlier[*at]))
            .collect()
    };
    let exclusions: BTreeSet<_> = earlier
        .iter()
        .flat_map(|rule| &rule.matcher.exclude_namespaces)
        .collect();
    let mut namespaces = BTreeSet::new();
    for case in namespace_cases(later, &exclusions) {
        let found: Takers = takers(&|rule| case.is_taken_by(&rule.matcher, later));
        if found.is_empty() {
            return found;
        }
        namespaces.insert(found);
    }
    let takes_kind = |rule: &Rule<T>, kind: &OwnerKind| match &rule.matcher.owner_kinds[..] {
        [] => rule.skip || list != Feature::Hold || !KnownOwner::waits_for_name(&kind.kind),
        kinds => kinds.iter().any(|named| named.covers(kind)),
    };
    let kinds: Vec<Takers> = match &later.owner_kinds[..] {
        [] => vec![takers(&|rule| rule.matcher.owner_kinds.is_empty())],
        kinds => kinds
            .iter()
            .map(|kind| takers(&|rule| takes_kind(rule, kind)))
            .collect(),
    };
    let selectors: Vec<_> = earlier.iter().map(|rule| &rule.matcher.selector).collect();
    let keys: BTreeSet<_> = selectors
        .iter()
        .flat_map(|selector| selector.keys())
        .collect();
    let labels = keys.into_iter().map(|key| {
        let values = later.selector.sample_values(key, &selectors);
        values
            .iter()
            .map(|value| takers(&|rule| rule.matcher.selector.allows(key, value.as_deref())))
            .collect()
    });

    // A pod is one case of each part of a match, and a rule takes it only if it takes each of those.
    let mut combinations = BTreeSet::from([takers(&|_| true)]);
    for cases in [Vec::from_iter(namespaces), kinds]
        .into_iter()
        .chain(labels)
    {
        let cases: BTreeSet<Takers> = cases.into_iter().collect();
        combinations = combinations
            .iter()
            .flat_map(|so_far| cases.iter().map(move |case| so_far & case))
            .collect();
        if combinations.contains(&Takers::new()) || combinations.len() > MAX_COMBINATIONS {
            return Takers::new();
        }
    }
    combinations
        .iter()
        .filter_map(|takers| takers.first().copied())
        .collect()
}

/// Returns true if some pod may match both.
pub fn overlap(a: &RuleMatch, b: &RuleMatch) -> bool {
    let share_namespace = namespace_patterns(a).any(|x| {
        namespace_patterns(b)
            .any(|y| globs_overlap(x, y) && !is_excluded(a, y) && !is_excluded(b, x))
    });
    let share_kind = a.owner_kinds.is_empty()
        || b.owner_kinds.is_empty()
        || a.owner_kinds
            .iter()
            .any(|x| b.owner_kinds.iter().any(|y| x.covers(y) || y.covers(x)));
    let share_value = |key| {
        a.selector
            .sample_values(key, &[&b.selector])
            .iter()
            .any(|value| b.selector.allows(key, value.as_deref()))
    };
    share_namespace && share_kind && a.selector.keys().all(share_value)
}

fn namespace_patterns(matcher: &RuleMatch) -> impl Iterator<Item = &str> {
    let patterns = matcher
        .namespaces
        .iter()
        .map(String::as_str)
        .chain(matcher.namespaces.is_empty().then_some("*"));
    patterns.filter(|pattern| !is_excluded(matcher, pattern))
}

/// Read as a name, a pattern matches only those patterns that cover it: no namespace has a `*`.
fn is_excluded(matcher: &RuleMatch, pattern: &str) -> bool {
    matcher
        .exclude_namespaces
        .iter()
        .any(|excluded| glob_matches(excluded, pattern))
}

/// The namespaces of a pattern that one exclusion of an earlier rule names, or that none does.
struct NamespaceCase<'a> {
    pattern: &'a str,
    exclusion: Option<&'a str>,
}

fn namespace_cases<'a>(
    later: &'a RuleMatch,
    exclusions: &'a BTreeSet<&String>,
) -> impl Iterator<Item = NamespaceCase<'a>> {
    namespace_patterns(later).flat_map(move |pattern| {
        let has_others = !exclusions
            .iter()
            .any(|excluded| glob_matches(excluded, pattern));
        let named = exclusions.iter().filter(move |excluded| {
            globs_overlap(excluded, pattern) && !is_excluded(later, excluded)
        });
        let parts = has_others
            .then_some(None)
            .into_iter()
            .chain(named.map(|excluded| Some(excluded.as_str())));
        parts.map(move |exclusion| NamespaceCase { pattern, exclusion })
    })
}

impl NamespaceCase<'_> {
    fn is_taken_by(&self, matcher: &RuleMatch, later: &RuleMatch) -> bool {
        let covers = |pattern| namespace_patterns(matcher).any(|own| glob_matches(own, pattern));
        let Some(exclusion) = self.exclusion else {
            return covers(self.pattern);
        };
        let leaves_some = |own: &String| {
            globs_overlap(own, self.pattern)
                && globs_overlap(own, exclusion)
                && !is_excluded(later, own)
        };
        (covers(self.pattern) || covers(exclusion))
            && !matcher.exclude_namespaces.iter().any(leaves_some)
    }
}

#[cfg(test)]
mod tests {
    use crate::config::schema::Config;

    /// The errors and the warnings for a `ttl` list with these matches, whose last rule skips.
    fn findings(matches: &[&str]) -> (String, String) {
        let (last, earlier) = matches.split_last().unwrap();
        let earlier: String = earlier
            .iter()
            .map(|keys| format!("{{match: {{{keys}}}, afterSuccess: 0s}}, "))
            .collect();
        let text = |found: Vec<_>| found.iter().map(ToString::to_string).collect::<String>();
        match Config::parse(&format!(
            "ttl: [{earlier}{{match: {{{last}}}, skip: true}}]"
        )) {
            Ok((_, warnings)) => (String::new(), text(warnings)),
            Err(errors) => (text(errors), String::new()),
        }
    }

    #[test]
    fn a_rule_that_earlier_ones_leave_no_pod_for_is_an_error() {
        let cases: &[(&[&str], &str)] = &[
            (
                &["", "namespaces: [prod]"],
                "rule ttl[1] can never apply: ttl[0] comes first",
            ),
            (&["", ""], "ttl[0]"),
            (
                &[
                    "namespaces: [prod-*]",
                    "namespaces: [prod-eu-*, prod-us], ownerKinds: [Job]",
                ],
                "ttl[0]",
            ),
            (
                &["excludeNamespaces: [kube-*]", "namespaces: [prod, team-*]"],
                "ttl[0]",
            ),
            (
                &[
                    "excludeNamespaces: [kube-system]",
                    "excludeNamespaces: [kube-*]",
                ],
                "ttl[0]",
            ),
            (
                &[
                    "excludeNamespaces: [a-*]",
                    "namespaces: [a-*]",
                    "labelSelector: keep",
                ],
                "ttl[0] and ttl[1] come",
            ),
            (
                &[
                    "excludeNamespaces: [a]",
                    "excludeNamespaces: [b]",
                    "labelSelector: keep",
                ],
                "ttl[0] and ttl[1] come",
            ),
            (
                &["ownerKinds: [Job, Workflow]", "ownerKinds: [Job.batch]"],
                "ttl[0]",
            ),
            (
                &["ownerKinds: [Widget]", "ownerKinds: [Widget.example.com]"],
                "ttl[0]",
            ),
            (
                &["labelSelector: app", "labelSelector: 'tier,app=etl'"],
                "ttl[0]",
            ),
            (
                &["labelSelector: app!=web", "labelSelector: '!app'"],
                "ttl[0]",
            ),
            (&["labelSelector: try>2", "labelSelector: try>3"], "ttl[0]"),
            (
                &[
                    "namespaces: [a]",
                    "namespaces: [c]",
                    "namespaces: [b]",
                    "namespaces: [a, b]",
                ],
                "ttl[0] and ttl[2] come",
            ),
            (
                &[
                    "labelSelector: app",
                    "labelSelector: '!app'",
                    "namespaces: [prod]",
                ],
                "ttl[0] and ttl[1] come",
            ),
            (
                &["namespaces: [prod], excludeNamespaces: ['p*']"],
                "no pod can match",
            ),
            (&["labelSelector: 'app=a,app=b'"], "no pod can match"),
        ];
        for (matches, words) in cases {
            assert!(
                findings(matches).0.contains(words),
                "{matches:?}: {:?}",
                findings(matches)
            );
        }
    }

    #[test]
    fn a_skip_that_comes_too_late_for_some_pods_is_a_warning() {
        for matches in [
            ["ownerKinds: [Job]", "namespaces: [prod]"],
            ["namespaces: [team-*]", "namespaces: ['*-prod']"],
            ["excludeNamespaces: ['*-eu']", "namespaces: [prod-*]"],
            ["labelSelector: 'try>2'", "labelSelector: 'try<4'"],
        ] {
            let (errors, warnings) = findings(&matches);
            assert!(
                errors.is_empty() && warnings.contains("ttl[0] comes first"),
                "{matches:?}: {errors}{warnings}"
            );
        }
    }

    #[test]
    fn rules_that_each_have_their_pods_are_in_order() {
        for matches in [
            [
                "namespaces: [prod], labelSelector: scratch",
                "namespaces: [prod]",
            ],
            ["excludeNamespaces: [prod]", "namespaces: [prod]"],
            ["namespaces: [a-*]", "namespaces: [b-*]"],
            ["ownerKinds: [Job]", "ownerKinds: [Job.batch.volcano.sh]"],
            ["labelSelector: 'try>2'", "labelSelector: 'try<3'"],
            ["labelSelector: app=a", "labelSelector: app!=a"],
        ] {
            assert_eq!(findings(&matches), Default::default(), "{matches:?}");
        }
    }

    #[test]
    fn every_list_is_checked_and_a_broad_hold_leaves_stateful_sets_to_later_rules() {
        assert!(Config::parse("hold: [{}, {match: {ownerKinds: [StatefulSet]}}]").is_ok());
        let leave_a_b = "hold: [{match: {excludeNamespaces: [a-*]}}, {match: {excludeNamespaces: ['*-b']}}, {}]";
        assert!(Config::parse(leave_a_b).is_ok());
        for yaml in [
            "hold: [{name: all}, {name: prod, match: {namespaces: [prod]}, skip: true}]",
            "hold: [{name: all, skip: true}, {name: prod, match: {ownerKinds: [StatefulSet]}}]",
            "pending: [{name: all}, {name: prod, match: {ownerKinds: [StatefulSet]}, action: fail}]",
        ] {
            let error = Config::parse(yaml).unwrap_err()[0].to_string();
            assert!(
                error.contains("rule prod can never apply: all comes first"),
                "{error}"
            );
        }
    }
}
