//! The calls that start a pod's replacement first.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DeploymentStrategy;
use kube::api::ListParams;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use vacate_core::{
    CallResult, Detached, Failure, FailureKind, Owner, Pod, TEMPLATE_HASH_LABEL,
    case::{Lane, Priority, SurgeVerdict},
};

use crate::{
    Cluster,
    client::{Call, Reply, list_path},
    wire::{List, Object, Slim, pod::DETACHED_ANNOTATION},
};

const OPT_IN_ANNOTATION: &str = "vacate.dev/surge";

/// What a Deployment and its `ReplicaSets` have in common, and the strategy that only it has.
type Workload = Object<Spec>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: usize,
    strategy: DeploymentStrategy,
    template: Object,
}

/// How many pods a `ReplicaSet` wants, and which it has Ready.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    wanted: usize,
    /// By UID.
    serving: Arc<[String]>,
}

impl Replicas {
    /// Whether they are enough without this pod.
    pub fn replace(&self, pod: &Pod) -> bool {
        self.serving.iter().filter(|uid| **uid != pod.uid).count() >= self.wanted
    }
}

fn opts_in(workload: &Workload) -> bool {
    let places = [&workload.metadata.annotations, &workload.spec.template.metadata.annotations];
    places.iter().any(|annotations| annotations.get(OPT_IN_ANNOTATION).is_some_and(|value| value == "true"))
}

fn allows_overlap(deployment: &Workload) -> bool {
    deployment.spec.strategy.type_.as_deref() != Some("Recreate")
}

impl Cluster {
    /// Whether the Deployment of a `ReplicaSet` asks for replacements first, and allows them.
    pub async fn surge_verdict(&self, namespace: &str, replica_set: &str) -> CallResult<SurgeVerdict> {
        let urgent = Lane::Urgent.into();
        // A Deployment copies its annotations to its ReplicaSet, so most are answered by one call.
        let replica_set = self.replica_set(namespace, replica_set, urgent).await?.filter(opts_in);
        let owner = replica_set.and_then(|set| set.metadata.controller()).filter(|owner| owner.kind == "Deployment");
        let Some(owner) = owner else { return Ok(SurgeVerdict::NotAsked) };
        // It never takes them away again, so it has the last word.
        let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
        let deployment = self.get_named(urgent, "get deployments", &deployments, &owner.name).await?;
        Ok(match deployment.filter(opts_in) {
            None => SurgeVerdict::NotAsked,
            Some(deployment) if !allows_overlap(&deployment) => {
                SurgeVerdict::Impossible("its Deployment's strategy is Recreate".to_owned())
            }
            Some(_) => SurgeVerdict::Wanted,
        })
    }

    /// Every Deployment that asks for replacements first, as `namespace/name`, and whether its strategy allows them.
    pub async fn surging_deployments(&self) -> CallResult<Vec<(String, bool)>> {
        let surging = |it: Workload| opts_in(&it).then(|| (it.metadata.key(), allows_overlap(&it)));
        self.list_all("list deployments", "/apis/apps/v1/deployments", surging).await
    }

    /// Makes the pod's `ReplicaSet` let go of it, and notes on the pod how to undo that.
    pub async fn detach(&self, pod: &Pod, priority: Priority) -> CallResult<()> {
        let Some((owner, hash)) = pod.replica_set() else { return Ok(()) };
        let replica_set = self.replica_set(&pod.namespace, &owner.name, priority).await?;
        let note = |deployment| {
            let (replica_set, hash) = (owner.name.clone(), hash.to_owned());
            Some(json!(Detached { replica_set, hash, since: Timestamp::now(), deployment }).to_string())
        };
        // Argo CD prunes a pod that has its application's label and no owner. One that is not a controller will do.
        if let Some(Owner { kind, name, uid, .. }) = replica_set.and_then(|set| set.metadata.controller()) {
            let reference = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid});
            match self.relabel(pod, None, note(Some(uid)), Some(reference), priority).await {
                // Some clusters let only those who may delete a pod change its owners.
                Err(failure) if failure.is_refusal() => {}
                answer => return answer,
            }
        }
        self.relabel(pod, None, note(None), None, priority).await
    }

    /// Undoes [`Self::detach`]. The `ReplicaSet` then has a pod too many, and removes one.
    pub async fn reattach(&self, pod: &Pod, priority: Priority) -> CallResult<()> {
        let Some(Detached { hash, deployment, .. }) = &pod.detached else { return Ok(()) };
        let reference = deployment.as_ref().map(|uid| json!({"$patch": "delete", "uid": uid}));
        self.relabel(pod, Some(hash), None, reference, priority).await
    }

    /// The pods of a detached pod's `ReplicaSet`. One answer does for all that were detached from it.
    pub async fn replicas(&self, pod: &Pod, priority: Priority) -> CallResult<Replicas> {
        let Some(detached) = &pod.detached else { return Ok(Replicas::default()) };
        let replica_set = self.replica_set(&pod.namespace, &detached.replica_set, priority).await?;
        let Some(replica_set) = replica_set else { return Ok(Replicas::default()) };
        // Its status would still count the old pod for a moment, so the pods are counted here.
        let params = ListParams::default().labels(&format!("{TEMPLATE_HASH_LABEL}={}", detached.hash)).match_any();
        let path = list_path(&format!("/api/v1/namespaces/{}/pods", pod.namespace), &params)?;
        let pods: List<Slim<Pod>> = self.call(priority, Call::get("list pods", &path)).await?.required()?;
        let serving = pods.items.into_iter().map(|other| other.object).filter(|other| {
            let owned = other.owner.as_ref().is_some_and(|owner| owner.uid == replica_set.metadata.uid);
            owned && other.ready && other.deletion.is_none()
        });
        Ok(Replicas { serving: serving.map(|other| other.uid).collect(), wanted: replica_set.spec.replicas })
    }

    async fn replica_set(&self, namespace: &str, name: &str, priority: Priority) -> CallResult<Option<Workload>> {
        let replica_sets = format!("/apis/apps/v1/namespaces/{namespace}/replicasets");
        self.get_named(priority, "get replicasets", &replica_sets, name).await
    }

    async fn relabel(
        &self,
        pod: &Pod,
        hash: Option<&str>,
        note: Option<String>,
        owner: Option<Value>,
        priority: Priority,
    ) -> CallResult<()> {
        let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name);
        // The UID cannot be changed, so naming it makes the patch fail on a later pod of the same name.
        let mut body = json!({
            "metadata": {"uid": pod.uid, "labels": {TEMPLATE_HASH_LABEL: hash}, "annotations": {DETACHED_ANNOTATION: note}},
        });
        if let Some(owner) = owner {
            body["metadata"]["ownerReferences"] = json!([owner]);
        }
        match self.call::<IgnoredAny>(priority, Call::strategic_patch("patch pods", &path, body)).await? {
            Reply::Conflict => Err(Failure::new(FailureKind::Unavailable, "the pod keeps changing")),
            _ => Ok(()),
        }
    }
}
