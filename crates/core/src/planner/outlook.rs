//! What a policy's nodes cost, what could be saved, and the figures for its metrics.

use std::collections::HashMap;

use strum::VariantArray;

use super::{
    Plan, PolicyFigures,
    assess::{MemberView, PolicyView, prices::is_spot},
    cheaper::MAX_MOVES,
    draft::Draft,
    note::KeptFor,
    spare::{self, LONGEST_LINEUP, Spare},
};
use crate::{
    DisruptionReason, InstanceId, Price,
    policy::{Cost, Mode, Move},
};

const PODS_NAMED: usize = 10;

pub(super) fn note(draft: &mut Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    let keys = view.paid().filter_map(|member| view.prices().key(&member.instance_type, is_spot(member)?));
    plan.catalog.0.extend(keys);
    plan.catalog.1 |= view.spec.needs_prices();

    let spare = spare::find(draft);
    for (member, objection) in spare.iter().filter_map(|it| Some((it.member, it.objection.clone()?))) {
        draft.keep(member, objection);
    }
    let mut moves = removals(view, &spare, plan);
    moves.extend(replacements(draft));
    moves.sort_by_key(|(saving, _)| std::cmp::Reverse(*saving));
    moves.truncate(MAX_MOVES);

    let unpriced_nodes = view.paid().filter(|member| member.price.is_none()).count();
    let cost = Cost {
        hourly: view.paid().filter_map(|member| member.price).sum(),
        unpriced_nodes,
        open_savings: moves.iter().filter_map(|(saving, _)| *saving).sum(),
    };
    // A cost of nothing would be untrue.
    draft.notes.cost = Some(cost).filter(|cost| cost.hourly > Price::default() || unpriced_nodes == 0);
    draft.notes.moves = moves.into_iter().map(|(_, listed)| listed).collect();
    plan.figures.insert(view.policy.name.clone(), figures(draft, &spare, unpriced_nodes));
}

/// The spare nodes that could go together, whatever the budgets allow now, each with what it saves in an hour.
fn removals(view: &PolicyView<'_>, spare: &[Spare<'_>], plan: &mut Plan) -> Vec<(Option<Price>, Move)> {
    let open = spare.iter().filter(|it| it.objection.is_none() && !it.member.is_stand_in());
    let (lineup, _) = spare::line_up(view, open.map(|it| (it.group.at, it.member)).collect(), LONGEST_LINEUP);
    let Some(request) = plan.inquiry.as_mut().filter(|_| !lineup.is_empty()) else { return Vec::new() };
    let key = format!("{}/open", view.policy.name);
    request.lineups.insert(key.clone(), lineup.iter().map(|member| spare::candidate(member, true)).collect());
    let together = view.input.occupancy.together.get(&key).map_or(&[][..], Vec::as_slice);
    let going = lineup.into_iter().filter(|member| together.contains(&member.instance));
    going.map(|member| listed(view, &[member], member.price)).collect()
}

fn replacements(draft: &Draft<'_>) -> Vec<(Option<Price>, Move)> {
    let (view, found) = (draft.view, spare::found_moves(draft.view));
    let is_begun =
        |instance| draft.launches.iter().any(|it| it.is_moving() && it.progress.remaining.contains(instance));
    let open = view.paid().filter(|member| !found.is_empty() && !is_begun(&member.instance));
    let members: HashMap<&InstanceId, _> = open.map(|member| (&member.instance, member)).collect();
    let listed = found.iter().filter_map(|found| {
        let old: Vec<_> = found.instances.iter().map(|it| members.get(it).copied()).collect::<Option<_>>()?;
        let (saving, listed) = listed(view, &old, Some(found.saving));
        Some((saving, Move { group: Some(found.group.clone()), zone: Some(found.zone.clone()), ..listed }))
    });
    listed.collect()
}

fn listed(view: &PolicyView<'_>, old: &[&MemberView<'_>], saving: Option<Price>) -> (Option<Price>, Move) {
    let pods = old.iter().filter_map(|member| view.input.occupancy.pods.get(&member.instance)).flatten();
    let listed = Move {
        nodes: old.iter().map(|member| member.name().to_owned()).collect(),
        group: None,
        zone: None,
        monthly_saving: saving.map(Price::monthly),
        restarts: pods.clone().count(),
        pods: pods.take(PODS_NAMED).cloned().collect(),
    };
    (saving, listed)
}

fn figures(draft: &Draft<'_>, spare: &[Spare<'_>], unpriced: usize) -> PolicyFigures {
    let (view, moves) = (draft.view, spare::found_moves(draft.view));
    let due =
        view.paid().filter(|member| view.mode == Mode::Observe || !draft.is_retiring(member)).filter_map(|member| {
            let broken = member.unhealthy.filter(|(_, due)| *due <= view.now).map(|(why, _)| why);
            broken.or(member.at_risk).or(member.outdated.first().copied())
        });
    let removable = spare.iter().filter(|it| it.objection.is_none()).map(|it| it.why);
    let replaceable = moves.iter().flat_map(|it| &it.instances).map(|_| DisruptionReason::Underutilized);
    let eligible: Vec<_> = due.chain(removable).chain(replaceable).collect();
    // The other two are acted on at once.
    let reasons = DisruptionReason::all()
        .filter(|it| !matches!(it, DisruptionReason::Interrupted | DisruptionReason::FailedLaunch));
    let rejected = view.input.occupancy.moves.get(&view.policy.name).into_iter().flat_map(|it| it.low_scores.values());
    let kept = |kind: &KeptFor| (kind.into(), draft.notes.kept.iter().filter(|(it, _)| it == kind).count());
    PolicyFigures {
        eligible: reasons.map(|reason| (reason, eligible.iter().filter(|it| **it == reason).count())).collect(),
        kept: KeptFor::VARIANTS.iter().map(kept).collect(),
        unpriced,
        scores: spare
            .iter()
            .filter_map(|it| it.score)
            .chain(moves.iter().map(|it| it.score))
            .chain(rejected.copied())
            .collect(),
        searched: view.input.occupancy.time,
    }
}
