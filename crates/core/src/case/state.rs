//! What a case knows, and the record that its Nodes should have. Every change to a reason is made here.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    handling::KnownHandling,
    instance::InstanceView,
    nodes::{KnownNode, Nodes},
    protocol::{Effects, Report},
    review::Review,
};
use crate::{
    Action, Cause, Config, Handling, InstanceEvent, InstanceId, Mode, Node, Outcome, Phase, Reason, Record, Stage,
    TimeExt,
    model::{
        cause::Loss,
        record::{Progress, modes},
    },
    policy::Directive,
};

/// How long a dry run remembers a notice, so that it is not reported at every redelivery.
const DRY_RUN_MEMORY: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub(super) struct NodeState {
    config: Arc<Config>,
    /// As it should be. The Nodes' copies may lag.
    record: Record,
    nodes: Nodes,
    instance: InstanceView,
    /// These two are none until the planner has spoken.
    handling: Option<Handling>,
    directive: Option<Directive>,
    /// The time of the first decision.
    opened: Option<Timestamp>,
}

impl NodeState {
    pub fn new(instance: InstanceId, config: Arc<Config>) -> Self {
        let (record, handling) = (Record::new(instance), (!config.policies).then_some(config.handling));
        let (nodes, instance, directive, opened) = Default::default();
        Self { config, record, nodes, instance, handling, directive, opened }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn progress_mut(&mut self) -> Progress<'_> {
        self.record.progress_mut()
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn nodes_mut(&mut self) -> &mut Nodes {
        &mut self.nodes
    }

    pub fn node(&self) -> Option<&Arc<Node>> {
        self.nodes.newest()
    }

    pub fn instance(&self) -> &InstanceView {
        &self.instance
    }

    pub fn instance_mut(&mut self) -> &mut InstanceView {
        &mut self.instance
    }

    pub fn opened(&self) -> Option<Timestamp> {
        self.opened
    }

    // What the planner says.

    pub fn set_handling(&mut self, handling: Handling) {
        self.handling = Some(handling);
    }

    pub fn handling(&self) -> KnownHandling {
        KnownHandling { given: self.handling, kept: self.record.handling }
    }

    pub fn set_directive(&mut self, directive: Directive) {
        self.directive = Some(directive);
    }

    pub fn directive(&self) -> Option<&Directive> {
        self.directive.as_ref()
    }

    /// Whether the policy has the drain end by force at its deadline.
    pub fn is_forced(&self) -> bool {
        matches!(&self.directive, Some(Directive::Proceed(spec)) if spec.force_after.is_some())
    }

    // What the Nodes say.

    /// Returns what a change to the Node's record means to people.
    pub fn see_node(&mut self, node: &Arc<Node>, now: Timestamp) -> Option<Report> {
        // Nodes arrive from the index and in replies, which overtake each other.
        let is_news =
            |known: &KnownNode| node.version > known.node.version || (known.deleted && node.uid != known.node.uid);
        self.nodes.named(&node.name).is_none_or(is_news).then(|| self.adopt_node(node, now))?
    }

    pub fn adopt_node(&mut self, node: &Arc<Node>, now: Timestamp) -> Option<Report> {
        let before = self.nodes.put(node);
        let own = self.own_record(node);
        self.read_record(node);
        if self.needs_name() {
            self.instance.resume(now);
        }
        // Marks are written in one patch with the record, so the Node's copy is the truth about them. Those that an
        // earlier instance left on a Node that this one has taken over are lifted like its own.
        let taken_over = node.instance().as_ref() != Some(&self.record.instance);
        if let Some(stored) = own.or(node.stored.record().filter(|_| taken_over))
            && let Some(known) = self.nodes.get_mut(&node.uid)
        {
            known.writes.read_changes(stored, before.as_ref().is_none_or(|it| it.stored != node.stored));
        }
        if before.as_ref().is_none_or(|before| before.boot_id != node.boot_id)
            && self.record.reasons.iter().any(|reason| reason.keeps_cordoned() && !self.nodes.has_boot_of(reason))
        {
            self.instance.doubt(now);
        }
        let Some(before) = before else {
            self.meet_node(node, now);
            return None;
        };
        news(&before, node, self.config.mode).filter(|_| self.node() == Some(node))
    }

    /// Deals with a Node that this case has not seen before.
    fn meet_node(&mut self, node: &Node, now: Timestamp) {
        let own = self.config.own_pod.as_ref().is_some_and(|own| own.node.as_ref() == Some(&node.name));
        // Either the reasons were settled for want of a Node, or this process is still on a node that it drained.
        if self.own_record(node).is_none() || (own && node.unschedulable && self.config.mode == Mode::Queue) {
            self.move_reasons(Stage::Open, now, |reason| reason.keeps_cordoned() && !reason.event.cause.is_planned());
        }
    }

    fn read_record(&mut self, node: &Node) {
        match self.own_record(node).filter(|_| !self.config.dry_run).map(|it| modes::part_of(it, self.config.mode)) {
            Some(stored) if self.is_trusted(node) => self.record.absorb(&stored),
            Some(stored) => self.record.absorb_endings(&stored),
            None => {}
        }
    }

    /// Whether a record cannot be believed until EC2 has told the instance's name.
    pub fn needs_name(&self) -> bool {
        let unread = |known: &KnownNode| self.own_record(&known.node).is_some() && !self.is_trusted(&known.node);
        self.instance.info().is_none() && self.nodes.registered().any(unread)
    }

    /// Takes in what EC2 says, and then the record of a Node that this shows to have the instance's name.
    pub fn learning_name(&mut self, learn: impl FnOnce(&mut InstanceView)) {
        let unread: Vec<_> =
            self.nodes.registered().map(|it| Arc::clone(&it.node)).filter(|it| !self.is_trusted(it)).collect();
        learn(&mut self.instance);
        for node in unread {
            self.read_record(&node);
        }
    }

    /// Whether the Node's record speaks for the instance. A kubelet registers with any provider id it likes, and must
    /// not get another instance drained that way. So it takes the first Node, or one that has the instance's name.
    pub fn is_trusted(&self, node: &Node) -> bool {
        let names = [self.instance.info().and_then(|info| info.host()), Some(self.record.instance.as_str())];
        names.contains(&Some(node.host())) || self.nodes.registered().all(|other| other.node.created >= node.created)
    }

    pub fn lose_node(&mut self, uid: &str, now: Timestamp) {
        if self.nodes.mark_deleted(uid, now) {
            // Most Nodes are deleted because their instance is gone, which would end the drain.
            self.instance.outdate(now);
        }
    }

    /// The Node's record, unless it is another instance's.
    pub fn own_record<'a>(&self, node: &'a Node) -> Option<&'a Record> {
        node.stored.record().filter(|stored| stored.instance == self.record.instance)
    }

    /// The Nodes on which pods of the instance can be.
    pub fn nodes_to_drain(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.all().filter(|known| !(known.deleted && self.instance.is_off())).map(|known| &known.node)
    }

    // The reasons.

    /// The retirement, unless it has ended.
    pub fn retirement(&self) -> Option<&Reason> {
        self.record.current().find(|reason| reason.phase().is_some())
    }

    /// Whether a reason calls for the pods to go, and not just for a cordon.
    pub fn evicts_for(&self, reason: &Reason) -> bool {
        let cordon = reason.event.cause == Cause::Rebalance
            && self.handling().current().is_none_or(|known| known.rebalance == Action::Cordon);
        !self.config.cordon_only && !cordon
    }

    /// Whether nothing can prevent the instance's loss. After a reboot, a settled reason may be from an earlier life.
    pub fn is_doomed(&self) -> bool {
        self.record.reasons.iter().filter(|reason| reason.event.cause.is_unavoidable()).any(|reason| {
            reason.stage == Stage::Open || (reason.stage == Stage::Settled && self.nodes.has_boot_of(reason))
        })
    }

    /// Takes in an event. Returns whether it is a new occurrence; none if it repeats one that has ended.
    pub fn merge(&mut self, event: &InstanceEvent, out: &mut Effects) -> Option<bool> {
        if matches!(event.cause, Cause::StateChange { .. }) {
            self.instance.outdate(out.now);
        }
        let uncordoned = self.nodes.any_uncordoned();
        let fresh = |event, since| Reason::new(event, self.config.mode, Stage::Scheduled, since);
        let is_new = match self.record.find_mut(event) {
            None => {
                self.record.add(fresh(event.clone(), out.now));
                true
            }
            Some(known) if known.recurs_in(event) => {
                *known = fresh(event.clone(), out.now.max(known.since));
                true
            }
            Some(known) if known.stage == Stage::Ended => return None,
            Some(known) => {
                // Someone put the drained node back to work, and now it is doomed anew.
                if known.stage == Stage::Settled
                    && uncordoned
                    && event.cause.is_unavoidable()
                    && event.id != known.event.id
                {
                    known.enter(Stage::Open, out.now);
                }
                known.update(event.clone());
                false
            }
        };
        // A retirement is announced when its turn comes.
        if is_new && !event.cause.is_planned() {
            out.emit(Report::Accepted(event.clone()));
        }
        Some(is_new)
    }

    /// Takes in that an event is over or called off.
    pub fn withdraw(&mut self, event: InstanceEvent, now: Timestamp) {
        if !matches!(event.cause, Cause::ScheduledChange(_) | Cause::Replacement) {
            self.back_in_service(event.sent, |_| true, now);
        } else if self.record.find(&event).is_some() {
            self.move_reasons(Stage::Ended, now, |reason| reason.event.is_about(&event));
        } else {
            // The queue may deliver the end of maintenance before its announcement.
            self.record.add(Reason::new(event, self.config.mode, Stage::Ended, now));
        }
    }

    /// The instance was seen back in service at `seen`, after a scale-in that this `counts` for.
    pub fn back_in_service(&mut self, seen: Timestamp, counts: impl Fn(&Reason) -> bool, now: Timestamp) {
        let parked = self.record.at(Stage::Settled).any(|reason| {
            reason.event.cause.is_scale_in() && counts(reason) && reason.event.sent.as_second() <= seen.as_second()
        });
        if parked {
            self.came_back(seen, now);
        }
    }

    /// Ends what the instance has left behind by coming back: all that was announced before, but for maintenance
    /// and plans, which may still be ahead, and hooks that are still owed.
    fn came_back(&mut self, announced_before: Timestamp, now: Timestamp) {
        self.instance.forget_state();
        self.move_reasons(Stage::Ended, now, |reason| {
            let owed = reason.stage == Stage::Open && reason.event.cause.terminate_hook().is_some();
            let ahead = matches!(reason.event.cause.properties().loss, Loss::Scheduled | Loss::Planned)
                && reason.phase() < Some(Phase::Terminating);
            reason.event.sent.as_second() <= announced_before.as_second() && !owed && !ahead
        });
    }

    /// Opens, ends and forgets reasons as their time comes.
    pub fn review(&mut self, out: &mut Effects) {
        self.opened.get_or_insert(out.now);
        let (config, nodes, handling) = (&*self.config, &self.nodes, self.handling());
        let review = Review { config, nodes, instance: &self.instance, handling };
        let returned =
            self.record.reasons.iter().filter(|reason| reason.keeps_cordoned() && review.has_outlived(reason));
        if let Some(horizon) = returned.map(|reason| reason.event.horizon()).max() {
            self.came_back(horizon, out.now);
        }
        let review = Review { config: &self.config, nodes: &self.nodes, instance: &self.instance, handling };
        for reason in &mut self.record.reasons {
            let stage = review.next_stage(reason, out);
            reason.enter(stage, out.now);
            match self.nodes.newest() {
                Some(node) if reason.keeps_cordoned() && reason.boot_id.is_empty() => {
                    reason.boot_id.clone_from(&node.boot_id);
                }
                _ if stage == Stage::Scheduled => reason.boot_id.clear(),
                _ => {}
            }
        }
        self.record.reasons.retain(|reason| match reason.stage {
            Stage::Open => true,
            _ if self.config.dry_run => !out.due(reason.since.plus(DRY_RUN_MEMORY)),
            Stage::Ended => !out.due(reason.forgotten_at()),
            Stage::Scheduled | Stage::Settled => true,
        });
        let can_wait = |reason: &Reason| matches!(reason.event.cause, Cause::Rebalance | Cause::ScheduledChange(_));
        self.record.handling =
            handling.to_keep().filter(|_| self.config.policies && self.record.current().any(can_wait));
        // The drain is a new one if someone put the node back to work, or if a cordon is no longer enough.
        let [drained, cordoned] = [Outcome::Drained, Outcome::Cordoned].map(|it| self.record.reported.contains(&it));
        let back_at_work = (drained || cordoned) && self.record.any_at(Stage::Open) && self.nodes.any_uncordoned();
        if back_at_work || (cordoned && self.record.at(Stage::Open).any(|reason| self.evicts_for(reason))) {
            self.record.clear_progress();
        }
        if self.record.keeps_cordoned() {
            self.record.marked.get_or_insert(out.now);
        } else {
            self.record.clear_progress();
        }
    }

    /// Puts in a reason that a part has moved on. Returns whether that changes it.
    pub fn update(&mut self, reason: Reason) -> bool {
        self.record.find_mut(&reason.event).is_some_and(|known| mem::replace(known, reason) != *known)
    }

    /// Settles the open reasons that `is_done` with. Returns whether that leaves none open.
    pub fn settle(&mut self, is_done: impl Fn(&Reason) -> bool, out: &mut Effects) -> bool {
        let any_open = self.record.any_at(Stage::Open);
        self.move_reasons(Stage::Settled, out.now, |reason| reason.stage == Stage::Open && is_done(reason));
        let settled = any_open && !self.record.any_at(Stage::Open);
        if settled {
            out.emit(Report::Settled);
        }
        settled
    }

    /// Drains a doomed node again, since a pod has landed on it.
    pub fn reopen(&mut self, now: Timestamp) {
        self.move_reasons(Stage::Open, now, Reason::dooms_node);
        self.record.clear_progress();
        self.record.marked = Some(now);
    }

    fn move_reasons(&mut self, stage: Stage, now: Timestamp, moves: impl Fn(&Reason) -> bool) {
        self.record.reasons.iter_mut().filter(|reason| moves(reason)).for_each(|reason| reason.enter(stage, now));
    }
}

/// What a change to the Node's record means to people, whichever process of this mode wrote it.
fn news(before: &Node, after: &Node, mode: Mode) -> Option<Report> {
    let [before, after] = [before, after].map(|node| node.stored.record());
    let is_own = |record: &&Record| record.reasons_of(mode).any(Reason::keeps_cordoned);
    let is_restored = !after.is_some_and(Record::keeps_cordoned);
    let is_marked = match (before.filter(is_own), after.filter(is_own)) {
        (Some(_), None) if is_restored => return Some(Report::Outcome(Outcome::Restored, None)),
        (Some(before), Some(after)) => {
            before.progress_of == mode && after.progress_of == mode && after.marked > before.marked
        }
        (_, after) => after.is_some(),
    };
    is_marked.then_some(Report::Marked)
}
