//! Following a case, to keep the report of its drain.

use std::{collections::HashSet, mem, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{DrainReport, DrainResult, Period, PodResult};
use crate::{
    Cause, Hook, Outcome, Pod, Record, Stage, TimeExt,
    case::{Case, Decision, DrainProgress, Effect, Report},
    excerpt,
};

/// The least time between two writes that say only that a drain goes on. It grows with the drain.
const REFRESH: Duration = Duration::from_secs(10);

/// Keeps the report of one case's current drain. It only reads the case.
#[derive(Debug, Default)]
pub struct Recorder {
    report: Option<DrainReport>,
    /// As of the last decision.
    stage: Option<&'static str>,
    waiting_for: Option<String>,
    decided: Timestamp,
    /// The pods for which a call was unanswered, and what it would make of them.
    asked: Vec<(Arc<Pod>, PodResult)>,
}

/// What a drain has newly cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Pods that went with the instance.
    pub pods_killed: usize,
    /// Whether a terminate hook has timed out.
    pub hook_timed_out: bool,
}

impl Losses {
    /// What `report` has lost beyond `known`.
    pub fn between(known: Self, report: &DrainReport) -> Self {
        Self {
            pods_killed: report.count(&PodResult::Killed).saturating_sub(known.pods_killed),
            hook_timed_out: report.hook_timed_out && !known.hook_timed_out,
        }
    }

    /// All that a report has.
    pub fn of(report: &DrainReport) -> Self {
        Self::between(Self::default(), report)
    }
}

impl Recorder {
    /// Catches up with a decision of the case's. `changed` gets each report that is worth writing again.
    pub fn follow(
        &mut self,
        case: &Case,
        decision: &Decision,
        now: Timestamp,
        mut changed: impl FnMut(&DrainReport, Losses),
    ) {
        let record = case.record();
        if self.report.as_ref().is_some_and(|report| Some(report.started) != record.marked) {
            self.pass_time(None, None, now);
            if let Some(mut report) = self.report.take().filter(|report| report.ended.is_none()) {
                report.updated = now;
                report.end(DrainResult::Restored, now);
                changed(&report, Losses::default());
            }
        }
        let is_open = record.any_at(Stage::Open);
        if self.report.is_none()
            && let Some((started, node)) = record.marked.zip(case.node()).filter(|_| is_open)
        {
            let report = self.report.insert(DrainReport::new(record.instance.clone(), node.name.clone(), started));
            // An earlier process has counted its pods, which stay bound to the dead Node.
            if has_ended_in_loss(record, started) {
                note_facts(report, case);
                report.end(DrainResult::Lost, now);
            }
        }
        let Some(report) = &mut self.report else { return };

        let (known, progress @ DrainProgress { status, .. }) = (Losses::of(report), case.drain_progress());
        let mut is_changed = note_reasons(report, record);
        // A later reason for a drained node is only listed, unless it finds pods at work.
        let finds_work = is_open && status.pods.iter().flatten().any(|pod| pod.deletion.is_none());
        if finds_work && report.result != DrainResult::Lost && report.ended.take().is_some() {
            (report.result, is_changed) = (DrainResult::Draining, true);
        }
        for effect in &decision.effects {
            is_changed |= matches!(effect, Effect::Report(news) if note_news(report, news, case, now));
        }
        let is_running = report.ended.is_none();
        if is_running {
            is_changed |= note_facts(report, case);
            is_changed |= note_pods(report, case, now);
            // A pod can be gone, and its drain over, before the call that removed it is answered.
            for (pod, result) in self.asked.drain(..).filter(|(pod, _)| !pod.pending) {
                let entry = report.pod(&pod.namespace, &pod.name);
                if entry.result == PodResult::Deleted {
                    (entry.result, is_changed) = (result, true);
                }
            }
            self.asked.extend(status.evicting.iter().map(|pod| (Arc::clone(pod), PodResult::Evicted)));
            self.asked.extend(status.stopping.iter().map(|pod| (Arc::clone(pod), PodResult::Stopped)));
            if !is_open {
                end(report, case, now);
            }
            // So that a report tells roughly how long its drain lasted, even if this process dies.
            is_changed |= now.elapsed_since(report.updated) >= REFRESH.max(now.elapsed_since(report.started) / 4);
            let waiting_for = record.waiting_for.as_ref().filter(|_| is_open);
            is_changed |= self.pass_time(is_open.then_some(progress.stage), waiting_for, now) || !is_open;
        }
        if let Some(report) = &mut self.report {
            let losses = Losses::between(known, report);
            if is_changed || losses != Losses::default() {
                report.updated = now;
                changed(report, losses);
            }
        }
    }

