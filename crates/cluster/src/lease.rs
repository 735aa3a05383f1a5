//! Leader election on a Lease.
//!
//! Expiry is judged by this process's own clock, from when it last saw the Lease change, so clocks need not agree. A
//! Lease does not fence: two leaders can overlap for a moment, which is safe because every write to a Node is guarded
//! by its version and every other effect can be repeated.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use vacate_core::CallResult;

use crate::{Cluster, client::Call};

const LEASE_SECONDS: u16 = 15;
/// A leader that has not renewed for this long stops, well before anyone may take its place.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// How often a standby looks, which bounds the gap after a clean stop.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// One process's part in an election.
pub struct Election {
    cluster: Cluster,
    namespace: String,
    name: String,
    identity: String,
    /// The Lease's last version, and when it was first seen.
    observed: Option<(Option<String>, Instant)>,
    renewed: Instant,
}

impl Election {
    /// Stands for the Lease `namespace/name`. `identity` must be unique to this process.
    pub fn new(cluster: Cluster, namespace: String, name: String, identity: String) -> Self {
        Self { cluster, namespace, name, identity, observed: None, renewed: Instant::now() }
    }

    /// Returns when this process leads. Until then `tell` learns whether the Lease can be read and written.
    pub async fn acquire(&mut self, tell: impl Fn(bool)) {
        while self.try_acquire_or_renew().await.inspect(|_| tell(true)).inspect_err(|_| tell(false)) != Ok(true) {
            sleep(STANDBY_INTERVAL).await;
        }
    }

    /// Renews the Lease, and returns when this process can no longer be sure that it leads.
    pub async fn renew(&mut self) {
        // From the last renewal's start, so that a slow one leaves the next all the time there is.
        let mut next = self.renewed + RENEW_INTERVAL;
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = timeout_at(deadline, async {
                sleep_until(next).await;
                self.try_acquire_or_renew().await
            });
            next = match renewal.await {
                Ok(Ok(true)) => self.renewed + RENEW_INTERVAL,
                Ok(Err(_)) => Instant::now() + STANDBY_INTERVAL,
                Ok(Ok(false)) | Err(_) => return,
            };
        }
    }

    /// Gives the Lease up, so that a standby need not wait for it to expire.
    pub async fn release(&self) -> CallResult<()> {
        if let Some(mut lease) = self.read().await?
            && let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
        {
            spec.holder_identity = None;
            self.write(&lease).await?;
        }
        Ok(())
    }

    /// Takes or renews the Lease if that is allowed. Returns whether this process holds it.
    async fn try_acquire_or_renew(&mut self) -> CallResult<bool> {
        let started = Instant::now();
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = self.read().await?.unwrap_or(Lease { metadata, spec: None });
        let version = &lease.metadata.resource_version;
        let unchanged_since = match &self.observed {
            Some((seen, since)) if seen == version => *since,
            _ => self.observed.insert((version.clone(), Instant::now())).1,
        };

        let spec = lease.spec.take().unwrap_or_default();
        let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let ours = holder == Some(&self.identity);
        if holder.is_some() && !ours && unchanged_since.elapsed() < Duration::from_secs(LEASE_SECONDS.into()) {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            acquire_time: if ours { spec.acquire_time } else { now.clone() },
            lease_transitions: Some(spec.lease_transitions.unwrap_or_default().saturating_add((!ours).into())),
            renew_time: now,
            ..LeaseSpec::default()
        });
        let won = self.write(&lease).await?;
        if won {
            self.renewed = started;
        }
        Ok(won)
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace)
    }

    async fn read(&self) -> CallResult<Option<Lease>> {
        let path = format!("{}/{}", self.collection(), self.name);
        Ok(self.cluster.call_now(Call::get("get leases", &path), READ_TIMEOUT).await?.found())
    }

    /// Returns false if someone else wrote first.
    async fn write(&self, lease: &Lease) -> CallResult<bool> {
        let (action, method, path) = match lease.metadata.resource_version {
            Some(_) => ("update leases", Method::PUT, format!("{}/{}", self.collection(), self.name)),
            None => ("create leases", Method::POST, self.collection()),
        };
        // While a fail-open webhook is down, every write is slow. Trying again sooner would get none through.
        let reply =
            self.cluster.call_now::<Lease>(Call::write(action, method, &path, json!(lease)), RENEW_DEADLINE).await?;
        Ok(reply.found().is_some())
    }
}
