//! The task around a case. It decides nothing: it passes on what it observes, and does as it is told.

use std::{
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::{BoxStream, FuturesUnordered, SelectAll},
};
use jiff::Timestamp;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    task::JoinSet,
    time::sleep,
};
use tracing::{Instrument, error, error_span, field, info};
use vacate_core::{
    Config, InstanceId, TimeExt,
    case::{Case, Disposition, DrainInput, Effect, Input, Lane, Ticket},
};

use super::{Calls, Cases, Mail, ask_gate, registry::Opened};
use crate::{
    messages::Receipt,
    sinks::{Announcer, Sinks},
    supervisor::unless_panicked,
};

type InFlight<T> = FuturesUnordered<BoxFuture<'static, T>>;

/// The pause before a case that has panicked is reopened. It doubles while the case keeps panicking.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Less than it takes a message to come again, so that the drain goes on even if that message is the cause.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// What all drivers use.
struct Shared {
    cases: Arc<Cases>,
    config: Arc<Config>,
    calls: Calls,
    sinks: Arc<Sinks>,
}

/// Drives each case that is opened. Dropping this stops them all where they stand.
pub async fn drive_all(
    cases: Arc<Cases>,
    opened: &mut mpsc::UnboundedReceiver<Opened>,
    config: Config,
    calls: Calls,
    sinks: Arc<Sinks>,
) {
    let (shared, mut tasks) = (Arc::new(Shared { cases, config: Arc::new(config), calls, sinks }), JoinSet::new());
    loop {
        tokio::select! {
            Some(case) = opened.recv() => if shared.calls.may_act_on(&case.instance) {
                // At the level of errors, so that its fields are there at every log level.
                let span = error_span!(parent: None, "instance", instance = %case.instance, node = field::Empty);
                tasks.spawn(drive(Arc::clone(&shared), case).instrument(span));
            },
            Some(_) = tasks.join_next() => {}
        }
    }
}

/// Drives a case until it closes. After a panic, its messages come again once their visibility timeout ends.
async fn drive(shared: Arc<Shared>, Opened { instance, mut mailbox, mut place }: Opened) {
    let (mut pause, mut wake) = (Duration::ZERO, None);
    loop {
        let started = Instant::now();
        let driving = async { Driver::new(&shared, &instance, &mut mailbox, place.take()).run(wake).await };
        if unless_panicked("case", pin!(driving)).await.is_some() {
            return;
        }
        pause =
            if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
        error!(after = ?pause, "The case has panicked, and is reopened from its record");
        // A case that never gets to read its mail must not collect it for ever. Every sender repeats itself.
        while pause == LONGEST_PAUSE && mailbox.try_recv().is_ok() {}
        shared.cases.work_off_backlog();
        sleep(pause).await;
        wake = Some(Timestamp::MIN);
    }
}

struct Driver<'a> {
    shared: &'a Arc<Shared>,
    instance: InstanceId,
    case: Case,
    announcer: Announcer,
    mailbox: &'a mut mpsc::UnboundedReceiver<Mail>,
    /// Each with the kind of its notice.
    receipts: HashMap<Ticket, (Receipt, &'static str)>,
    tickets_issued: u64,
    // Calls in flight, in the groups in which they are cancelled.
    calls: InFlight<Input>,
    patch: InFlight<Input>,
    drain: InFlight<DrainInput>,
    watches: SelectAll<BoxStream<'static, DrainInput>>,
    awaited_worker: InFlight<Option<OwnedSemaphorePermit>>,
    worker: Option<OwnedSemaphorePermit>,
    place: Place,
}

