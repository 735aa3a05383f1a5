//! The rules on when pods are evicted.

use std::time::Duration;

use jiff::Timestamp;
use vacate_core::{Cache, Pod, TimeExt};

use super::{
    Feature, NEWS, Rule,
    room::{all_fit, places},
};
use crate::{
    capacity::{
        World,
        nodes::Instance,
        pods::Replica,
        scenario::{AFTER, GRACE, WARNING},
    },
    harness::secs,
};

/// For a case to act on what it knows.
const REACTION: Duration = Duration::from_millis(100);
/// For it to learn that a pod has a place.
const PROMPT: Duration = secs(3);
/// `fallback.after`, for a policy that has no fallback.
const DEFAULT_AFTER: Duration = secs(45);

/// What the current drain of a pod's node has done about it.
#[derive(Default)]
pub struct DrainProgress {
    shown: Option<Timestamp>,
    asked: bool,
    /// Since when it has been held although it has a place.
    placed: Option<Timestamp>,
    /// The same, although nothing is coming.
    hopeless: Option<Timestamp>,
}

fn last_call(machine: &Instance) -> Option<Timestamp> {
    machine.warned.map(|warned| warned.plus(WARNING).minus(GRACE + secs(5)))
}

impl World {
    pub fn pods_shown(&mut self, pods: &[Pod]) {
        // A drain evicts nothing until it knows of the cordon.
        let nodes = self.process().index.nodes();
        for pod in pods.iter().filter(|pod| nodes.iter().any(|node| node.name == pod.node && node.unschedulable)) {
            self.model.pods.get_mut(&pod.uid).map(|pod| pod.drain.shown.get_or_insert(self.now));
        }
    }

    pub fn drains_ended(&mut self, is_of: impl Fn(usize) -> bool) {
        let pods = self.model.pods.values_mut().filter(|pod| pod.node.is_some_and(&is_of));
        pods.for_each(|pod| pod.drain = DrainProgress::default());
    }

    pub fn eviction_asked(&mut self, uid: &str) {
        let Some(pod) = self.model.pods.get(uid) else { return };
        if self.is_held(pod) && pod.drain.shown.is_some_and(|shown| shown.plus(PROMPT) < self.now) {
            let machine = &self.model.machines[pod.node.unwrap()];
            let end = machine.cordoned.zip(self.model.scenario.wait_for_room).map(|(since, limit)| since.plus(limit));
            self.reach(match places(pod, &self.model.rooms(self.model.those(Instance::takes_pods))) {
                1.. => "a pod was held until it had a place",
                0 if last_call(machine).is_some_and(|time| time <= self.now) => "a pod was held until its last call",
                0 if end.is_some_and(|end| end <= self.now.plus(secs(1))) => "a pod was held for all of waitForRoom",
                0 => "a hold was given up",
            });
        }
        self.model.pods.get_mut(uid).unwrap().drain.asked = true;
    }

    /// Whether a drain knows of the pod, and has not asked for its eviction.
    pub(super) fn is_held(&self, pod: &Replica) -> bool {
        let is_drained = |at: usize| self.model.machines[at].cordoned.is_some() && self.model.machines[at].is_ready();
        pod.drain.shown.is_some() && !pod.drain.asked && pod.deletion.is_none() && pod.node.is_some_and(is_drained)
    }

