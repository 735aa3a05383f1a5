//! Pods, their controllers and budgets. Each workload's pods have the label `app`, which is its name unless changed.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    core::v1::{Namespace, Pod, PodSpec},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};

use super::{Sandbox, Worker, volumes};
use crate::kubelet::annotation;

/// What a `PodDisruptionBudget` promises.
#[derive(Clone, Copy, Debug)]
pub enum Budget {
    /// So many pods stay Ready.
    MinAvailable(i32),
    /// So many pods may be missing. Only for a Deployment's pods.
    MaxUnavailable(i32),
}

/// A workload to be. Await it to create it and wait until it runs.
#[must_use]
pub struct WorkloadBuilder<'a> {
    sandbox: &'a Sandbox,
    pod: Pod,
    kind: Kind,
    waits: bool,
}

enum Kind {
    Pod,
    DaemonSetPod,
    Deployment { replicas: i32 },
    StatefulSet { zone: String },
}

impl Sandbox {
    /// Adds a bare pod, bound to a Node whether that is cordoned or not.
    pub fn add_pod(&self, name: &str, worker: &Worker) -> WorkloadBuilder<'_> {
        self.build_workload(name, Kind::Pod).spec(|spec| spec.node_name = Some(worker.name.clone()))
    }

    /// Adds the pod of a new `DaemonSet` that covers only this Node. The `DaemonSet` replaces it, under another name.
    pub fn add_daemon_pod(&self, name: &str, worker: &Worker) -> WorkloadBuilder<'_> {
        WorkloadBuilder { kind: Kind::DaemonSetPod, ..self.add_pod(name, worker) }
    }

    /// Adds a Deployment, whose pods the scheduler places.
    pub fn add_deployment(&self, name: &str, replicas: i32) -> WorkloadBuilder<'_> {
        self.build_workload(name, Kind::Deployment { replicas })
    }

    /// Adds a `StatefulSet` of one pod, `NAME-0`, whose volume ties it to a zone. See also
    /// [`Image::csi_after`](crate::aws::Image::csi_after).
    pub fn add_stateful_set(&self, name: &str, zone: &str) -> WorkloadBuilder<'_> {
        self.build_workload(name, Kind::StatefulSet { zone: zone.to_owned() })
    }

    fn build_workload(&self, name: &str, kind: Kind) -> WorkloadBuilder<'_> {
        let pod = json!({
            "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
            "spec": {"containers": [{"name": "app", "image": "app"}]},
        });
        WorkloadBuilder { sandbox: self, pod: from_value(pod).expect("this is a pod"), kind, waits: true }
    }

    /// Adds a namespace.
    pub async fn add_namespace(&self, name: &str) -> Result<()> {
        let namespace = from_value(json!({"metadata": {"name": name}}))?;
        Api::<Namespace>::all(self.client.clone()).create(&PostParams::default(), &namespace).await?;
        Ok(())
    }

    /// Adds a budget, named `app`, for the pods with that `app` label, and waits until its status is computed.
    pub async fn add_budget(&self, app: &str, budget: Budget) -> Result<()> {
        let mut spec = match budget {
            Budget::MinAvailable(pods) => json!({"minAvailable": pods}),
            Budget::MaxUnavailable(pods) => json!({"maxUnavailable": pods}),
        };
        spec["selector"] = json!({"matchLabels": {"app": app}});
        let budgets = Api::<PodDisruptionBudget>::default_namespaced(self.client.clone());
        budgets.create(&PostParams::default(), &from_value(json!({"metadata": {"name": app}, "spec": spec}))?).await?;
        self.wait(&format!("the budget {app} is computed"), || async {
            Ok(budgets.get(app).await?.status.is_some_and(|status| status.observed_generation > Some(0)))
        })
        .await
    }

    /// Deletes a budget.
    pub async fn remove_budget(&self, app: &str) -> Result<()> {
        self.journal.note(format!("the budget {app} is removed"));
        let budgets = Api::<PodDisruptionBudget>::default_namespaced(self.client.clone());
        budgets.delete(app, &DeleteParams::default()).await?;
        Ok(())
    }

    /// Lets a [held](WorkloadBuilder::held) pod finish stopping, and an [unready](WorkloadBuilder::unready) one
    /// become Ready. It is named as in the journal.
    pub async fn release(&self, pod: &str) -> Result<()> {
        self.journal.note(format!("{pod} is released"));
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        let patch = json!({"metadata": {"annotations": {annotation::HOLD: null, annotation::UNREADY: null}}});
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        pods.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Adds a pod with a grace period of a second that was evicted `age` ago, and stays Terminating.
    pub async fn add_stuck_pod(&self, name: &str, worker: &Worker, age: Duration) -> Result<()> {
        self.add_pod(name, worker).grace_seconds(1).held().await?;
        self.pods().evict(name, &EvictParams::default()).await?;
        self.backdate_deletion(name, age).await
    }

    /// Makes it look as if a Terminating pod had been deleted that much earlier. It is named as in the journal.
    pub async fn backdate_deletion(&self, pod: &str, by: Duration) -> Result<()> {
        self.journal.note(format!("the deletion of {pod} is backdated by {by:?}"));
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        let mut object = Api::<Pod>::namespaced(self.client.clone(), namespace).get(name).await?;
        object.metadata.deletion_timestamp.as_mut().with_context(|| format!("{pod} is not Terminating"))?.0 -= by;
        object.metadata.resource_version = None;
        // The API lets nobody set this field.
        self.plane.etcd.put(&format!("pods/{namespace}/{name}"), &json!(object)).await
    }

    /// The pods that a drain must still remove from a Node, by a live list. That leaves out mirror, `DaemonSet` and
    /// finished pods, and those 60 s past their deletion time. On an unreachable or deleted Node, a pod is left out
    /// from its deletion time or 60 s after its deletion began, whichever is first. No Terminating pod counts once
    /// the controller has answered within 10 s of a hook's expiry.
    pub async fn pods_left(&self, worker: &Worker) -> Result<Vec<String>> {
        self.witness.pods_on(&self.client, &worker.name).await
    }

    /// How many of a Deployment's pods are Ready, by its status.
    pub async fn ready_replicas(&self, deployment: &str) -> Result<i32> {
        ready_replicas(&Api::default_namespaced(self.client.clone()), deployment).await
    }
}

