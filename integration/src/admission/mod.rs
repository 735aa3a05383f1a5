//! A stand-in for an admission webhook, which the real API server calls.
//!
//! ```no_run
//! use vacate_sandbox::{Result, Sandbox, Verdict};
//!
//! # async fn example(sandbox: Sandbox) -> Result<()> {
//! let webhook = sandbox.add_webhook("pods/eviction", Verdict::Hang).when(|request| request.name == "db").await?;
//! webhook.wait_hanging(1).await?;
//! webhook.set(Verdict::Allow);
//! # Ok(())
//! # }
//! ```

mod probe;
mod registration;
mod server;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::{
    Api,
    api::{DeleteParams, DynamicObject},
};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::probe::wait_none_in_force;
pub use self::registration::WebhookBuilder;
use crate::{
    Journal,
    wait::{self, PATIENCE},
};

/// What a webhook does with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Allows it at once.
    Allow,
    /// Allows it after a while.
    Delay(Duration),
    /// Denies it with this HTTP code.
    Deny(u16),
    /// No answer, until the API server gives up or the verdict is [changed](Webhook::set).
    Hang,
}

/// What the API server asks a webhook about.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionRequest {
    /// The object's name. For an eviction it is the pod's.
    pub name: String,
    /// Empty for a Node.
    pub namespace: String,
    /// The object as it would be.
    pub object: Value,
    /// The object as it is. Null for a creation or an eviction.
    pub old_object: Value,
    uid: String,
}

/// A webhook that is in force. Dropping this does not end it: it lasts until it is removed or its sandbox ends.
#[derive(Clone)]
pub struct Webhook {
    name: String,
    state: Arc<server::State>,
    configurations: Api<DynamicObject>,
    journal: Journal,
}

impl Webhook {
    /// Changes the verdict, also for the requests that hang now.
    pub fn set(&self, verdict: Verdict) {
        self.journal.note(format!("the webhook {}: {verdict:?}", self.name));
        self.state.verdict.send_replace(verdict);
    }

    /// The requests that have come to its verdict, oldest first. Those that [`WebhookBuilder::when`] lets by are
    /// left out.
    pub fn requests(&self) -> Vec<AdmissionRequest> {
        self.state.requests.lock().clone()
    }

    /// How many [`Webhook::requests`] there are.
    pub fn count(&self) -> usize {
        self.state.requests.lock().len()
    }

    /// How many requests the API server is waiting on now.
    pub fn hanging(&self) -> usize {
        self.state.open.lock().now
    }

    /// The most requests that it has been waiting on at once.
    pub fn most_hanging(&self) -> usize {
        self.state.open.lock().most
    }

    /// Waits until at least so many requests hang.
    pub async fn wait_hanging(&self, least: usize) -> Result<()> {
        let what = format!("{least} requests hang in the webhook {}", self.name);
        wait::until(&what, PATIENCE, || async { Ok(self.hanging() >= least) }).await
    }

    /// Waits until at least so many requests have come.
    pub async fn wait_count(&self, least: usize) -> Result<()> {
        let what = format!("{least} requests have come to the webhook {}", self.name);
        wait::until(&what, PATIENCE, || async { Ok(self.count() >= least) }).await
    }

    /// Deletes its configuration, and waits until the API server has stopped calling it.
    pub async fn remove(&self) -> Result<()> {
        self.configurations.delete(&self.name, &DeleteParams::default()).await?;
        probe::wait_out_of_force(&self.configurations.clone().into_client(), &self.name).await?;
        self.journal.note(format!("the webhook {} is removed", self.name));
        Ok(())
    }
}
