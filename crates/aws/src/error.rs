//! Making sense of the SDKs' errors. Most of the codes that matter are not in the service models.

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use vacate_core::{Failure, FailureKind};

const DENIED: &[&str] = &["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
const THROTTLED: &[&str] =
    &["Throttling", "ThrottlingException", "RequestLimitExceeded", "RequestThrottled", "KmsThrottled", "OverLimit"];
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

pub(crate) fn classify<E>(action: &str, error: &SdkError<E>) -> Failure
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Some(code) = error.code() else {
        return Failure::new(FailureKind::Unavailable, &format!("{action}: {}", Failure::unavailable(error)));
    };
    if blames_credentials(error) {
        // The text of a signature error quotes the signed request, session token included.
        return Failure::new(
            FailureKind::Unavailable,
            &format!("{action}: {code}: AWS does not accept the credentials"),
        );
    }
    let kind = match error.raw_response().map(|response| response.status().as_u16()) {
        _ if DENIED.contains(&code) => FailureKind::Denied,
        _ if THROTTLED.contains(&code) => FailureKind::Throttled,
        Some(400..500) => FailureKind::Rejected,
        _ => FailureKind::Unavailable,
    };
    Failure::new(kind, &format!("{action}: {code}: {}", error.message().unwrap_or("no details")))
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
