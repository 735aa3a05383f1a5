//! The SDK clients, and the one path by which every call is made.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vacate_core::{Answer, CallObserver, Failure, FailureKind};

use crate::error;

/// The time limit of an ordinary call. Short, so that a hung connection costs little of a two-minute warning.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
/// The shortest life of a set of clients.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// A throttled call keeps its place this long, so that a storm's retries do not follow each other without a break.
const THROTTLED_REST: Duration = Duration::from_millis(250);
/// Rate limits are shared by everything in the account, so a storm must not use them up.
const GROUP_CALLS_IN_FLIGHT: usize = 8;

/// A connection to one region of AWS.
#[derive(Clone)]
pub struct Aws(Arc<Session>);

struct Session {
    region: String,
    endpoint: Option<String>,
    clients: Mutex<Arc<Clients>>,
    renewed: Mutex<Instant>,
    group_calls: Semaphore,
    observer: CallObserver,
}

pub(crate) struct Clients {
    config: SdkConfig,
    pub sqs: aws_sdk_sqs::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub autoscaling: aws_sdk_autoscaling::Client,
    pub elb: aws_sdk_elasticloadbalancingv2::Client,
}

impl Clients {
    fn new(config: SdkConfig) -> Arc<Self> {
        Arc::new(Self {
            sqs: aws_sdk_sqs::Client::new(&config),
            ec2: aws_sdk_ec2::Client::new(&config),
            autoscaling: aws_sdk_autoscaling::Client::new(&config),
            elb: aws_sdk_elasticloadbalancingv2::Client::new(&config),
            config,
        })
    }
}

async fn load_config(region: &str, endpoint: Option<&str>) -> SdkConfig {
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(region.to_owned()))
        .timeout_config(TimeoutConfig::builder().connect_timeout(Duration::from_secs(3)).build())
        .retry_config(RetryConfig::disabled());
    if let Some(endpoint) = endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    Box::pin(loader.load()).await
}

impl Aws {
    /// Sets up clients with the SDK's default credential chain. `endpoint` overrides that of every service.
    pub async fn connect(region: String, endpoint: Option<String>, observer: CallObserver) -> Self {
        let clients = Mutex::new(Clients::new(load_config(&region, endpoint.as_deref()).await));
        let group_calls = Semaphore::new(GROUP_CALLS_IN_FLIGHT);
        Self(Arc::new(Session {
            region,
            endpoint,
            clients,
            renewed: Mutex::new(Instant::now()),
            group_calls,
            observer,
        }))
    }

    /// Makes one call, named by the IAM action that it takes.
    pub(crate) async fn call<T, E, F>(
        &self,
        action: &'static str,
        limit: Duration,
        send: impl FnOnce(&Clients) -> F,
    ) -> Answer<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let _slot = if action.starts_with("autoscaling:") { self.0.group_calls.acquire().await.ok() } else { None };
        let clients = Arc::clone(&self.0.clients.lock());
        // The SDK's futures are large, and would otherwise be part of every caller's.
        let answer = match tokio::time::timeout(limit, Box::pin(send(&clients))).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(error)) => {
                if error::blames_credentials(&error) && self.may_renew() {
                    // The SDK keeps credentials until they expire, and never reads a rotated file again.
                    let config = load_config(&self.0.region, self.0.endpoint.as_deref()).await;
                    *self.0.clients.lock() = Clients::new(config);
                }
                Err(error::classify(action, &error))
            }
            Err(_elapsed) => {
                if self.may_renew() {
                    // What hung one connection has likely hung the others in the pool.
                    let mut current = self.0.clients.lock();
                    *current = Clients::new(current.config.clone());
                }
                Err(Failure::new(FailureKind::Unavailable, &format!("{action}: no answer in {} s", limit.as_secs())))
            }
        };
        (self.0.observer)(action, answer.as_ref().err().filter(|failure| !error::is_an_answer(failure)));
        if answer.as_ref().is_err_and(|failure| failure.kind == FailureKind::Throttled) {
            tokio::time::sleep(THROTTLED_REST).await;
        }
        answer
    }

    fn may_renew(&self) -> bool {
        let mut renewed = self.0.renewed.lock();
        let due = renewed.elapsed() >= RENEWAL_INTERVAL;
        if due {
            *renewed = Instant::now();
        }
        due
    }
}
