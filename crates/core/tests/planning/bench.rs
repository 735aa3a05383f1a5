//! Policies and groups that hold still between passes, unless a test moves them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_core::{
    CallResult, Catalog, Group, InstanceId, InstanceInfo, Launch, Lifecycle, Member, Node, NodeCondition, NodeDetails,
    Readiness, StartupTaints, Stored, TimeExt,
    planner::{Check, ConsolidationResult, Limits, Plan, PlanInput, Saving, plan},
    policy::{Directive, Policy, PolicyStatus},
};

/// A Tuesday.
const START: &str = "2030-01-15T10:00:00Z";

#[derive(Default)]
pub struct Bench {
    pub policies: Vec<Policy>,
    pub groups: Vec<Group>,
    /// Those that are in none of the groups.
    pub other_nodes: Vec<Arc<Node>>,
    pub limits: Limits,
    pub stale: Option<&'static str>,
    /// The nodes whose pods a budget holds.
    pub blocked: Vec<&'static str>,
    pub gates_passed: HashSet<InstanceId>,
    pub now: Timestamp,
    pub catalog: Catalog,
    pub occupancy: ConsolidationResult,
    /// By token, those of `LaunchInstances`.
    pub answers: HashMap<String, CallResult<InstanceId>>,
    pub savings: Vec<Saving>,
    checks: HashMap<InstanceId, Check>,
    launched: usize,
}

pub fn template(version: u64) -> Launch {
    Launch::Template { id: "lt".into(), version: Some(version) }
}

impl Bench {
    /// One policy for group `a`, whose nodes `a0`, `a1` and so on are a day old and have drifted.
    pub fn new(size: usize, spec: Value) -> Self {
        let mut bench = Self { now: START.parse().unwrap(), ..Self::default() };
        bench.add_group("a", size);
        bench.add_policy("first", spec);
        bench
    }

    pub fn add_policy(&mut self, name: &str, mut spec: Value) {
        spec.as_object_mut().unwrap().entry("groups").or_insert(json!({"names": ["a"]}));
        self.policies
            .push(Policy::read(&json!({"metadata": {"name": name, "creationTimestamp": self.now}, "spec": spec})));
    }

    /// Changes the first policy's spec.
    pub fn edit(&mut self, spec: Value) {
        self.add_policy("", spec);
        let Policy { spec, handling, .. } = self.policies.pop().unwrap();
        (self.policies[0].spec, self.policies[0].handling) = (spec, handling);
    }

    /// Gives the first policy these annotations, in place of any others.
    pub fn annotate(&mut self, annotations: &Value) {
        let Policy { paused_until, requests, .. } = Policy::read(&json!({"metadata": {"annotations": annotations}}));
        (self.policies[0].paused_until, self.policies[0].requests) = (paused_until, requests);
    }

    pub fn pause(&mut self, until: &str) {
        self.annotate(&json!({"vacate.dev/paused-until": until}));
    }

    pub fn resume(&mut self) {
        self.annotate(&json!({}));
    }

    pub fn add_group(&mut self, name: &str, size: usize) {
        let now = self.now;
        self.now = now.minus(Duration::from_hours(24));
        let members = (0..size).map(|at| self.new_member(&format!("{name}{at}"), 1)).collect();
        self.now = now;
        let launch = Some(template(2));
        self.groups.push(Group { name: name.into(), desired: size, launch, members, ..Group::default() });
    }

    pub fn new_member(&mut self, name: &str, version: u64) -> Member {
        self.launched += 1;
        let instance = InstanceId::parse(&format!("i-{:08}", self.launched)).unwrap();
        let node = Node { name: name.into(), created: self.now, readiness: Readiness::Ready, ..Node::default() };
        Member {
            instance,
            lifecycle: Lifecycle::InService,
            zone: String::new(),
            instance_type: String::new(),
            weight: 1,
            protected: false,
            launch: Some(template(version)),
            arrived: None,
            node_lost: None,
            node: Some(Arc::new(Node { details: Some(Arc::default()), ..node })),
            facts: Some(Arc::new(InstanceInfo { managed: true, launched: Some(self.now), ..InstanceInfo::default() })),
        }
    }

    /// Adds a Ready, up-to-date node to the first group.
    pub fn launch(&mut self, name: &str) {
        let member = self.new_member(name, 2);
        self.groups[0].members.push(member);
    }

    /// Terminates a node, and launches another.
    pub fn replace(&mut self, old: &str, new: &str) {
        self.member(old).lifecycle = Lifecycle::Out;
        self.launch(new);
    }

