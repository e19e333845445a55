//! The result of one check. Its fields are the JSON output.

use serde::Serialize;

use crate::kube::ApiError;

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

/// The name of a check, from which its findings are made.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, message: impl Into<String>) -> Finding {
        Finding {
            check: self.0,
            result: CheckResult::Ok,
            message: message.into(),
            fix: None,
        }
    }

    pub fn warning(self, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding {
            result: CheckResult::Warning,
            fix: Some(fix.into()),
            ..self.ok(message)
        }
    }

    pub fn failed(self, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding {
            result: CheckResult::Failed,
            ..self.warning(message, fix)
        }
    }

    pub fn unchecked(self, what: &str, error: &ApiError) -> Finding {
        Finding {
            result: CheckResult::Unchecked,
            ..self.ok(format!("could not check {what}: {error}"))
        }
    }
}

impl Finding {
    pub fn rows(&self) -> Vec<Vec<String>> {
        let result = match self.result {
            CheckResult::Ok => "ok",
            CheckResult::Warning => "warning",
            CheckResult::Failed => "FAILED",
            CheckResult::Unchecked => "unchecked",
        };
        let fix = self
            .fix
            .iter()
            .map(|fix| vec![String::new(), String::new(), format!("Fix: {fix}")]);
        [vec![result.into(), self.check.into(), self.message.clone()]]
            .into_iter()
            .chain(fix)
            .collect()
    }
}
