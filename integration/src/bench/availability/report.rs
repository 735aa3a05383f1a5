//! The figures as tables, and beside their targets.

use std::{fmt::Write, time::Duration};

use super::{
    case::{Case, Cluster, Handler},
    layout::{BUDGET, SURGE, WORKLOADS},
    loss::{Loss, Outcome},
};
use crate::bench::table::{Figure, Table};

/// Leaves out the targets of cases that were not run.
pub(super) fn judge(table: &Table, outcomes: &[(Case, Outcome)]) {
    let of = |cluster, handler| outcomes.iter().find(|(case, _)| *case == Case { cluster, handler });
    for (case, outcome) in [Handler::Wait, Handler::Fallback].into_iter().filter_map(|it| of(Cluster::Full, it)) {
        let guarded = outcome.losses.iter().filter(|(workload, _)| [BUDGET, SURGE].contains(workload));
        let down = Figure::Seconds(guarded.map(|(_, loss)| loss.down).sum());
        table.at_most(&format!("{case}: no endpoint, budget and surge"), down, Figure::Seconds(Duration::ZERO));
        let Loss { missing, killed, .. } = outcome.total();
        table.at_most(&format!("{case}: pods killed without a SIGTERM"), Figure::Count(killed), Figure::Count(0));
        if let Some((_, baseline)) = of(Cluster::Full, Handler::Evict) {
            let fifth = Figure::Seconds(baseline.total().missing / 5);
            table.at_most(&format!("{case}: replica-seconds missing"), Figure::Seconds(missing), fifth);
        }
    }

    let with_policy = || outcomes.iter().filter(|(case, _)| case.handler >= Handler::Launch);
    for (case, outcome) in with_policy().filter(|(case, _)| case.cluster == Cluster::Room) {
        table.within(&format!("{case}: warning to first eviction"), outcome.first_eviction, Duration::from_millis(100));
    }
    if let Some(slowest) = with_policy().map(|(_, it)| it.standby).max_by_key(|time| time.unwrap_or(Duration::MAX)) {
        let measure = format!("Warning to replacement requested, slowest of {}", with_policy().count());
        table.within(&measure, slowest, Duration::from_secs(1));
    }
}

/// A Markdown table for each cluster.
pub(super) fn tables(outcomes: &[(Case, Outcome)], window: Duration) -> String {
    let mut text = format!(
        "\nIn the {window:?} from a spot warning: seconds with no ready endpoint / replica-seconds missing / pods \
         killed without a SIGTERM\n"
    );
    for cases in outcomes.chunk_by(|(a, _), (b, _)| a.cluster == b.cluster) {
        let figures = |Loss { down, missing, killed }| {
            format!("{:.1} / {:.0} / {killed}", down.as_secs_f64(), missing.as_secs_f64())
        };
        let millis = |time: Option<Duration>| time.map(|time| Figure::Millis(time).to_string()).unwrap_or_default();
        let mut row = |title: &str, cell: &dyn Fn(&Case, &Outcome) -> String| {
            let cells: Vec<_> = cases.iter().map(|(case, outcome)| format!("{:18}", cell(case, outcome))).collect();
            let _ = write!(text, "\n| {title:32} | {} |", cells.join(" | "));
        };
        row(&cases[0].0.cluster.to_string(), &|case, _| case.handler.to_string());
        row(&"-".repeat(32), &|_, _| "-".repeat(18));
        for (index, workload) in WORKLOADS.iter().enumerate() {
            row(workload.title, &|_, outcome| figures(outcome.losses[index].1));
        }
        row("Sum", &|_, outcome| figures(outcome.total()));
        row("Warning to first eviction", &|_, outcome| millis(outcome.first_eviction));
        row("Warning to replacement requested", &|_, outcome| millis(outcome.standby));
        text.push('\n');
    }
    text
}
