//! Finds out which webhooks are in force. The API server reads their configurations from a cache.
//!
//! Each configuration has a second webhook, which refuses `ConfigMap`s that are labelled for it. A dry run of creating
//! one so shows whether the API server has the configuration, whatever the first webhook is for.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, from_value, json};

use crate::wait::{self, PATIENCE};

const LABEL: &str = "sandbox.vacate.dev/probe";
/// The label's value that every probe refuses.
const ANY: &str = "any";

/// The second webhook of the configuration `name`. It fails closed, so it also shows one whose server has ended.
pub(super) fn webhook(name: &str, client_config: &Value) -> Value {
    json!({
        "name": LABEL.replace('/', "."),
        "clientConfig": client_config,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchExpressions": [{"key": LABEL, "operator": "In", "values": [name, ANY]}]},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}

pub(super) async fn wait_in_force(client: &Client, name: &str) -> Result<()> {
    wait::until(&format!("the webhook {name} is in force"), PATIENCE, || async {
        match probe(client, name).await {
            Ok(()) => Ok(false),
            // Only a denial shows that the API server can reach it.
            Err(error) if error.to_string().contains("denied the request") => Ok(true),
            Err(error) => Err(error),
        }
    })
    .await
}

pub(super) async fn wait_out_of_force(client: &Client, name: &str) -> Result<()> {
    let admitted = || async { probe(client, name).await.map(|()| true) };
    wait::until(&format!("no webhook `{name}` is in force"), PATIENCE, admitted).await
}

/// Waits until a pooled control plane has forgotten the last test's webhooks.
pub(crate) async fn wait_none_in_force(client: &Client) -> Result<()> {
    wait_out_of_force(client, ANY).await
}

async fn probe(client: &Client, name: &str) -> Result<()> {
    let object = from_value(json!({"metadata": {"name": "probe", "labels": {LABEL: name}}}))?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    Api::<ConfigMap>::default_namespaced(client.clone()).create(&dry_run, &object).await?;
    Ok(())
}
