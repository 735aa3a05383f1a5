//! The instance metadata service.
//!
//! The SDK's client does not fit. It cannot go without a token, which a pod beyond the hop limit must, and it keeps a
//! token that the service has rejected.

use std::{mem, time::Duration};

use reqwest::{Client, RequestBuilder, StatusCode, redirect::Policy};
use tokio::sync::watch;
use vacate_core::{CallResult, Failure, FailureKind};

const TIMEOUT: Duration = Duration::from_secs(2);
const TOKEN_LIFE: Duration = Duration::from_secs(3600);
/// How soon to ask again for a token that no request has needed.
const TOKEN_RETRY: Duration = Duration::from_secs(30);
/// Room for some thirty scheduled events, all of which fit in a Node's record.
const MAX_BODY: usize = 8 << 10;
const LOST_TOKEN: &str = "the request for an IMDSv2 token got no answer. If other requests do, the instance's hop limit \
    is too low for a pod: use the host's network, or set HttpPutResponseHopLimit to 2 in the launch template";

/// A client of the service. Its requests wait until [`Self::keep_token`] runs.
pub struct Metadata {
    client: Client,
    url: String,
    tries: u32,
    /// The latest token, or why there is none; nothing before the first attempt, and once the service has rejected it.
    token: watch::Sender<Option<CallResult<String>>>,
}

impl Metadata {
    /// A client that makes each request up to `tries` times if it gets no answer.
    pub fn new(url: &str, tries: u32) -> CallResult<Self> {
        // The service is on the link, and speaks plain HTTP.
        let client = Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only([]).timeout(TIMEOUT).build();
        let client = client.map_err(|error| Failure::unavailable(&error))?;
        let url = format!("{}/latest", url.trim_end_matches('/'));
        Ok(Self { client, url, tries, token: watch::Sender::default() })
    }

    /// Keeps a token for ever, apart from the requests, so that none waits for a token that it can do without.
    /// `lacking` is told when they begin to go without.
    pub async fn keep_token(&self, lacking: impl Fn(&Failure)) {
        let (mut tokens, mut is_lacking) = (self.token.subscribe(), false);
        loop {
            let token = self.new_token().await;
            let pause = if token.is_ok() { TOKEN_LIFE / 2 } else { TOKEN_RETRY };
            if token.is_ok() || !matches!(*tokens.borrow(), Some(Ok(_))) {
                token.as_ref().err().filter(|_| !is_lacking).inspect(|failure| lacking(failure));
                is_lacking = token.is_err();
                self.token.send_replace(Some(token));
            }
            drop(tokio::time::timeout(pause, tokens.wait_for(Option::is_none)).await);
        }
    }

    async fn new_token(&self) -> CallResult<String> {
        let request = self.client.put(format!("{}/api/token", self.url));
        match send(request.header("X-aws-ec2-metadata-token-ttl-seconds", TOKEN_LIFE.as_secs())).await {
            Ok((StatusCode::OK, Some(token))) if token.trim().bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(token.trim().to_owned())
            }
            Ok((status, _)) => Err(unusable("the request for an IMDSv2 token", status)),
            Err(error) if error.is_timeout() => Err(Failure::new(FailureKind::Unavailable, LOST_TOKEN)),
            Err(error) => Err(Failure::unavailable(&error)),
        }
    }

    /// The item at a path under `/latest/`; none if there is no such item.
    pub async fn get(&self, path: &str) -> CallResult<Option<String>> {
        let (mut tokens, mut tries, mut may_renew) = (self.token.subscribe(), 1..self.tries, true);
        loop {
            let token = tokens.wait_for(Option::is_some).await.ok().and_then(|token| token.clone());
            let mut request = self.client.get(format!("{}/{path}", self.url));
            if let Some(Ok(token)) = &token {
                request = request.header("X-aws-ec2-metadata-token", token);
            }
            match (send(request).await, token) {
                (Ok((StatusCode::OK, Some(body))), _) => return Ok(Some(body)),
                (Ok((StatusCode::NOT_FOUND, _)), _) => return Ok(None),
                (Ok((StatusCode::UNAUTHORIZED, _)), _) if mem::take(&mut may_renew) => {
                    // Another request may have had it renewed meanwhile.
                    if tokens.has_changed().is_ok_and(|has_changed| !has_changed) {
                        self.token.send_replace(None);
                    }
                }
                (Ok((StatusCode::UNAUTHORIZED, _)), Some(Err(why))) => {
                    return Err(Failure::new(FailureKind::Denied, &format!("tokens are required, and {why}")));
                }
                (Ok((status, _)), _) => return Err(unusable(path, status)),
                (Err(_), _) if tries.next().is_some() => {}
                (Err(error), _) => return Err(Failure::unavailable(&error)),
            }
        }
    }
}

/// Returns the body too, unless it is too long.
async fn send(request: RequestBuilder) -> reqwest::Result<(StatusCode, Option<String>)> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > MAX_BODY {
            return Ok((response.status(), None));
        }
    }
    Ok((response.status(), Some(String::from_utf8_lossy(&body).into_owned())))
}

fn unusable(what: &str, status: StatusCode) -> Failure {
    let remark = match status {
        StatusCode::OK => ", but the body is too long or unusable",
        StatusCode::FORBIDDEN => ": the service is switched off, or blocked",
        _ => "",
    };
    Failure::new(FailureKind::Unavailable, &format!("{what} was answered with {status}{remark}"))
}
