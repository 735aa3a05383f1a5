//! Whether replacements have a place: neither yes nor no is said without grounds.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use vacate_core::risks::{RiskKind, Scope, Severity};
use vacate_scheduling::{Progress, Snapshot, Spread};

use crate::cluster::{Cluster, HOST, ZONE, term};

#[test]
fn only_nodes_that_take_pods_have_room_and_pending_pods_compete_for_it() {
    let web = || Cluster::of(&[("a", 1), ("b", 2)]).app("web", &["a", "b"]);
    web().finds(&[]);
    web().app_with("new", &[Snapshot::PENDING], |it| it.info.progress = Progress::New).finds(&["web no-room note?"]);
    let mut cordoned = web();
    Arc::make_mut(Arc::make_mut(&mut cordoned.0.snapshot.nodes).get_mut("b").unwrap()).takes_pods = false;
    cordoned.finds(&["web no-room critical"]);
}

#[test]
fn a_pod_that_may_preempt_is_not_said_to_stay_pending() {
    let web = |own, other| {
        let cluster = Cluster::of(&[("a", 1), ("b", 2)]).app_with("web", &["a", "b"], |it| it.info.priority = own);
        cluster.app_with("filler", &["b"], |it| it.info.priority = other)
    };
    web(0, 0).finds(&["web no-room critical"]);
    web(9, 0).finds(&["web no-room warning?"]);
    web(0, -1).finds(&[]);
}

#[test]
fn a_pod_that_is_not_simulated_is_named_and_not_judged() {
    let cluster = Cluster::of(&[("a", 3), ("b", 0)]);
    let cluster = cluster.app_with("gpu", &["a", "b"], |it| it.needs.unmodelled = Some("has a scheduler of its own"));
    let cluster = cluster.app_with("spare", &["a", "b"], |it| it.info.priority = -1);
    cluster.finds(&[]);
    let details: Vec<_> = cluster.assess(Scope::Node("a")).unjudged.into_iter().map(|it| it.detail).collect();
    assert_eq!(details, ["pod shop/gpu-0 has a scheduler of its own", "pod shop/spare-2 has a negative priority"]);
}

#[test]
fn rules_about_other_pods_close_nodes_unless_those_pods_move_too() {
    let roomy = || Cluster::of(&[("a", 9), ("b", 9)]);
    roomy()
        .app_with("web", &["a", "b"], |it| it.needs.anti_affinity = vec![term("web", HOST)])
        .finds(&["web no-room critical"]);
    let spread = Spread { term: term("web", ZONE), max_skew: 1, ..Spread::default() };
    roomy().app_with("web", &["a", "b"], |it| it.needs.spreads = vec![spread]).finds(&["web no-room critical"]);

    let beside = |cache: &[&str]| {
        let cluster = Cluster::of(&[("a", 9), ("b", 9), ("c", 2)]).app("cache", cache);
        cluster.app_with("web", &["a", "c"], |it| it.needs.affinity = vec![term("cache", HOST)])
    };
    beside(&["a", "c"]).finds(&["web no-room note?"]);
    beside(&["c"]).finds(&["web no-room critical"]);
}

/// A scheduler that takes pods in any order, and puts each on any node that it fits, must bear out every verdict.
#[test]
fn no_order_of_scheduling_contradicts_a_verdict() {
    const NODES: [&str; 5] = ["a1", "a2", "b1", "b2", "b3"];
    let mut verdicts = BTreeMap::<_, usize>::new();
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let sizes = NODES.map(|node| (node, rng.u64(..9)));
        let apps: Vec<_> = (0..rng.usize(1..5)).map(|_| (rng.usize(1..=2), rng.u64(1..5), rng.bool())).collect();
        let mut cluster = Cluster::of(&sizes);
        for (at, &(count, cpus, is_apart)) in apps.iter().enumerate() {
            cluster = cluster.app_with(&at.to_string(), &NODES[..count], |it| {
                it.cpus(cpus);
                it.needs.anti_affinity.extend(is_apart.then(|| term(&at.to_string(), HOST)));
            });
        }
        let risks = cluster.assess(Scope::Zone("a")).risks;
        let said = |at: usize| {
            let risk = risks.iter().find(|it| it.kind == RiskKind::NoRoom && it.workload == format!("Deployment/{at}"));
            risk.map(|it| it.severity)
        };
        for _ in 0..20 {
            let mut queue: Vec<_> = apps.iter().enumerate().flat_map(|(at, app)| vec![at; app.0]).collect();
            rng.shuffle(&mut queue);
            let mut nodes: Vec<_> = sizes[2..].iter().map(|(_, free)| (*free, Vec::new())).collect();
            queue.retain(|&at| {
                let (_, cpus, is_apart) = apps[at];
                rng.shuffle(&mut nodes);
                let node = nodes.iter_mut().find(|(free, pods)| *free >= cpus && !(is_apart && pods.contains(&at)));
                let Some((free, pods)) = node else { return true };
                *free -= cpus;
                pods.push(at);
                false
            });
            for at in 0..apps.len() {
                let is_borne_out = match said(at) {
                    None => !queue.contains(&at),
                    Some(Severity::Critical) => queue.contains(&at),
                    Some(Severity::Warning) => queue.iter().any(|other| said(*other).is_some()),
                    Some(Severity::Note) => true,
                };
                assert!(is_borne_out, "seed {seed}: {queue:?} are left of {apps:?} on {sizes:?}\n{risks:#?}");
            }
        }
        (0..apps.len()).for_each(|at| *verdicts.entry(said(at)).or_default() += 1);
    }
    assert!(verdicts.len() == 4 && verdicts.values().all(|count| *count > 100), "{verdicts:?}");
}
