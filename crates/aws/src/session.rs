//! The SDK clients, and the one path by which every call is made.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, profile::ProfileFileCredentialsProvider, provider_config::ProviderConfig,
    retry::RetryConfig, timeout::TimeoutConfig,
};
use aws_sdk_sqs::{
    config::SharedCredentialsProvider,
    error::{ProvideErrorMetadata, SdkError},
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vacate_core::{CallObserver, CallResult, Failure, FailureKind};

use crate::error;

/// The time limit of an ordinary call. Short, so that a hung connection costs little of a two-minute warning.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
/// The shortest life of a set of clients.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// A throttled call keeps its place this long, so that a storm's retries do not follow each other without a break.
const THROTTLED_REST: Duration = Duration::from_millis(250);
/// Rate limits are shared by everything in the account, so a storm must not use them up.
const GROUP_CALLS_IN_FLIGHT: usize = 8;
/// Background calls to Auto Scaling keep this far apart, after a burst of so many.
const BACKGROUND_PACE: Duration = Duration::from_millis(200);
const BACKGROUND_BURST: u32 = 10;

/// A connection to one region of AWS.
#[derive(Clone)]
pub struct Aws {
    session: Arc<Session>,
    background: bool,
    optional: bool,
}

struct Session {
    region: String,
    endpoint: Option<String>,
    profile: Option<String>,
    clients: Mutex<Arc<Clients>>,
    renewed: Mutex<Instant>,
    group_calls: Semaphore,
    /// When the background calls made so far would have ended, had they all kept the pace.
    paced_until: Mutex<Instant>,
    observer: CallObserver,
}

pub(crate) struct Clients {
    config: SdkConfig,
    pub sqs: aws_sdk_sqs::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub autoscaling: aws_sdk_autoscaling::Client,
    pub pricing: aws_sdk_pricing::Client,
    pub elb: aws_sdk_elasticloadbalancingv2::Client,
}

impl Clients {
    fn new(config: SdkConfig) -> Arc<Self> {
        let region = config.region().and_then(|own| pricing_region(own.as_ref())).map(|it| Region::new(it.to_owned()));
        Arc::new(Self {
            pricing: aws_sdk_pricing::Client::from_conf(
                aws_sdk_pricing::config::Builder::from(&config).region(region).build(),
            ),
            sqs: aws_sdk_sqs::Client::new(&config),
            ec2: aws_sdk_ec2::Client::new(&config),
            autoscaling: aws_sdk_autoscaling::Client::new(&config),
            elb: aws_sdk_elasticloadbalancingv2::Client::new(&config),
            config,
        })
    }
}

/// The region that serves another's price list. Only a few do, and none in `GovCloud`.
pub(crate) fn pricing_region(region: &str) -> Option<&str> {
    Some(match region.split('-').take(2).collect::<Vec<_>>()[..] {
        ["us", "gov"] => return None,
        ["us", "iso"] => "us-iso-east-1",
        ["us", "isob"] => "us-isob-east-1",
        ["us", "isof"] => "us-isof-south-1",
        ["eu", "isoe"] | ["eusc", _] => region,
        ["cn", _] => "cn-northwest-1",
        ["ap", _] => "ap-south-1",
        ["eu" | "af" | "me" | "il", _] => "eu-central-1",
        _ => "us-east-1",
    })
}

async fn load_config(region: &str, endpoint: Option<&str>, profile: Option<&str>) -> SdkConfig {
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(region.to_owned()))
        .timeout_config(TimeoutConfig::builder().connect_timeout(Duration::from_secs(3)).build())
        .retry_config(RetryConfig::disabled());
    if let Some(endpoint) = endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let Some(profile) = profile else { return Box::pin(loader.load()).await };
    let config = Box::pin(loader.profile_name(profile).load()).await;
    // The default chain would prefer keys in the environment, which the AWS CLI's `--profile` does not.
    let for_sts = ProviderConfig::without_region()
        .with_region(config.region().cloned())
        .with_use_fips(config.use_fips())
        .with_use_dual_stack(config.use_dual_stack());
    let credentials = ProfileFileCredentialsProvider::builder().configure(&for_sts).profile_name(profile).build();
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(credentials)).build()
}

impl Aws {
    /// Sets up clients with the SDK's default credential chain. `endpoint` overrides that of every service.
    pub async fn connect(region: String, endpoint: Option<String>, observer: CallObserver) -> Self {
        Self::connect_as(None, region, endpoint, observer).await
    }

