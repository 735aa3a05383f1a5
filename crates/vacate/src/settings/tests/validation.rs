//! What is refused, what is warned of, and what is worked out.

use super::{assert_refused_by_name, in_environment, queue, settings};

#[test]
fn a_refusal_starts_with_the_settings_name() {
    const REFUSED: &[&str] = &[
        "--queue-url=",
        "--queue-url=events",
        "--aws-region= --queue-url=https://queue.amazonaws.com/123456789012/us-east-1",
        "--aws-endpoint=ftp://aws.example",
        "--sqs-msg-visibility-timeout-sec=0",
        "--sqs-msg-visibility-timeout-sec=120",
        "--managed-tag=",
        "--workers=0",
        "--workers=-1",
        "--node-termination-grace-period=9223372036854775807",
        "--pod-termination-grace-period=9223372036854775807",
        "--complete-lifecycle-action-delay-seconds=172801",
        "--max-parallel-rolls=-1",
        "--max-extra-nodes=-1",
        "--group-poll-interval=0",
        "--enable-policies=true --cordon-only",
        "--startup-taints=example.com/cold:NoSchedule",
        "--startup-taints=*",
        "--heartbeat-interval=0",
        "--heartbeat-interval=29",
        "--heartbeat-interval=3601",
        "--heartbeat-interval=61 --heartbeat-until=60",
        "--heartbeat-until=60",
        "--heartbeat-until=59 --heartbeat-interval=30",
        "--heartbeat-until=172801 --heartbeat-interval=30",
        "--leader-election-lease=a/b",
        "--kube-api-qps=0",
        "--kube-api-qps=NaN",
        "--kube-api-burst=0 --kube-api-qps=5",
        "--kubernetes-service-port=65536",
        "--prometheus-server-port=0 --enable-prometheus-server",
        "--probes-server-port=65536 --enable-probes-server",
        "--probes-server-endpoint=healthz",
        "--kubernetes-events-extra-annotations=a --emit-kubernetes-events",
        "--kubernetes-events-extra-annotations=a=b=c --emit-kubernetes-events",
    ];
    assert_refused_by_name(REFUSED, settings);
}

#[test]
fn what_nth_accepts_at_the_edges_is_accepted_in_silence() {
    const ACCEPTED: &[&str] = &[
        "--sqs-msg-visibility-timeout-sec=1",
        "--heartbeat-interval=3600 --heartbeat-until=3600",
        "--heartbeat-interval=30 --heartbeat-until=172800",
        "--node-termination-grace-period=-1",
        "--log-format-version=0",
        "--managed-tag= --check-tag-before-draining=false",
        "--kubernetes-events-extra-annotations=unused",
        "--prometheus-server-port=0",
        "--enable-spot-interruption-draining --metadata-tries=3 --uptime-from-file=",
    ];
    in_environment(&[], || {
        for arguments in ACCEPTED {
            assert_eq!(settings(arguments).unwrap().warnings, [""; 0], "{arguments}");
        }
    });
}

#[test]
fn spot_polls_that_leave_little_of_a_warning_are_doubted() {
    assert_eq!(settings("--spot-poll-interval=1m").unwrap().warnings, [""; 0]);
    assert_eq!(settings("--spot-poll-interval=61s").unwrap().warnings.len(), 1);
}

#[test]
fn imds_settings_share_one_warning() {
    in_environment(&[], || {
        let warnings = settings("--enable-rebalance-draining --metadata-tries=9").unwrap().warnings;
        assert!(matches!(&*warnings, [only] if only.contains("enable-rebalance-draining, metadata-tries")));
    });
}

#[test]
fn an_unknown_taint_effect_warns_and_means_no_schedule() {
    in_environment(&[], || {
        let settings = settings("--taint-node --taint-effect=noexecute").unwrap();
        assert_eq!(settings.case.taint_effect.as_deref(), Some("NoSchedule"));
        assert_eq!(settings.warnings, ["taint-effect `noexecute` is unknown, so NoSchedule is used"]);
    });
}

#[test]
fn the_region_is_found_in_every_form_of_queue_url() {
    in_environment(&[], || {
        for (host, region) in [
            ("sqs.ap-southeast-7.amazonaws.com", "ap-southeast-7"),
            ("eu-west-3.queue.amazonaws.com", "eu-west-3"),
            ("sqs-fips.us-gov-east-1.amazonaws.com", "us-gov-east-1"),
            ("sqs.cn-northwest-1.amazonaws.com.cn", "cn-northwest-1"),
            ("sqs.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"),
            ("vpce-abc-12.sqs.us-west-2.vpce.amazonaws.com", "us-west-2"),
            ("localhost:4566/queue/eu-north-1", "eu-north-1"),
        ] {
            let settings = settings(&format!("--queue-url=https://{host}/123456789012/us-east-1")).unwrap();
            assert_eq!(queue(&settings).region, region);
        }
    });
}

#[test]
fn a_dry_run_takes_no_lease_and_emits_no_events() {
    in_environment(&[], || {
        let settings = settings("--dry-run --leader-election --emit-kubernetes-events").unwrap();
        assert_eq!((settings.lease, settings.events), (None, None));
    });
}
