//! Starts and stops pods, as their annotations direct.

use std::{collections::HashSet, net::Ipv4Addr, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodCondition};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    runtime::watcher,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Health, Kubelet, RETRY, revision};
use crate::Event;

/// The pod annotations that direct the stand-in.
pub(crate) mod annotation {
    /// Milliseconds from binding to Running.
    pub const START_MILLIS: &str = "sandbox.vacate.dev/start-millis";
    /// Milliseconds from deletion to gone.
    pub const STOP_MILLIS: &str = "sandbox.vacate.dev/stop-millis";
    /// While present, the pod stays Terminating.
    pub const HOLD: &str = "sandbox.vacate.dev/hold";
    /// While present, the pod runs but is not Ready.
    pub const UNREADY: &str = "sandbox.vacate.dev/unready";
    /// The pod runs to completion.
    pub const FINISHED: &str = "sandbox.vacate.dev/finished";
}

/// What a pod needs from its kubelet.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Report { phase: &'static str, ready: bool },
    Remove,
}

pub(super) struct Seen {
    pub node: String,
    pub revision: Option<u64>,
    name: String,
    ready: bool,
    stopping: bool,
    step: Option<Step>,
}

/// Identifies a pod to the task that takes its next step.
struct Target {
    namespace: String,
    name: String,
    uid: String,
    node: String,
    containers: Vec<String>,
}

impl Kubelet {
    /// Whether the pod has been seen, and needs nothing more for now.
    pub fn has_started(&self, uid: &str) -> bool {
        self.pods.lock().get(uid).is_some_and(|seen| seen.step.is_none())
    }

    pub(super) async fn watch_pods(self: Arc<Self>) {
        let mut unlisted = HashSet::new();
        self.watch(|event: watcher::Event<Pod>| match event {
            watcher::Event::Apply(pod) => self.see_pod(&pod),
            watcher::Event::Delete(pod) => {
                self.see_pod(&pod);
                self.forget_pod(&pod.uid().unwrap_or_default(), revision(&pod));
            }
            watcher::Event::Init => unlisted = self.pods.lock().keys().cloned().collect(),
            watcher::Event::InitApply(pod) => {
                unlisted.remove(&pod.uid().unwrap_or_default());
                self.see_pod(&pod);
            }
            watcher::Event::InitDone => unlisted.drain().for_each(|uid| self.forget_pod(&uid, None)),
        })
        .await;
    }

    fn see_pod(self: &Arc<Self>, pod: &Pod) {
        let (Some(uid), Some(node)) = (pod.uid(), pod.spec.as_ref().and_then(|spec| spec.node_name.clone())) else {
            return;
        };
        let seen = Seen {
            node: node.clone(),
            revision: revision(pod),
            name: display_name(pod),
            ready: is_ready(pod),
            stopping: pod.metadata.deletion_timestamp.is_some(),
            step: next_step(pod),
        };
        let mut pods = self.pods.lock();
        let before = pods.get(&uid);
        if seen.ready && !before.is_some_and(|before| before.ready) {
            let event = Event::PodReady { pod: seen.name.clone(), node: node.clone() };
            self.journal.record_at_revision(event, seen.revision);
        }
        if seen.stopping && !before.is_some_and(|before| before.stopping) {
            self.journal.record_at_revision(departure(pod, node.clone()), seen.revision);
        }
        if let Some(step) = seen.step.filter(|&step| before.is_none_or(|before| before.step != Some(step))) {
            let namespace = pod.namespace().unwrap_or_default();
            let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|it| it.name.clone()).collect();
            let target = Target { namespace, name: pod.name_any(), uid: uid.clone(), node, containers };
            tokio::spawn(self.clone().take_step(target, step, delay(pod, step)));
        }
        pods.insert(uid, seen);
    }

    fn forget_pod(&self, uid: &str, revision: Option<u64>) {
        let mut pods = self.pods.lock();
        if let Some(Seen { name, node, .. }) = pods.remove(uid) {
            self.journal.record_at_revision(Event::PodGone { pod: name, node }, revision);
        }
    }

    async fn take_step(self: Arc<Self>, pod: Target, step: Step, delay: Duration) {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let able = |health| health == Health::Ready || (health == Health::NotReady && step == Step::Remove);
        loop {
            let mut health = self.health.subscribe();
            let _ = health.wait_for(|all| able(all.get(&pod.node).copied().unwrap_or_default())).await;
            let permit = self.requests.acquire().await;
            let still_needed = self.pods.lock().get(&pod.uid).is_some_and(|seen| seen.step == Some(step));
            if !still_needed || self.request(&pod, step).await.is_ok() {
                return;
            }
            drop(permit);
            sleep(RETRY).await;
        }
    }

    async fn request(&self, pod: &Target, step: Step) -> kube::Result<()> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        match step {
            Step::Report { phase, ready } => {
                let patch = json!({"metadata": {"uid": pod.uid}, "status": status(pod, phase, ready)});
                pods.patch_status(&pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
            }
            Step::Remove => {
                let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
                pods.delete(&pod.name, &DeleteParams::default().grace_period(0).preconditions(same_pod)).await.map(drop)
            }
        }
    }
}

