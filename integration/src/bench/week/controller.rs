//! Runs the real planner, and carries out what it decides as a case would.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use vacate_core::{
    CallResult, Catalog, CatalogEntry, CatalogKey, InstanceId, Phase, StartupTaints,
    planner::{ConsolidationResult, Limits, Plan, PlanInput, consolidate, plan},
    policy::{Directive, Policy},
};

use super::{
    cluster::{Cluster, HOUR, Removal, Seconds},
    groups::{GROUPS, ZONES},
    tally::Tally,
    view::{self, POLICY, PodTemplates},
    world::{App, Period},
};

/// The most passes in a step. A real answer takes milliseconds, and calls for a pass at once.
const PASSES: usize = 4;

pub struct Controller {
    policy: Policy,
    templates: PodTemplates,
    /// Each entry with the time of its look-up.
    entries: BTreeMap<CatalogKey, (Seconds, CatalogEntry)>,
    catalog: Catalog,
    launched: HashMap<String, CallResult<InstanceId>>,
    occupancy: ConsolidationResult,
}

impl Controller {
    pub fn new(scale_down: &Value, apps: &[App]) -> Result<Self> {
        let spec = json!({"groups": {"names": GROUPS.map(|group| group.name)}, "scaleDown": scale_down});
        let policy = Policy::read(&json!({"metadata": {"name": POLICY}, "spec": spec}));
        policy.spec.as_ref().map_err(|why| anyhow!("the policy is invalid: {why}"))?;
        let (entries, catalog, launched, occupancy) = Default::default();
        Ok(Self { policy, templates: PodTemplates::new(apps)?, entries, catalog, launched, occupancy })
    }

    pub fn step(&mut self, cluster: &mut Cluster<'_>, period: &Period, tally: &mut Tally) -> Result<()> {
        let mut answered = None;
        for _ in 0..PASSES {
            let plan = self.pass(cluster);
            self.look_up(&plan, period, cluster.now);
            self.launch(&plan, cluster, tally)?;
            tally.planned(&plan);
            retire(&plan, cluster, tally);
            let Some(request) = plan.inquiry.filter(|it| answered.as_ref() != Some(it)) else { break };
            let snapshot = self.templates.snapshot(cluster);
            self.occupancy = consolidate(&snapshot, &[], &request, &self.occupancy, view::time(cluster.now));
            answered = Some(request);
        }
        Ok(())
    }

    fn pass(&mut self, cluster: &Cluster<'_>) -> Plan {
        let groups = view::groups(cluster);
        let nodes: Vec<_> = groups.iter().flat_map(|it| &it.members).filter_map(|it| it.node.clone()).collect();
        let mut plan = plan(&PlanInput {
            policies: std::slice::from_ref(&self.policy),
            groups: &groups,
            nodes: &nodes,
            startup_taints: &StartupTaints::default(),
            stale: None,
            checks: &HashMap::new(),
            occupancy: &self.occupancy,
            catalog: &self.catalog,
            room: None,
            launched: &self.launched,
            gates_passed: &HashSet::new(),
            gate_failures: &HashMap::new(),
            limits: Limits::default(),
            now: view::time(cluster.now),
        });
        self.policy.status.clone_from(&plan.statuses[POLICY]);
        plan.inquiry.iter_mut().for_each(|request| request.add_leaving(&nodes));
        plan
    }

    /// Only spot prices change, and those are asked for again after an hour.
    fn look_up(&mut self, plan: &Plan, period: &Period, now: Seconds) {
        let due = plan.catalog.0.iter().filter(|key| self.entries.get(key).is_none_or(|(time, _)| time + HOUR <= now));
        let answers: Vec<_> = due.filter_map(|key| Some((key.clone(), (now, view::look_up(key, period)?)))).collect();
        if !answers.is_empty() {
            self.entries.extend(answers);
            self.catalog = self.entries.iter().map(|(key, (_, entry))| (key.clone(), entry.clone())).collect();
        }
    }

    fn launch(&mut self, plan: &Plan, cluster: &mut Cluster<'_>, tally: &mut Tally) -> Result<()> {
        for launch in &plan.launches {
            let group = GROUPS.iter().position(|group| group.name == launch.request.group);
            let zone = ZONES.iter().position(|zone| *zone == launch.request.zone);
            let (group, zone) = group.zip(zone).context("a launch names an unknown group or zone")?;
            let node = cluster.launch(group, zone);
            self.launched.insert(launch.token.clone(), Ok(cluster.instances[&node].id.clone()));
            tally.move_began(node, &launch.progress.remaining, cluster);
        }
        Ok(())
    }
}

/// Takes each removal one phase further. Evicted pods take a step to stop.
fn retire(plan: &Plan, cluster: &mut Cluster<'_>, tally: &mut Tally) {
    let (now, mut drained) = (cluster.now, Vec::new());
    for (node, instance) in cluster.instances.iter_mut().filter(|(_, it)| it.terminated.is_none()) {
        let Some(Directive::Proceed(spec)) = plan.directives.get(&instance.id) else {
            instance.removal = None;
            continue;
        };
        let tainted = Removal { why: spec.why, admitted: now, phase: Phase::Settling, since: now };
        let removal = instance.removal.get_or_insert(tainted);
        match removal.phase {
            Phase::Settling if spec.confirmed => {
                (removal.phase, removal.since) = (Phase::Draining, now);
                drained.push(*node);
            }
            Phase::Draining if removal.since < now => {
                (removal.phase, removal.since, instance.terminated) = (Phase::Terminating, now, Some(now));
            }
            _ => {}
        }
    }
    for node in drained {
        let successors = cluster.evict(node);
        tally.drained(node, &successors, cluster);
    }
}
