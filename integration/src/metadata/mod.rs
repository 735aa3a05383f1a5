//! A stand-in for one instance's metadata service, on loopback. It was written from AWS's documentation.

mod faults;
mod items;
mod server;
mod service;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::service::Service;
pub use self::{
    faults::Fault,
    items::{Item, maintenance},
    service::Request,
};
use crate::{Journal, aws::Instance};

/// The stand-in. It starts quiet and in service, and requires tokens. Clones share its state.
#[derive(Clone)]
pub struct Metadata {
    url: String,
    service: Arc<Mutex<Service>>,
}

impl Metadata {
    /// Starts on the current runtime, and runs until that ends.
    pub(crate) fn start(instance: &Instance, journal: Journal) -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let service = Arc::new(Mutex::new(Service::new(instance, journal)));
        tokio::spawn(server::serve(TcpListener::from_std(listener)?, service.clone()));
        Ok(Self { url, service })
    }

    /// The value for `INSTANCE_METADATA_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Warns that the spot instance will be terminated at `deadline`.
    pub fn interrupt(&self, deadline: Timestamp) {
        self.set(Item::Spot, json!({"action": "terminate", "time": items::iso(deadline)}).to_string());
    }

    /// Recommends a rebalance, as noticed at that time.
    pub fn recommend_rebalance(&self, noticed: Timestamp) {
        self.set(Item::Rebalance, json!({"noticeTime": items::iso(noticed)}).to_string());
    }

    /// Replaces the list of scheduled [`maintenance`].
    pub fn list_maintenance(&self, entries: &[&Value]) {
        self.set(Item::Maintenance, format!("{:#}", json!(entries)));
    }

    /// Sets an item's body, which may be anything.
    pub fn set(&self, item: Item, body: impl Into<String>) {
        self.service.lock().set(item, Some(body.into()));
    }

    /// Makes an item answer 404.
    pub fn remove(&self, item: Item) {
        self.service.lock().set(item, None);
    }

    /// Also answers requests without a token, as with `HttpTokens=optional`. A bad token still gets 401.
    pub fn allow_v1(&self) {
        self.service.lock().requires_tokens = false;
    }

    /// Makes all tokens so far invalid, as a stop and start of the instance does.
    pub fn revoke_tokens(&self) {
        self.service.lock().revoke_tokens();
    }

    /// Loses the reply to each request for a token, as a hop limit of 1 does outside the host's network.
    pub fn limit_hops(&self) {
        self.fail(Item::Token, Fault::Hang);
    }

    /// Fails each request for an item, until [`Metadata::recover`].
    pub fn fail(&self, item: Item, fault: Fault) {
        self.service.lock().fail(&[item], fault);
    }

    /// Fails every request. [`Fault::Reset`] or [`Fault::Hang`] is an outage, and 403 a service that is switched off.
    pub fn fail_all(&self, fault: Fault) {
        self.service.lock().fail(&Item::ALL, fault);
    }

    /// Ends all faults. Requests that hang go on hanging.
    pub fn recover(&self) {
        self.service.lock().recover();
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.service.lock().requests.clone()
    }

    /// How often an item was asked for, whatever the answer.
    pub fn count(&self, item: Item) -> usize {
        self.service.lock().requests.iter().filter(|request| request.item == item).count()
    }
}
