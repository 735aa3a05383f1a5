//! Errors, in each service's own shape.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::{
    ACCOUNT,
    gate::{Action, Service},
    query::{element, text},
};
use crate::uuid;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(super) struct Error {
    status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl Error {
    /// The caller's mistake.
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, message: message.into() }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn denied(action: Action) -> Self {
        let code = match action.service {
            Service::Ec2 => "UnauthorizedOperation",
            Service::Pricing => "AccessDeniedException",
            _ => "AccessDenied",
        };
        let (user, action) = (format!("arn:aws:sts::{ACCOUNT}:assumed-role/vacate/sandbox"), action.permission());
        let message = format!("User: {user} is not authorized to perform: {action}");
        Self::new(code, message).with_status(StatusCode::FORBIDDEN)
    }

    pub fn expired(service: Service) -> Self {
        match service {
            Service::Ec2 => Self::new("RequestExpired", "Request has expired."),
            _ => Self::new("ExpiredToken", "The security token included in the request is expired")
                .with_status(StatusCode::FORBIDDEN),
        }
    }

    pub fn throttled(service: Service) -> Self {
        match service {
            Service::Sqs => Self::new("RequestThrottled", "Request is throttled."),
            Service::Ec2 => Self::new("RequestLimitExceeded", "Request limit exceeded.")
                .with_status(StatusCode::SERVICE_UNAVAILABLE),
            Service::Pricing => Self::new("ThrottlingException", "Rate exceeded"),
            Service::AutoScaling | Service::Elb => Self::new("Throttling", "Rate exceeded"),
        }
    }

    pub fn unavailable(service: Service) -> Self {
        let code = if service == Service::Ec2 { "Unavailable" } else { "ServiceUnavailable" };
        Self::new(code, "The service is unavailable.").with_status(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub fn is_senders_fault(&self) -> bool {
        self.status.is_client_error()
    }

    pub fn render(self, service: Service) -> Response {
        let fault = if self.is_senders_fault() { "Sender" } else { "Receiver" };
        let detail = text("Code", self.code) + &text("Message", &self.message);
        let xml = match service {
            Service::Sqs => {
                // SQS speaks JSON, but SDKs go by the code of its older protocol, which comes in a header.
                let headers = [
                    ("content-type", "application/x-amz-json-1.0".to_owned()),
                    ("x-amzn-query-error", format!("{};{fault}", self.code)),
                ];
                let body = json!({"__type": sqs_type(self.code), "message": self.message});
                return (self.status, headers, body.to_string()).into_response();
            }
            Service::Pricing => {
                let body = json!({"__type": self.code, "Message": self.message});
                return (self.status, [("content-type", "application/x-amz-json-1.1")], body.to_string())
                    .into_response();
            }
            Service::Ec2 => {
                element("Response", [element("Errors", [element("Error", [detail])]), text("RequestID", uuid())])
            }
            Service::AutoScaling | Service::Elb => {
                element("ErrorResponse", [element("Error", [text("Type", fault), detail]), text("RequestId", uuid())])
            }
        };
        (self.status, [("content-type", "text/xml")], xml).into_response()
    }
}

fn sqs_type(code: &str) -> String {
    match code.trim_start_matches("AWS.SimpleQueueService.") {
        "NonExistentQueue" => "com.amazonaws.sqs#QueueDoesNotExist".to_owned(),
        name @ ("AccessDenied" | "ExpiredToken") => format!("com.amazon.coral.service#{name}Exception"),
        name @ ("InvalidParameterValue" | "MissingParameter") => format!("com.amazonaws.sqs#{name}Exception"),
        name => format!("com.amazonaws.sqs#{name}"),
    }
}
