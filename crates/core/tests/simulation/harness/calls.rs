//! Carrying out a case's effects beside a planner, over a network that delays and loses both requests and replies.

use std::rc::Weak;

use vacate_core::{
    CallResult, Lifecycle,
    case::{DrainInput, DrainRequest, Effect, Eviction, GroupRequest, Input},
};

use super::{GroupWrite, Planned, Scope, Service, World, secs};

impl<M: Planned> World<M> {
    pub fn perform(&mut self, at: usize, effect: Effect) {
        let task = self.task(at).unwrap();
        let calls = task.calls.handle();
        match effect {
            Effect::Describe => {
                let describe = move |world: &mut Self| Some(world.model.observe(at).facts);
                self.ask(at, calls, Service::Ec2, describe, Input::Described);
            }
            Effect::Search(_) => {
                self.ask(at, calls, Service::Kubernetes, move |it| it.model.observe(at).node, Input::Searched);
            }
            Effect::FindOrphans(_) => self.ask(at, calls, Service::Kubernetes, |_| Vec::new(), Input::Orphans),
            Effect::CheckGroup(_) => self.ask(at, calls, Service::Kubernetes, |_| true, Input::GroupChecked),
            Effect::Patch(patch, _) => {
                task.patch = Scope::default();
                let scope = task.patch.handle();
                self.ask(at, scope, Service::Kubernetes, move |world| M::patch_node(world, at, &patch), Input::Patched);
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
        let read = move |world: &mut Self| world.model.observe(at).lifecycle;
        self.call(scope.clone(), Service::AutoScaling, read, move |world, lifecycle| {
            let present = !matches!(lifecycle, Ok(Lifecycle::Terminating | Lifecycle::Out));
            let write = match (request, lifecycle) {
                (_, Err(failure)) => return world.observe(at, Input::Retired(Err(failure))),
                (GroupRequest::EnterStandby(_), Ok(Lifecycle::InService)) => GroupWrite::EnterStandby,
                (GroupRequest::Terminate(_), _) if present || M::terminates_blindly(world) => GroupWrite::Terminate,
                (GroupRequest::Remove(_), _) if present => GroupWrite::Remove,
                (GroupRequest::Release { from_standby: true }, Ok(Lifecycle::Standby)) => GroupWrite::ExitStandby,
                (GroupRequest::Release { .. }, _) => return world.observe(at, Input::Retired(Ok(present))),
                _ => return world.observe(at, Input::Retired(Ok(false))),
            };
            world.ask(
                at,
                scope,
                Service::AutoScaling,
                move |world| M::write_group(world, at, write),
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
                    move |world| world.model.pods(at).1,
                    |answer| Input::Drain(DrainInput::Fenced(answer)),
                );
            }
            DrainRequest::List(_) => {
                let list = move |world: &mut Self| world.model.pods(at);
                self.ask(at, scope, Service::Kubernetes, list, |answer| Input::Drain(DrainInput::Listed(answer)));
            }
            DrainRequest::Evict(pod, _) | DrainRequest::ReadAndEvict(pod, _) => {
                let uid = pod.uid.clone();
                let input = |answer: CallResult<_>| DrainInput::Evicted(pod, answer.unwrap_or_else(Eviction::Failed));
                self.ask(
                    at,
                    scope,
                    Service::Kubernetes,
                    move |world| M::evict(world, at, &uid),
                    |answer| Input::Drain(input(answer)),
                );
            }
            DrainRequest::Room(nodes) => self.find_room(scope, &nodes.clone(), move |world, result| {
                world.observe(at, Input::Drain(DrainInput::Room(result.map(|result| result.on(&nodes)))));
            }),
            other => unreachable!("no setting calls for {other:?}"),
        }
    }
}
