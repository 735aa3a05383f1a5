//! Which pods count, and how findings are put together.

use std::time::Duration;

use vacate_core::risks::Scope;
use vacate_scheduling::{Progress, Role};

use crate::cluster::Cluster;

fn roomy() -> Cluster {
    Cluster::of(&[("a1", 16), ("a2", 16), ("b", 16)])
}

#[test]
fn only_a_ready_pod_elsewhere_keeps_a_workload_up() {
    let web = |progress| roomy().app("web", &["a1"]).app_with("web", &["b"], |it| it.info.progress = progress);
    web(Progress::Ready).finds(&[]);
    for progress in [Progress::Unready, Progress::Starting, Progress::Terminating] {
        web(progress).finds(&["web replicas warning"]);
    }
    roomy().app_with("db", &["a1"], |it| it.owner("StatefulSet", Role::Stateful)).finds(&["db replicas warning"]);
    roomy().app_with("batch", &["a1"], |it| it.owner("Job", Role::Replica)).finds(&[]);
    roomy().app_with("agent", &["a1"], |it| it.owner("DaemonSet", Role::Fixture)).finds(&[]);
}

#[test]
fn a_second_replica_is_advised_only_where_it_could_have_its_volumes() {
    let fix = |kind, role| {
        let cluster = roomy().app_with("db", &["a1"], |it| {
            it.owner(kind, role);
            it.details.lasting_claims = vec!["shop/data".into()];
        });
        cluster.assess(Scope::EachNode).risks[0].fix
    };
    assert_eq!(fix("StatefulSet", Role::Stateful), "add a replica on another node");
    assert!(fix("Deployment", Role::Replica).contains("a volume of its own"));
}

#[test]
fn a_grace_period_may_be_as_long_as_the_warning() {
    let web = |seconds| roomy().app_with("web", &["a1", "b"], |it| it.details.grace = Duration::from_secs(seconds));
    web(120).finds(&[]);
    web(121).finds(&["web grace-period warning"]);
    let bought =
        |kind| ["a1", "b"].iter().fold(web(121), |it, node| it.label(node, "karpenter.sh/capacity-type", kind));
    bought("spot").finds(&["web grace-period warning"]);
    bought("on-demand").finds(&["web grace-period note"]);
}

#[test]
fn nodes_go_one_at_a_time_unless_a_zone_is_named() {
    let cluster = roomy().app_with("web", &["a1", "a2", "a2"], |it| it.details.empty_dirs = vec!["cache".into()]);
    cluster.finds(&["web replicas warning", "web local-data note"]);
    let risks = cluster.assess(Scope::EachNode).risks;
    assert_eq!(risks.len(), 1, "{risks:#?}");
    assert_eq!((risks[0].nodes.join(" "), risks[0].pods.len()), ("a1 a2".to_owned(), 3));
}
