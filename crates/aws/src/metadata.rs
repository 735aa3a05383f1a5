//! The instance metadata service.
//!
//! The SDK's client does not fit. It cannot go without a token, which a pod beyond the hop limit must, and it keeps a
//! token that the service has rejected.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, redirect::Policy};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use vacate_core::{CallResult, Failure, FailureKind, InstanceIdentity};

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
    /// The latest token, or why there is none; nothing before the first attempt.
    token: watch::Sender<Option<CallResult<String>>>,
    rejected: Notify,
}

impl Metadata {
    /// A client that makes each request up to `tries` times if it gets no answer.
    pub fn new(url: &str, tries: u32) -> CallResult<Self> {
        // The service is on the link, and speaks plain HTTP.
        let client = Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only([]).timeout(TIMEOUT).build();
        let client = client.map_err(|error| Failure::unavailable(&error))?;
        let url = format!("{}/latest", url.trim_end_matches('/'));
        Ok(Self { client, url, tries, token: watch::Sender::default(), rejected: Notify::new() })
    }

    /// Keeps a token for ever, apart from the requests, so that none waits for a token that it can do without.
    /// `lacking` is told when they begin to go without.
    pub async fn keep_token(&self, lacking: impl Fn(&Failure)) {
        let mut is_rejected = false;
        loop {
            let (token, rejected) = (self.new_token().await, self.rejected.notified());
            let pause = if token.is_ok() { TOKEN_LIFE / 2 } else { TOKEN_RETRY };
            let had_token = self.token.borrow().as_ref().map(Result::is_ok);
            if token.is_ok() || is_rejected || had_token != Some(true) {
                token.as_ref().err().filter(|_| had_token != Some(false)).inspect(|failure| lacking(failure));
                self.token.send_replace(Some(token));
            }
            is_rejected = timeout(pause, rejected).await.is_ok();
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
        let mut tokens = self.token.subscribe();
        let mut token = tokens.wait_for(Option::is_some).await.ok().and_then(|token| token.clone());
        let mut answer = self.get_with(token.as_ref(), path).await?;
        if answer.0 == StatusCode::UNAUTHORIZED {
            // Another request may have had it renewed meanwhile.
            if tokens.has_changed().is_ok_and(|has_changed| !has_changed) {
                self.rejected.notify_waiters();
                drop(tokens.changed().await);
            }
            token = tokens.borrow().clone();
            answer = self.get_with(token.as_ref(), path).await?;
        }
        match (answer, token) {
            ((StatusCode::OK, Some(body)), _) => Ok(Some(body)),
            ((StatusCode::NOT_FOUND, _), _) => Ok(None),
            ((StatusCode::UNAUTHORIZED, _), Some(Err(why))) => {
                Err(Failure::new(FailureKind::Denied, &format!("the metadata service requires a token, and {why}")))
            }
            ((status, _), _) => Err(unusable(path, status)),
        }
    }

    async fn get_with(&self, token: Option<&CallResult<String>>, path: &str) -> CallResult<Reply> {
        let mut tries = 1..self.tries;
        loop {
            let mut request = self.client.get(format!("{}/{path}", self.url));
            if let Some(Ok(token)) = token {
                request = request.header("X-aws-ec2-metadata-token", token);
            }
            let answer = send(request).await;
            if answer.is_ok() || tries.next().is_none() {
                return answer.map_err(|error| Failure::unavailable(&error));
            }
        }
    }

    /// The instance's identity, and whether all of it could be read.
    pub async fn identity(&self) -> CallResult<(InstanceIdentity, bool)> {
        let (document, life_cycle, local, public, address) = tokio::join!(
            self.get("dynamic/instance-identity/document"),
            self.get("meta-data/instance-life-cycle"),
            self.get("meta-data/local-hostname"),
            self.get("meta-data/public-hostname"),
            self.get("meta-data/public-ipv4"),
        );
        let mut identity: InstanceIdentity = serde_json::from_str(&document?.unwrap_or_default()).map_err(|error| {
            Failure::new(FailureKind::Unavailable, &format!("the identity document is not understood: {error}"))
        })?;
        let items = [life_cycle, local, public, address];
        let is_whole = items.iter().all(Result::is_ok);
        [identity.instance_life_cycle, identity.local_hostname, identity.public_hostname, identity.public_ipv4] =
            items.map(|item| item.ok().flatten().unwrap_or_default().trim().to_owned());
        Ok((identity, is_whole))
    }
}

/// A status, and the body unless it is too long.
type Reply = (StatusCode, Option<String>);

async fn send(request: RequestBuilder) -> reqwest::Result<Reply> {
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
    let (kind, why) = match status {
        StatusCode::OK => (FailureKind::Unavailable, "a body that is too long or unusable".to_owned()),
        StatusCode::FORBIDDEN => (FailureKind::Denied, format!("{status}: the service is switched off, or blocked")),
        _ => (FailureKind::Unavailable, status.to_string()),
    };
    Failure::new(kind, &format!("{what} was answered with {why}"))
}