impl WorkloadBuilder<'_> {
    /// Sets the `app` label, so that one budget covers several bare pods.
    pub fn app(self, app: &str) -> Self {
        self.label("app", app)
    }

    /// Labels the pods.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.edit(|pod| drop(pod.labels_mut().insert(key.to_owned(), value.to_owned())))
    }

    /// Annotates the pods.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.edit(|pod| drop(pod.annotations_mut().insert(key.to_owned(), value.to_owned())))
    }

    /// Uses another namespace, which must exist.
    pub fn namespace(self, namespace: &str) -> Self {
        self.edit(|pod| pod.metadata.namespace = Some(namespace.to_owned()))
    }

    /// Makes it the mirror of a static pod.
    pub fn mirror(self) -> Self {
        self.annotation("kubernetes.io/config.mirror", "sandbox")
    }

    /// Gives the pods an `emptyDir` volume.
    pub fn empty_dir(self) -> Self {
        let volume = from_value(json!({"name": "scratch", "emptyDir": {}})).expect("this is a volume");
        self.spec(|spec| spec.volumes.get_or_insert_default().push(volume))
    }

    /// Has each pod request so many CPUs.
    pub fn cpus(self, cpus: usize) -> Self {
        let resources = from_value(json!({"requests": {"cpu": cpus.to_string()}})).expect("these are resources");
        self.spec(|spec| spec.containers[0].resources = resources)
    }

    /// Sets `terminationGracePeriodSeconds`, which is 30 otherwise.
    pub fn grace_seconds(self, seconds: i64) -> Self {
        self.spec(|spec| spec.termination_grace_period_seconds = Some(seconds))
    }

    /// Lets the pod run to completion.
    pub fn finished(self) -> Self {
        self.annotation(annotation::FINISHED, "true")
    }

    /// Keeps the pod from being Ready until [`Sandbox::release`].
    pub fn unready(self) -> Self {
        self.annotation(annotation::UNREADY, "true")
    }

    /// Keeps the pod Terminating, once it is deleted, until [`Sandbox::release`].
    pub fn held(self) -> Self {
        self.annotation(annotation::HOLD, "true")
    }

    /// Keeps the pods Pending for a while.
    pub fn starts_in(self, time: Duration) -> Self {
        self.annotation(annotation::START_MILLIS, &time.as_millis().to_string())
    }

    /// Keeps the pods Terminating for a while, whatever their grace period.
    pub fn stops_in(self, time: Duration) -> Self {
        self.annotation(annotation::STOP_MILLIS, &time.as_millis().to_string())
    }

    /// Does not wait until it runs.
    pub fn no_wait(self) -> Self {
        Self { waits: false, ..self }
    }

    /// Changes anything else about the pods' spec.
    pub fn spec(self, edit: impl FnOnce(&mut PodSpec)) -> Self {
        self.edit(|pod| edit(pod.spec.get_or_insert_default()))
    }

    /// Changes anything else about the pods.
    pub fn edit(mut self, edit: impl FnOnce(&mut Pod)) -> Self {
        edit(&mut self.pod);
        self
    }

    async fn create_pod(&self) -> Result<()> {
        let pod = self.api::<Pod>().create(&PostParams::default(), &self.pod).await?;
        let uid = pod.uid().unwrap_or_default();
        let started = || async { Ok(!self.waits || self.sandbox.kubelet.has_started(&uid)) };
        self.sandbox.wait(&format!("the pod {} has started", pod.name_any()), started).await
    }

    /// The `DaemonSet` adopts the pod, which so keeps the name that the test chose.
    async fn create_daemon_set(&self) -> Result<()> {
        let mut owner = self.owner(json!({"updateStrategy": {"type": "OnDelete"}}));
        let spec = &mut owner["spec"]["template"]["spec"];
        spec["nodeSelector"] = json!({"kubernetes.io/hostname": spec["nodeName"].take()});
        self.api::<DaemonSet>().create(&PostParams::default(), &from_value(owner)?).await?;
        let name = self.pod.name_any();
        let adopted = || async { Ok(!self.api::<Pod>().get(&name).await?.owner_references().is_empty()) };
        self.sandbox.wait(&format!("the pod {name} is adopted"), adopted).await
    }

    async fn create_deployment(&self, replicas: i32) -> Result<()> {
        let (deployments, name) = (self.api::<Deployment>(), self.pod.name_any());
        deployments.create(&PostParams::default(), &from_value(self.owner(json!({"replicas": replicas})))?).await?;
        let ready = || async { Ok(!self.waits || ready_replicas(&deployments, &name).await? == replicas) };
        self.sandbox.wait(&format!("the Deployment {name} is Ready"), ready).await
    }

    async fn create_stateful_set(&self, zone: &str) -> Result<()> {
        let (sets, name) = (self.api::<StatefulSet>(), self.pod.name_any());
        let namespace = self.pod.namespace().unwrap_or_default();
        volumes::add_bound_claim(&self.sandbox.client, &namespace, &format!("data-{name}-0"), zone).await?;
        let claims = json!([{"metadata": {"name": "data"}, "spec": volumes::claim_spec()}]);
        let set = self.owner(json!({"replicas": 1, "serviceName": name, "volumeClaimTemplates": claims}));
        sets.create(&PostParams::default(), &from_value(set)?).await?;
        let ready =
            || async { Ok(!self.waits || sets.get(&name).await?.status.and_then(|it| it.ready_replicas) == Some(1)) };
        self.sandbox.wait(&format!("the StatefulSet {name} is Ready"), ready).await
    }

    /// An object that has the pod as its template, and more in its `spec`.
    fn owner(&self, mut spec: Value) -> Value {
        let (labels, annotations) = (self.pod.labels(), self.pod.annotations());
        spec["selector"] = json!({"matchLabels": labels});
        spec["template"] = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": self.pod.spec});
        json!({"metadata": {"name": self.pod.name_any()}, "spec": spec})
    }

    fn api<K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.sandbox.client.clone(), &self.pod.namespace().unwrap_or_default())
    }
}

impl<'a> IntoFuture for WorkloadBuilder<'a> {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            match &self.kind {
                Kind::Pod => self.create_pod().await,
                Kind::DaemonSetPod => {
                    self.create_pod().await?;
                    self.create_daemon_set().await
                }
                Kind::Deployment { replicas } => self.create_deployment(*replicas).await,
                Kind::StatefulSet { zone } => self.create_stateful_set(zone).await,
            }
        })
    }
}

async fn ready_replicas(deployments: &Api<Deployment>, name: &str) -> Result<i32> {
    Ok(deployments.get(name).await?.status.and_then(|status| status.ready_replicas).unwrap_or_default())
}
