//! Every flag: its default, and where its value ends up.

use std::collections::BTreeSet;

use clap::CommandFactory;

use super::{Flags, QUEUE, Settings, flags, imds, in_environment, queue};
use crate::cli::Cli;

struct Row {
    /// `name=value`, then any flags without which it has no effect.
    setting: &'static str,
    observe: fn(&Settings, &Flags) -> String,
    by_default: &'static str,
    when_set: &'static str,
}

macro_rules! rows {
    (|$settings:ident, $flags:ident| $($setting:literal: $observed:expr, $by_default:literal => $when_set:literal;)*) => {
        &[$(Row {
            setting: $setting,
            #[allow(unused_variables, reason = "a row needs only one of the two")]
            observe: |$settings, $flags| format!("{:?}", $observed).replace('"', ""),
            by_default: $by_default,
            when_set: $when_set,
        }),*]
    };
}

/// Where NTH has the same flag, the default is NTH's, except for `enable-sqs-termination-draining` and `kube-api-qps`.
const ROWS: &[Row] = rows! { |it, flags|
    "queue-url=http://queue/1/q --aws-region=r": queue(it).url, "refused" => "http://queue/1/q";
    "aws-region=us-east-2": queue(it).region, "eu-west-1" => "us-east-2";
    "aws-endpoint=aws.example": queue(it).endpoint, "None" => "Some(https://aws.example)";
    "sqs-msg-visibility-timeout-sec=119": queue(it).visibility, "20s" => "119s";

    "check-tag-before-draining=false": it.case.ignore_managed_tag, "false" => "true";
    "managed-tag=mine": it.managed_tag, "aws-node-termination-handler/managed" => "mine";
    "cluster-name=blue": it.cluster_name, "None" => "Some(blue)";
    "delete-sqs-msg-if-node-not-found=true": it.case.claim_nodeless, "false" => "true";

    "dry-run=true": it.case.dry_run, "false" => "true";
    "cordon-only=true": it.case.cordon_only, "false" => "true";
    "workers=3": it.workers, "10" => "3";
    "node-termination-grace-period=0": it.case.overdue_after, "Some(120s)" => "None";
    "pod-termination-grace-period=0": it.case.pod_grace, "None" => "Some(0ns)";
    "ignore-daemon-sets=false": it.case.refuse_daemon_sets, "false" => "true";
    "delete-local-data=false": it.case.refuse_local_data, "false" => "true";
    "taint-node=true": it.case.taint_effect, "None" => "Some(NoSchedule)";
    "taint-effect=NoExecute --taint-node": it.case.taint_effect, "Some(NoSchedule)" => "Some(NoExecute)";
    "enable-out-of-service-taint=true": it.case.out_of_service_taint, "false" => "true";
    "exclude-from-load-balancers=true": it.case.exclude_from_load_balancers, "false" => "true";
    "delete-terminated-nodes=true": it.delete_terminated_nodes, "false" => "true";

    "stop-pods-before-deadline=true": it.case.stop_before_deadline, "false" => "true";
    "wait-for-volumes=false": it.case.volume_timeout, "Some(120s)" => "None";
    "volume-timeout=5m": it.case.volume_timeout, "Some(120s)" => "Some(300s)";
    "wait-for-load-balancers=true": it.case.load_balancer_timeout, "None" => "Some(360s)";
    "load-balancer-timeout=1m --wait-for-load-balancers": it.case.load_balancer_timeout, "Some(360s)" => "Some(60s)";
    "stop-daemon-sets-last=true": it.case.stop_daemon_sets, "false" => "true";
    "honor-do-not-disrupt=true": it.case.do_not_disrupt_timeout, "None" => "Some(3600s)";
    "do-not-disrupt-timeout=1m --honor-do-not-disrupt": it.case.do_not_disrupt_timeout, "Some(3600s)" => "Some(60s)";
    "enable-surge=false": it.case.surge_timeout, "Some(300s)" => "None";
    "enable-policies=true": (it.policies.is_some(), it.case.policies), "(false, false)" => "(true, true)";
    "max-parallel-rolls=0 --enable-policies": policies(it).limits.parallel_rolls, "Some(10)" => "None";
    "max-extra-nodes=3 --enable-policies": policies(it).limits.extra_nodes, "None" => "Some(3)";
    "group-poll-interval=1m --enable-policies": policies(it).group_poll_interval, "15s" => "60s";
    "surge-timeout=1m": it.case.surge_timeout, "Some(300s)" => "Some(60s)";

    "complete-lifecycle-action-delay-seconds=9": it.case.completion_delay, "0ns" => "9s";
    "heartbeat-interval=30": it.case.heartbeats.map(|them| them.interval), "None" => "Some(30s)";
    "heartbeat-until=60 --heartbeat-interval=30": it.case.heartbeats.unwrap().until, "172800s" => "60s";
    "lifecycle-hook-names=a,b": it.hook_names, "[]" => "[a, b]";
    "startup-taints=a/*,b": it.case.startup_taints.0.get(..2), "Some([*/agent-not-ready, cni.istio.io/not-ready])" => "Some([a/*, b])";
    "warm-pool-hook-delay=2m": it.case.warm_pool_delay, "0ns" => "120s";
    "sweep-interval=0": it.sweep_interval, "Some(60s)" => "None";
    "spot-poll-interval=10s": it.spot_poll_interval, "None" => "Some(10s)";

    "maintenance-lead-time=2h": it.case.maintenance_lead_time, "None" => "Some(7200s)";
    "maintenance-poll-interval=0": it.maintenance_poll_interval, "Some(300s)" => "None";
    "rebalance-restore-after=1h": it.case.rebalance_restore_after, "None" => "Some(3600s)";

    "kubeconfig=file": it.connection.kubeconfig, "None" => "Some(file)";
    "context=blue": it.connection.context, "None" => "Some(blue)";
    "profile=ops": (&queue(it).profile, &it.connection.aws_profile), "(None, None)" => "(Some(ops), Some(ops))";

    "node-name=here": it.node_name, "None" => "Some(here)";
    "pod-name=me": it.case.own_pod.as_ref().map(|pod| &pod.name), "None" => "Some(me)";
    "pod-namespace=ours --pod-name=me": it.case.own_pod.as_ref().unwrap().namespace, "None" => "Some(ours)";
    "leader-election=true": it.lease, "None" => "Some(vacate)";
    "leader-election-lease=mine --leader-election": it.lease, "Some(vacate)" => "Some(mine)";
    "kube-api-qps=2.5": it.connection.rate_limit.map(|limit| limit.interval), "None" => "Some(400ms)";
    "kube-api-burst=3 --kube-api-qps=5": it.connection.rate_limit.unwrap().burst, "10" => "3";
    "kubernetes-service-host=api": it.connection.service, "None" => "Some((api, 443))";
    "kubernetes-service-port=1 --kubernetes-service-host=api": it.connection.service.as_ref().unwrap().1, "443" => "1";

    "enable-prometheus-server=true": it.listeners.metrics_port, "None" => "Some(9092)";
    "prometheus-server-port=1 --enable-prometheus-server": it.listeners.metrics_port, "Some(9092)" => "Some(1)";
    "enable-probes-server=true": it.listeners.probes_port, "None" => "Some(8080)";
    "probes-server-port=1 --enable-probes-server": it.listeners.probes_port, "Some(8080)" => "Some(1)";
    "probes-server-endpoint=/up": it.listeners.liveness_path, "/healthz" => "/up";
    "bind-address=::1": it.listeners.address, "None" => "Some(::1)";
    "emit-kubernetes-events=true": it.events, "None" => "Some({})";
    "kubernetes-events-extra-annotations=a=1,b= --emit-kubernetes-events": it.events, "Some({})" => "Some({a: 1, b: })";
    "history-retention=0": it.history_retention, "Some(604800s)" => "None";
    "log-level=dEbUg": flags.log_level().unwrap().as_str(), "INFO" => "DEBUG";
    "json-logging=true": flags.monitoring.json_logging, "false" => "true";
    "log-format-version=7": it.log_fields_v2, "false" => "true";

    "webhook-url=u": it.webhook.as_ref().map(|webhook| &webhook.url), "None" => "Some(u)";
    "webhook-proxy=p --webhook-url=u": it.webhook.as_ref().unwrap().proxy, "None" => "Some(p)";
    "webhook-headers={} --webhook-url=u": it.webhook.as_ref().unwrap().headers, "None" => "Some({})";
    "webhook-template=t --webhook-url=u": it.webhook.as_ref().unwrap().template, "None" => "Some(t)";
    "webhook-template-file=f --webhook-url=u": it.webhook.as_ref().unwrap().template_file, "None" => "Some(f)";

    "enable-sqs-termination-draining=false --node-name=n": it.case.mode, "Queue" => "Imds";
    "grace-period=5": (it.case.pod_grace, warns(it, "grace-period")), "(None, false)" => "(Some(5s), true)";
    "check-asg-tag-before-draining=false": it.case.ignore_managed_tag, "false" => "true";
    "managed-asg-tag=mine": it.managed_tag, "aws-node-termination-handler/managed" => "mine";
    "use-provider-id=true": (flags.legacy.use_provider_id, &it.warnings), "(false, [])" => "(true, [])";
    "use-apiserver-cache=true": (flags.legacy.use_apiserver_cache, &it.warnings), "(false, [])" => "(true, [])";
    "enable-spot-interruption-draining=false": warns(it, "enable-spot-interruption-draining"), "false" => "true";
    "enable-scheduled-event-draining=false": warns(it, "enable-scheduled-event-draining"), "false" => "true";
    "enable-asg-lifecycle-draining=true": warns(it, "enable-asg-lifecycle-draining"), "false" => "true";
    "enable-rebalance-monitoring=true": warns(it, "enable-rebalance-monitoring"), "false" => "true";
    "enable-rebalance-draining=true": warns(it, "enable-rebalance-draining"), "false" => "true";
    "metadata-tries=5": warns(it, "metadata-tries"), "false" => "true";
    "metadata-url=http://localhost": warns(it, "metadata-url"), "false" => "true";
    "metadata-tries=5 --enable-sqs-termination-draining=false --node-name=n": imds(it).tries, "3" => "5";
    "uptime-from-file=uptime": warns(it, "uptime-from-file"), "false" => "true";
};

