#[test]
fn the_promises_hold_through_one_fault_of_each_kind() {
    let Some(report) = harness::faults::run(1, 300, 14) else { return };
    assert!(report.violations.is_empty(), "{:#?}", report);
    for what in ["holds ended", "pods deleted by TTL", "acknowledgements accepted"] {
        assert!(report.counts.get(what) >= Some(&10), "too few {what} to prove anything: {report:#?}");
    }
    assert_eq!(report.counts.keys().filter(|what| what.starts_with("fault")).count(), 14);
}
