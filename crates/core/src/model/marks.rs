//! The marks that vacate puts on a Node, and how it takes off exactly those.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{Cause, Config, InstanceEvent, Mode, Node, Reason, Record, Stage, Stored, Taint};

/// The label that makes load-balancer controllers drop a node.
pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that vacate gives [`LOAD_BALANCER_LABEL`], which is NTH's.
pub const LOAD_BALANCER_LABEL_VALUE: &str = "aws-node-termination-handler";

/// The annotation that keeps cluster-autoscaler from removing a node.
pub const SCALE_DOWN_DISABLED_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

const NTH_TAINTS: &str = "aws-node-termination-handler/";
const SCALE_DOWN_TAINT: &str = "vacate.dev/scale-down";
const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

/// The parts of a patch, any of which an admission policy may refuse, most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Cordon,
    Record,
    Taints,
    LoadBalancerLabel,
    ScaleDownDisabled,
}

impl Part {
    pub const ALL: [Self; 5] =
        [Self::Cordon, Self::Record, Self::Taints, Self::LoadBalancerLabel, Self::ScaleDownDisabled];
}

/// What to do about one mark.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Want {
    /// Take it off, if it is vacate's.
    #[default]
    Lifted,
    /// Leave it as it is: an operator who uncordons a drained node that may stay means it.
    AsIs,
    Present,
}

impl Want {
    /// Updates whether the mark is `ours`, and returns the change to make, if any.
    fn reconcile(self, present: bool, ours: &mut bool) -> Option<bool> {
        let change = match self {
            Self::Present if !present => Some(true),
            Self::Lifted if present && *ours => Some(false),
            _ => None,
        };
        *ours = change.unwrap_or(*ours && present);
        change
    }
}

/// The marks that a Node should have.
#[derive(Clone, Default)]
pub(crate) struct Marks {
    cordon: Want,
    load_balancer_label: Want,
    scale_down_disabled: Want,
    taints: Vec<(Taint, Want)>,
    /// What to do about all other taints.
    other_taints: Want,
}

impl Marks {
    /// The marks that a record calls for. While it is not known whether the instance is off, the taint that says so
    /// stays as it is. So do the cordon, taints and label that the other mode's reasons may call for.
    pub fn called_for(record: &Record, config: &Config, is_off: Option<bool>) -> Self {
        // cluster-autoscaler would take either node for unneeded, and lower the desired capacity in removing it.
        let replacing = record.current().any(|reason| {
            reason.event.cause == Cause::Replacement
                || reason.event.cause.retirement().is_some_and(|retirement| retirement.launch_first)
        });
        let scale_down_disabled = if replacing { Want::Present } else { Want::Lifted };
        let removal =
            record.current().filter_map(|reason| reason.event.cause.retirement()).find(|it| it.why.is_removal());
        let mut taints = Vec::from_iter(
            removal.map(|_| (taint(SCALE_DOWN_TAINT, String::new(), "NoSchedule".into()), Want::Present)),
        );
        if !record.keeps_cordoned() {
            // Only the planner knows whether a retirement has cordoned the node ahead of its turn.
            let retiring = record.current().any(|reason| reason.mode != config.mode && reason.phase().is_some());
            let cordon = if retiring { Want::AsIs } else { Want::Lifted };
            return Self { cordon, scale_down_disabled, taints, ..Self::default() };
        }
        let present_if = |needed: bool| if needed { Want::Present } else { Want::AsIs };
        let is_open = |reason: &Reason| reason.stage == Stage::Open && reason.mode == config.mode;
        let open = record.reasons.iter().any(is_open);
        for reason in record.reasons.iter().filter(|reason| reason.keeps_cordoned()) {
            let Some(name) = reason.event.cause.properties().nth_taint else { continue };
            let value = reason.nth_id().chars().take(63).collect();
            let effect = config.taint_effect.clone().unwrap_or_default();
            let needed = config.taint_effect.is_some() && is_open(reason);
            taints.push((taint(&format!("{NTH_TAINTS}{name}"), value, effect), present_if(needed)));
        }
        if is_off != Some(false) {
            let taint = taint(OUT_OF_SERVICE_TAINT, "nodeshutdown".into(), "NoExecute".into());
            taints.push((taint, present_if(is_off.is_some())));
        }
        let exclude = config.exclude_from_load_balancers || config.load_balancer_timeout.is_some();
        let exclude = exclude && !config.cordon_only;
        let (cordon, load_balancer_label) = (present_if(open), present_if(open && exclude));
        Self { cordon, load_balancer_label, scale_down_disabled, taints, other_taints: Want::Lifted }
    }

    /// Keeps the cordon on a node that is doomed, whoever takes it off.
    pub fn with_cordon(self, doomed: bool) -> Self {
        Self { cordon: if doomed { Want::Present } else { self.cordon }, ..self }
    }

    /// Changes one part, and leaves the other marks as they are.
    pub fn only(self, part: Part) -> Self {
        self.leave(|other, _| other != part)
    }

    fn leave(mut self, as_is: impl Fn(Part, Want) -> bool) -> Self {
        let marks = [
            (Part::Cordon, &mut self.cordon),
            (Part::LoadBalancerLabel, &mut self.load_balancer_label),
            (Part::ScaleDownDisabled, &mut self.scale_down_disabled),
            (Part::Taints, &mut self.other_taints),
        ];
        for (part, want) in marks.into_iter().chain(self.taints.iter_mut().map(|(_, want)| (Part::Taints, want))) {
            if as_is(part, *want) {
                *want = Want::AsIs;
            }
        }
        self
    }

