//! The assessment as a person reads it: the worst workloads, and then the counts, which stay on the screen.

use std::collections::{BTreeMap, BTreeSet};

use vacate_core::risks::{Assessment, Risk, RiskKind, Scope, Severity};

use crate::commands::output::{some, table};

/// About a screen or two.
const WORKLOADS_SHOWN: usize = 10;
const UNJUDGED_SHOWN: usize = 3;

pub fn lines(assessment: &Assessment, scope: Scope<'_>, all: bool) -> Vec<String> {
    let Assessment { risks, unjudged, unchecked, node_count } = assessment;
    let limit = |usual| if all { usize::MAX } else { usual };
    let workloads: Vec<_> = risks.chunk_by(|a, b| (&a.namespace, &a.workload) == (&b.namespace, &b.workload)).collect();
    let (mut lines, mut shown) = (Vec::new(), 0);
    for risks in workloads.iter().take(limit(WORKLOADS_SHOWN)) {
        let risks: Vec<_> = risks.iter().filter(|risk| all || risk.severity != Severity::Note).collect();
        shown += risks.len();
        lines.extend(workload(&risks, scope));
    }
    if shown < risks.len() {
        lines.extend(counts(risks));
        lines.push(String::new());
    }

    let loss = match scope {
        Scope::EachNode => format!("any one node of {node_count}"),
        Scope::Node(node) => format!("node {node}"),
        Scope::Zone(zone) => format!("zone {zone} ({})", counted(*node_count, "node")),
    };
    lines.push(match workloads.iter().filter(|risks| risks[0].severity != Severity::Note).count() {
        0 => format!("If {loss} went now: nothing found that needs attention."),
        1 => format!("If {loss} went now: 1 workload needs attention."),
        count => format!("If {loss} went now: {count} workloads need attention."),
    });
    let is_open = |risk: &Risk| (risk.kind, risk.severity) == (RiskKind::NoRoom, Severity::Note);
    let open = workloads.iter().filter(|risks| risks.iter().any(is_open)).count();
    if open > 0 {
        lines.push(format!("Not sure: room for {} depends on the scheduler's choices.", counted(open, "workload")));
    }
    let listed = unjudged.iter().take(limit(UNJUDGED_SHOWN));
    let hidden = unjudged.len() - listed.len();
    lines.extend(listed.map(|it| format!("Not judged: whether {} comes back, as {}.", it.workload, it.detail)));
    lines.extend(unchecked.iter().map(|what| format!("Not checked: {what}.")));
    let left_out = [(risks.len() - shown, "more finding"), (hidden, "more unjudged workload")];
    let left_out: Vec<_> = left_out.iter().filter(|it| it.0 > 0).map(|(count, noun)| counted(*count, noun)).collect();
    if !left_out.is_empty() {
        lines.push(format!("--all shows {}.", left_out.join(" and ")));
    }
    lines
}

fn workload(risks: &[&Risk], scope: Scope<'_>) -> Vec<String> {
    let Some(first) = risks.first() else { return Vec::new() };
    let mut lines = vec![format!("{} in {}", first.workload, first.namespace)];
    for (at, Risk { severity, kind, detail, fix, nodes, .. }) in risks.iter().enumerate() {
        lines.push(format!("  {severity:8}  {kind}: {detail}"));
        lines.push(format!("            fix: {fix}"));
        // Risks in a row often have the same nodes, which then follow the last.
        if !matches!(scope, Scope::Node(_)) && risks.get(at + 1).is_none_or(|next| next.nodes != *nodes) {
            lines.push(format!("            on: {}", some(nodes)));
        }
    }
    lines.push(String::new());
    lines
}

/// How many workloads have each kind of risk.
fn counts(risks: &[Risk]) -> Vec<String> {
    let mut kinds = BTreeMap::<_, [BTreeSet<_>; 3]>::new();
    for risk in risks {
        kinds.entry(risk.kind).or_default()[risk.severity as usize].insert((&risk.namespace, &risk.workload));
    }
    let rows = kinds.into_iter().map(|(kind, workloads)| {
        let [critical, warning, note] = workloads.map(|workloads| workloads.len().to_string());
        [kind.to_string(), critical, warning, note]
    });
    table(["WORKLOADS WITH", "CRITICAL", "WARNING", "NOTE"], rows)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