fn status(pod: &Target, phase: &str, ready: bool) -> Value {
    let now = Timestamp::now();
    let state = if phase == "Running" {
        json!({"running": {"startedAt": now}})
    } else {
        json!({"terminated": {"exitCode": 0}})
    };
    let containers: Value =
        pod.containers.iter().map(|name| json!({"name": name, "ready": ready, "state": state})).collect();
    let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now});
    let ip = address(&pod.uid);
    json!({"phase": phase, "conditions": [condition], "containerStatuses": containers, "podIP": ip, "podIPs": [{"ip": ip}]})
}

/// An `EndpointSlice` lists only pods that have one. Nothing connects to it, so two pods may share it.
fn address(uid: &str) -> Ipv4Addr {
    let [a, b, ..] = md5::compute(uid).0;
    Ipv4Addr::new(100, 64, a, b)
}

fn next_step(pod: &Pod) -> Option<Step> {
    let has = |key| pod.annotations().contains_key(key);
    if pod.metadata.deletion_timestamp.is_some() {
        // With no grace period left, the API server removes the pod as soon as its finalizers allow.
        let ours_to_remove = pod.metadata.deletion_grace_period_seconds != Some(0);
        return (ours_to_remove && !has(annotation::HOLD)).then_some(Step::Remove);
    }
    let (phase, ready) =
        if has(annotation::FINISHED) { ("Succeeded", false) } else { ("Running", !has(annotation::UNREADY)) };
    let reported = is_finished(pod) || (self::phase(pod), is_ready(pod)) == (phase, ready);
    (!reported).then_some(Step::Report { phase, ready })
}

fn delay(pod: &Pod, step: Step) -> Duration {
    let key = if step == Step::Remove { annotation::STOP_MILLIS } else { annotation::START_MILLIS };
    Duration::from_millis(pod.annotations().get(key).and_then(|millis| millis.parse().ok()).unwrap_or_default())
}

/// The Eviction API leaves a condition on the pod just before it deletes it.
fn departure(object: &Pod, node: String) -> Event {
    let (pod, grace_seconds) = (display_name(object), object.metadata.deletion_grace_period_seconds.unwrap_or(0));
    match condition(object, "DisruptionTarget").and_then(|condition| condition.reason.as_deref()) {
        Some("EvictionByEvictionAPI") => Event::PodEvicted { pod, node, grace_seconds },
        _ => Event::PodDeleted { pod, node, grace_seconds },
    }
}

pub(super) fn display_name(pod: &Pod) -> String {
    match pod.metadata.namespace.as_deref() {
        None | Some("default") => pod.name_any(),
        Some(namespace) => format!("{namespace}/{}", pod.name_any()),
    }
}

pub(super) fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|condition| condition.status == "True")
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}
