//! Making sense of the SDKs' errors. Most of the codes that matter are not in the service models.

use aws_runtime::retries::classifiers::THROTTLING_ERRORS;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use vacate_core::{Failure, FailureKind};

const DENIED: &[&str] =
    &["AccessDenied", "AccessDeniedException", "KMS.AccessDeniedException", "KmsAccessDenied", "UnauthorizedOperation"];
/// Besides those that the SDK lists.
const THROTTLED: &[&str] = &["KMS.ThrottlingException", "KmsThrottled", "OverLimit", "RateExceeded"];
const BUSY: &[&str] = &["IdempotentCallInProgress", "InstanceRefreshInProgress", "ScalingActivityInProgress"];
/// Parts of the codes that find fault with a request, or with what it names. Any other code may pass by itself.
const REJECTED: &[&str] = &[
    "Disabled",
    "DoesNotExist",
    "IdempotentParameterMismatch",
    "Invalid",
    "LimitExceeded",
    "Malformed",
    "MessageNotInflight",
    "MissingParameter",
    "NonExistent",
    "NotFound",
    "OptInRequired",
    "UnknownParameter",
    "Unsupported",
    "Validation",
];
const BAD_CREDENTIALS: &[&str] = &[
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

const UNUSABLE_PROFILE: &str = "the AWS profile gives no credentials; set the variables that `aws configure export-credentials --format env` prints";

pub(crate) fn classify<E>(action: &str, error: &SdkError<E>) -> Failure
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Some(code) = error.code() else {
        let cause = Failure::unavailable(error).message;
        // Of a profile from `aws login` the SDK says that it lacks a cargo feature, and later only that it has said so.
        let unusable = ["cargo feature", "initialization error already taken"].iter().any(|it| cause.contains(it));
        let cause = if unusable { UNUSABLE_PROFILE } else { &cause };
        return Failure::new(FailureKind::Unavailable, &format!("{action}: {cause}"));
    };
    if blames_credentials(error) {
        // The text of a signature error quotes the signed request, session token included.
        return Failure::new(
            FailureKind::Unavailable,
            &format!("{action}: {code}: AWS does not accept the credentials"),
        );
    }
    Failure::new(kind_of(code), &format!("{action}: {code}: {}", error.message().unwrap_or("no details")))
}

pub(crate) fn kind_of(code: &str) -> FailureKind {
    match code {
        _ if DENIED.contains(&code) => FailureKind::Denied,
        _ if THROTTLED.contains(&code) || THROTTLING_ERRORS.contains(&code) => FailureKind::Throttled,
        _ if BUSY.contains(&code) => FailureKind::Busy,
        // Starting over mends it.
        "InvalidNextToken" => FailureKind::Unavailable,
        _ if REJECTED.iter().any(|part| code.contains(part)) => FailureKind::Rejected,
        _ => FailureKind::Unavailable,
    }
}

pub(crate) fn blames_credentials<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    error.code().is_some_and(|code| BAD_CREDENTIALS.contains(&code))
}

/// Whether Auto Scaling says that a lifecycle action is over. Other faults share its code, so only the text tells.
pub(crate) fn is_finished_action(failure: &Failure) -> bool {
    failure.message.contains("ValidationError: No active Lifecycle Action found")
}

pub(crate) fn is_deleted_target_group(failure: &Failure) -> bool {
    failure.message.contains(": TargetGroupNotFound: ")
}

/// Whether an error is only AWS's way to say that something is over.
pub(crate) fn is_an_answer(failure: &Failure) -> bool {
    is_finished_action(failure) || is_deleted_target_group(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_refusal_is_taken_to_last() {
        for (code, kind) in [
            ("KMS.AccessDeniedException", FailureKind::Denied),
            ("KMS.ThrottlingException", FailureKind::Throttled),
            ("RateExceeded", FailureKind::Throttled),
            ("TooManyRequestsException", FailureKind::Throttled),
            ("ScalingActivityInProgress", FailureKind::Busy),
            ("ValidationError", FailureKind::Rejected),
            ("AWS.SimpleQueueService.NonExistentQueue", FailureKind::Rejected),
            ("ReceiptHandleIsInvalid", FailureKind::Rejected),
            ("ResourceContention", FailureKind::Unavailable),
            ("NeverHeardOf", FailureKind::Unavailable),
        ] {
            assert_eq!(kind_of(code), kind, "{code}");
        }
    }
}
