//! Posts a body, with retries. The secrets stay in this module: its errors are built without them.

use std::{error::Error as _, iter, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use reqwest::{
    Client, Proxy, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
};
use tracing::debug;

use crate::Error;

const DEFAULT_HEADERS: &str = r#"{"Content-type":"application/json"}"#;
const RETRIES: usize = 5;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

/// How long a delivery waits.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For the answer to one attempt.
    pub timeout: Duration,
    /// Before the first retry. Each later wait is twice as long, and jitter adds up to as much again.
    pub first_wait: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), first_wait: Duration::from_millis(500) }
    }
}

pub struct Endpoint {
    patience: Patience,
    client: Client,
    url: Url,
    headers: HeaderMap,
}

#[derive(Debug, thiserror::Error)]
pub enum PostError {
    #[error("{0}")]
    Transport(String),
    #[error("the receiver answered {status}")]
    Status { status: StatusCode, retry_after: Option<Duration> },
}

impl PostError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Transport(_) => true,
            Self::Status { status, .. } => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
        }
    }

    fn least_wait(&self) -> Duration {
        match self {
            Self::Status { retry_after: Some(wait), .. } => MAX_RETRY_AFTER.min(*wait),
            _ => Duration::ZERO,
        }
    }
}

impl Endpoint {
    pub fn new(url: &str, proxy: Option<&str>, headers: Option<&str>, patience: Patience) -> Result<Self, Error> {
        let url = parse_url(url).map_err(Error::Url)?;
        let proxy = proxy.map(parse_proxy).transpose().map_err(Error::Proxy)?;
        let headers = parse_headers(headers.unwrap_or(DEFAULT_HEADERS)).map_err(Error::Headers)?;
        Ok(Self { patience, client: client(&url, proxy, patience.timeout)?, url, headers })
    }

    pub async fn post(&self, body: &str) -> Result<(), PostError> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(self.patience.first_wait).with_max_times(RETRIES).with_jitter();
        (|| self.attempt(body))
            .retry(backoff)
            .when(PostError::is_transient)
            .adjust(|error, wait| wait.map(|wait| wait.max(error.least_wait())))
            .notify(|error, wait| debug!(%error, ?wait, "Retrying the webhook"))
            .await
    }

    async fn attempt(&self, body: &str) -> Result<(), PostError> {
        let request = self.client.post(self.url.clone()).headers(self.headers.clone()).body(body.to_owned());
        let response = request.send().await.map_err(|error| PostError::Transport(describe(error, &self.url)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(PostError::Status { status, retry_after: seconds.map(Duration::from_secs) })
    }
}

/// Whether the `webhook-headers` setting names a JSON content type.
pub fn sends_json(headers: Option<&str>) -> bool {
    let headers = parse_headers(headers.unwrap_or(DEFAULT_HEADERS)).unwrap_or_default();
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.and_then(|it| it.trim().rsplit(['/', '+']).next()).is_some_and(|it| it.eq_ignore_ascii_case("json"))
}

fn client(url: &Url, proxy: Option<Url>, timeout: Duration) -> Result<Client, Error> {
    let needs_tls = iter::once(url).chain(&proxy).any(|url| url.scheme() == "https");
    let proxy = proxy.map(Proxy::all).transpose().map_err(|_| Error::Proxy("not a usable proxy".into()))?;
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("vacate/", env!("CARGO_PKG_VERSION")))
            .timeout(timeout)
            // A redirect would otherwise pass the URL on.
            .referer(false)
            .no_proxy();
        proxy.clone().into_iter().fold(builder, reqwest::ClientBuilder::proxy)
    };
    match builder().build() {
        // Building fails without a CA bundle, which plain HTTP has no use for.
        Err(_) if !needs_tls => builder().tls_certs_only([]).build(),
        built => built,
    }
    .map_err(|error| Error::Tls(describe(error, url)))
}

/// The error and its causes, without the URL. Certificate errors name the host, which can be the secret part.
pub(crate) fn describe(error: reqwest::Error, url: &Url) -> String {
    let error = error.without_url();
    let causes = iter::successors(error.source(), |&cause| cause.source());
    let text = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
    match url.host_str() {
        Some(host) => text.replace(host, "<host>"),
        None => text,
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("not a URL: {error}"))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("the scheme must be http or https".into()),
    }
}

fn parse_proxy(text: &str) -> Result<Url, String> {
    match text.split_once("://") {
        Some(("tcp", address)) => parse_url(&format!("http://{address}")),
        Some(_) => parse_url(text),
        None => Err("expected http://, https:// or tcp:// before the address".into()),
    }
}

fn parse_headers(json: &str) -> Result<HeaderMap, String> {
    // Untyped, because serde's type errors quote the value.
    let parsed: serde_json::Value = serde_json::from_str(json).map_err(|error| format!("not JSON: {error}"))?;
    let mut headers = HeaderMap::new();
    for (key, value) in parsed.as_object().ok_or("not a JSON object")? {
        // An invalid key goes unquoted: it may be a whole `Name: secret` line.
        let name = HeaderName::try_from(key).map_err(|_| "a key is not a valid header name")?;
        let value = value.as_str().ok_or_else(|| format!("the value of {key} is not a string"))?;
        let mut value =
            HeaderValue::try_from(value).map_err(|_| format!("the value of {key} has a control character"))?;
        value.set_sensitive(true);
        headers.try_insert(name, value).map_err(|_| "too many headers")?;
    }
    Ok(headers)
}
