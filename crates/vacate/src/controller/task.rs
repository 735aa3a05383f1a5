//! The task around a case. It decides nothing: it passes on what it observes, and does as it is told.

use std::{collections::HashMap, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::{BoxStream, FuturesUnordered, SelectAll},
};
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tracing::info;
use vacate_core::{
    Hook, InstanceId, Pod, TimeExt,
    case::{
        Case, Disposition, DrainInput, DrainRequest, Effect, GroupRequest, HookAnswer, HookRequest, Input, Lane,
        PostDrainWait, Priority, SurgeAnswer, SurgeRequest, Ticket,
    },
};

use super::{
    Context,
    cases::{Cases, Mail},
    held::Claim,
    planner::ask_gate,
};
use crate::announce::Announcer;

type Calls<T> = FuturesUnordered<BoxFuture<'static, T>>;

pub struct Task {
    cases: Arc<Cases>,
    instance: InstanceId,
    case: Case,
    announcer: Announcer,
    mailbox: mpsc::UnboundedReceiver<Mail>,
    /// Each with the kind of its notice.
    claims: HashMap<Ticket, (Claim, &'static str)>,
    tickets_issued: u64,
    // Calls in flight, in the groups in which they are cancelled.
    calls: Calls<Input>,
    patch: Calls<Input>,
    drain: Calls<DrainInput>,
    watches: SelectAll<BoxStream<'static, DrainInput>>,
    awaited_worker: Calls<Option<OwnedSemaphorePermit>>,
    worker: Option<OwnedSemaphorePermit>,
    place: Place,
}

/// The case's share of the bounds on cases without a Node.
enum Place {
    NotNeeded,
    Nodeless(#[expect(dead_code, reason = "only held")] OwnedSemaphorePermit),
    AwaitingNode(#[expect(dead_code, reason = "only held")] OwnedSemaphorePermit),
}

impl Task {
    pub fn new(
        cases: Arc<Cases>,
        instance: InstanceId,
        mailbox: mpsc::UnboundedReceiver<Mail>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let context = &cases.context;
        let mut case = Case::new(instance.clone(), Arc::clone(&context.config));
        for node in context.index.nodes(&instance).into_iter().rev() {
            case.observe(Input::Node(node), Timestamp::now());
        }
        case.observe(Input::Orphans(Ok(context.index.deleted(&instance))), Timestamp::now());
        Self {
            announcer: Announcer::new(Arc::clone(&context.audience), instance.clone()),
            cases,
            instance,
            case,
            mailbox,
            claims: HashMap::new(),
            tickets_issued: 0,
            calls: Calls::new(),
            patch: Calls::new(),
            drain: Calls::new(),
            watches: SelectAll::new(),
            awaited_worker: Calls::new(),
            worker: None,
            place: place.map_or(Place::NotNeeded, Place::Nodeless),
        }
    }

    pub async fn run(mut self) {
        let mut wake = None;
        loop {
            self.observe(wake).await;
            // One decision for all that has piled up.
            while self.observe(None).now_or_never().is_some() {}

            if let Some(handling) = self.cases.handling(&self.instance, self.case.info()) {
                self.case.observe(Input::Handling(handling), Timestamp::now());
            }
            let decision = self.case.decide(Timestamp::now());
            self.announcer.follow(&self.case);
            decision.effects.into_iter().for_each(|effect| self.perform(effect));
            if (decision.closed || !self.keep_place()) && self.cases.close(&self.instance, &self.mailbox) {
                return self.move_to(Place::NotNeeded);
            }
            wake = decision.wake;
        }
    }

    /// Returns false if too many cases wait for a Node already. Any message of this one then goes back to the queue.
    fn keep_place(&mut self) -> bool {
        if self.case.node().is_some() {
            self.move_to(Place::NotNeeded);
        } else if !matches!(self.place, Place::AwaitingNode(_)) && self.case.only_awaits_node() {
            let had_node = matches!(self.place, Place::NotNeeded);
            let room = if had_node { &self.cases.awaiting_return } else { &self.cases.awaiting_node };
            let Ok(place) = Arc::clone(room).try_acquire_owned() else { return false };
            self.move_to(Place::AwaitingNode(place));
        }
        true
    }

    fn move_to(&mut self, place: Place) {
        let made_room = matches!(self.place, Place::Nodeless(_));
        self.place = place;
        if made_room {
            self.cases.work_off_backlog();
        }
    }

    /// Waits for one thing to happen, or for `wake`.
    async fn observe(&mut self, wake: Option<Timestamp>) {
        let alarm = OptionFuture::from(wake.map(|wake| tokio::time::sleep(wake.elapsed_since(Timestamp::now()))));
        let input = tokio::select! {
            biased;
            Some(mail) = self.mailbox.recv() => self.open(mail),
            Some(input) = self.patch.next() => Some(input),
            Some(input) = self.calls.next() => Some(input),
            Some(input) = self.drain.next() => Some(Input::Drain(input)),
            Some(input) = self.watches.next() => Some(Input::Drain(input)),
            Some(permit) = self.awaited_worker.next() => {
                self.worker = permit;
                Some(Input::Worker)
            }
            Some(()) = alarm => None,
            // The mailbox is closed, so this task is being aborted.
            else => std::future::pending().await,
        };
        if let Some(input) = input {
            self.case.observe(input, Timestamp::now());
        }
    }

    fn open(&mut self, mail: Mail) -> Option<Input> {
        if let Some(facts) = self.cases.context.inventory.get(&self.instance) {
            self.case.observe(Input::Remembered(facts), Timestamp::now());
        }
        Some(match mail {
            Mail::Handling => return None,
            Mail::Directive(directive) => Input::Directive(directive),
            Mail::Node(node) => Input::Node(node),
            Mail::NodeDeleted(node) => Input::NodeDeleted { uid: node.uid.clone() },
            Mail::NodeReassigned(name) => Input::NodeReassigned(name),
            Mail::Claimed => Input::Claimed,
            Mail::Notice(notice, claim) => {
                self.tickets_issued += 1;
                let ticket = Ticket(self.tickets_issued);
                let claimed = claim.map(|claim| self.claims.insert(ticket, (claim, notice.event.cause.kind())));
                Input::Notice(*notice, claimed.map(|_| ticket))
            }
        })
    }

    fn perform(&mut self, effect: Effect) {
        let (context, instance) = (Arc::clone(&self.cases.context), self.instance.clone());
        match effect {
            Effect::Describe => {
                self.call(async move { Input::Described(context.describe(instance).await) });
            }
            Effect::Search(facts) => {
                self.call(async move { Input::Searched(context.lookups.search.ask((instance, facts)).await) });
            }
            Effect::FindOrphans(facts) => {
                self.call(async move { Input::Orphans(context.orphans(&instance, &facts).await) });
            }
            Effect::CheckGroup(group) => {
                self.call(async move { Input::GroupChecked(context.owns_group(&group).await) });
            }
            Effect::Hook(hook, request) => self.call(call_hook(context, instance, hook, request)),
            Effect::Group(request) => self.call(call_group(context, instance, request)),
            Effect::Gate(call) => self.call(async move { Input::Retired(ask_gate(&call).await.map(|()| true)) }),
            Effect::Patch(patch, priority) => {
                self.patch.clear();
                self.patch
                    .push(async move { Input::Patched(context.cluster.patch_node(&patch, priority).await) }.boxed());
            }
            Effect::AwaitWorker => {
                self.awaited_worker.push(Arc::clone(&self.cases.workers).acquire_owned().map(Result::ok).boxed());
            }
            Effect::FreeWorker => {
                self.awaited_worker.clear();
                self.worker = None;
            }
            Effect::StartDrain(node, priority) => self.watches.push(watch(&context, node, priority)),
            Effect::Drained(nodes) => self.bound_watches(context, nodes),
            Effect::Drain(request, priority) => {
                self.drain.push(call_for_drain(context, instance, request, priority).boxed());
            }
            Effect::EndDrain => (self.drain, self.watches) = Default::default(),
            Effect::Unhide(ticket) => self.claims.get_mut(&ticket).into_iter().for_each(|(claim, _)| claim.unhide()),
            Effect::Settle(ticket, disposition) => self.settle(ticket, disposition),
            Effect::Report(report) => self.announcer.report(report, &self.case),
        }
    }

    /// Keeps the watches if there is room, and else starts them again once there is.
    fn bound_watches(&mut self, context: Arc<Context>, nodes: Vec<String>) {
        let room = Arc::clone(&self.cases.drained_watched);
        let open = std::mem::take(&mut self.watches);
        let kept = Arc::clone(&room).try_acquire_owned().map(|permit| (Some(permit), open)).ok();
        let watches = async move {
            let (permit, watches) = if let Some(kept) = kept {
                kept
            } else {
                let permit = room.acquire_owned().await.ok();
                (permit, nodes.into_iter().map(|node| watch(&context, node, Lane::Patient.into())).collect())
            };
            watches.inspect(move |_| {
                let _held = &permit;
            })
        };
        self.watches.push(watches.flatten_stream().boxed());
    }

    fn call(&mut self, call: impl Future<Output = Input> + Send + 'static) {
        self.calls.push(call.boxed());
    }

    fn settle(&mut self, ticket: Ticket, disposition: Disposition) {
        let Some((claim, kind)) = self.claims.remove(&ticket) else { return };
        self.cases.context.metrics.notice(kind, disposition.name());
        let message =
            if disposition.deletes_message() { "Done with a message" } else { "Leaving a message on the queue" };
        if self.announcer.may_log() {
            info!(message_id = claim.message_id(), kind, outcome = disposition.name(), "{message}");
        }
        if disposition.deletes_message() {
            claim.done();
        }
    }
}

fn watch(context: &Context, node: String, priority: Priority) -> BoxStream<'static, DrainInput> {
    let watch = context.cluster.watch_pods(node.clone(), priority);
    watch.map(move |input| DrainInput::Of(node.clone(), Box::new(input))).boxed()
}

async fn call_hook(context: Arc<Context>, instance: InstanceId, hook: Hook, request: HookRequest) -> Input {
    let answer = match request {
        HookRequest::Describe => HookAnswer::Described(context.hook_timeouts(&hook).await),
        HookRequest::Heartbeat(token) => HookAnswer::Heartbeat(context.aws.heartbeat(&instance, &hook, token).await),
        HookRequest::Complete(token) => HookAnswer::Completed(context.aws.complete_hook(&instance, &hook, token).await),
    };
    Input::Hook(hook, answer)
}

async fn call_group(context: Arc<Context>, instance: InstanceId, request: GroupRequest) -> Input {
    let (_slot, aws) = (context.planned_calls.acquire().await, context.aws.background());
    Input::Retired(match request {
        GroupRequest::EnterStandby(group) => aws.enter_standby(&instance, &group).await,
        GroupRequest::Terminate(group) => aws.terminate(&instance, &group, false).await,
        GroupRequest::Remove(group) => aws.terminate(&instance, &group, true).await,
        GroupRequest::Release { from_standby } => aws.release(&instance, from_standby).await,
    })
}

async fn call_for_drain(
    context: Arc<Context>,
    instance: InstanceId,
    request: DrainRequest,
    priority: Priority,
) -> DrainInput {
    match request {
        DrainRequest::Fence => DrainInput::Fenced(context.lookups.fence.ask(()).await),
        DrainRequest::List(node) => {
            let answer = Box::pin(context.fresh_pods(&node, priority)).await;
            DrainInput::Of(node, Box::new(DrainInput::Listed(answer)))
        }
        DrainRequest::Evict(pod, grace) => {
            let answer = context.cluster.evict(&pod, grace, priority).await;
            DrainInput::Evicted(pod, answer)
        }
        DrainRequest::Stop(pod, grace) => {
            let answer = context.cluster.delete_pod(&pod, grace, priority).await;
            DrainInput::Stopped(pod, answer)
        }
        // The rarer calls are boxed, or each of a storm's evictions would be as large as they are.
        DrainRequest::ReadAndEvict(pod, grace) => {
            let answer = Box::pin(context.cluster.read_and_evict(&pod, grace, priority)).await;
            DrainInput::Evicted(pod, answer)
        }
        DrainRequest::Surge(pod, request) => {
            let answer = Box::pin(call_for_surge(&context, &pod, request, priority)).await;
            DrainInput::Surge(pod, answer)
        }
        DrainRequest::Volumes(node, staying) => {
            let answer = Box::pin(context.lingering_volume(node.clone(), &staying)).await;
            DrainInput::Of(node, Box::new(DrainInput::Held(PostDrainWait::Volumes, answer)))
        }
        DrainRequest::Targets(began) => DrainInput::Held(
            PostDrainWait::LoadBalancers,
            context.lookups.targets.ask((instance, began)).await.flatten(),
        ),
        DrainRequest::FindDaemonSet(pod) => {
            let answer = context.daemon_set_exists(&pod).await;
            DrainInput::DaemonSetFound(pod, answer)
        }
    }
}

async fn call_for_surge(context: &Context, pod: &Arc<Pod>, request: SurgeRequest, priority: Priority) -> SurgeAnswer {
    match request {
        SurgeRequest::Inspect => SurgeAnswer::Inspected(context.surge_verdict(pod).await),
        SurgeRequest::Detach => SurgeAnswer::Detached(context.cluster.detach(pod, priority).await),
        SurgeRequest::CheckReplacement => SurgeAnswer::Replaced(context.is_replaced(pod, priority).await),
        SurgeRequest::Reattach => SurgeAnswer::Reattached(context.cluster.reattach(pod, priority).await),
    }
}
