//! The calls that cases' effects come to.

use std::sync::Arc;

use futures::{StreamExt, future::OptionFuture, stream::BoxStream};
use tokio::sync::Semaphore;
use vacate_aws::Described;
use vacate_core::{
    Cache, CallResult, Failure, FailureKind, Hook, InstanceId, InstanceInfo, Pod,
    case::{
        DrainInput, DrainRequest, GroupRequest, HookAnswer, HookRequest, Input, PostDrainWait, Priority, SurgeAnswer,
        SurgeRequest,
    },
    policy::GateCall,
};

use crate::{
    inventory::own::OwnInstance,
    lookups::{Lookups, PodLookups},
};

pub struct Calls {
    pub pods: Arc<PodLookups>,
    instances: Instances,
    /// Keeps a batch of retirements from crowding out the reads of their groups.
    planned: Semaphore,
}

/// Who tells of instances.
pub enum Instances {
    Aws(Arc<Lookups>),
    /// The metadata service, of its own.
    Own(Arc<OwnInstance>),
}

impl Calls {
    pub fn new(pods: Arc<PodLookups>, instances: Instances) -> Self {
        Self { pods, instances, planned: Semaphore::new(2) }
    }

    pub fn may_act_on(&self, instance: &InstanceId) -> bool {
        !matches!(&self.instances, Instances::Own(own) if own.id().is_some_and(|own| own != *instance))
    }

    /// A case of IMDS mode gets its Node from the polls, and has no reason that needs AWS.
    pub fn aws(&self) -> CallResult<&Lookups> {
        match &self.instances {
            Instances::Aws(lookups) => Ok(lookups),
            Instances::Own(_) => Err(Failure::new(FailureKind::Rejected, "IMDS mode calls no AWS API")),
        }
    }

    pub fn remembered(&self, instance: &InstanceId) -> Option<Arc<InstanceInfo>> {
        match &self.instances {
            Instances::Aws(lookups) => lookups.inventory.info(instance),
            Instances::Own(own) => Some(own.info()),
        }
    }

    pub async fn describe(&self, instance: InstanceId) -> Described {
        let Ok(lookups) = self.aws() else { return Ok(self.remembered(&instance)) };
        lookups.describe(instance).await
    }

    pub fn watch(&self, node: String, priority: Priority) -> BoxStream<'static, DrainInput> {
        let watch = self.pods.cluster.watch_pods(node.clone(), priority);
        watch.map(move |input| DrainInput::Of(node.clone(), Box::new(input))).boxed()
    }

    pub async fn hook(&self, instance: InstanceId, hook: Hook, request: HookRequest) -> Input {
        let answer = match request {
            HookRequest::Describe => HookAnswer::Described(async { self.aws()?.hook_timeouts(&hook).await }.await),
            HookRequest::Heartbeat(token) => {
                HookAnswer::Heartbeat(async { self.aws()?.aws.heartbeat(&instance, &hook, token).await }.await)
            }
            HookRequest::Complete(token) => {
                HookAnswer::Completed(async { self.aws()?.aws.complete_hook(&instance, &hook, token).await }.await)
            }
        };
        Input::Hook(hook, answer)
    }

    pub async fn group(&self, instance: InstanceId, request: GroupRequest) -> CallResult<bool> {
        let is_batched = matches!(request, GroupRequest::EnterStandby(_));
        let _slot = OptionFuture::from((!is_batched).then(|| self.planned.acquire())).await;
        let lookups = self.aws()?;
        let aws = lookups.aws.background();
        match request {
            GroupRequest::EnterStandby(group) => lookups.standby.ask((instance, group)).await.flatten(),
            GroupRequest::Terminate(group) => aws.terminate(&instance, &group, false).await,
            GroupRequest::Remove(group) => aws.terminate(&instance, &group, true).await,
            GroupRequest::Release { from_standby } => aws.release(&instance, from_standby).await,
        }
    }

    pub async fn drain(&self, instance: InstanceId, request: DrainRequest, priority: Priority) -> DrainInput {
        match request {
            DrainRequest::Fence => DrainInput::Fenced(self.pods.fence.ask(()).await),
            DrainRequest::List(node) => {
                let answer = Box::pin(self.pods.fresh_pods(&node, priority)).await;
                DrainInput::Of(node, Box::new(DrainInput::Listed(answer)))
            }
            DrainRequest::Evict(pod, grace) => {
                let answer = self.pods.cluster.evict(&pod, grace, priority).await;
                DrainInput::Evicted(pod, answer)
            }
            DrainRequest::Stop(pod, grace) => {
                let answer = self.pods.cluster.delete_pod(&pod, grace, priority).await;
                DrainInput::Stopped(pod, answer)
            }
            // The rarer calls are boxed, or each of a storm's evictions would be as large as they are.
            DrainRequest::ReadAndEvict(pod, grace) => {
                let answer = Box::pin(self.pods.cluster.read_and_evict(&pod, grace, priority)).await;
                DrainInput::Evicted(pod, answer)
            }
            DrainRequest::Surge(pod, request) => {
                let answer = Box::pin(self.surge(&pod, request, priority)).await;
                DrainInput::Surge(pod, answer)
            }
            DrainRequest::Room(nodes) => {
                DrainInput::Room(async { Ok(self.aws()?.room.find(nodes.clone()).await?.on(&nodes)) }.await)
            }
            DrainRequest::Volumes(node, staying) => {
                let answer = Box::pin(self.pods.lingering_volume(node.clone(), &staying)).await;
                DrainInput::Of(node, Box::new(DrainInput::Held(PostDrainWait::Volumes, answer)))
            }
            DrainRequest::Targets(began) => DrainInput::Held(
                PostDrainWait::LoadBalancers,
                async { self.aws()?.targets.ask((instance, began)).await? }.await,
            ),
            DrainRequest::FindDaemonSet(pod) => {
                let answer = self.pods.daemon_set_exists(&pod).await;
                DrainInput::DaemonSetFound(pod, answer)
            }
        }
    }

    async fn surge(&self, pod: &Arc<Pod>, request: SurgeRequest, priority: Priority) -> SurgeAnswer {
        match request {
            SurgeRequest::Inspect => SurgeAnswer::Inspected(self.pods.surge_verdict(pod).await),
            SurgeRequest::Detach => SurgeAnswer::Detached(self.pods.cluster.detach(pod, priority).await),
            SurgeRequest::CheckReplacement => SurgeAnswer::Replaced(self.pods.is_replaced(pod, priority).await),
            SurgeRequest::Reattach => SurgeAnswer::Reattached(self.pods.cluster.reattach(pod, priority).await),
        }
    }
}

pub async fn ask_gate(call: &GateCall) -> CallResult<()> {
    let answer = vacate_webhook::ask_gate(&call.gate.url, serde_json::json!(call).to_string()).await;
    answer.map_err(|why| Failure::new(FailureKind::Rejected, &why))
}
