//! The figures of all seeds, as a Markdown table. A cell has their mean and range, unless its row says otherwise.

use std::fmt::Write;

use super::{cluster::Seconds, tally::Tally, trial::SETTINGS};

pub struct Outcome {
    pub bound: f64,
    /// By setting.
    pub tallies: Vec<Tally>,
}

/// One setting's run with each seed, and that seed's bound.
type Runs<'a> = Vec<(&'a Tally, f64)>;

pub fn table(title: &str, outcomes: &[Outcome]) -> String {
    let titles = SETTINGS.map(|setting| setting.title).join(" | ");
    let mut text = format!("\n| {title} | {titles} | Lower bound |\n");
    text += "|---|---|---|---|---|---|\n";
    let mut row = |title: &str, cell: &dyn Fn(Runs<'_>) -> String, bound: &str| {
        let column = |at: usize| cell(outcomes.iter().map(|it| (&it.tallies[at], it.bound)).collect());
        let cells: Vec<_> = (0..SETTINGS.len()).map(column).collect();
        let _ = writeln!(text, "| {title} | {} | {bound}|", cells.join(" | "));
    };
    let bound = mean(outcomes.iter().map(|it| it.bound), 0) + " ";
    row("Cost, $", &|runs| mean(runs.iter().map(|(it, _)| it.cost), 0), &bound);
    row("Cost ÷ bound", &|runs| mean(runs.iter().map(|(it, bound)| it.cost / bound), 2), "1 ");
    let mut count = |title, of: fn(&Tally) -> f64| row(title, &|runs| mean(runs.iter().map(|it| of(it.0)), 0), "");
    count("Pod restarts", |it| it.restarts.into());
    count("Of those, within an hour of the replica's last", |it| it.repeated_restarts.into());
    count("Removals", |it| it.removals.into());
    count("Replacements", |it| it.replacements.into());
    count("Failed moves", |it| it.failed_moves.into());
    count("Pod-minutes Pending", |it| it.pending_minutes);
    let most = |runs: Runs<'_>| runs.iter().fold(0, |most, it| it.0.most_restarts_in_hour.max(most));
    row("Most restarts of a replica in an hour, any seed", &|runs| most(runs).to_string(), "");
    let mut least = |title, of: fn(&Tally) -> Option<Seconds>| {
        let minutes = |time| format!("{} min", time / 60);
        row(title, &|runs| runs.iter().filter_map(|it| of(it.0)).min().map(minutes).unwrap_or_default(), "");
    };
    least("Youngest node replaced, any seed", |it| it.youngest_replaced);
    least("Shortest time that a new node kept its move's pods, any seed", |it| it.shortest_stay);
    text
}

fn mean(values: impl Iterator<Item = f64> + Clone, decimals: usize) -> String {
    let (sum, count) = values.clone().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
    let range = if least < most { format!(" ({least:.decimals$}–{most:.decimals$})") } else { String::new() };
    format!("{:.decimals$}{range}", sum / count)
}
