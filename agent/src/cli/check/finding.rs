//! The result of one check. Its fields are the JSON output.

use serde::Serialize;

use crate::api::error::ApiError;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckResult {
    Ok,
    Warning,
    Failed,
    Unchecked,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: CheckResult,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, result: CheckResult::Ok, message: message.into(), fix: None }
    }

    pub fn warning(check: &'static str, message: String, fix: impl Into<String>) -> Self {
        Self { check, result: CheckResult::Warning, message, fix: Some(fix.into()) }
    }

    pub fn failed(check: &'static str, message: String, fix: impl Into<String>) -> Self {
        Self { result: CheckResult::Failed, ..Self::warning(check, message, fix) }
    }

    pub fn unchecked(check: &'static str, what: &str, error: &ApiError) -> Self {
        Self { result: CheckResult::Unchecked, ..Self::ok(check, format!("could not check {what}: {error}")) }
    }

    pub fn rows(&self) -> Vec<Vec<String>> {
        let result = match self.result {
            CheckResult::Ok => "ok",
            CheckResult::Warning => "warning",
            CheckResult::Failed => "FAILED",
            CheckResult::Unchecked => "unchecked",
        };
        let fix = self.fix.iter().map(|fix| vec![String::new(), String::new(), format!("Fix: {fix}")]);
        [vec![result.into(), self.check.into(), self.message.clone()]].into_iter().chain(fix).collect()
    }
}
