//! Budgets, and what they mean for a workload's last Ready pods.

use vacate_core::risks::Scope;
use vacate_scheduling::{Progress, Role};

use crate::cluster::Cluster;

fn roomy() -> Cluster {
    Cluster::of(&[("a", 16), ("b", 16)])
}

#[test]
fn a_budget_is_a_risk_once_it_allows_fewer_than_must_go() {
    let web = |desired| roomy().app("web", &["a", "a", "b"]).budget("web", &["web"], 3, desired);
    web(1).finds(&[]);
    web(2).finds(&["web budget note?"]);
    web(3).finds(&["web budget critical"]);
    roomy().app("web", &["a", "b"]).budget("other", &["other"], 1, 1).finds(&[]);
}

#[test]
fn many_rounds_need_attention() {
    let web = |here| roomy().app("web", &vec!["a"; here]).app("web", &["b"]).budget("web", &["web"], here + 1, here);
    web(4).finds(&["web budget note?"]);
    web(5).finds(&["web budget warning?"]);
}

#[test]
fn two_budgets_hold_any_pod_that_has_started() {
    let web = |progress| {
        let cluster = roomy().app_with("web", &["a"], |it| it.info.progress = progress).app("web", &["b"]);
        cluster.budget("one", &["web"], 2, 1).budget("two", &["web"], 2, 1)
    };
    web(Progress::Ready).finds(&["web budget critical"]);
    web(Progress::Unready).finds(&["web budget critical"]);
    web(Progress::Starting).finds(&[]);
    web(Progress::Terminating).finds(&[]);
}

#[test]
fn an_unready_pod_is_held_only_by_a_budget_that_lacks_pods_and_does_not_always_allow() {
    let web = |desired| {
        let cluster = roomy().app_with("web", &["a"], |it| it.info.progress = Progress::Unready).app("web", &["b"]);
        cluster.budget("web", &["web"], 1, desired)
    };
    web(1).finds(&[]);
    let mut short = web(2);
    short.finds(&["web budget critical"]);
    assert!(short.assess(Scope::EachNode).risks.iter().any(|it| it.nodes == ["a"] && it.fix.contains("AlwaysAllow")));
    short.0.budgets[0].allows_unready = true;
    short.finds(&[]);
}

#[test]
fn a_stale_status_allows_nothing_for_now() {
    let mut cluster = roomy().app("web", &["a", "b"]).budget("web", &["web"], 2, 1);
    cluster.0.budgets[0].allows = false;
    cluster.0.budget_statuses.get_mut("shop/web").unwrap().is_stale = true;
    cluster.finds(&["web budget warning?"]);
}

#[test]
fn a_budget_that_allows_one_holds_the_rest_if_replacements_do_not_start() {
    let web =
        |cpus| Cluster::of(&[("a", 9), ("b", cpus)]).app("web", &["a", "a", "a", "b"]).budget("web", &["web"], 4, 3);
    web(2).finds(&["web no-room critical", "web budget critical"]);
    web(3).finds(&["web no-room critical", "web budget warning?"]);
    web(4).finds(&["web budget note?"]);

    let bare = |cluster: Cluster, name| cluster.app_with(name, &["a"], |it| it.owner("Pod", Role::Bare));
    let expected = ["x budget critical", "x bare-pod critical", "y budget critical", "y bare-pod critical"];
    bare(bare(roomy(), "x"), "y").budget("both", &["x", "y"], 2, 1).finds(&expected);
}

#[test]
fn a_budget_keeps_a_workload_up_only_by_letting_some_of_its_own_pods_go() {
    let web = |desired| roomy().app("web", &["a", "a"]).budget("web", &["web"], 2, desired);
    web(0).finds(&["web replicas warning"]);
    web(1).finds(&["web budget note?", "web replicas note?"]);
    web(2).finds(&["web budget critical", "web replicas warning"]);
    let shared = roomy().app("x", &["a"]).app("y", &["a"]).budget("both", &["x", "y"], 2, 1);
    shared.finds(&["x replicas warning", "x budget note?", "y replicas warning", "y budget note?"]);
}

#[test]
fn surge_helps_only_with_room_no_disk_and_a_budget_that_can_be_met() {
    let web = |cluster: Cluster, desired| cluster.budget("web", &["web"], 1, desired).surging("web");
    web(roomy().app("web", &["a"]), 1).finds(&[]);
    web(roomy().app("web", &["a"]), 2).finds(&["web budget critical"]);
    let full = Cluster::of(&[("a", 1), ("b", 0)]).app("web", &["a"]);
    web(full, 1).finds(&["web no-room critical", "web budget critical", "web replicas critical"]);
    let with_disk = roomy().app_with("web", &["a"], |it| it.details.lasting_claims = vec!["shop/data".into()]);
    web(with_disk, 1).finds(&["web budget critical", "web replicas warning"]);
}