    /// Counts the time up to now towards the last stage and wait, and begins these. Returns whether they are others.
    fn pass_time(&mut self, stage: Option<&'static str>, waiting_for: Option<&String>, now: Timestamp) -> bool {
        let Some(report) = &mut self.report else { return false };
        let last = mem::replace(&mut self.decided, now).min(now);
        for (from, stage, waiting_for) in [(last, self.stage, self.waiting_for.as_ref()), (now, stage, waiting_for)] {
            if let Some(name) = stage {
                Period::extend(&mut report.stages, name, from, now);
            }
            if let Some(what) = waiting_for {
                Period::extend(&mut report.waits, &excerpt(what, 500), from, now);
            }
        }
        let is_changed = (self.stage, self.waiting_for.as_ref()) != (stage, waiting_for);
        if is_changed {
            (self.stage, self.waiting_for) = (stage, waiting_for.cloned());
        }
        is_changed
    }
}

fn has_ended_in_loss(record: &Record, started: Timestamp) -> bool {
    let has = |outcome| record.reported.contains(&outcome);
    has_run_its_course(record, started) && has(Outcome::Missed) && !(has(Outcome::Drained) || has(Outcome::Cordoned))
}

/// A reason that was settled earlier is an earlier drain's.
fn has_run_its_course(record: &Record, started: Timestamp) -> bool {
    record.at(Stage::Settled).any(|reason| reason.since >= started)
}

fn note_reasons(report: &mut DrainReport, record: &Record) -> bool {
    let listed = report.reasons.len();
    for reason in record.reasons.iter().filter(|reason| reason.keeps_cordoned()) {
        let cause = &reason.event.cause;
        // Every instance ends with a change of state, which explains nothing unless it comes first.
        let is_ending = matches!(cause, Cause::StateChange { .. }) && !report.reasons.is_empty();
        if is_ending || report.reasons.iter().any(|known| known == cause.name()) {
            continue;
        }
        // The instance's own group answers an interruption with a scale-in, and a retirement too.
        if report.reasons.is_empty() || cause.is_interruption() {
            cause.name().clone_into(&mut report.reason);
        }
        report.reasons.push(cause.name().to_owned());
        if let Some(retirement) = cause.retirement() {
            report.policy = Some(excerpt(&retirement.policy, 253));
            report.policy_reason = Some(format!("{:?}", retirement.why));
        }
    }
    report.reasons.len() > listed
}

fn note_facts(report: &mut DrainReport, case: &Case) -> bool {
    let record = case.record();
    // EC2 forgets some of this once the instance is terminated.
    if let Some(info) = case.info().filter(|_| report.instance_type.is_none()) {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        (report.group, report.zone) = (info.group.clone(), given(&info.zone));
        report.instance_type = given(&info.instance_type);
    }
    let binding = record.at(Stage::Open).filter(|reason| !reason.event.cause.is_planned());
    let missed = report.missed_deadline || record.reported.contains(&Outcome::Missed);
    // The deadline that was missed stays, although the instance's loss starts a hook with a later one.
    let deadlines = binding.filter_map(|reason| reason.event.deadline).chain(report.deadline.filter(|_| missed));
    let deadline = deadlines.min().or(report.deadline);
    let before = (report.deadline, report.missed_deadline);
    (report.deadline, report.missed_deadline) = (deadline, missed);
    before != (deadline, missed)
}

