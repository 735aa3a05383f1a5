//! A cluster in the making.

use std::{sync::Arc, time::Duration};

use serde_json::{from_value, json};
use vacate_core::risks::{Assessment, BudgetStatus, ClusterState, PodDetails, Scope, Workload, assess};
use vacate_scheduling::{DisruptionBudget, Identity, Needs, NodeInfo, PodInfo, Progress, Role, Term};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Default)]
pub struct Cluster(pub ClusterState);

/// What a test may change about a workload's pods.
pub struct Template {
    pub info: PodInfo,
    pub needs: Needs,
    pub details: PodDetails,
}

impl Cluster {
    /// Nodes with so many CPUs, each in the zone that the first letter of its name gives.
    pub fn of(nodes: &[(&str, u64)]) -> Self {
        let mut cluster = Self::default();
        for &(name, cpus) in nodes {
            let node = NodeInfo {
                labels: vec![(HOST.into(), name.into()), (ZONE.into(), name[..1].into())],
                allocatable: vec![("cpu".into(), cpus), ("pods".into(), 110)],
                takes_pods: true,
                ..NodeInfo::default()
            };
            Arc::make_mut(&mut cluster.0.snapshot.nodes).insert(name.into(), Arc::new(node));
        }
        cluster
    }

    pub fn label(mut self, node: &str, key: &str, value: &str) -> Self {
        let node = Arc::make_mut(&mut self.0.snapshot.nodes).get_mut(node).unwrap();
        Arc::make_mut(node).labels.push((key.into(), value.into()));
        self
    }

    /// A Deployment with a Ready pod of one CPU on each of these nodes.
    pub fn app(self, name: &str, nodes: &[&str]) -> Self {
        self.app_with(name, nodes, |_| {})
    }

    pub fn app_with(mut self, name: &str, nodes: &[&str], edit: impl FnOnce(&mut Template)) -> Self {
        let workload = Workload { namespace: "shop".into(), kind: "Deployment".into(), name: name.into() };
        let mut template = Template {
            info: PodInfo {
                identity: Arc::new(Identity { namespace: "shop".into(), labels: [("app".into(), name.into())].into() }),
                needs: Arc::default(),
                claims: Box::default(),
                role: Role::Replica,
                progress: Progress::Ready,
                deletion: None,
                protection: None,
                priority: 0,
                deletion_cost: 0,
            },
            needs: Needs { requests: vec![("cpu".into(), 1), ("pods".into(), 1)], ..Needs::default() },
            details: PodDetails { workload, grace: Duration::from_secs(30), ..PodDetails::default() },
        };
        edit(&mut template);
        let info = PodInfo { needs: Arc::new(template.needs), ..template.info };
        for node in nodes {
            let key = format!("shop/{name}-{}", self.0.pods.len());
            let pods = Arc::make_mut(&mut self.0.snapshot.pods).entry((*node).into()).or_default();
            Arc::make_mut(pods).insert(key.as_str().into(), info.clone());
            self.0.pods.insert(key, template.details.clone());
        }
        self
    }

    /// A budget for these apps, of whose pods so many are Ready and so many must be.
    pub fn budget(mut self, name: &str, apps: &[&str], healthy: usize, desired: usize) -> Self {
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
        self.0.budgets.push(DisruptionBudget {
            namespace: "shop".into(),
            name: name.into(),
            selector: from_value(selector).unwrap(),
            allows: healthy > desired,
            allows_unready: desired > 0 && healthy >= desired,
        });
        let (allowed, expected) = (healthy.saturating_sub(desired), healthy);
        let status = BudgetStatus { allowed, healthy, desired, expected, is_stale: false };
        self.0.budget_statuses.insert(format!("shop/{name}"), status);
        self
    }

    pub fn surging(mut self, name: &str) -> Self {
        self.0.surging.insert(format!("shop/{name}"));
        self
    }

    pub fn assess(&self, scope: Scope<'_>) -> Assessment {
        assess(&self.0, scope).unwrap()
    }

    /// Checks each risk's workload, kind and severity, if zone `a` goes. A `?` marks one that is not certain.
    #[track_caller]
    pub fn finds(&self, expected: &[&str]) {
        let risks = self.assess(Scope::Zone("a")).risks;
        let found = risks.iter().map(|it| {
            let name = it.workload.split_once('/').unwrap().1;
            format!("{name} {} {}{}", it.kind, it.severity, if it.certain { "" } else { "?" })
        });
        assert_eq!(found.collect::<Vec<_>>(), expected, "{risks:#?}");
    }
}

impl Template {
    pub fn cpus(&mut self, cpus: u64) {
        self.needs.requests[0].1 = cpus;
    }

    pub fn owner(&mut self, kind: &str, role: Role) {
        (self.details.workload.kind, self.info.role) = (kind.into(), role);
    }
}

pub fn term(app: &str, key: &str) -> Term {
    let selector = json!({"matchLabels": {"app": app}});
    from_value(json!({"labelSelector": selector, "namespaces": ["shop"], "topologyKey": key})).unwrap()
}
