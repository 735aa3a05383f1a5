//! What the rules find.

use serde::Serialize;

/// The answer for one [`Scope`](super::Scope).
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    /// Those of one workload are together, and the worst workload is first.
    pub risks: Vec<Risk>,
    /// The workloads of which nobody can tell whether their replacements have a place.
    pub unjudged: Vec<Unjudged>,
    /// What was not checked at all.
    pub unchecked: Vec<String>,
    /// How many nodes were considered as lost.
    pub node_count: usize,
}

/// Something that would happen to a workload.
#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    /// The workload's namespace.
    pub namespace: String,
    /// As `Kind/name`.
    pub workload: String,
    /// The rule that found it.
    pub kind: RiskKind,
    /// How bad it is.
    pub severity: Severity,
    /// It follows from the cluster as it is, whatever the scheduler chooses and however fast pods start.
    pub certain: bool,
    /// What would happen. Any counts are for the loss that concerns the most pods.
    pub detail: String,
    /// What to do about it.
    pub fix: &'static str,
    /// The nodes of the pods.
    pub nodes: Vec<String>,
    /// The pods concerned.
    pub pods: Vec<String>,
    /// The name of the budget, or of the first of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
}

/// The rules, with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RiskKind {
    /// Data is on the node.
    LocalData,
    /// A replacement would stay Pending.
    NoRoom,
    /// A budget would hold up the drain.
    Budget,
    /// Nothing would replace the pod.
    BarePod,
    /// Every Ready pod would go.
    Replicas,
    /// The pod may take longer to stop than the warning lasts.
    GracePeriod,
}

/// How bad a risk is, with the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// Pods are killed without a SIGTERM, or pods or data do not come back.
    Critical,
    /// The harm passes by itself, or is not sure to come.
    Warning,
    /// It is usually intended or harmless, and needs no attention.
    Note,
}

/// Pods whose replacements may or may not have a place.
#[derive(Clone, Debug, Serialize)]
pub struct Unjudged {
    /// The workload's namespace.
    pub namespace: String,
    /// As `Kind/name`.
    pub workload: String,
    /// Why nobody can tell, for the first of the pods.
    pub detail: String,
    /// The pods.
    pub pods: Vec<String>,
}
