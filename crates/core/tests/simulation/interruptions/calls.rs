//! Carrying out a case's effects, over a network that delays and loses both requests and replies.

use std::{collections::BTreeMap, rc::Weak, sync::Arc};

use vacate_core::{
    CallResult, Failure, FailureKind, Hook, Pod, TimeExt,
    case::{
        DrainInput, DrainRequest, Effect, Eviction, HookAnswer, HookRequest, Input, PostDrainWait, SurgeAnswer,
        SurgeRequest, SurgeVerdict,
    },
};

use super::{Bug, LAG, World, cluster::NODE, scenario::Whose};
use crate::harness::{Scope, Service, secs};

fn unavailable() -> Failure {
    Failure::new(FailureKind::Unavailable, "no answer")
}

impl World {
    pub fn perform(&mut self, effect: Effect) {
        self.check_effect(&effect);
        let task = self.task(0).unwrap();
        let calls = task.calls.handle();
        match effect {
            Effect::Describe => {
                let serve = |world: &mut Self| {
                    world.find_takeover();
                    Some(world.describe_instance())
                };
                self.ask(0, calls, Service::Ec2, serve, Input::Described);
            }
            Effect::Search(_) => {
                let serve = |world: &mut Self| world.model.cluster.node.clone().filter(|_| !world.knows_of_takeover());
                self.ask(0, calls, Service::Kubernetes, serve, Input::Searched);
            }
            Effect::FindOrphans(_) => {
                let serve = |world: &mut Self| {
                    let orphaned = !world.pods_on(NODE).is_empty();
                    Vec::from_iter(orphaned.then(|| NODE.to_owned()))
                };
                self.ask(0, calls, Service::Kubernetes, serve, Input::Orphans);
            }
            Effect::CheckGroup(_) => {
                let ours = !matches!(self.model.scenario.whose, Whose::Foreign | Whose::Unmarked);
                let ours = ours || self.bug == Some(Bug::ClaimsEveryGroup);
                self.ask(0, calls, Service::AutoScaling, move |_| ours, Input::GroupChecked);
            }
            Effect::Patch(patch, _) => {
                task.patch = Scope::default();
                let scope = task.patch.handle();
                self.ask(
                    0,
                    scope,
                    Service::Kubernetes,
                    move |world| world.admit_patch(&patch),
                    |answer| Input::Patched(answer.flatten()),
                );
            }
            Effect::Hook(hook, request) => self.call_hook(calls, hook, request),
            Effect::Group(_) | Effect::Gate(_) => unreachable!("there is no policy to retire the instance"),
            Effect::AwaitWorker => {
                let scope = task.worker.handle();
                self.model.timeline.awaits_worker = true;
                let wait = secs(if self.chance(25) { 20 } else { 0 });
                self.after_within(scope, wait, |world| {
                    world.model.timeline.resumed = world.now;
                    world.model.timeline.awaits_worker = false;
                    world.observe(0, Input::Worker);
                });
            }
            Effect::FreeWorker => {
                task.worker = Scope::default();
                // A drain that turns urgent stops waiting for one.
                if std::mem::take(&mut self.model.timeline.awaits_worker) {
                    self.model.timeline.resumed = self.now;
                }
            }
            Effect::StartDrain(node, _) => self.start_watch(node),
            Effect::Drain(request, _) => self.call_for_drain(request),
            Effect::EndDrain => (task.drain, task.watches) = Default::default(),
            Effect::Settle(ticket, disposition) => self.settle(ticket, disposition),
            Effect::Drained(_) | Effect::Unhide(_) | Effect::Report(_) => {}
        }
    }

