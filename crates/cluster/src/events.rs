//! Kubernetes Events, in the shape that NTH gives them.

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;
use vacate_core::{CallResult, case::Lane, excerpt};

use crate::{Cluster, client::Call};

/// Existing alerts and exporters select on it.
const COMPONENT: &str = "aws-node-termination-handler";

/// What an Event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The object's API version and kind.
    pub kind: (&'static str, &'static str),
    /// Its namespace, if it has one.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// Its UID. For a Node its name will do, and is what `kubectl describe` looks for.
    pub uid: String,
}

/// An Event to emit.
#[derive(Clone, Debug)]
pub struct Event {
    /// What it is about.
    pub subject: Subject,
    /// When it happened.
    pub time: Timestamp,
    /// Warning rather than Normal.
    pub warning: bool,
    /// Its reason.
    pub reason: &'static str,
    /// Its message.
    pub message: String,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
}

impl Cluster {
    /// Creates an Event, behind all other work. `host` is the node that the controller runs on.
    pub async fn emit(&self, event: &Event, host: &str) -> CallResult<()> {
        let Subject { kind: (api_version, kind), namespace: own_namespace, name, uid } = &event.subject;
        let namespace = own_namespace.as_deref().unwrap_or("default");
        let time = Timestamp::from_second(event.time.as_second()).unwrap_or(event.time);
        let prefix = name.get(..200).unwrap_or(name).trim_end_matches(['-', '.']);
        let body = json!({
            "metadata": {"name": format!("{prefix}.{:x}", event.time.as_nanosecond()), "annotations": event.annotations},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": own_namespace, "name": name, "uid": uid},
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": excerpt(&event.message, 1000),
            "source": {"component": COMPONENT, "host": host},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let path = format!("/api/v1/namespaces/{namespace}/events");
        self.call::<IgnoredAny>(Lane::Background.into(), Call::write("create events", Method::POST, &path, body))
            .await?;
        Ok(())
    }
}