fn policies(settings: &Settings) -> &crate::settings::PolicySettings {
    settings.policies.as_ref().unwrap()
}

fn warns(settings: &Settings, name: &str) -> bool {
    settings.warnings.iter().any(|warning| warning.contains(name))
}

impl Row {
    fn name_and_value(&self) -> (&'static str, &'static str) {
        self.setting.split(' ').next().and_then(|first| first.split_once('=')).unwrap()
    }

    /// By NTH's rule, rather than by asking clap.
    fn variable(&self) -> String {
        match self.name_and_value().0 {
            "pod-namespace" => "NAMESPACE".into(),
            "metadata-url" => "INSTANCE_METADATA_URL".into(),
            name => name.to_uppercase().replace('-', "_"),
        }
    }

    fn expect(&self, arguments: &str, expected: &str) {
        let (name, _) = self.name_and_value();
        let queue = if name == "queue-url" { "" } else { QUEUE };
        let (_, needed) = self.setting.split_once(' ').unwrap_or_default();
        let flags = flags(&format!("{queue} {needed} {arguments}")).unwrap();
        let observed = flags.settings().map_or("refused".into(), |settings| (self.observe)(&settings, &flags));
        assert_eq!(observed, expected, "{name}, with the arguments `{arguments}`");
    }
}

