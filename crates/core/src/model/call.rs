//! How calls to AWS and Kubernetes turn out, in the one vocabulary that decisions, logs and metrics share.

use std::sync::Arc;

use strum::{IntoStaticStr, VariantArray};

/// The result of a call.
pub type CallResult<T> = Result<T, Failure>;

/// Is told of every call: the permission that it takes, and its failure, if any.
pub type CallObserver = Arc<dyn Fn(&'static str, Option<&Failure>) + Send + Sync>;

/// A call that did not succeed. It is never evidence of anything.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// How it failed.
    pub kind: FailureKind,
    /// What went wrong, for people.
    pub message: String,
}

/// The ways in which a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FailureKind {
    /// IAM, RBAC or an admission policy does not allow it.
    Denied,
    /// The server found fault with the request.
    Rejected,
    /// The server asks for fewer calls.
    Throttled,
    /// Another activity must end first.
    Busy,
    /// The answer left it out.
    Omitted,
    /// There was no usable answer.
    Unavailable,
}

impl Failure {
    /// A failure of this kind, in at most a few lines.
    pub fn new(kind: FailureKind, message: &str) -> Self {
        Self { kind, message: crate::excerpt(message, 500) }
    }

    /// A call that got no usable answer, with the chain of causes.
    pub fn unavailable(error: &dyn std::error::Error) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(FailureKind::Unavailable, &message)
    }

    /// Whether the server understood and said no, so that the same call will fail again until someone steps in.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, FailureKind::Denied | FailureKind::Rejected)
    }
}

impl FailureKind {
    /// The name used in metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