    /// The same, with the credentials of a named profile if there is one, and no others.
    pub async fn connect_as(
        profile: Option<String>,
        region: String,
        endpoint: Option<String>,
        observer: CallObserver,
    ) -> Self {
        let clients = Mutex::new(Clients::new(load_config(&region, endpoint.as_deref(), profile.as_deref()).await));
        let group_calls = Semaphore::new(GROUP_CALLS_IN_FLIGHT);
        let session = Arc::new(Session {
            region,
            endpoint,
            profile,
            clients,
            renewed: Mutex::new(Instant::now()),
            group_calls,
            paced_until: Mutex::new(Instant::now()),
            observer,
        });
        Self { session, background: false, optional: false }
    }

    /// Whether the shared config and credentials files can be read, and have this profile.
    #[expect(clippy::default_trait_access, reason = "the SDK does not export these types from here")]
    pub async fn has_profile(name: &str) -> bool {
        let profiles =
            aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None).await;
        profiles.is_ok_and(|profiles| profiles.get_profile(name).is_some())
    }

    /// The same connection, for work that can wait. All of Auto Scaling's calls draw on one allowance, so these are
    /// paced, and never take the place of a hook's call.
    #[must_use]
    pub fn background(&self) -> Self {
        Self { background: true, ..self.clone() }
    }

    /// The same connection, for calls that nobody has asked for. Their failures are neither logged nor counted, so a
    /// role or a network that does not allow them sets off no alert.
    #[must_use]
    pub fn optional(&self) -> Self {
        Self { optional: true, ..self.clone() }
    }

    /// Its region.
    pub fn region(&self) -> &str {
        &self.session.region
    }

    async fn keep_pace(&self) {
        let wait = {
            let (mut until, now) = (self.session.paced_until.lock(), Instant::now());
            *until = now.max(*until) + BACKGROUND_PACE;
            until.duration_since(now).saturating_sub(BACKGROUND_PACE * BACKGROUND_BURST)
        };
        tokio::time::sleep(wait).await;
    }

    /// Makes one call, named by the IAM action that it takes.
    pub(crate) async fn call<T, E, F>(
        &self,
        action: &'static str,
        limit: Duration,
        send: impl FnOnce(&Clients) -> F,
    ) -> CallResult<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let _slot = match (action.starts_with("autoscaling:"), self.background) {
            (false, _) => None,
            (true, false) => self.session.group_calls.acquire().await.ok(),
            (true, true) => {
                self.keep_pace().await;
                None
            }
        };
        let clients = Arc::clone(&self.session.clients.lock());
        // The SDK's futures are large, and would otherwise be part of every caller's.
        let answer = match tokio::time::timeout(limit, Box::pin(send(&clients))).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(error)) => {
                if error::blames_credentials(&error) && self.may_renew() {
                    // The SDK keeps credentials until they expire, and never reads a rotated file again.
                    let Session { region, endpoint, profile, .. } = &*self.session;
                    let config = load_config(region, endpoint.as_deref(), profile.as_deref()).await;
                    *self.session.clients.lock() = Clients::new(config);
                }
                Err(error::classify(action, &error))
            }
            Err(_elapsed) => {
                // Prices come from another region, so a hang there says nothing of the connections that are urgent.
                if !self.optional && !action.starts_with("pricing:") && self.may_renew() {
                    // What hung one connection has likely hung the others in the pool.
                    let mut current = self.session.clients.lock();
                    *current = Clients::new(current.config.clone());
                }
                Err(Failure::new(FailureKind::Unavailable, &format!("{action}: no answer in {} s", limit.as_secs())))
            }
        };
        if answer.is_ok() || !self.optional {
            (self.session.observer)(action, answer.as_ref().err().filter(|failure| !error::is_an_answer(failure)));
        }
        if answer.as_ref().is_err_and(|failure| failure.kind == FailureKind::Throttled) {
            tokio::time::sleep(THROTTLED_REST).await;
        }
        answer
    }

    fn may_renew(&self) -> bool {
        let mut renewed = self.session.renewed.lock();
        let due = renewed.elapsed() >= RENEWAL_INTERVAL;
        if due {
            *renewed = Instant::now();
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::pricing_region;

    #[test]
    fn prices_are_asked_within_the_regions_own_partition() {
        for (region, expected) in [
            ("us-west-2", Some("us-east-1")),
            ("eu-west-3", Some("eu-central-1")),
            ("ap-northeast-1", Some("ap-south-1")),
            ("cn-north-1", Some("cn-northwest-1")),
            ("us-iso-west-1", Some("us-iso-east-1")),
            ("eusc-de-east-1", Some("eusc-de-east-1")),
            ("us-gov-west-1", None),
        ] {
            assert_eq!(pricing_region(region), expected, "{region}");
        }
    }
}