    pub fn check_holds(&mut self) {
        let held = self.model.pods.iter().filter(|(_, pod)| self.is_held(pod));
        for uid in held.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            let (pod, now) = (&self.model.pods[&uid], self.now);
            let (machine, shown) = (&self.model.machines[pod.node.unwrap()], pod.drain.shown.unwrap());
            let is_past = |time: Option<Timestamp>| time.is_some_and(|time| time.max(shown).plus(REACTION) < now);
            let limit = self.model.scenario.wait_for_room.unwrap_or_default();
            // A new process knows neither the policy nor the cluster's pods at first.
            let started = self.process.as_ref().unwrap().started;
            let is_resuming = machine.cordoned < Some(started) && now <= shown.plus(NEWS + REACTION);
            let (has_place, is_hopeless) =
                (!is_resuming && self.has_place(pod), !self.may_be_coming(pod) && self.sees_clearly());

            let overdue = [
                (Rule::LastCall, is_past(last_call(machine))),
                (
                    Rule::OptIn,
                    !is_resuming && is_past(Some(self.last_enabled(Feature::WaitForRoom).plus(NEWS + PROMPT))),
                ),
                (Rule::WaitForRoom, !is_resuming && is_past(machine.cordoned.map(|since| since.plus(limit)))),
                (Rule::GoWithPlace, has_place && is_past(pod.drain.placed.map(|since| since.plus(PROMPT)))),
                (Rule::GoWithNothingComing, is_hopeless && is_past(pod.drain.hopeless.map(|since| since.plus(NEWS)))),
            ];
            for (rule, is_overdue) in overdue {
                self.require(rule, !is_overdue, &format!("{uid} is still held"));
            }
            let drain = &mut self.model.pods.get_mut(&uid).unwrap().drain;
            drain.placed = has_place.then(|| drain.placed.unwrap_or(now));
            drain.hopeless = is_hopeless.then(|| drain.hopeless.unwrap_or(now));
        }
    }

    /// Whether nothing keeps the controller from knowing how things stand.
    fn sees_clearly(&self) -> bool {
        let has_faults = !self.is_calm() && (self.luck.fault_percent > 0 || self.luck.outage.is_some());
        let troubles = &self.model.troubles;
        !has_faults && !self.is_news(self.model.evidence.disturbed.max(troubles.throttled).max(troubles.statuses_fail))
    }

    /// Whether it can go without taking the place of a pod that has gone, or been asked to.
    fn has_place(&self, pod: &Replica) -> bool {
        let rooms = self.model.rooms(self.model.those(Instance::takes_pods));
        let moving = self.model.pods.values().filter(|it| it.needs_node() || (it.drain.asked && it.deletion.is_none()));
        let pods: Vec<_> = moving.filter(|it| it.node.is_some() || places(it, &rooms) > 0).chain([pod]).collect();
        self.sees_clearly() && all_fit(&pods, &rooms)
    }

    /// Whether an instance that suits it is starting, or there are grounds to expect one.
    fn may_be_coming(&self, pod: &Replica) -> bool {
        let falls_back = self.is_news(self.last_acted(Feature::Fallback));
        let after = if self.mode_with(Feature::Fallback).is_some() { AFTER } else { DEFAULT_AFTER };
        let groups = || self.model.scenario.groups.iter().enumerate();
        let suits = |group: usize| self.model.scenario.groups[group].zones.iter().any(|zone| pod.suits(zone));
        let has_fallback = falls_back
            && self.fallback_nodes() < self.model.scenario.max_nodes.unwrap_or_default()
            && groups().any(|(at, it)| !it.spot && suits(at) && self.model.groups[at].desired < it.max);
        let is_expected = |(group, since): (&usize, &Timestamp)| {
            has_fallback || (suits(*group) && self.now < (*since).max(self.model.evidence.disturbed).plus(after))
        };
        // A Node that has just become Ready may have yet to register its storage drivers.
        let is_new = |it: &Instance| it.is_starting(self.now) || it.came_up.is_some_and(|time| self.is_news(time));
        self.model.evidence.short_since.iter().any(is_expected)
            || self.model.machines.iter().any(|it| is_new(it) && pod.suits(it.zone))
    }

    pub fn note_eviction(&mut self, at: usize, uid: &str) {
        let is_last_call = last_call(&self.model.machines[at]).is_some_and(|time| time <= self.now);
        self.model.evidence.volume_zones.extend(self.model.pods[uid].workload.zone);
        self.model.evidence.was_late |= is_last_call && self.may_be_coming(&self.model.pods[uid]);
    }

    pub fn check_refusal(&mut self, uid: &str) {
        let is_judged = self.model.scenario.calm && !self.model.evidence.was_late;
        let Some((from, time)) = self.model.pods[uid].evicted.filter(|_| is_judged) else { return };
        // Its place may have been on a node whose warning the controller had not seen.
        let warned = self.model.those(|it| it.warned.is_some_and(|warned| time < warned.plus(secs(1))));
        // Or smaller pods have left its room in pieces, which is the scheduler's choice.
        let (pod, rooms) = (&self.model.pods[uid], self.model.rooms(self.model.those(Instance::takes_pods)));
        let free: u64 = rooms.iter().filter(|(zone, _)| pod.suits(zone)).map(|(_, free)| free).sum();
        // Or pods with volumes in different zones were taken for rivals, and one without a volume went first.
        let had_rival = pod.workload.zone.is_some() && self.model.evidence.volume_zones.len() > 1;
        let is_excused = warned.iter().any(|at| *at != from) || free >= pod.workload.cpu || had_rival;
        self.require(Rule::NoEvictionToNowhere, is_excused, &format!("{uid} has no place"));
    }
}