    /// Adds the cordon of a node that waits for its turn in a roll. While that is not known, a cordon stays as it is.
    pub fn with_early_cordon(self, wanted: Option<bool>) -> Self {
        match wanted {
            _ if self.cordon != Want::Lifted => self,
            Some(true) => Self { cordon: Want::Present, ..self },
            Some(false) => self,
            None => Self { cordon: Want::AsIs, ..self },
        }
    }

    /// The Node's taints as they should be, with `ours` brought up to date.
    fn reconcile_taints(&self, present: &[Taint], ours: &mut Vec<Taint>) -> Vec<Taint> {
        let same = |a: &Taint, b: &Taint| a.key == b.key && a.value == b.value && a.effect == b.effect;
        let wanted =
            |key: &str| self.other_taints == Want::AsIs || self.taints.iter().any(|(taint, _)| taint.key == key);
        // A kubelet can write its record but not its taints, so a record cannot claim just any taint.
        ours.retain(|taint| {
            taint.key.starts_with(NTH_TAINTS) || [OUT_OF_SERVICE_TAINT, SCALE_DOWN_TAINT].contains(&taint.key.as_str())
        });

        let mut taints = present.to_vec();
        taints.retain(|taint| wanted(&taint.key) || !ours.iter().any(|our| same(our, taint)));
        ours.retain(|our| taints.iter().any(|taint| same(our, taint)));
        for (taint, want) in &self.taints {
            if *want == Want::Present && !taints.iter().any(|other| other.key == taint.key) {
                taints.push(taint.clone());
                ours.push(taint.clone());
            }
        }
        taints
    }
}

fn taint(key: &str, value: String, effect: String) -> Taint {
    Taint { key: key.to_owned(), value, effect, time_added: None }
}

/// One write to a Node: the marks and the record together, so that they never disagree.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    /// The Node that it was worked out from. It must fail on any other version.
    pub base: Arc<Node>,
    /// Cordons or uncordons.
    pub unschedulable: Option<bool>,
    /// Replaces all taints.
    pub taints: Option<Vec<Taint>>,
    /// Adds or removes the load-balancer label.
    pub load_balancer_label: Option<bool>,
    /// Adds or removes the annotation for cluster-autoscaler.
    pub scale_down_disabled: Option<bool>,
    /// The new record; none removes it.
    pub record: Option<Record>,
}

impl Patch {
    /// The patch that gives `node` these marks and this record, unless it has them.
    pub(crate) fn towards(node: &Arc<Node>, marks: Marks, record: Record) -> Option<Self> {
        let mut record = record.succeeding(node.stored.record());
        // Which marks that reason needs is not known.
        let marks = marks.leave(|_, want| want == Want::Lifted && record.unknown_reason().is_some());
        let ours = &mut record.changes;
        ours.load_balancer_label &= node.load_balancer_label.as_deref() == Some(LOAD_BALANCER_LABEL_VALUE);
        let labelled = node.load_balancer_label.is_some();
        let patch = Self {
            base: Arc::clone(node),
            unschedulable: marks.cordon.reconcile(node.unschedulable, &mut ours.cordon),
            load_balancer_label: marks.load_balancer_label.reconcile(labelled, &mut ours.load_balancer_label),
            scale_down_disabled: marks
                .scale_down_disabled
                .reconcile(node.scale_down_disabled, &mut ours.scale_down_disabled),
            taints: Some(marks.reconcile_taints(&node.taints, &mut ours.taints)).filter(|all| *all != node.taints),
            record: match node.stored {
                Stored::Record(_) if !record.is_empty() => Some(record),
                // A Node that was never touched is not annotated just to say that something is over.
                _ => Some(record).filter(|record| record.keeps_cordoned() || record.any_at(Stage::Scheduled)),
            },
        };
        (patch.changes_marks() || patch.record.as_ref() != node.stored.record()).then_some(patch)
    }

    /// The patch that ends some of a Node's reasons and lifts the marks that no other needs, unless there is nothing
    /// to do.
    pub fn restoring(node: &Arc<Node>, now: Timestamp, ends: impl Fn(&Reason) -> bool) -> Option<Self> {
        let mut record = node.stored.record()?.clone();
        record.reasons.iter_mut().filter(|reason| ends(reason)).for_each(|reason| reason.enter(Stage::Ended, now));
        if !record.keeps_cordoned() {
            record.waiting_for = None;
            record.clear_progress();
        }
        // The controller's settings are not known here, so whatever a remaining reason may call for stays as it is.
        let marks = Marks::called_for(&record, &Config::default(), None).leave(|_, want| want == Want::Present);
        Self::towards(node, marks, record)
    }

    /// The patch that asks the controller to drain a Node, unless that names no instance. The request is a reason in the
    /// Node's own record, so it reaches no further than a record does.
    pub fn requesting_drain(node: &Arc<Node>, now: Timestamp) -> Option<Self> {
        let mut record = node.stored.record().cloned().or_else(|| node.instance().map(Record::new))?;
        let event = InstanceEvent { cause: Cause::DrainRequest, id: now.to_string(), sent: now, deadline: None };
        if let Some(earlier) = record.find_mut(&event) {
            earlier.event = event;
            earlier.restart(Stage::Open, now);
        } else {
            record.add(Reason::new(event, Mode::Queue, Stage::Open, now));
        }
        let (unschedulable, taints, load_balancer_label, scale_down_disabled) = Default::default();
        let (base, record) = (Arc::clone(node), Some(record));
        Some(Self { base, unschedulable, taints, load_balancer_label, scale_down_disabled, record })
    }

    /// Whether it changes more than the record.
    pub fn changes_marks(&self) -> bool {
        self.unschedulable.is_some()
            || self.taints.is_some()
            || self.load_balancer_label.is_some()
            || self.scale_down_disabled.is_some()
    }
}
