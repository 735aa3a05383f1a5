//! The stored reports, and whether they say what really became of the pods.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use vacate_core::{
    TimeExt,
    history::{DrainReport, PodResult},
};

use super::{
    World,
    pods::CONTROLLER_POD,
    rules::{Rule, STALE},
};

#[derive(Default)]
pub struct History {
    /// By name, with the start of the process that first wrote each.
    reports: BTreeMap<String, (String, Timestamp)>,
    /// The pods that were there when the instance went off, or that a watch could still show then.
    present: BTreeSet<String>,
    /// Those that had not been told to stop, each with the time of the loss.
    untold: BTreeMap<String, Timestamp>,
}

impl World {
    pub fn store_report(&mut self, report: &DrainReport) {
        let process = self.process().started;
        let stored = self.model.history.reports.remove(&report.name());
        let first_writer = stored.as_ref().map_or(process, |(_, writer)| *writer);
        if first_writer != process {
            self.reach("a report was written by several processes");
        }
        let merged = report.succeeding(stored.map(|(text, _)| serde_json::from_str(&text).unwrap()));
        let text = serde_json::to_string(&merged).unwrap();
        self.note(format_args!("the report is {text}"));
        self.model.history.reports.insert(report.name(), (text, first_writer));
    }

    pub fn note_pods_at_loss(&mut self) {
        let (history, cluster) = (&mut self.model.history, &self.model.cluster);
        let lately = cluster.history.iter().filter(|(at, ..)| at.plus(STALE) > self.now).map(|(_, pod, _)| pod);
        history.present.extend(cluster.pods.values().chain(lately).map(|pod| pod.name.clone()));
        let untold = cluster.pods.values().filter(|pod| pod.deletion.is_none());
        history.untold.extend(untold.map(|pod| (pod.name.clone(), self.now)));
    }

    pub fn check_history(&mut self) {
        let History { reports, present, untold } = std::mem::take(&mut self.model.history);
        for (text, _) in reports.values() {
            let report: DrainReport = serde_json::from_str(text).unwrap();
            for pod in report.pods.iter().filter(|pod| pod.name != CONTROLLER_POD) {
                let is_killed = pod.result == PodResult::Killed;
                if is_killed {
                    self.reach("a report has a killed pod");
                }
                let name = &pod.name;
                let may_be_killed = present.contains(name) || report.presumed;
                self.require(Rule::History, !is_killed || may_be_killed, &format!("{name} was not killed"));
                // Nothing tells a later process that the instance was off for a while.
                let is_lost_meanwhile = |lost: &Timestamp| report.started <= *lost && report.ended >= Some(*lost);
                let was_killed =
                    untold.get(name).is_some_and(is_lost_meanwhile) && self.model.cloud.restarted.is_none();
                self.require(Rule::History, is_killed || !was_killed, &format!("{name} was killed"));
            }
        }
    }
}
