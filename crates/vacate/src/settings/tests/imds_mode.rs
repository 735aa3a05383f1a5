//! What IMDS mode takes, refuses and ignores. Nothing here makes a request.

use anyhow::Result;
use vacate_core::{
    Action,
    sources::MetadataItem::{LifecycleState, Maintenance, Rebalance, Spot},
};

use super::{Settings, assert_refused_by_name, flags, imds, in_environment};

fn settings(arguments: &str) -> Result<Settings> {
    let mode = "--enable-sqs-termination-draining=false --metadata-url=http://127.0.0.1:1 --node-name=here";
    flags(&format!("{mode} {arguments}"))?.settings()
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    const REFUSED: &[&str] = &[
        "--node-name=",
        "--node-name=a,b",
        "--pod-name= --ignore-daemon-sets=false",
        "--pod-name= --stop-daemon-sets-last",
        "--metadata-url=",
        "--metadata-url=127.0.0.1:1",
        "--metadata-url=https://127.0.0.1:1",
        "--metadata-tries=0",
        "--enable-policies=true",
        "--wait-for-load-balancers=true",
        "--enable-out-of-service-taint=true",
        "--delete-terminated-nodes=true",
        "--heartbeat-interval=30",
        "--heartbeat-until=60",
        "--lifecycle-hook-names=drain",
        "--warm-pool-hook-delay=1m",
        "--spot-poll-interval=10s",
        "--leader-election=true",
    ];
    assert_refused_by_name(REFUSED, settings);
}

#[test]
fn it_takes_no_queue_tag_or_lease() {
    in_environment(&[], || {
        let it = settings("--managed-tag= --uptime-from-file=/proc/uptime").unwrap();
        assert_eq!((it.warnings, it.lease, it.status_lease), (vec![], None, None));
        assert!(it.case.ignore_managed_tag);
        let warnings = settings("--queue-url=q --complete-lifecycle-action-delay-seconds=5").unwrap().warnings;
        assert!(matches!(&*warnings, [only] if only.ends_with("queue-url, complete-lifecycle-action-delay-seconds")));
    });
}

#[test]
fn each_switch_decides_what_is_polled() {
    const OFF: &str = "--enable-spot-interruption-draining=false --enable-scheduled-event-draining=false";
    in_environment(&[], || {
        assert_eq!(imds(&settings("").unwrap()).items, [Spot, Maintenance]);
        for (switch, item, rebalance) in [
            ("asg-lifecycle-draining", LifecycleState, Action::Cordon),
            ("rebalance-monitoring", Rebalance, Action::Cordon),
            ("rebalance-draining", Rebalance, Action::Drain),
        ] {
            let it = settings(&format!("{OFF} --enable-{switch}")).unwrap();
            assert_eq!((&*imds(&it).items, it.case.handling.rebalance), (&[item][..], rebalance));
        }
        assert_eq!(settings(OFF).unwrap().warnings, ["every kind of event is switched off, so nothing is drained"]);
    });
}
