//! Carrying out a case's effects, over a network that delays and loses both requests and replies.

use std::{rc::Weak, sync::Arc};

use vacate_core::{
    CallResult, Lifecycle,
    case::{DrainInput, DrainRequest, Effect, Eviction, GroupRequest, Input},
};

use super::{Bug, World};
use crate::harness::{Scope, Service, secs};

impl World {
    pub fn perform(&mut self, at: usize, effect: Effect) {
        let task = self.task(at).unwrap();
        let calls = task.calls.handle();
        match effect {
            Effect::Describe => {
                let describe = move |world: &mut Self| Some(Arc::clone(&world.model.fleet.machines[at].facts));
                self.ask(at, calls, Service::Ec2, describe, Input::Described);
            }
            Effect::Search(_) => self.ask(
                at,
                calls,
                Service::Kubernetes,
                move |it| it.model.fleet.machines[at].node.clone(),
                Input::Searched,
            ),
            Effect::FindOrphans(_) => self.ask(at, calls, Service::Kubernetes, |_| Vec::new(), Input::Orphans),
            Effect::CheckGroup(_) => self.ask(at, calls, Service::Kubernetes, |_| true, Input::GroupChecked),
            Effect::Patch(patch, _) => {
                task.patch = Scope::default();
                let scope = task.patch.handle();
                self.ask(at, scope, Service::Kubernetes, move |world| world.patch_node(at, &patch), Input::Patched);
            }
            Effect::Group(request) => self.call_group(at, calls, request),
            Effect::Gate(_) => self.ask(at, calls, Service::Kubernetes, |_| true, Input::Retired),
            Effect::AwaitWorker => {
                let scope = task.worker.handle();
                self.after_within(scope, secs(0), move |world| world.observe(at, Input::Worker));
            }
            Effect::FreeWorker => task.worker = Scope::default(),
            Effect::StartDrain(..) => self.keep_listing(at),
            Effect::Drain(request, _) => self.call_for_drain(at, request),
            Effect::EndDrain => task.drain = Scope::default(),
            Effect::Drained(_) | Effect::Report(_) => {}
            Effect::Hook(..) | Effect::Settle(..) | Effect::Unhide(_) => unreachable!("there is no queue"),
        }
    }

    /// Reads the instance's state, and then makes the call if it is needed.
    fn call_group(&mut self, at: usize, scope: Weak<()>, request: GroupRequest) {
        let read = move |world: &mut Self| world.model.fleet.machines[at].lifecycle;
        self.call(scope.clone(), Service::AutoScaling, read, move |world, lifecycle| {
            let present = !matches!(lifecycle, Ok(Lifecycle::Terminating | Lifecycle::Out));
            let write: fn(&mut Self, usize) -> CallResult<bool> = match (request, lifecycle) {
                (_, Err(failure)) => return world.observe(at, Input::Retired(Err(failure))),
                (GroupRequest::EnterStandby(_), Ok(Lifecycle::InService)) => Self::enter_standby,
                (GroupRequest::Terminate(_), _) if present || world.bug == Some(Bug::TerminatesBlindly) => {
                    |world, at| {
                        world.check_termination(at);
                        world.shut_down(at);
                        Ok(true)
                    }
                }
                (GroupRequest::Remove(_), _) if present => Self::remove,
                (GroupRequest::Release { from_standby: true }, Ok(Lifecycle::Standby)) => Self::exit_standby,
                (GroupRequest::Release { .. }, _) => return world.observe(at, Input::Retired(Ok(present))),
                _ => return world.observe(at, Input::Retired(Ok(false))),
            };
            world.ask(
                at,
                scope,
                Service::AutoScaling,
                move |world| write(world, at),
                |answer| Input::Retired(answer.flatten()),
            );
        });
    }

    /// Stands in for the watch of pods, whose lag is the other simulation's business.
    fn keep_listing(&mut self, at: usize) {
        self.call_for_drain(at, DrainRequest::List(String::new()));
        let scope = self.task(at).unwrap().drain.handle();
        self.after_within(scope, secs(2), move |world| world.keep_listing(at));
    }

    fn call_for_drain(&mut self, at: usize, request: DrainRequest) {
        let scope = self.task(at).unwrap().drain.handle();
        match request {
            DrainRequest::Fence => {
                self.ask(
                    at,
                    scope,
                    Service::Kubernetes,
                    |world| world.model.fleet.version,
                    |answer| Input::Drain(DrainInput::Fenced(answer)),
                );
            }
            DrainRequest::List(_) => {
                let list =
                    move |world: &mut Self| (world.model.fleet.machines[at].pods.clone(), world.model.fleet.version);
                self.ask(at, scope, Service::Kubernetes, list, |answer| Input::Drain(DrainInput::Listed(answer)));
            }
            DrainRequest::Evict(pod, _) | DrainRequest::ReadAndEvict(pod, _) => {
                let uid = pod.uid.clone();
                let input = |answer: CallResult<_>| DrainInput::Evicted(pod, answer.unwrap_or_else(Eviction::Failed));
                self.ask(
                    at,
                    scope,
                    Service::Kubernetes,
                    move |world| world.evict(at, &uid),
                    |answer| Input::Drain(input(answer)),
                );
            }
            DrainRequest::Stop(pod, _) => {
                self.check_force(at);
                let uid = pod.uid.clone();
                let input = |answer: CallResult<_>| DrainInput::Stopped(pod, answer.unwrap_or_else(Eviction::Failed));
                self.ask(
                    at,
                    scope,
                    Service::Kubernetes,
                    move |world| world.delete_pod(at, &uid),
                    |answer| Input::Drain(input(answer)),
                );
            }
            other => unreachable!("no setting calls for {other:?}"),
        }
    }
}
