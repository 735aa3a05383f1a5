//! Carrying out a case's effects, over a network that delays and loses both requests and replies.

use std::{rc::Weak, sync::Arc};

use vacate_core::{
    CallResult, Failure, FailureKind, Lifecycle,
    case::{DrainInput, DrainRequest, Effect, Eviction, GroupRequest, Input},
};

use crate::{
    Bug,
    world::{Scope, World, secs},
};

impl World {
    pub fn perform(&mut self, at: usize, effect: Effect) {
        let task = self.task(at);
        let calls = task.calls.handle();
        match effect {
            Effect::Describe => {
                let describe = move |world: &mut Self| Some(Arc::clone(&world.fleet.machines[at].facts));
                self.ask(at, calls, describe, Input::Described);
            }
            Effect::Search(_) => self.ask(at, calls, move |it| it.fleet.machines[at].node.clone(), Input::Searched),
            Effect::FindOrphans(_) => self.ask(at, calls, |_| Vec::new(), Input::Orphans),
            Effect::CheckGroup(_) => self.ask(at, calls, |_| true, Input::GroupChecked),
            Effect::Patch(patch, _) => {
                task.patch = Scope::default();
                let scope = task.patch.handle();
                self.ask(at, scope, move |world| world.patch_node(at, &patch), Input::Patched);
            }
            Effect::Group(request) => self.call_group(at, calls, request),
            Effect::Gate(_) => self.ask(at, calls, |_| true, Input::Retired),
            Effect::AwaitWorker => {
                let scope = task.worker.handle();
                self.after_within(scope, secs(0), move |world| world.tell(at, Input::Worker));
            }
            Effect::FreeWorker => task.worker = Scope::default(),
            Effect::StartDrain(..) => self.keep_listing(at),
            Effect::Drain(request, _) => self.call_for_drain(at, request),
            Effect::EndDrain => task.drain = Scope::default(),
            Effect::Drained(_) | Effect::Report(_) => {}
            Effect::Hook(..) | Effect::Settle(..) | Effect::Unhide(_) => unreachable!("there is no queue"),
        }
    }

    /// A request that is under way may take effect even if its caller has given up on it, or died.
    pub fn call<T: 'static>(
        &mut self,
        scope: Weak<()>,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        then: impl FnOnce(&mut Self, CallResult<T>) + 'static,
    ) {
        let outward = self.latency();
        self.after(outward, move |world| {
            let answer = if world.unlucky() {
                if world.chance(50) {
                    serve(world);
                    world.reach("a reply was lost");
                }
                Err(Failure::new(FailureKind::Unavailable, "no answer"))
            } else {
                Ok(serve(world))
            };
            let back = world.latency();
            world.after_within(scope, back, |world| then(world, answer));
        });
    }

    /// Makes a call for a case.
    fn ask<T: 'static>(
        &mut self,
        at: usize,
        scope: Weak<()>,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        input: impl FnOnce(CallResult<T>) -> Input + 'static,
    ) {
        self.call(scope, serve, move |world, answer| world.tell(at, input(answer)));
    }

    /// Reads the instance's state, and then makes the call if it is needed.
    fn call_group(&mut self, at: usize, scope: Weak<()>, request: GroupRequest) {
        self.note(format_args!("{at}: {request:?}"));
        let read = move |world: &mut Self| world.fleet.machines[at].lifecycle;
        self.call(scope.clone(), read, move |world, lifecycle| {
            let present = !matches!(lifecycle, Ok(Lifecycle::Terminating | Lifecycle::Out));
            let write: fn(&mut Self, usize) -> CallResult<bool> = match (request, lifecycle) {
                (_, Err(failure)) => return world.tell(at, Input::Retired(Err(failure))),
                (GroupRequest::EnterStandby(_), Ok(Lifecycle::InService)) => Self::enter_standby,
                (GroupRequest::Terminate(_), _) if present || world.bug == Some(Bug::TerminatesBlindly) => {
                    |world, at| {
                        world.check_termination(at);
                        world.shut_down(at);
                        Ok(true)
                    }
                }
                (GroupRequest::Release { from_standby: true }, Ok(Lifecycle::Standby)) => Self::exit_standby,
                (GroupRequest::Release { .. }, _) => return world.tell(at, Input::Retired(Ok(present))),
                _ => return world.tell(at, Input::Retired(Ok(false))),
            };
            world.ask(at, scope, move |world| write(world, at), |answer| Input::Retired(answer.flatten()));
        });
    }

    /// Stands in for the watch of pods, whose lag is the other simulation's business.
    fn keep_listing(&mut self, at: usize) {
        self.call_for_drain(at, DrainRequest::List(String::new()));
        let scope = self.task(at).drain.handle();
        self.after_within(scope, secs(2), move |world| world.keep_listing(at));
    }

    fn call_for_drain(&mut self, at: usize, request: DrainRequest) {
        let scope = self.task(at).drain.handle();
        match request {
            DrainRequest::Fence => {
                self.ask(at, scope, |world| world.fleet.version, |answer| Input::Drain(DrainInput::Fenced(answer)));
            }
            DrainRequest::List(_) => {
                let list = move |world: &mut Self| (world.fleet.machines[at].pods.clone(), world.fleet.version);
                self.ask(at, scope, list, |answer| Input::Drain(DrainInput::Listed(answer)));
            }
            DrainRequest::Evict(pod, _) | DrainRequest::ReadAndEvict(pod, _) => {
                let uid = pod.uid.clone();
                let input = |answer: CallResult<_>| DrainInput::Evicted(pod, answer.unwrap_or_else(Eviction::Failed));
                self.ask(at, scope, move |world| world.evict(at, &uid), |answer| Input::Drain(input(answer)));
            }
            DrainRequest::Stop(pod, _) => {
                self.check_force(at);
                let uid = pod.uid.clone();
                let input = |answer: CallResult<_>| DrainInput::Stopped(pod, answer.unwrap_or_else(Eviction::Failed));
                self.ask(at, scope, move |world| world.delete_pod(at, &uid), |answer| Input::Drain(input(answer)));
            }
            other => unreachable!("no setting calls for {other:?}"),
        }
    }
}