/// The case's share of the bounds on cases without a Node.
enum Place {
    NotNeeded,
    Nodeless(#[expect(dead_code, reason = "only held")] OwnedSemaphorePermit),
    AwaitingNode(#[expect(dead_code, reason = "only held")] OwnedSemaphorePermit),
}

impl<'a> Driver<'a> {
    fn new(
        shared: &'a Arc<Shared>,
        instance: &InstanceId,
        mailbox: &'a mut mpsc::UnboundedReceiver<Mail>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let (mut case, index) = (Case::new(instance.clone(), Arc::clone(&shared.config)), &shared.cases.index);
        for node in index.nodes(instance).into_iter().rev() {
            case.observe(Input::Node(node), Timestamp::now());
        }
        case.observe(Input::Orphans(Ok(index.deleted(instance))), Timestamp::now());
        if let Some(info) = shared.calls.remembered(instance) {
            case.observe(Input::Remembered(info), Timestamp::now());
        }
        Self {
            announcer: Announcer::new(Arc::clone(&shared.sinks), instance.clone()),
            shared,
            instance: instance.clone(),
            case,
            mailbox,
            receipts: HashMap::new(),
            tickets_issued: 0,
            calls: InFlight::new(),
            patch: InFlight::new(),
            drain: InFlight::new(),
            watches: SelectAll::new(),
            awaited_worker: InFlight::new(),
            worker: None,
            place: place.map_or(Place::NotNeeded, Place::Nodeless),
        }
    }

    async fn run(&mut self, mut wake: Option<Timestamp>) {
        loop {
            self.observe(wake).await;
            // One decision for all that has piled up.
            while self.observe(None).now_or_never().is_some() {}

            if let Some(handling) = self.shared.cases.handling(&self.instance, self.case.info()) {
                self.case.observe(Input::Handling(handling), Timestamp::now());
            }
            let decision = self.case.decide(Timestamp::now());
            self.announcer.follow(&self.case, &decision);
            decision.effects.into_iter().for_each(|effect| self.perform(effect));
            if (decision.closed || !self.keep_place()) && self.shared.cases.close(&self.instance, self.mailbox) {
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
            let room = if had_node { &self.shared.cases.awaiting_return } else { &self.shared.cases.awaiting_node };
            let Ok(place) = Arc::clone(room).try_acquire_owned() else { return false };
            self.move_to(Place::AwaitingNode(place));
        }
        true
    }

    fn move_to(&mut self, place: Place) {
        let made_room = matches!(self.place, Place::Nodeless(_));
        self.place = place;
        if made_room {
            self.shared.cases.work_off_backlog();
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
        if let Some(info) = self.shared.calls.remembered(&self.instance) {
            self.case.observe(Input::Remembered(info), Timestamp::now());
        }
        Some(match mail {
            Mail::Handling => return None,
            Mail::Directive(directive) => Input::Directive(directive),
            Mail::Node(node) => Input::Node(node),
            Mail::NodeDeleted(node) => Input::NodeDeleted { uid: node.uid.clone() },
            Mail::NodeReassigned(name) => Input::NodeReassigned(name),
            Mail::Claimed => Input::Claimed,
            Mail::Notice(notice, receipt) => {
                self.tickets_issued += 1;
                let ticket = Ticket(self.tickets_issued);
                let claimed = receipt.map(|receipt| self.receipts.insert(ticket, (receipt, notice.event.cause.kind())));
                Input::Notice(*notice, claimed.map(|_| ticket))
            }
        })
    }

    fn perform(&mut self, effect: Effect) {
        let (shared, instance) = (Arc::clone(self.shared), self.instance.clone());
        match effect {
            Effect::Describe => {
                self.call(async move { Input::Described(shared.calls.describe(instance).await) });
            }
            Effect::Search(info) => {
                self.call(async move { shared.calls.aws()?.search.ask((instance, info)).await }.map(Input::Searched));
            }
            Effect::FindOrphans(info) => {
                self.call(
                    async move { shared.calls.aws()?.searcher.orphans(&instance, &info).await }.map(Input::Orphans),
                );
            }
            Effect::CheckGroup(group) => {
                self.call(async move { shared.calls.aws()?.owns_group(&group).await }.map(Input::GroupChecked));
            }
            Effect::Hook(hook, request) => self.call(async move { shared.calls.hook(instance, hook, request).await }),
            Effect::Group(it) => self.call(async move { shared.calls.group(instance, it).await }.map(Input::Retired)),
            Effect::Gate(call) => self.call(async move { Input::Retired(ask_gate(&call).await.map(|()| true)) }),
            Effect::Patch(patch, priority) => {
                self.patch.clear();
                self.patch.push(
                    async move { Input::Patched(shared.calls.pods.cluster.patch_node(&patch, priority).await) }.boxed(),
                );
            }
            Effect::AwaitWorker => {
                self.awaited_worker
                    .push(Arc::clone(&self.shared.cases.workers).acquire_owned().map(Result::ok).boxed());
            }
            Effect::FreeWorker => {
                self.awaited_worker.clear();
                self.worker = None;
            }
            Effect::StartDrain(node, priority) => self.watches.push(shared.calls.watch(node, priority)),
            Effect::Drained(nodes) => self.bound_watches(shared, nodes),
            Effect::Drain(request, priority) => {
                self.drain.push(async move { shared.calls.drain(instance, request, priority).await }.boxed());
            }
            Effect::EndDrain => (self.drain, self.watches) = Default::default(),
            Effect::Unhide(ticket) => {
                self.receipts.get_mut(&ticket).into_iter().for_each(|(receipt, _)| receipt.unhide());
            }
            Effect::Settle(ticket, disposition) => self.settle(ticket, disposition),
            Effect::Report(report) => self.announcer.report(report, &self.case),
        }
    }

    /// Keeps the watches if there is room, and else starts them again once there is.
    fn bound_watches(&mut self, shared: Arc<Shared>, nodes: Vec<String>) {
        let room = Arc::clone(&self.shared.cases.drained_watched);
        let open = std::mem::take(&mut self.watches);
        let kept = Arc::clone(&room).try_acquire_owned().map(|permit| (Some(permit), open)).ok();
        let watches = async move {
            let (permit, watches) = if let Some(kept) = kept {
                kept
            } else {
                let permit = room.acquire_owned().await.ok();
                (permit, nodes.into_iter().map(|node| shared.calls.watch(node, Lane::Patient.into())).collect())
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
        let Some((receipt, kind)) = self.receipts.remove(&ticket) else { return };
        self.shared.sinks.metrics.notice(kind, disposition.name());
        let message =
            if disposition.deletes_message() { "Done with a message" } else { "Leaving a message on the queue" };
        if self.announcer.may_log() {
            info!(message_id = receipt.message_id(), kind, outcome = disposition.name(), "{message}");
        }
        if disposition.deletes_message() {
            receipt.done();
        }
    }
}