    fn call_hook(&mut self, scope: Weak<()>, hook: Hook, request: HookRequest) {
        let (service, called) = (Service::AutoScaling, hook.clone());
        let input = |answer| Input::Hook(hook, answer);
        match request {
            HookRequest::Describe => {
                let serve = |world: &mut Self| Some(world.hook_timeouts());
                self.ask(0, scope, service, serve, |answer| input(HookAnswer::Described(answer)));
            }
            HookRequest::Heartbeat(_) if self.model.scenario.heartbeats_denied => {
                let denied = Err(Failure::new(FailureKind::Denied, "not authorized"));
                self.ask(0, scope, service, |_| (), |answer| input(HookAnswer::Heartbeat(answer.and(denied))));
            }
            HookRequest::Heartbeat(token) => {
                let serve = move |world: &mut Self| world.heartbeat(&called, token.as_deref());
                self.ask(0, scope, service, serve, |answer| input(HookAnswer::Heartbeat(answer)));
            }
            HookRequest::Complete(token) => {
                let careless = self.bug == Some(Bug::IgnoresFailedCompletion);
                let serve = move |world: &mut Self| world.complete(&called, token.as_deref());
                self.ask(0, scope, service, serve, move |answer| {
                    input(HookAnswer::Completed(if careless { Ok(true) } else { answer }))
                });
            }
        }
    }

