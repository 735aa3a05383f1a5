//! A webhook's receiver.

use std::sync::Arc;

use axum::Router;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use vacate_sandbox::{Result, Sandbox};

const TEMPLATE: &str = r#"{{ dict "outcome" .Outcome "id" .EventID "kind" .Kind "monitor" .Monitor "state" .State
    "description" .Description "start" .StartTime.Unix "end" .EndTime.Unix "node" .NodeName "instance" .InstanceID
    "notKnown" (list .ProviderID .AutoScalingGroupName)
    "identity" (list .AccountId .Region .AvailabilityZone .InstanceType .InstanceLifeCycle .LocalHostname .LocalIP
        .PublicHostname .PublicIP) | toJson }}"#;

pub struct Receiver {
    pub url: String,
    posts: Arc<Mutex<Vec<Value>>>,
}

impl Receiver {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let receiver = Self { url: format!("http://{}", listener.local_addr()?), posts: Arc::default() };
        let posts = Arc::clone(&receiver.posts);
        let keep = async move |body: String| posts.lock().push(serde_json::from_str(&body).unwrap_or(body.into()));
        tokio::spawn(axum::serve(listener, Router::new().fallback(keep)).into_future());
        Ok(receiver)
    }

    /// The variables that have a process post here.
    pub fn settings(&self) -> [(&str, &str); 2] {
        [("WEBHOOK_URL", &self.url), ("WEBHOOK_TEMPLATE", TEMPLATE)]
    }

    pub fn posts(&self) -> Vec<Value> {
        self.posts.lock().clone()
    }

    pub fn outcomes(&self) -> Vec<Value> {
        self.posts().iter().map(|post| post["outcome"].clone()).collect()
    }

    /// Waits for the first post with this outcome.
    pub async fn wait_for(&self, sandbox: &Sandbox, outcome: &str) -> Result<Value> {
        let find = || self.posts().into_iter().find(|post| post["outcome"] == outcome);
        sandbox.eventually(&format!("{outcome} is posted"), async || Ok(find().is_some())).await?;
        Ok(find().unwrap_or_default())
    }
}