fn note_news(report: &mut DrainReport, news: &Report, case: &Case, now: Timestamp) -> bool {
    match news {
        Report::Evicted(pod) | Report::Stopped(pod) if pod.finished || pod.stays() => return false,
        Report::Evicted(_) | Report::Stopped(_) if report.result == DrainResult::Lost => return false,
        Report::Evicted(pod) => tell(report, pod, PodResult::Evicted, now),
        Report::Stopped(pod) => tell(report, pod, PodResult::Stopped, now),
        Report::HookAnswered { hook, in_time: false } => report.hook_timed_out |= has_timed_out(hook, case, now),
        _ => return false,
    }
    true
}

/// The answer to a call may come before or after the watch shows its effect.
fn tell(report: &mut DrainReport, pod: &Pod, result: PodResult, now: Timestamp) {
    let entry = report.pod(&pod.namespace, &pod.name);
    if entry.result == PodResult::Running && !pod.pending {
        entry.stopping_until = Some(now.plus(pod.grace));
    }
    if matches!(entry.result, PodResult::Running | PodResult::Deleted) {
        entry.result = result;
    }
}

/// A hook that still had time was completed by someone else, or by this controller before a restart.
fn has_timed_out(hook: &Hook, case: &Case, now: Timestamp) -> bool {
    case.record().reasons.iter().any(|reason| {
        reason.event.cause.terminate_hook().is_some_and(|it| (&it.group, &it.name) == (&hook.group, &hook.name))
            && (case.is_lost() || reason.event.deadline.is_none_or(|deadline| deadline <= now))
    })
}

/// Returns whether a pod is new, or newly held.
fn note_pods(report: &mut DrainReport, case: &Case, now: Timestamp) -> bool {
    let (status, listed, mut is_changed) = (&case.drain_progress().status, report.pods.len(), false);
    // One that has not started has nothing to lose, and may have been bound to a node that was dead already.
    for pod in status.pods.iter().flatten().filter(|pod| !pod.pending) {
        let entry = report.pod(&pod.namespace, &pod.name);
        match pod.deletion {
            _ if entry.result == PodResult::Killed => {}
            Some(_) => {
                entry.leave();
                entry.stopping_until = pod.deletion;
            }
            // The watch has yet to show its eviction.
            None if entry.stopping_until.is_some() && !case.is_lost() => {}
            // Also if a stale view left it out, or a webhook granted its eviction and did nothing.
            None => (entry.result, entry.stopping_until) = (PodResult::Running, None),
        }
    }
    for (pod, what) in
        status.blocked.iter().filter_map(|(pod, what)| Some((pod.as_ref().filter(|it| !it.pending)?, what)))
    {
        let why = Some(excerpt(what.strip_prefix(&format!("pod {pod}: ")).unwrap_or(what), 200));
        let entry = report.pod(&pod.namespace, &pod.name);
        if entry.result == PodResult::Running && entry.held_by != why {
            (entry.held_by, is_changed) = (why, true);
        }
    }
    if case.is_lost() {
        // Whatever removes a pod now finds it dead.
        report.lose_pods(now);
    } else if let Some(pods) = &status.pods {
        report.saw_pods |= case.node().is_some_and(|node| node.is_ready());
        leave_absent(report, pods);
    }
    is_changed || report.pods.len() > listed
}

fn leave_absent(report: &mut DrainReport, pods: &[Arc<Pod>]) {
    let present: HashSet<_> = pods.iter().map(|pod| (pod.namespace.as_str(), pod.name.as_str())).collect();
    for entry in &mut report.pods {
        if !present.contains(&(entry.namespace.as_str(), entry.name.as_str())) {
            entry.leave();
        }
    }
}

fn end(report: &mut DrainReport, case: &Case, now: Timestamp) {
    let record = case.record();
    let result = if record.reported.contains(&Outcome::Drained) {
        DrainResult::Drained
    } else if record.reported.contains(&Outcome::Cordoned) {
        DrainResult::Cordoned
    } else if !case.is_lost() && !has_run_its_course(record, report.started) {
        // A retirement that is paused or called off stops a decision before its mark is lifted.
        DrainResult::Restored
    } else {
        // The instance is off, or its policy has it terminated with the drain unfinished.
        report.lose_pods(now);
        if report.saw_pods { DrainResult::Drained } else { DrainResult::Lost }
    };
    report.end(result, now);
}