    fn call_kubernetes<T: 'static>(
        &mut self,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        input: impl FnOnce(CallResult<T>) -> DrainInput + 'static,
    ) {
        let scope = self.task(0).unwrap().drain.handle();
        self.ask(0, scope, Service::Kubernetes, serve, |answer| Input::Drain(input(answer)));
    }

    fn call_for_drain(&mut self, request: DrainRequest) {
        match request {
            DrainRequest::Fence if self.bug == Some(Bug::TrustsStaleCache) => {
                self.call_kubernetes(|_| 0, DrainInput::Fenced);
            }
            DrainRequest::Room(_) => unreachable!("no policy asks for room"),
            DrainRequest::Fence => self.call_kubernetes(|world| world.model.cluster.version, DrainInput::Fenced),
            DrainRequest::List(node) => {
                let listed = node.clone();
                self.call_kubernetes(
                    move |world| (world.pods_on(&listed), world.model.cluster.version),
                    |answer| of(node, DrainInput::Listed(answer)),
                );
            }
            DrainRequest::FindDaemonSet(pod) => {
                self.call_kubernetes(|_| true, |answer| DrainInput::DaemonSetFound(pod, answer));
            }
            DrainRequest::Evict(pod, grace) | DrainRequest::ReadAndEvict(pod, grace) => {
                let uid = pod.uid.clone();
                let serve = move |world: &mut Self| match world.evict(&uid, grace) {
                    Eviction::Budget(_) if world.bug == Some(Bug::ForcesEvictions) => {
                        world.check_override(&uid);
                        world.delete_pod(&uid, grace)
                    }
                    answer => answer,
                };
                self.call_kubernetes(serve, |answer| DrainInput::Evicted(pod, answer.unwrap_or_else(Eviction::Failed)));
            }
            DrainRequest::Stop(pod, grace) => {
                let uid = pod.uid.clone();
                self.call_kubernetes(
                    move |world| world.delete_pod(&uid, Some(grace)),
                    |answer| DrainInput::Stopped(pod, answer.unwrap_or_else(Eviction::Failed)),
                );
            }
            DrainRequest::Surge(pod, request) => self.call_for_surge(pod, request),
            DrainRequest::Volumes(node, staying) => {
                let has_them = node == NODE;
                let stays = move |name: &String| staying.iter().flat_map(|pod| &pod.claims).any(|it| it.name == *name);
                self.call_kubernetes(
                    move |world| world.model.cluster.volumes.keys().find(|name| has_them && !stays(name)).cloned(),
                    |answer| of(node, DrainInput::Held(PostDrainWait::Volumes, answer)),
                );
            }
            DrainRequest::Targets(_) => self.call_kubernetes(
                |world| world.is_a_target().then(|| "web".to_owned()),
                |answer| DrainInput::Held(PostDrainWait::LoadBalancers, answer),
            ),
        }
    }

    fn call_for_surge(&mut self, pod: Arc<Pod>, request: SurgeRequest) {
        let uid = pod.uid.clone();
        let surges = self.model.cluster.workloads[&uid].startup.is_some();
        let input = |answer| DrainInput::Surge(pod, answer);
        match request {
            SurgeRequest::Inspect => self.call_kubernetes(
                move |_| if surges { SurgeVerdict::Wanted } else { SurgeVerdict::NotAsked },
                |answer| input(SurgeAnswer::Inspected(answer)),
            ),
            SurgeRequest::Detach => {
                self.call_kubernetes(move |world| world.detach(&uid), |answer| input(SurgeAnswer::Detached(answer)));
            }
            SurgeRequest::CheckReplacement => self
                .call_kubernetes(move |world| world.is_replaced(&uid), |answer| input(SurgeAnswer::Replaced(answer))),
            SurgeRequest::Reattach => {
                self.call_kubernetes(
                    move |world| world.reattach(&uid),
                    |answer| input(SurgeAnswer::Reattached(answer)),
                );
            }
        }
    }

    fn pods_on(&self, node: &str) -> Vec<Pod> {
        self.model.cluster.pods.values().filter(|pod| pod.node == node).cloned().collect()
    }

    /// Lists the pods from a cache that may be behind, and then replays what it missed.
    fn start_watch(&mut self, node: String) {
        let task = self.task(0).unwrap();
        task.watches.remove(&node);
        let (scope, delay) = (task.drain.handle(), self.latency());
        self.after_within(scope, delay, |world| {
            if world.fails(Service::Kubernetes) {
                return world.interrupt_watch(node, DrainInput::Interrupted(unavailable()));
            }
            let cached = world.now.minus(if world.chance(50) { LAG } else { secs(0) });
            let history: Vec<_> =
                world.model.cluster.history.iter().filter(|(_, pod, _)| pod.node == node).cloned().collect();
            let (known, missed) = history.split_at(history.partition_point(|(at, ..)| *at <= cached));
            let latest: BTreeMap<_, _> = known.iter().map(|(_, pod, exists)| (&pod.uid, (pod, *exists))).collect();
            let pods = latest.into_values().filter(|(_, exists)| *exists).map(|(pod, _)| pod.clone()).collect();
            let now = world.now;
            if !missed.is_empty() {
                world.reach("a watch started from a stale cache");
            }
            world.task(0).unwrap().watches.insert(node.clone(), (Scope::default(), now));
            for (_, pod, exists) in missed {
                world.feed_watch(pod.clone(), *exists);
            }
            world.observe(0, Input::Drain(of(node, DrainInput::Reset(pods))));
        });
    }

    fn interrupt_watch(&mut self, node: String, input: DrainInput) {
        let task = self.task(0).unwrap();
        task.watches.remove(&node);
        let (scope, input) = (task.drain.handle(), of(node.clone(), input));
        self.after_within(scope, secs(1), |world| world.start_watch(node));
        self.observe(0, Input::Drain(input));
    }

    pub fn feed_watch(&mut self, pod: Pod, exists: bool) {
        let Some(last) = self.task(0).and_then(|task| Some(task.watches.get(&pod.node)?.1)) else { return };
        let (lag, now) = (self.lag().max(last.elapsed_since(self.now)), self.now);
        let (scope, fed) = self.task(0).and_then(|task| task.watches.get_mut(&pod.node)).unwrap();
        *fed = now.plus(lag);
        let scope = scope.handle();
        self.after_within(scope, lag, move |world| {
            let node = pod.node.clone();
            if world.fails(Service::Kubernetes) {
                world.interrupt_watch(node, DrainInput::Unwatched);
            } else {
                let input = if exists { DrainInput::Applied(pod) } else { DrainInput::Deleted(pod) };
                world.observe(0, Input::Drain(of(node, input)));
            }
        });
    }
}

fn of(node: String, input: DrainInput) -> DrainInput {
    DrainInput::Of(node, Box::new(input))
}
