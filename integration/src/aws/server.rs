//! Tells from an HTTP request which service and action it is for.

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use tokio::net::TcpListener;

use super::{
    Aws, autoscaling, ec2, elb,
    error::{Error, Result},
    gate::{Call, Service},
    pricing,
    query::Params,
    sqs,
};
use crate::uuid;

pub(super) async fn serve(listener: TcpListener, aws: Aws) -> std::io::Result<()> {
    // The largest message, with every character escaped, must fit.
    let app = Router::new().fallback(handle).layer(DefaultBodyLimit::max(8 << 20)).with_state(aws);
    axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app).await
}

async fn handle(State(aws): State<Aws>, headers: HeaderMap, body: Bytes) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let target = header("x-amz-target").and_then(|target| target.split_once('.'));
    let params = if target.is_some() { Params::default() } else { Params::parse(&body) };
    let (service, name, content_type) = match (target, params.get("Version")) {
        (Some(("AmazonSQS", name)), _) => (Service::Sqs, Some(name), "application/x-amz-json-1.0"),
        (Some(("AWSPriceListService", name)), _) => (Service::Pricing, Some(name), "application/x-amz-json-1.1"),
        (None, Some(ec2::VERSION)) => (Service::Ec2, params.get("Action"), "text/xml"),
        (None, Some(autoscaling::VERSION)) => (Service::AutoScaling, params.get("Action"), "text/xml"),
        (None, Some(elb::VERSION)) => (Service::Elb, params.get("Action"), "text/xml"),
        _ => {
            let message = "The sandbox serves only SQS (in JSON), EC2, Auto Scaling, ELBv2 and prices.";
            return Error::new("InvalidAction", message).render(Service::AutoScaling);
        }
    };
    let answer = async {
        let call = identify(service, name.unwrap_or_default(), header("authorization"))?;
        let name = call.action.name;
        aws.admit(&call, || async {
            match service {
                Service::Sqs => sqs::perform(&aws, name, &body).await,
                Service::Ec2 => ec2::perform(&aws, name, &params).await,
                Service::AutoScaling => autoscaling::perform(&aws, name, &params).await,
                Service::Elb => elb::perform(&aws, name, &params),
                Service::Pricing => pricing::perform(&body),
            }
        })
        .await
    };
    match answer.await {
        Ok(body) => ([("content-type", content_type), ("x-amzn-requestid", &uuid())], body).into_response(),
        Err(error) => error.render(service),
    }
}

/// The signature itself is not checked.
fn identify(service: Service, name: &str, authorization: Option<&str>) -> Result<Call> {
    let access_key_id = authorization.and_then(|value| value.split_once("Credential=")?.1.split('/').next());
    let access_key_id = access_key_id.ok_or_else(|| {
        Error::new("MissingAuthenticationToken", "The request is not signed.").with_status(StatusCode::FORBIDDEN)
    })?;
    let action = service.actions().find(|action| action.name == name);
    let action = action.ok_or_else(|| Error::new("InvalidAction", format!("The sandbox does not serve {name}.")))?;
    Ok(Call { action, access_key_id: access_key_id.to_owned() })
}
