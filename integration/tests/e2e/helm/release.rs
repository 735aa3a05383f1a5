//! The chart in the sandbox. No container runs there, so the binary is started in place of each pod.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{EnvVar, Pod, Secret};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use vacate_sandbox::{ControllerBuilder, Sandbox, free_port};

use super::chart::{CHART, Manifest, NAMESPACE, path, required, run_with_values};

/// What the sandbox would set, and the chart must.
const LEFT_TO_THE_CHART: [&str; 5] =
    ["QUEUE_URL", "NODE_NAME", "ENABLE_SQS_TERMINATION_DRAINING", "ENABLE_PROBES_SERVER", "ENABLE_PROMETHEUS_SERVER"];

/// Installs or upgrades the release `vacate`, for the sandbox's queue, and waits until its pods are Ready.
pub fn install(sandbox: &Sandbox, layers: &[Value]) -> Result<Manifest> {
    install_with(sandbox, &[], layers)
}

/// The same, with more flags for Helm.
pub fn install_with(sandbox: &Sandbox, flags: &[&str], layers: &[Value]) -> Result<Manifest> {
    let here = json!({
        "image": required()["image"],
        "queueURL": sandbox.aws.queue_url(),
        "awsEndpoint": sandbox.aws.endpoint(),
        // The sandbox has no Prometheus operator to define them.
        "serviceMonitor": {"create": false},
        "prometheusRule": {"create": false},
    });
    let mut helm = sandbox.command("helm")?;
    helm.args(["upgrade", "--install", "--wait", "--timeout=90s", "vacate"]).arg(path(CHART)).args(flags);
    run_with_values(&mut helm, &[layers, &[here]].concat())?;
    Manifest::parse(run_with_values(sandbox.command("helm")?.args(["get", "manifest", "vacate"]), &[])?)
}

/// The release's pods, without those that are on their way out.
pub async fn pods(sandbox: &Sandbox) -> Result<Vec<Pod>> {
    let selector = ListParams::default().labels("app.kubernetes.io/instance=vacate");
    let pods = Api::<Pod>::namespaced(sandbox.client.clone(), NAMESPACE).list(&selector).await?;
    Ok(pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect())
}

/// The binary with a pod's environment and its `ServiceAccount`'s token.
pub async fn controller<'a>(sandbox: &'a Sandbox, pod: &Pod) -> Result<ControllerBuilder<'a>> {
    let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_ref()).context("no account")?;
    let builder = LEFT_TO_THE_CHART.into_iter().fold(sandbox.controller(), ControllerBuilder::without_env);
    // All pods share loopback. With one port for both, metrics can be read even where they are off.
    let port = free_port()?.to_string();
    Ok(builder
        .token(sandbox.token_for(NAMESPACE, account).await?)
        .envs(environment(sandbox, pod).await?)
        .envs([("PROBES_SERVER_PORT", &port), ("PROMETHEUS_SERVER_PORT", &port)]))
}

/// A pod's variables, as a kubelet resolves them.
pub async fn environment(sandbox: &Sandbox, pod: &Pod) -> Result<BTreeMap<String, String>> {
    let spec = pod.spec.as_ref().context("no spec")?;
    let mut resolved = BTreeMap::new();
    for EnvVar { name, value, value_from } in spec.containers[0].env.iter().flatten() {
        let source = value_from.clone().unwrap_or_default();
        let text = if let Some(field) = source.field_ref {
            match field.field_path.as_str() {
                "metadata.name" => pod.name_any(),
                "metadata.namespace" => NAMESPACE.to_owned(),
                "spec.nodeName" => spec.node_name.clone().context("the pod is not scheduled")?,
                other => bail!("{name} refers to {other}"),
            }
        } else if let Some(reference) = source.secret_key_ref {
            let secret = Api::<Secret>::namespaced(sandbox.client.clone(), NAMESPACE).get(&reference.name).await?;
            String::from_utf8(secret.data.unwrap_or_default().remove(&reference.key).context(reference.key)?.0)?
        } else {
            expand(value.as_deref().unwrap_or_default(), &resolved)
        };
        resolved.insert(name.clone(), text);
    }
    Ok(resolved)
}

/// Replaces `$(NAME)` with an earlier variable, and `$$` with `$`.
fn expand(text: &str, earlier: &BTreeMap<String, String>) -> String {
    let substitute = |part: &str| {
        earlier.iter().fold(part.to_owned(), |part, (name, value)| part.replace(&format!("$({name})"), value))
    };
    text.split("$$").map(substitute).collect::<Vec<_>>().join("$")
}
