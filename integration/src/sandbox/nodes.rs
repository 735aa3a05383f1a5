//! Instances with Nodes.

use anyhow::Result;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::Sandbox;
use crate::{
    Health,
    aws::{Image, Instance, InstanceType, MANAGED_TAG, REGION},
    uuid,
};

/// An instance and its Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    /// The Node's name.
    pub name: String,
    /// The instance's id.
    pub instance: String,
}

/// A [`Worker`] to be. Await it to create it.
#[must_use]
pub struct NodeBuilder<'a> {
    sandbox: &'a Sandbox,
    instance: Instance,
    name: Option<String>,
    provider_id: Option<String>,
    labels: Vec<(String, String)>,
    health: Health,
    cordoned: bool,
    joins: bool,
}

impl Sandbox {
    /// Adds a [default instance](Instance) and its Ready Node, which is named by the instance's private DNS name.
    pub fn add_node(&self) -> NodeBuilder<'_> {
        self.build_node(Instance::default())
    }

    /// Adds the Node of an instance that exists, such as one made [without it](NodeBuilder::without_node).
    pub fn join(&self, instance: &str) -> NodeBuilder<'_> {
        self.build_node(self.aws.instance(instance))
    }

    fn build_node(&self, instance: Instance) -> NodeBuilder<'_> {
        let (name, provider_id, labels, health) = Default::default();
        NodeBuilder { sandbox: self, instance, name, provider_id, labels, health, cordoned: false, joins: true }
    }

    /// The Node as it is now. Kubernetes itself adds a taint to one that is cordoned or not Ready.
    pub async fn node(&self, worker: &Worker) -> Result<Node> {
        Ok(self.nodes().get(&worker.name).await?)
    }

    /// The Node's record; null if it has none.
    pub async fn record(&self, worker: &Worker) -> Result<Value> {
        let node = self.node(worker).await?;
        Ok(serde_json::from_str(node.annotations().get("vacate.dev/record").map_or("null", String::as_str))?)
    }

    /// What the Node's record says that its drain waits for.
    pub async fn waiting_for(&self, worker: &Worker) -> Result<Option<String>> {
        Ok(self.record(worker).await?["waitingFor"].as_str().map(str::to_owned))
    }

    /// Whether the Node is cordoned now.
    pub async fn is_cordoned(&self, worker: &Worker) -> Result<bool> {
        Ok(self.node(worker).await?.spec.and_then(|spec| spec.unschedulable).unwrap_or_default())
    }

    /// Applies a JSON merge patch to the Node, as an operator might.
    pub async fn patch_node(&self, worker: &Worker, patch: Value) -> Result<()> {
        self.nodes().patch(&worker.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Changes the Node's `Ready` condition, and what its kubelet does.
    pub async fn set_health(&self, worker: &Worker, health: Health) -> Result<()> {
        self.journal.note(format!("{} is {health:?}", worker.name));
        self.report_status(worker, health, json!({})).await
    }

    /// Makes the Node Ready under a new boot id.
    pub async fn reboot(&self, worker: &Worker) -> Result<()> {
        self.journal.note(format!("{} has rebooted", worker.name));
        self.report_status(worker, Health::Ready, json!({"nodeInfo": {"bootID": uuid()}})).await
    }

    /// Deletes the Node and ends its kubelet. Its pods and its instance stay.
    pub async fn remove_node(&self, worker: &Worker) -> Result<()> {
        self.kubelet.set_health(&worker.name, Health::Unreachable);
        self.nodes().delete(&worker.name, &DeleteParams::default()).await?;
        self.journal.note(format!("{} has left the cluster", worker.name));
        Ok(())
    }

    async fn report_status(&self, worker: &Worker, health: Health, mut status: Value) -> Result<()> {
        self.kubelet.set_health(&worker.name, health);
        status["conditions"] = json!([health.condition()]);
        let patch = Patch::Strategic(json!({"status": status}));
        self.nodes().patch_status(&worker.name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

impl NodeBuilder<'_> {
    /// Gives the Node a custom name.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Gives the Node another provider id, which may be empty. `{id}` stands for the instance's id.
    pub fn provider_id(self, provider_id: &str) -> Self {
        Self { provider_id: Some(provider_id.to_owned()), ..self }
    }

    /// Labels the Node.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.to_owned(), value.to_owned()));
        self
    }

    /// Starts the Node with another health than Ready.
    pub fn health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Starts the Node cordoned, as by an operator.
    pub fn cordoned(self) -> Self {
        Self { cordoned: true, ..self }
    }

    /// Creates only the instance.
    pub fn without_node(self) -> Self {
        Self { joins: false, ..self }
    }

    /// Leaves the managed tag off the instance.
    pub fn unmanaged(self) -> Self {
        self.instance(|instance| drop(instance.tags.remove(MANAGED_TAG)))
    }

    /// Tags the instance.
    pub fn tag(self, key: &str, value: &str) -> Self {
        self.instance(|instance| drop(instance.tags.insert(key.to_owned(), value.to_owned())))
    }

    /// Puts the instance in another group.
    pub fn group(self, name: &str) -> Self {
        self.instance(|instance| instance.group = Some(name.to_owned()))
    }

    /// Changes anything else about the instance.
    pub fn instance(mut self, edit: impl FnOnce(&mut Instance)) -> Self {
        edit(&mut self.instance);
        self
    }

    fn manifest(&self, name: &str) -> Result<Node> {
        let mut node = manifest(&self.instance, name, self.labels.clone(), self.health)?;
        let spec = node.spec.get_or_insert_default();
        spec.unschedulable = Some(self.cordoned);
        if let Some(provider_id) = &self.provider_id {
            spec.provider_id = Some(provider_id.replace("{id}", &self.instance.id));
        }
        Ok(node)
    }
}

/// The Node that an instance's kubelet registers.
pub(super) fn manifest(
    instance: &Instance,
    name: &str,
    more_labels: impl IntoIterator<Item = (String, String)>,
    health: Health,
) -> Result<Node> {
    let Instance { id, zone, kind, private_ip, private_dns_name, .. } = instance;
    let Image { cpus, memory_gib, kind: sized, .. } = instance.image.clone().unwrap_or_default();
    let sized = sized.and(InstanceType::named(kind));
    let capacity = match sized {
        // About what EKS leaves of it.
        Some(it) => {
            let (cpu, memory) = (it.cpus * 1000 - 70 - it.cpus * 2, it.memory_gib * 950 - 255 - 11 * it.max_pods());
            json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi"), "pods": it.max_pods().to_string()})
        }
        None => json!({"cpu": cpus.to_string(), "memory": format!("{memory_gib}Gi"), "pods": "250"}),
    };
    let mut labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": kind,
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": zone,
    });
    if let Some(it) = sized {
        labels["kubernetes.io/arch"] = if it.is_arm() { "arm64" } else { "amd64" }.into();
    }
    for (key, value) in more_labels {
        labels[key] = value.into();
    }
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{zone}/{id}")},
        "status": {
            "capacity": capacity,
            "conditions": [health.condition()],
            "addresses": [
                {"type": "InternalIP", "address": private_ip},
                {"type": "InternalDNS", "address": private_dns_name},
                {"type": "Hostname", "address": name},
            ],
            "nodeInfo": {"bootID": uuid()},
        },
    }))?)
}

impl<'a> IntoFuture for NodeBuilder<'a> {
    type Output = Result<Worker>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let sandbox = self.sandbox;
            let name = self.name.clone().unwrap_or_else(|| self.instance.private_dns_name.clone());
            let instance = sandbox.aws.add_instance(self.instance.clone());
            if self.joins {
                sandbox.witness.register(&name, &instance);
                sandbox.kubelet.set_health(&name, self.health);
                sandbox.nodes().create(&PostParams::default(), &self.manifest(&name)?).await?;
            }
            Ok(Worker { name, instance })
        })
    }
}
