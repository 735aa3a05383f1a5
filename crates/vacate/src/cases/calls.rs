//! The calls that cases' effects come to.

use std::sync::Arc;

use futures::{StreamExt, future::OptionFuture, stream::BoxStream};
use tokio::sync::Semaphore;
use vacate_core::{
    CallResult, Failure, FailureKind, Hook, InstanceId, Pod,
    case::{
        DrainInput, DrainRequest, GroupRequest, HookAnswer, HookRequest, Input, PostDrainWait, Priority, SurgeAnswer,
        SurgeRequest,
    },
    policy::GateCall,
};

use crate::lookups::Lookups;

pub struct Calls {
    pub lookups: Arc<Lookups>,
    /// Keeps a batch of retirements from crowding out the reads of their groups.
    planned: Semaphore,
}

impl Calls {
    pub fn new(lookups: Arc<Lookups>) -> Self {
        Self { lookups, planned: Semaphore::new(2) }
    }

    pub fn watch(&self, node: String, priority: Priority) -> BoxStream<'static, DrainInput> {
        let watch = self.lookups.cluster.watch_pods(node.clone(), priority);
        watch.map(move |input| DrainInput::Of(node.clone(), Box::new(input))).boxed()
    }

    pub async fn hook(&self, instance: InstanceId, hook: Hook, request: HookRequest) -> Input {
        let answer = match request {
            HookRequest::Describe => HookAnswer::Described(self.lookups.hook_timeouts(&hook).await),
            HookRequest::Heartbeat(token) => {
                HookAnswer::Heartbeat(self.lookups.aws.heartbeat(&instance, &hook, token).await)
            }
            HookRequest::Complete(token) => {
                HookAnswer::Completed(self.lookups.aws.complete_hook(&instance, &hook, token).await)
            }
        };
        Input::Hook(hook, answer)
    }

    pub async fn group(&self, instance: InstanceId, request: GroupRequest) -> Input {
        let is_batched = matches!(request, GroupRequest::EnterStandby(_));
        let _slot = OptionFuture::from((!is_batched).then(|| self.planned.acquire())).await;
        let aws = self.lookups.aws.background();
        Input::Retired(match request {
            GroupRequest::EnterStandby(group) => self.lookups.standby.ask((instance, group)).await.flatten(),
            GroupRequest::Terminate(group) => aws.terminate(&instance, &group, false).await,
            GroupRequest::Remove(group) => aws.terminate(&instance, &group, true).await,
            GroupRequest::Release { from_standby } => aws.release(&instance, from_standby).await,
        })
    }

    pub async fn drain(&self, instance: InstanceId, request: DrainRequest, priority: Priority) -> DrainInput {
        match request {
            DrainRequest::Fence => DrainInput::Fenced(self.lookups.fence.ask(()).await),
            DrainRequest::List(node) => {
                let answer = Box::pin(self.lookups.fresh_pods(&node, priority)).await;
                DrainInput::Of(node, Box::new(DrainInput::Listed(answer)))
            }
            DrainRequest::Evict(pod, grace) => {
                let answer = self.lookups.cluster.evict(&pod, grace, priority).await;
                DrainInput::Evicted(pod, answer)
            }
            DrainRequest::Stop(pod, grace) => {
                let answer = self.lookups.cluster.delete_pod(&pod, grace, priority).await;
                DrainInput::Stopped(pod, answer)
            }
            // The rarer calls are boxed, or each of a storm's evictions would be as large as they are.
            DrainRequest::ReadAndEvict(pod, grace) => {
                let answer = Box::pin(self.lookups.cluster.read_and_evict(&pod, grace, priority)).await;
                DrainInput::Evicted(pod, answer)
            }
            DrainRequest::Surge(pod, request) => {
                let answer = Box::pin(self.surge(&pod, request, priority)).await;
                DrainInput::Surge(pod, answer)
            }
            DrainRequest::Room(nodes) => {
                DrainInput::Room(self.lookups.room.find(nodes.clone()).await.map(|result| result.on(&nodes)))
            }
            DrainRequest::Volumes(node, staying) => {
                let answer = Box::pin(self.lookups.lingering_volume(node.clone(), &staying)).await;
                DrainInput::Of(node, Box::new(DrainInput::Held(PostDrainWait::Volumes, answer)))
            }
            DrainRequest::Targets(began) => DrainInput::Held(
                PostDrainWait::LoadBalancers,
                self.lookups.targets.ask((instance, began)).await.flatten(),
            ),
            DrainRequest::FindDaemonSet(pod) => {
                let answer = self.lookups.daemon_set_exists(&pod).await;
                DrainInput::DaemonSetFound(pod, answer)
            }
        }
    }

    async fn surge(&self, pod: &Arc<Pod>, request: SurgeRequest, priority: Priority) -> SurgeAnswer {
        match request {
            SurgeRequest::Inspect => SurgeAnswer::Inspected(self.lookups.surge_verdict(pod).await),
            SurgeRequest::Detach => SurgeAnswer::Detached(self.lookups.cluster.detach(pod, priority).await),
            SurgeRequest::CheckReplacement => SurgeAnswer::Replaced(self.lookups.is_replaced(pod, priority).await),
            SurgeRequest::Reattach => SurgeAnswer::Reattached(self.lookups.cluster.reattach(pod, priority).await),
        }
    }
}

pub async fn ask_gate(call: &GateCall) -> CallResult<()> {
    let answer = vacate_webhook::ask_gate(&call.gate.url, serde_json::json!(call).to_string()).await;
    answer.map_err(|why| Failure::new(FailureKind::Rejected, &why))
}
