//! What a check comes to.

use serde::Serialize;
use vacate_core::{Failure, FailureKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Ok,
    /// It could not be verified.
    Unknown,
    /// vacate works, but less well than it could.
    #[strum(to_string = "WARN")]
    Warn,
    /// Nodes will go undrained, or a feature that was asked for will not work.
    #[strum(to_string = "FAIL")]
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

/// One thing that is checked, by the name that scripts know it by.
#[derive(Clone, Copy)]
pub struct Topic(pub &'static str);

impl Topic {
    pub fn ok(self, detail: impl Into<String>) -> Finding {
        Finding { check: self.0, result: Verdict::Ok, detail: detail.into(), fix: None }
    }

    pub fn unknown(self, detail: impl Into<String>) -> Finding {
        Finding { result: Verdict::Unknown, ..self.ok(detail) }
    }

    pub fn warn(self, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        self.problem(Verdict::Warn, detail, fix)
    }

    pub fn fail(self, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        self.problem(Verdict::Fail, detail, fix)
    }

    pub fn problem(self, result: Verdict, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { result, fix: Some(fix.into()), ..self.ok(detail) }
    }

    /// The call that would have told, which takes `permission`, failed.
    pub fn unverified(self, permission: &str, failure: &Failure) -> Finding {
        self.unknown(match failure.kind {
            FailureKind::Denied => format!("verifying this takes {permission}"),
            _ => failure.message.clone(),
        })
    }
}
