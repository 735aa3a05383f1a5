//! Runs of a few hours, since a debug build takes a quarter of a second for each.

use super::{
    cluster::HOUR,
    groups::{ON_DEMAND, SPOT_FIRST},
    trial::{REPLACING, SETTINGS, check, simulate},
    world::{App, PERIODS_PER_HOUR, World},
};

/// Monday's hours from the afternoon on, in which the load falls.
fn evening(seed: u64, hours: u32) -> World {
    let mut world = World::new(seed, 17 + hours);
    world.periods.drain(..(17 * PERIODS_PER_HOUR) as usize);
    world
}

/// Seven pods fill a node. Three more get a second, for which one of half the size would do at once. Soon after that
/// has taken them the load falls again, and it is spare.
#[test]
fn a_node_that_could_go_at_once_stays_for_an_hour() {
    let mut world = World::new(1, 3);
    world.apps = vec![App { requests: [1000, 2048, 1], needs_on_demand: true }];
    for (minute, period) in (0..).step_by(5).zip(&mut world.periods) {
        period.replicas = vec![if (5..85).contains(&minute) { 10 } else { 7 }];
    }
    let tally = simulate(&world, ON_DEMAND, REPLACING).unwrap();
    check(&tally, world.lower_bound()).unwrap();
    assert!(tally.youngest_replaced.is_some() && tally.shortest_stay.is_some(), "{tally:?}");
}

#[test]
fn an_evening_has_replacements_and_none_within_an_hour() {
    let world = evening(1, 8);
    let tally = simulate(&world, ON_DEMAND, REPLACING).unwrap();
    check(&tally, world.lower_bound()).unwrap();
    assert!(tally.replacements > 0, "{tally:?}");
}

#[test]
fn scale_down_costs_less_than_none_and_no_less_than_the_bound() {
    let world = evening(1, 4);
    let [none, others @ ..] = SETTINGS.map(|setting| simulate(&world, SPOT_FIRST, setting).unwrap());
    assert_eq!(none.restarts, 0);
    for tally in others {
        check(&tally, world.lower_bound()).unwrap();
        assert!(tally.cost < none.cost, "{tally:?} against {none:?}");
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let run = |seed| simulate(&evening(seed, 4), ON_DEMAND, REPLACING).unwrap();
    let first = run(3);
    assert!(first.replacements > 0);
    assert_eq!(first, run(3));
    assert_ne!(first, run(4));
}

/// The cluster begins at the size of the afternoon's load, and then has the night's for good.
fn assert_settles(seed: u64, prices_move: bool) {
    let (mut world, night) = (evening(seed, 18), World::new(seed, 1).periods.remove(0));
    for period in &mut world.periods[1..] {
        period.replicas.clone_from(&night.replicas);
        period.prices = if prices_move { period.prices } else { night.prices };
    }
    let tally = simulate(&world, ON_DEMAND, REPLACING).unwrap();
    check(&tally, world.lower_bound()).unwrap();
    assert!(tally.removals > 0 && tally.replacements > 0 && tally.last_change < 9 * HOUR, "{tally:?}");
}

#[test]
fn a_steady_load_reaches_a_steady_cluster() {
    assert_settles(1, false);
}

#[test]
fn a_steady_load_reaches_a_steady_cluster_while_spot_prices_move() {
    assert_settles(2, true);
}
