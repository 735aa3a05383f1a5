//! Passes calls on to moto, and corrects it where it differs from AWS.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header::CONTENT_LENGTH},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Mutex};
use vacate_sandbox::{HTTP, Result};

/// The answer to a call that moto lacks.
const NO_REFRESHES: &str = "<DescribeInstanceRefreshesResponse><DescribeInstanceRefreshesResult>\
                            </DescribeInstanceRefreshesResult></DescribeInstanceRefreshesResponse>";

/// For one call. A long poll takes 20 s, and moto loads each service on its first.
pub const LIMIT: Duration = Duration::from_mins(2);

const TARGET: &str = "x-amz-target";

struct Relay {
    moto: String,
    setting_attributes: Mutex<()>,
}

/// Serves for as long as the test runs, and returns the endpoint.
pub async fn serve(moto: String) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    let relay = Arc::new(Relay { moto, setting_attributes: Mutex::default() });
    // The services in use take only POST. Any other method is refused, not passed on as one.
    let router = Router::new().fallback(post(answer)).with_state(relay);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(endpoint)
}

async fn answer(State(relay): State<Arc<Relay>>, uri: Uri, mut headers: HeaderMap, body: Bytes) -> Response {
    headers.remove(CONTENT_LENGTH);
    let answer = if body.starts_with(b"Action=DescribeInstanceRefreshes&") {
        Ok(NO_REFRESHES.into_response())
    } else if headers.get(TARGET).is_some_and(|target| target == "AmazonSQS.SetQueueAttributes") {
        relay.set_queue_attributes(&uri, headers, &body).await
    } else {
        relay.post(&uri, headers, body).await.map(IntoResponse::into_response)
    };
    answer.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

impl Relay {
    /// moto erases the policy unless the call names it, where SQS leaves it alone. The provider sets a queue's policy
    /// and its redrive policy in either order, and would then wait 20 minutes for the former to appear.
    async fn set_queue_attributes(&self, uri: &Uri, headers: HeaderMap, body: &[u8]) -> Result<Response> {
        let _alone = self.setting_attributes.lock().await;
        let mut input: Value = serde_json::from_slice(body)?;
        if input["Attributes"].get("Policy").is_none() {
            let mut headers = headers.clone();
            headers.insert(TARGET, HeaderValue::from_static("AmazonSQS.GetQueueAttributes"));
            let question = json!({"QueueUrl": input["QueueUrl"], "AttributeNames": ["All"]});
            let (_, _, current) = self.post(uri, headers, question.to_string().into()).await?;
            if let Some(policy) = serde_json::from_slice::<Value>(&current)?.pointer("/Attributes/Policy") {
                input["Attributes"]["Policy"] = policy.clone();
            }
        }
        Ok(self.post(uri, headers, input.to_string().into()).await?.into_response())
    }

    async fn post(&self, uri: &Uri, headers: HeaderMap, body: Bytes) -> Result<(StatusCode, HeaderMap, Bytes)> {
        let request = HTTP.post(format!("{}{uri}", self.moto)).timeout(LIMIT);
        let response = request.headers(headers).body(body).send().await?;
        Ok((response.status(), response.headers().clone(), response.bytes().await?))
    }
}
