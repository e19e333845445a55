use super::*;
use crate::fixtures::{config, seconds};

const CLEAN: &str = "\
version: 1
consumers:
  indexer: {tokenFile: /t}
hold:
  - match: {namespaces: [argo, \"team-*\"], ownerKinds: [Job]}
    waitFor: [indexer]
    delay: 5
  - {skip: true}
";

fn errors(yaml: &str) -> Vec<String> {
    Config::parse(yaml)
        .unwrap_err()
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = config(CLEAN);
    assert_eq!(clean.hold[0].settings.delay, Some(seconds(5)));
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("{CLEAN}---\n"),
        format!("---\n# note\n{CLEAN}...\n"),
        CLEAN
            .replace(": 5", ": \"5\"")
            .replace(": 1", ": '1'")
            .replace("true", "\"true\""),
        format!("{CLEAN}pending:\nlimits:\nannotations: {{}}\n"),
    ];
    for variant in variants {
        assert_eq!(config(&variant), clean, "{variant:?}");
    }
}

#[test]
fn an_empty_file_is_the_default() {
    for yaml in [
        "",
        "\n",
        "# nothing\n",
        "---\n",
        "{}",
        "hold:\nconsumers:\n",
    ] {
        assert_eq!(config(yaml), Config::default(), "{yaml:?}");
    }
}

#[test]
fn namespaces_that_look_like_other_types_stay_names() {
    let config = config("hold: [{match: {namespaces: [no, 007, 123, 1e3, 0x10, true]}}]");
    assert_eq!(
        config.hold[0].matcher.namespaces,
        ["no", "007", "123", "1e3", "0x10", "true"]
    );
}

#[test]
fn anchors_and_merges_keep_their_numbers() {
    let config = config(
        "# é\r\nhold:\r\n  - &r {delay: &d 7, match: {namespaces: [a]}}\r\n  - {<<: *r, ackTimeout: *d, match: {}}\r\n",
    );
    let settings: Vec<_> = config
        .hold
        .iter()
        .map(|rule| (rule.settings.delay, rule.settings.ack_timeout))
        .collect();
    let seven = Some(seconds(7));
    assert_eq!(settings, [(seven, None), (seven, seven)]);
}

#[test]
fn every_error_is_reported_with_its_location() {
    let yaml = "\
hold:
  - match: {ownerKinds: [CronJob]}
    wait_for: [x]
    delay: -5s
  - waitFor: [nobody]
";
    assert_eq!(
        errors(yaml),
        [
            "2:26: hold[0].match.ownerKinds[0]: a CronJob does not own its pods directly; use Job",
            "3:5: hold[0].wait_for: unknown key; did you mean waitFor?",
            "4:5: hold[0].delay: \"-5s\" is not a duration: it is negative",
            "5:15: hold[1].waitFor[0]: unknown consumer \"nobody\": expected log-shippers",
        ]
    );
}

#[test]
fn each_kind_of_error_names_its_cause() {
    let too_many: String = (0..33).map(|n| format!("  c{n}:\n")).collect();
    let cases = [
        ("version: 2", "reads version 1"),
        ("hold: {delay: 5s}", "expected a list"),
        ("hold: 5s", "expected a list, found \"5s\""),
        ("hold:\n- match:\n    labelSelector: !canary", "tag"),
        ("hold:\n  -\n", "empty rule"),
        ("hold: [{skip: true, delay: 1s}]", "only name and match"),
        ("hold: [{match: {namespaces: []}}]", "empty list"),
        ("hold: [{match: {namespaces: [Prod]}}]", "not a namespace"),
        ("hold: [{match: {ownerKinds: [job]}}]", "not a kind"),
        ("hold: [{match: {labelSelector: {app: x}}}]", "one string"),
        ("pending: [{causes: {Oops: {}}}]", "not one of InvalidImage"),
        ("limits: {maxHold: never}", "must end"),
        ("consumers: {\"a b\": {}}", "a consumer's name"),
        (&format!("consumers:\n{too_many}"), "at most 32"),
        ("hold: []\nhold: []", "duplicate"),
        ("hold: []\n---\nhold: []", "document"),
        ("limits: {maxKeptBytes: 1GB}", "not a size"),
        (
            "consumers: {a: {recordFormat: filebeat}}",
            "not one of fluent-bit",
        ),
        (
            "consumers: {a: {recordFormat: {uid: u, time: t}}}",
            "both uid and container",
        ),
        (
            "consumers: {a: {recordFormat: {file: .f, time: t}}}",
            "not a field path",
        ),
        ("ttl: [{afterSuccess: soon}]", "not a duration"),
        (
            "pending: [{action: kill}]",
            "not one of flag, fail or delete",
        ),
        ("limits: {removalsPerMinute: -1}", "whole number"),
        ("consumers: {a: {label: 'a b'}}", "not a label key"),
        (
            "consumers: {a: {label: k, recordFormat: loki}}",
            "either a label or",
        ),
        ("hold: [", "not valid YAML"),
        ("just text", "expected keys with values"),
    ];
    for (yaml, cause) in cases {
        let found = errors(yaml);
        assert!(
            found.len() == 1 && found[0].contains(cause),
            "{yaml}: {found:?}"
        );
    }
}

#[test]
fn an_empty_match_key_is_an_error_only_in_a_rule_that_can_remove_pods() {
    for key in [
        "namespaces",
        "excludeNamespaces",
        "labelSelector",
        "ownerKinds",
    ] {
        for empty in ["", "null", "''", "' '"] {
            for (section, setting) in [
                ("ttl", "afterSuccess: 0s"),
                ("pending", "causes: {Volume: {action: fail}}"),
            ] {
                let found = errors(&format!(
                    "{section}: [{{match: {{{key}: {empty}}}, {setting}}}]"
                ));
                assert!(
                    found.len() == 1 && found[0].contains(&format!("match.{key}: it is empty")),
                    "{found:?}"
                );
            }
        }
        config(&format!(
            "hold: [{{match: {{{key}: }}}}]\npending: [{{match: {{{key}: }}, timeout: 1m}}]"
        ));
    }
}

#[test]
fn a_bare_match_in_a_rule_that_can_remove_pods_gets_a_warning() {
    let warnings = |matcher: &str| {
        Config::parse(&format!("ttl: [{{{matcher} afterSuccess: 0s}}]"))
            .unwrap()
            .1
            .len()
    };
    assert_eq!(
        [
            "match: ,",
            "match: {excludeNamespaces: []},",
            "match: {},",
            ""
        ]
        .map(warnings),
        [1, 1, 0, 0]
    );
}

#[test]
fn an_empty_match_key_gets_a_warning_where_annotations_can_remove_pods() {
    let warnings = |allow| {
        Config::parse(&format!(
            "annotations: {{allow: [{allow}], match: {{namespaces: }}}}"
        ))
        .unwrap()
        .1
        .len()
    };
    assert_eq!(["hold", "ttl", "pending"].map(warnings), [0, 1, 1]);
}

#[test]
fn a_checkpoint_needs_a_format_and_a_path_that_can_be_mounted() {
    let consumer = |fields: &str| format!("consumers: {{logs: {{{fields}}}}}");
    let good = config(&consumer(
        "checkpoint: {format: fluent-bit, path: /var/log/flb*.db}",
    ));
    assert_eq!(
        good.shipping().checkpoint_of("logs").unwrap().settle,
        seconds(5)
    );
    let cases = [
        ("checkpoint: {path: /a/b}", "needs the key format"),
        (
            "checkpoint: {format: vector, path: /a/b}",
            "fluent-bit or fluentd",
        ),
        ("checkpoint: {format: fluentd, path: a/b}", "whole path"),
        ("checkpoint: {format: fluentd, path: /a/../b}", "without .."),
        (
            "checkpoint: {format: fluentd, path: /a/b/}",
            "name the file",
        ),
        (
            "checkpoint: {format: fluentd, path: /a*/b}",
            "only in the file's name",
        ),
        ("checkpoint: {format: fluentd, path: /b}", "below /"),
        (
            "checkpoint: {format: fluentd, path: /a/b, settle: never}",
            "must end",
        ),
        (
            "checkpoint: {format: fluentd, path: /a/b}, recordFormat: fluentd",
            "no label and no recordFormat",
        ),
    ];
    for (fields, cause) in cases {
        let found = errors(&consumer(fields));
        assert!(
            found.len() == 1 && found[0].contains(cause),
            "{fields}: {found:?}"
        );
    }
}

#[test]
fn helm_values_are_laid_over_the_charts_own() {
    let of = |values: &str| Config::parse_values(&[values]).map(|(config, _)| config);
    let chart = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../daemonset/chart/values.yaml"
    ))
    .unwrap();
    assert_eq!(of(&chart), of(""));
    let with_ttl = of("dryRun: true\nconfig: {ttl: [{afterSuccess: 1h, dryRun: true}]}").unwrap();
    assert!(with_ttl.hold[0].name == "batch" && with_ttl.ttl[0].settings.dry_run);
    assert!(
        ["config: {hold: []}", "config: {hold: null}"]
            .iter()
            .all(|values| of(values).unwrap().hold.is_empty())
    );
    for wrong in [
        "ttl: [{afterSuccess: 0s}]",
        "podhold: {config: {}}",
        "config:",
        "config: {ttl: [{dryRun: }]}",
    ] {
        assert!(of(wrong).is_err(), "{wrong}");
    }
    assert_eq!(
        Config::parse_values(&["USER-SUPPLIED VALUES:\ndryRun: true"])
            .unwrap()
            .1
            .len(),
        1
    );
    assert!(
        of("config: {consumers: {a: }}").unwrap_err()[0]
            .message
            .contains("it needs a serviceAccount or a tokenFile")
    );
    assert!(
        of("config: {consumers: {a: {serviceAccount: cache}}}").unwrap_err()[0]
            .message
            .contains("NAMESPACE/NAME")
    );
    assert!(
        of("config: {consumers: {a: {serviceAccount: kubeflow/cache}, b: {label: done}}}").is_ok()
    );
    let errors = of("image: {}\nconfig:\n  hold: [{dryRun: true}]").unwrap_err();
    assert_eq!(
        (errors.len(), errors[0].line, &*errors[0].path),
        (1, 3, "config.hold[0].dryRun")
    );
}

