//! Services, and a watch that enters their ready endpoints in the journal.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Api, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{from_value, json};

use crate::{Event, Journal, Sandbox};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub(super) async fn add_service(sandbox: &Sandbox, app: &str) -> Result<()> {
    let service = json!({"metadata": {"name": app}, "spec": {"selector": {"app": app}, "ports": [{"port": 80}]}});
    let services = Api::<Service>::default_namespaced(sandbox.client.clone());
    services.create(&PostParams::default(), &from_value(service)?).await?;
    Ok(())
}

/// Watches on the sandbox's own runtime, so that other trials do not delay the entries.
pub(super) async fn watch(sandbox: &Sandbox) -> Result<()> {
    let api_server = &sandbox.plane.api_server;
    let config = api_server.config(&api_server.admin_token).await?;
    let _entered = sandbox.runtime().enter();
    tokio::spawn(record(Api::default_namespaced(config.try_into()?), sandbox.journal.clone()));
    Ok(())
}

async fn record(slices: Api<EndpointSlice>, journal: Journal) {
    // By Service and slice, the Node of each ready endpoint.
    let mut services = HashMap::<String, BTreeMap<String, Vec<String>>>::new();
    let mut events = pin!(watcher(slices, watcher::Config::default()).default_backoff());
    while let Some(event) = events.next().await {
        let (nodes, slice) = match event {
            Ok(watcher::Event::Apply(slice) | watcher::Event::InitApply(slice)) => (ready_nodes(&slice), slice),
            Ok(watcher::Event::Delete(slice)) => (Vec::new(), slice),
            _ => continue,
        };
        let Some(service) = slice.labels().get(SERVICE_LABEL).cloned() else { continue };
        let known = services.entry(service.clone()).or_default();
        if known.insert(slice.name_any(), nodes.clone()).unwrap_or_default() != nodes {
            journal.record(Event::EndpointsReady { service, nodes: known.values().flatten().cloned().collect() });
        }
    }
}

fn ready_nodes(slice: &EndpointSlice) -> Vec<String> {
    let ready = slice.endpoints.iter().filter(|it| it.conditions.as_ref().is_some_and(|it| it.ready == Some(true)));
    let mut nodes: Vec<_> = ready.filter_map(|endpoint| endpoint.node_name.clone()).collect();
    nodes.sort();
    nodes
}
