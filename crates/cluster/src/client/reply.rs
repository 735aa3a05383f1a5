//! The API server's answers, and how to read those other than success.

use http::{Method, StatusCode};
use kube::core::Status;
use vacate_core::{CallResult, Failure, FailureKind};

/// The answers that say something about the object, as opposed to the server.
pub(crate) enum Reply<T> {
    Ok(T),
    NotFound,
    /// A precondition failed.
    Conflict,
    /// A `PodDisruptionBudget` or an admission webhook forbids an eviction.
    Budget(String),
}

impl<T> Reply<T> {
    pub fn found(self) -> Option<T> {
        match self {
            Self::Ok(object) => Some(object),
            _ => None,
        }
    }

    /// For calls that have no other answer.
    pub fn required(self) -> CallResult<T> {
        self.found().ok_or_else(|| Failure::new(FailureKind::Rejected, "the API server did not find what it must have"))
    }
}

pub(crate) fn read<T>(method: &Method, path: &str, code: StatusCode, body: &[u8]) -> CallResult<Reply<T>> {
    // What is not a Status, such as a proxy's 404 or the 429 of an overload, says nothing about the object.
    let status = serde_json::from_slice::<Status>(body).ok().filter(Status::is_failure);
    let Some(status) = status else {
        let kind =
            if code == StatusCode::TOO_MANY_REQUESTS { FailureKind::Throttled } else { FailureKind::Unavailable };
        return Err(Failure::new(kind, &format!("{code}: {}", String::from_utf8_lossy(body).trim())));
    };
    let cause = |reason: &str| status.details.iter().flat_map(|details| &details.causes).find(|it| it.reason == reason);
    let (message, eviction) = (&status.message, method == Method::POST && path.ends_with("/eviction"));
    let kind = match code {
        // A webhook chooses its code freely, so the code means nothing.
        _ if is_from_admission(message) && eviction => return Ok(Reply::Budget(message.clone())),
        _ if is_from_admission(message) => FailureKind::Rejected,
        _ if eviction && let Some(cause) = cause("DisruptionBudget") => {
            return Ok(Reply::Budget(if cause.message.is_empty() { message } else { &cause.message }.clone()));
        }
        _ if eviction && message.contains(SEVERAL_BUDGETS) => return Ok(Reply::Budget(message.clone())),
        // No permission is lacking, and the namespace's pods go by themselves.
        _ if cause("NamespaceTerminating").is_some() => FailureKind::Unavailable,
        StatusCode::NOT_FOUND if method == Method::GET || names_object(&status, path) => return Ok(Reply::NotFound),
        // It is about something else that the write needed, such as its namespace or a budget.
        StatusCode::NOT_FOUND => FailureKind::Unavailable,
        StatusCode::CONFLICT => return Ok(Reply::Conflict),
        _ => kind_of(code.as_u16()),
    };
    Err(Failure::new(kind, message))
}

pub(crate) const SEVERAL_BUDGETS: &str = "more than one PodDisruptionBudget";

/// What refused an eviction, in words that are the same for all pods behind it. None if it was not a budget.
pub(crate) fn budget_name(refusal: &str) -> Option<&str> {
    let named = refusal.strip_prefix("The disruption budget ").and_then(|rest| rest.split(' ').next());
    named.or((refusal.contains(SEVERAL_BUDGETS) && !is_from_admission(refusal)).then_some(SEVERAL_BUDGETS))
}

/// Whether a webhook or an admission policy denied the request, or a webhook that must be asked could not be.
fn is_from_admission(message: &str) -> bool {
    message.starts_with("admission webhook \"")
        || message.starts_with("Internal error occurred: failed calling webhook")
        || (message.contains("ValidatingAdmissionPolicy '") && message.contains("denied request"))
}

fn names_object(status: &Status, path: &str) -> bool {
    status.details.as_ref().is_some_and(|details| {
        let object = format!("/{}/{}", details.kind, details.name);
        ["", "/eviction", "/status"]
            .iter()
            .any(|end| path.strip_suffix(end).is_some_and(|path| path.ends_with(&object)))
    })
}

pub(crate) fn kind_of(code: u16) -> FailureKind {
    match code {
        403 => FailureKind::Denied,
        429 => FailureKind::Throttled,
        // A token that is being rotated.
        401 => FailureKind::Unavailable,
        400..500 => FailureKind::Rejected,
        _ => FailureKind::Unavailable,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const EVICTION: (Method, &str) = (Method::POST, "/api/v1/namespaces/shop/pods/web-0/eviction");
    const CORDON: (Method, &str) = (Method::PATCH, "/api/v1/nodes/a");

    fn status((method, path): (Method, &str), code: u16, message: &str, details: &Value) -> CallResult<Reply<()>> {
        let body = json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "details": details});
        read(&method, path, StatusCode::from_u16(code).unwrap(), body.to_string().as_bytes())
    }

    fn plain(code: StatusCode, body: &str) -> CallResult<Reply<()>> {
        read(&EVICTION.0, EVICTION.1, code, body.as_bytes())
    }

    #[test]
    fn a_budget_is_told_from_an_overload() {
        let why = "The disruption budget web needs 2 healthy pods and has 2 currently";
        let details = json!({"causes": [{"reason": "DisruptionBudget", "message": why}]});
        assert!(matches!(status(EVICTION, 429, "no", &details), Ok(Reply::Budget(said)) if said == why));
        assert_eq!(budget_name(why), Some("web"));
        for overload in
            [status(EVICTION, 429, "slow down", &json!({})), plain(StatusCode::TOO_MANY_REQUESTS, "Too many")]
        {
            assert_eq!(overload.err().unwrap().kind, FailureKind::Throttled);
        }
    }

    #[test]
    fn a_denial_blocks_an_eviction_and_refuses_any_other_write_whatever_its_code() {
        for message in [
            "admission webhook \"rollout\" denied the request: not now",
            "Internal error occurred: failed calling webhook \"rollout\": connection refused",
            "pods \"web-0\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no",
        ] {
            assert_eq!(budget_name(message), None);
            for code in [400, 403, 404, 409, 422, 429, 500] {
                let details = json!({"kind": "nodes", "name": "a"});
                assert!(matches!(status(EVICTION, code, message, &details), Ok(Reply::Budget(_))), "{code} {message}");
                assert_eq!(status(CORDON, code, message, &details).err().unwrap().kind, FailureKind::Rejected);
            }
        }
    }

    #[test]
    fn only_a_404_that_names_the_object_says_that_it_is_gone() {
        let is_gone = |call, kind: &str, name: &str| {
            matches!(status(call, 404, "not found", &json!({"kind": kind, "name": name})), Ok(Reply::NotFound))
        };
        assert!(is_gone(EVICTION, "pods", "web-0") && is_gone(CORDON, "nodes", "a"));
        assert!(!is_gone(EVICTION, "namespaces", "shop"));
        assert!(!is_gone(EVICTION, "poddisruptionbudgets", "web-0"));
        assert!(!is_gone(CORDON, "", ""));
        assert!(plain(StatusCode::NOT_FOUND, "<html>no route</html>").is_err());
        assert!(plain(StatusCode::NOT_FOUND, "{}").is_err());
    }
}