    pub fn member(&mut self, name: &str) -> &mut Member {
        let mut members = self.groups.iter_mut().flat_map(|group| &mut group.members);
        members.find(|member| member.node.as_ref().is_some_and(|node| node.name == name)).unwrap()
    }

    pub fn id(&mut self, name: &str) -> InstanceId {
        self.member(name).instance.clone()
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(self.member(name).node.as_mut().unwrap())
    }

    pub fn details(&mut self, name: &str) -> &mut NodeDetails {
        Arc::make_mut(self.node(name).details.as_mut().unwrap())
    }

    pub fn fail(&mut self, name: &str) {
        let condition = NodeCondition { r#type: "Ready".into(), status: "Unknown".into(), since: Some(self.now) };
        self.details(name).conditions = vec![condition];
        self.node(name).readiness = Readiness::Unreachable;
    }

    /// Gives a Node a record with this one reason.
    pub fn record(&mut self, name: &str, stage: &str, mut reason: Value) {
        for (field, value) in [("id", "id"), ("stage", stage), ("sent", START), ("since", &self.now.to_string())] {
            reason.as_object_mut().unwrap().entry(field).or_insert(json!(value));
        }
        let record = json!({"version": 1, "instance": self.id(name), "reasons": [reason]});
        self.node(name).stored = Stored::read(Some(record.to_string()), "");
        assert!(self.node(name).stored.record().is_some());
    }

    pub fn record_phase(&mut self, name: &str, phase: &str) {
        let reason =
            json!({"kind": "retirement", "policy": "first", "reason": "Drifted", "phase": phase, "launchFirst": true});
        self.record(name, "scheduled", reason);
    }

    pub fn wait(&mut self, minutes: u64) -> Plan {
        self.now = self.now.plus(Duration::from_mins(minutes));
        self.settle()
    }

    /// Plans until no more pods need a look.
    pub fn settle(&mut self) -> Plan {
        (0..10).map(|_| self.pass()).find(|plan| plan.to_check.is_empty()).expect("the checks never end")
    }

    pub fn pass(&mut self) -> Plan {
        let Self { policies, groups, checks, occupancy, gates_passed, .. } = &*self;
        let (stale, limits, now) = (self.stale, self.limits, self.now);
        let members = groups.iter().flat_map(|group| &group.members);
        let nodes =
            &members.filter_map(|member| member.node.clone()).chain(self.other_nodes.clone()).collect::<Vec<_>>();
        let (startup_taints, gate_failures) = (&StartupTaints(vec!["cold".into()]), &HashMap::new());
        let plan = plan(&PlanInput {
            room: None,
            catalog: &self.catalog,
            launched: &self.answers,
            policies,
            groups,
            nodes,
            startup_taints,
            stale,
            checks,
            occupancy,
            gates_passed,
            gate_failures,
            limits,
            now,
        });
        self.savings.extend(plan.savings.iter().map(|(_, saving)| saving.clone()));
        for policy in &mut self.policies {
            policy.status = plan.statuses[&policy.name].clone();
        }
        for (instance, node) in &plan.to_check {
            let obstacle = self.blocked.contains(&node.name.as_str()).then(|| "a budget holds a pod".to_owned());
            self.checks.insert(instance.clone(), Check { time: now, obstacle, failed: false });
        }
        plan
    }

    /// The first policy's.
    pub fn status(&self) -> &PolicyStatus {
        &self.policies[0].status
    }

    /// The nodes that any policy is retiring, in order of name.
    pub fn retiring(&self) -> Vec<&str> {
        let entries = self.policies.iter().flat_map(|policy| &policy.status.in_progress);
        let mut names: Vec<_> = entries.map(|entry| entry.node.as_deref().unwrap_or("no Node")).collect();
        names.sort_unstable();
        names
    }

    /// What the first policy says is going on.
    pub fn progress(&self) -> String {
        let condition = self.status().condition("Progressing").unwrap();
        format!("{}: {}", condition.reason, condition.message)
    }

    pub fn holds(&self, condition: &str) -> bool {
        self.status().condition(condition).unwrap().is_true()
    }
}

/// How many nodes a plan cordons ahead of their turn.
pub fn queued(plan: &Plan) -> usize {
    plan.directives.values().filter(|directive| **directive == Directive::Queue).count()
}

/// A spec that replaces drifted nodes, so many at once, on these further terms.
pub fn rolling(budget: usize, mut terms: Value) -> Value {
    terms["onDrift"] = json!(true);
    json!({"budgets": [{"nodes": budget}], "replacement": terms})
}
