//! The scheduler's hard rules, as pods and volumes state them. Preferences never keep a pod from running.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{LabelSelector, Taint};

/// Labels, by key.
pub type Labels = BTreeMap<String, String>;

/// What a pod asks of a node, whatever else runs there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// Its node selector and its node affinity. All must match.
    pub selectors: Vec<NodeSelector>,
    /// Its tolerations.
    pub tolerations: Vec<Toleration>,
}

/// Selects the nodes that match any one of its terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms")]
    pub(crate) terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeTerm {
    pub match_expressions: Vec<NodeRequirement>,
    /// The only field is the node's name.
    pub match_fields: Vec<NodeRequirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct NodeRequirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

impl NodeSelector {
    /// Selects the nodes whose label has one of these values.
    pub fn label(key: String, values: Vec<String>) -> Self {
        let match_expressions = vec![NodeRequirement { key, operator: Operator::In, values }];
        Self { terms: vec![NodeTerm { match_expressions, match_fields: Vec::new() }] }
    }

    /// Whether it asks for a node by name. CSI drivers for local disks do so under keys of their own, such as
    /// `topology.topolvm.io/node` and `openebs.io/nodename`.
    pub fn names_node(&self) -> bool {
        let is_name = |key: &str| matches!(key.rsplit('/').next(), Some("hostname" | "node" | "nodename" | "nodeid"));
        let names = |it: &NodeRequirement| it.operator == Operator::In && it.values.len() == 1 && is_name(&it.key);
        matches!(&self.terms[..], [term] if term.match_expressions.iter().any(names))
    }
}

impl NodeRequirement {
    pub fn matches(&self, value: Option<&str>) -> bool {
        let listed = || self.values.iter().any(|listed| Some(listed.as_str()) == value);
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(std::cmp::Ordering::is_gt),
            Operator::Lt => order().is_some_and(std::cmp::Ordering::is_lt),
            Operator::Unknown => false,
        }
    }
}

/// Lets a pod onto nodes with a taint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn covers(&self, key: &str, value: &str, effect: &str) -> bool {
        let has_value = match self.operator.as_str() {
            "Exists" => true,
            "Equal" | "" => self.value == value,
            _ => false,
        };
        has_value && (self.key.is_empty() || self.key == key) && (self.effect.is_empty() || self.effect == effect)
    }
}

impl Placement {
    pub(crate) fn tolerates(&self, Taint { key, value, effect, .. }: &Taint) -> bool {
        effect == "PreferNoSchedule" || self.tolerations.iter().any(|it| it.covers(key, value, effect))
    }

    pub(crate) fn tolerates_cordon(&self) -> bool {
        self.tolerations.iter().any(|it| it.covers("node.kubernetes.io/unschedulable", "", "NoSchedule"))
    }
}

/// What selectors see of a pod.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// Its namespace.
    pub namespace: String,
    /// Its labels.
    pub labels: Labels,
}

/// Selects pods across namespaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSelector {
    /// Without one, it selects no pod.
    pub label_selector: Option<LabelSelector>,
    /// The namespaces that it looks in.
    pub namespaces: Vec<String>,
    /// Further namespaces.
    pub namespace_selector: Option<LabelSelector>,
}

impl PodSelector {
    pub(crate) fn matches(&self, pod: &Identity, namespace_labels: &Labels) -> bool {
        let in_scope = self.namespaces.contains(&pod.namespace)
            || self.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels));
        in_scope && self.label_selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

/// A term of pod affinity or anti-affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Term {
    /// The pods to be with, or away from.
    #[serde(flatten)]
    pub pods: PodSelector,
    /// The label whose values group nodes into domains.
    pub topology_key: String,
}

/// A topology spread constraint that says `DoNotSchedule`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The pods to count, and the domains to count them in.
    pub term: Term,
    /// How many more a domain may have than the emptiest.
    pub max_skew: usize,
    /// With fewer domains, the emptiest counts as having none.
    pub min_domains: usize,
    /// Only nodes that the pod selects count.
    pub honors_affinity: bool,
    /// Only nodes whose taints it tolerates count.
    pub honors_taints: bool,
}