#[test]
fn what_serde_would_let_through_or_misplace_is_an_error_at_its_key() {
    let cases = [
        (
            "ttl: [{match: {labelSelector:app=x}, afterSuccess: 0}]",
            "1:16: ttl[0].match.labelSelector:app=x: unknown key",
        ),
        (
            "ttl: [{match: [], afterSuccess: 0}]",
            "ttl[0].match: expected keys with values",
        ),
        ("limits: [1h]", "limits: expected keys with values"),
        (
            "hold: [{settings: {delay: 1}}]",
            "hold[0].settings: unknown key",
        ),
        (
            "pending:\n- causes:\n    Slow: {timeout: x}",
            "3:12: pending[0].causes.Slow.timeout: \"x\" is not a duration",
        ),
        (
            "pending:\n- causes:\n    Slo: {}",
            "3:5: pending[0].causes.Slo: \"Slo\" is not one of",
        ),
        (
            "consumers: {a: {recordFormat: {file: f, time: t, tim: }}}",
            "\"tim\" is not one of uid",
        ),
        (
            "hold: [{Match: {}}]",
            "hold[0].Match: unknown key; did you mean match?",
        ),
        (
            "hold: [{match: {namespaces: [a, null]}}]",
            "namespaces[1]: expected a single value, found nothing",
        ),
        (
            "pending: [{action: {delete: }}]",
            "pending[0].action: expected a single value",
        ),
    ];
    for (yaml, cause) in cases {
        let found = errors(yaml);
        assert!(
            found.len() == 1 && found[0].contains(cause),
            "{yaml}: {found:?}"
        );
    }
}

#[test]
fn one_anchor_may_serve_every_rule() {
    let rules: String = (0..200)
        .map(|n| format!("- {{match: {{namespaces: [n{n}]}}, delay: *d}}\n"))
        .collect();
    assert_eq!(
        config(&format!("limits: {{maxHold: &d 5m}}\nhold:\n{rules}"))
            .hold
            .len(),
        200
    );
}