#[test]
fn every_flag_has_a_row_that_shows_its_effect() {
    let command = Cli::command();
    let defined: BTreeSet<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
    let covered = ROWS.iter().filter(|row| row.by_default != row.when_set).map(|row| row.name_and_value().0).collect();
    assert_eq!(defined.symmetric_difference(&covered).collect::<Vec<_>>(), [&""; 0], "these need a row, or a flag");
}

#[test]
fn every_flag_has_its_default_and_sets_its_value() {
    in_environment(&[], || {
        for row in ROWS {
            let (name, value) = row.name_and_value();
            row.expect("", row.by_default);
            row.expect(&format!("--{name}={value}"), row.when_set);
            row.expect(&format!("-{name}={value}"), row.when_set);
            if value.parse::<bool>().is_err() {
                row.expect(&format!("--{name} {value}"), row.when_set);
                row.expect(&format!("-{name} {value}"), row.when_set);
            }
        }
    });
}

#[test]
fn every_variable_sets_its_value() {
    for row in ROWS {
        // KUBECONFIG is a list that the client reads, and CONTEXT or PROFILE could mean anything.
        let has_none = matches!(row.name_and_value().0, "kubeconfig" | "context" | "profile");
        let expected = if has_none { row.by_default } else { row.when_set };
        in_environment(&[(&row.variable(), row.name_and_value().1)], || row.expect("", expected));
    }
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let names: Vec<_> = ROWS.iter().map(Row::variable).collect();
    let empty: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    in_environment(&empty, || ROWS.iter().for_each(|row| row.expect("", row.by_default)));
}
