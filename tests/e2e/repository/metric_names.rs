//! A test that asks for a metric which does not exist fails, and does not read 0.

use harness::metrics::assert_documented;

#[test]
#[should_panic = "has no metric kept_log_total"]
fn a_misspelt_name_is_refused() {
    assert_documented("kept_log_total");
}

#[test]
#[should_panic = "has no label outcome"]
fn a_misspelt_label_is_refused() {
    assert_documented(r#"logs_total{outcome="read"}"#);
}
