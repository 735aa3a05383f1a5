//! From flags as they are typed to settings that are known to make sense. Every error names its setting.

mod flags;
pub mod go;
mod modes;
mod passed;
mod renamed;
#[cfg(test)]
mod tests;
mod values;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tracing::Level;
use vacate_cluster::{Connection, RateLimit};
use vacate_core::{Config, Heartbeats, Mode, OwnPod, StartupTaints, planner::Limits};

use self::{
    flags::{AwsFlags, HookFlags, MonitoringFlags, PolicyFlags, WebhookFlags},
    renamed::Renamed,
    values::{given, is_http, is_object_name, names, seconds, unless_zero, within},
};
pub use self::{
    flags::{Flags, KubernetesFlags},
    modes::ImdsSettings,
};

const LONGEST_HOOK: i64 = 172_800;
const YEAR: i64 = 366 * 24 * 3600;

pub struct Settings {
    pub mode: ModeSettings,
    pub managed_tag: String,
    pub cluster_name: Option<String>,
    pub case: Config,
    pub workers: usize,
    pub delete_terminated_nodes: bool,
    pub hook_names: Vec<String>,
    pub sweep_interval: Option<Duration>,
    pub maintenance_poll_interval: Option<Duration>,
    pub spot_poll_interval: Option<Duration>,
    pub policies: Option<PolicySettings>,
    pub connection: Connection,
    pub node_name: Option<String>,
    pub namespace: Option<String>,
    /// The Lease's name, if there is to be an election.
    pub lease: Option<String>,
    /// The Lease in which the acting replica reports itself; none in a dry run or in IMDS mode.
    pub status_lease: Option<String>,
    /// How long drains' reports are kept, if any are written.
    pub history_retention: Option<Duration>,
    pub listeners: Listeners,
    /// The extra annotations, if Events are on.
    pub events: Option<BTreeMap<String, String>>,
    pub webhook: Option<vacate_webhook::Config>,
    /// NTH's second set of log field names.
    pub log_fields_v2: bool,
    /// Settings that are accepted, but may not do what was meant.
    pub warnings: Vec<String>,
}

pub enum ModeSettings {
    Queue(QueueSettings),
    Imds(ImdsSettings),
}

pub struct QueueSettings {
    pub url: String,
    pub region: String,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub visibility: Duration,
}

pub struct PolicySettings {
    pub limits: Limits,
    pub group_poll_interval: Duration,
}

pub struct Listeners {
    pub address: Option<IpAddr>,
    pub metrics_port: Option<u16>,
    pub probes_port: Option<u16>,
    pub liveness_path: String,
}

impl Flags {
    pub fn settings(&self) -> Result<Settings> {
        let mut warnings = Vec::new();
        let mode = if self.imds.enable_sqs_termination_draining {
            warnings.extend(modes::unused_in_queue_mode(self));
            ModeSettings::Queue(self.aws.settings(given(self.kubernetes.profile.as_ref()))?)
        } else {
            ModeSettings::Imds(modes::imds_settings(self, &mut warnings)?)
        };
        let renamed = renamed::renamed(self, &mut warnings)?;
        let case = self.case_config(&renamed, &mut warnings)?;
        let managed_tag = renamed.managed_tag;
        ensure!(
            case.ignore_managed_tag || !managed_tag.is_empty(),
            "managed-tag is empty, so no instance would be handled"
        );
        let webhook = self.webhook.config();
        warnings.extend(webhook.as_ref().and_then(vacate_webhook::Config::warning));
        if self.aws.spot_poll_interval > Duration::from_mins(1) {
            warnings.push("spot-poll-interval is over a minute, and a spot warning gives only two".to_owned());
        }
        let kubernetes = &self.kubernetes;
        Ok(Settings {
            mode,
            managed_tag,
            cluster_name: given(self.ownership.cluster_name.as_ref()),
            workers: within("workers", self.drain.workers, 1..=1_000_000)?,
            delete_terminated_nodes: self.drain.delete_terminated_nodes,
            hook_names: names(&self.hooks.lifecycle_hook_names),
            sweep_interval: unless_zero(self.hooks.sweep_interval),
            maintenance_poll_interval: unless_zero(self.maintenance.maintenance_poll_interval),
            spot_poll_interval: unless_zero(self.aws.spot_poll_interval),
            policies: self.policies.settings(&case)?,
            connection: kubernetes.connection()?,
            node_name: given(kubernetes.node_name.as_ref()),
            namespace: given(kubernetes.pod_namespace.as_ref()),
            // A dry run writes nothing, and must not take the Lease from a real controller.
            lease: kubernetes.lease()?.filter(|_| !case.dry_run),
            status_lease: (!case.dry_run && case.mode == Mode::Queue)
                .then(|| format!("{}-status", kubernetes.leader_election_lease)),
            history_retention: unless_zero(self.monitoring.history_retention).filter(|_| !case.dry_run),
            listeners: self.monitoring.listeners()?,
            events: self.monitoring.events()?.filter(|_| !case.dry_run),
            webhook,
            log_fields_v2: self.monitoring.log_format_version >= 2,
            case,
            warnings,
        })
    }

    pub fn log_level(&self) -> Result<Level> {
        let name = self.monitoring.log_level.as_str();
        let level = [Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR]
            .into_iter()
            .find(|level| level.as_str().eq_ignore_ascii_case(name));
        level.with_context(|| format!("log-level is `{name}`, and must be debug, info, warn or error"))
    }

    fn case_config(&self, renamed: &Renamed, warnings: &mut Vec<String>) -> Result<Config> {
        let Self { drain, stages, ownership, kubernetes, maintenance, .. } = self;
        let mut effect = drain.taint_effect.as_str();
        if !matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute") {
            warnings.push(format!("taint-effect `{effect}` is unknown, so NoSchedule is used"));
            effect = "NoSchedule";
        }
        let pod_grace = Some(renamed.pod_grace_seconds).filter(|seconds| *seconds >= 0);
        let delay = self.hooks.complete_lifecycle_action_delay_seconds.max(0);
        let (mode, handling) = modes::mode(&self.imds);
        // Without a hook to hold, only DaemonSet pods wait for volumes.
        let awaits_volumes = stages.wait_for_volumes && (mode == Mode::Queue || stages.stop_daemon_sets_last);
        Ok(Config {
            mode,
            handling,
            dry_run: drain.dry_run,
            cordon_only: drain.cordon_only,
            ignore_managed_tag: !renamed.check_tag || mode == Mode::Imds,
            claim_nodeless: ownership.delete_sqs_msg_if_node_not_found,
            taint_effect: drain.taint_node.then(|| effect.to_owned()),
            out_of_service_taint: drain.enable_out_of_service_taint,
            exclude_from_load_balancers: drain.exclude_from_load_balancers,
            refuse_daemon_sets: !drain.ignore_daemon_sets,
            refuse_local_data: !drain.delete_local_data,
            pod_grace: pod_grace.map(|value| seconds("pod-termination-grace-period", value, 0..=YEAR)).transpose()?,
            overdue_after: unless_zero(seconds(
                "node-termination-grace-period",
                drain.node_termination_grace_period.max(0),
                0..=YEAR,
            )?),
            completion_delay: seconds("complete-lifecycle-action-delay-seconds", delay, 0..=LONGEST_HOOK)?,
            warm_pool_delay: self.hooks.warm_pool_hook_delay,
            startup_taints: self.hooks.startup_taints()?,
            heartbeats: self.hooks.heartbeats()?,
            maintenance_lead_time: maintenance.maintenance_lead_time,
            rebalance_restore_after: maintenance.rebalance_restore_after.and_then(unless_zero),
            stop_before_deadline: stages.stop_pods_before_deadline,
            volume_timeout: awaits_volumes.then_some(stages.volume_timeout),
            load_balancer_timeout: stages.wait_for_load_balancers.then_some(stages.load_balancer_timeout),
            stop_daemon_sets: stages.stop_daemon_sets_last,
            do_not_disrupt_timeout: stages.honor_do_not_disrupt.then_some(stages.do_not_disrupt_timeout),
            surge_timeout: stages.enable_surge.then_some(stages.surge_timeout),
            policies: self.policies.enable_policies,
            own_pod: given(kubernetes.pod_name.as_ref()).map(|name| OwnPod {
                name,
                namespace: given(kubernetes.pod_namespace.as_ref()),
                node: given(kubernetes.node_name.as_ref()),
            }),
        })
    }
}

impl AwsFlags {
    fn settings(&self, profile: Option<String>) -> Result<QueueSettings> {
        let url = given(self.queue_url.as_ref()).context(
            "queue-url is required: set --queue-url or QUEUE_URL, or choose IMDS mode, which has no queue, with \
             --enable-sqs-termination-draining=false",
        )?;
        ensure!(
            is_http(&url),
            "queue-url is `{url}`, and must look like https://sqs.us-east-1.amazonaws.com/123456789012/name"
        );
        let endpoint = given(self.aws_endpoint.as_ref());
        // Go's SDK takes an endpoint without a scheme to be HTTPS.
        let endpoint =
            endpoint.map(|endpoint| if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") });
        ensure!(endpoint.as_deref().is_none_or(is_http), "aws-endpoint must be an http or https URL");
        let region = given(self.aws_region.as_ref()).or_else(|| region_in(&url));
        let region =
            region.context("aws-region is not set, and queue-url names no region: set --aws-region or AWS_REGION")?;
        let visibility = seconds("sqs-msg-visibility-timeout-sec", self.sqs_msg_visibility_timeout_sec, 1..=119)?;
        Ok(QueueSettings { url, region, endpoint, profile, visibility })
    }
}

impl PolicyFlags {
    fn settings(&self, case: &Config) -> Result<Option<PolicySettings>> {
        let cap = |name, value| within(name, value, 0..=1_000_000).map(|most| Some(most).filter(|most| *most > 0));
        let limits = Limits {
            parallel_rolls: cap("max-parallel-rolls", self.max_parallel_rolls)?,
            extra_nodes: cap("max-extra-nodes", self.max_extra_nodes)?,
            ignore_managed_tag: case.ignore_managed_tag,
            maintenance_lead_time: case.maintenance_lead_time,
            dry_run: case.dry_run,
        };
        ensure!(!self.group_poll_interval.is_zero(), "group-poll-interval must be more than 0");
        ensure!(
            !(self.enable_policies && case.cordon_only),
            "enable-policies cannot go with cordon-only: instances would be terminated undrained"
        );
        Ok(self.enable_policies.then_some(PolicySettings { limits, group_poll_interval: self.group_poll_interval }))
    }
}

impl HookFlags {
    fn startup_taints(&self) -> Result<StartupTaints> {
        let keys = names(&self.startup_taints);
        for key in &keys {
            let rest = key.strip_prefix('*').or_else(|| key.strip_suffix('*')).unwrap_or(key);
            let valid = !rest.is_empty() && rest.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
            ensure!(
                valid,
                "startup-taints has `{key}`, which must be a key without value or effect, with * at one end at most"
            );
        }
        Ok(StartupTaints(keys))
    }

    fn heartbeats(&self) -> Result<Option<Heartbeats>> {
        let until = match (self.heartbeat_interval, self.heartbeat_until) {
            (-1, -1) => return Ok(None),
            (-1, _) => bail!("heartbeat-until needs heartbeat-interval"),
            (_, -1) => LONGEST_HOOK,
            (_, until) => until,
        };
        let interval = seconds("heartbeat-interval", self.heartbeat_interval, 30..=3600)?;
        let until = seconds("heartbeat-until", until, 60..=LONGEST_HOOK)?;
        ensure!(interval <= until, "heartbeat-interval must not be longer than heartbeat-until");
        Ok(Some(Heartbeats { interval, until }))
    }
}

impl KubernetesFlags {
    pub fn connection(&self) -> Result<Connection> {
        let port = within("kubernetes-service-port", self.kubernetes_service_port, 1..=65535)?;
        let rate_limit = self.kube_api_qps.map(|qps| {
            ensure!(qps >= 0.1, "kube-api-qps is {qps}, and must be at least 0.1; leave it unset for no limit");
            let burst = within("kube-api-burst", self.kube_api_burst, 1..=1_000_000)?;
            Ok(RateLimit { interval: Duration::from_secs_f64(qps.recip()), burst })
        });
        let service = given(self.kubernetes_service_host.as_ref()).map(|host| (host, port));
        Ok(Connection {
            service,
            rate_limit: rate_limit.transpose()?,
            kubeconfig: self.kubeconfig.clone(),
            context: given(self.context.as_ref()),
            aws_profile: given(self.profile.as_ref()),
        })
    }

    fn lease(&self) -> Result<Option<String>> {
        let name = &self.leader_election_lease;
        ensure!(is_object_name(name), "leader-election-lease is `{name}`, and must be a Kubernetes object name");
        Ok(self.leader_election.then(|| name.clone()))
    }
}

impl MonitoringFlags {
    fn listeners(&self) -> Result<Listeners> {
        let port = |enabled: bool, name, value| enabled.then(|| within(name, value, 1..=65535)).transpose();
        let liveness_path = self.probes_server_endpoint.clone();
        ensure!(liveness_path.starts_with('/'), "probes-server-endpoint is `{liveness_path}`, and must start with /");
        Ok(Listeners {
            address: self.bind_address,
            metrics_port: port(self.enable_prometheus_server, "prometheus-server-port", self.prometheus_server_port)?,
            probes_port: port(self.enable_probes_server, "probes-server-port", self.probes_server_port)?,
            liveness_path,
        })
    }

    fn events(&self) -> Result<Option<BTreeMap<String, String>>> {
        let pairs = self
            .kubernetes_events_extra_annotations
            .iter()
            .filter(|text| !text.is_empty())
            .flat_map(|text| text.split(','));
        let annotations = pairs.map(|pair| match pair.split_once('=') {
            Some((key, value)) if !value.contains('=') => Ok((key.trim().to_owned(), value.to_owned())),
            _ => bail!("kubernetes-events-extra-annotations has `{pair}`, which must have exactly one ="),
        });
        self.emit_kubernetes_events.then(|| annotations.collect()).transpose()
    }
}

impl WebhookFlags {
    fn config(&self) -> Option<vacate_webhook::Config> {
        Some(vacate_webhook::Config {
            url: given(self.webhook_url.as_ref())?,
            proxy: given(self.webhook_proxy.as_ref()),
            headers: given(self.webhook_headers.as_ref()),
            template: given(self.webhook_template.as_ref()),
            template_file: given(self.webhook_template_file.as_ref()).map(Into::into),
        })
    }
}

/// Finds a word such as `eu-west-3` or `us-gov-east-1`, so that regions newer than this release work too.
fn region_in(url: &str) -> Option<String> {
    let is_region = |word: &&str| match word.split('-').collect::<Vec<_>>().as_slice() {
        [area, middle @ .., number] if matches!(area.len(), 2 | 4) && matches!(middle.len(), 1 | 2) => {
            let letters = |part: &&str| part.len() >= 2 && part.bytes().all(|byte| byte.is_ascii_lowercase());
            *area != "vpce" && letters(area) && middle.iter().all(letters) && number.parse::<u8>().is_ok()
        }
        _ => false,
    };
    // The last part of the path is the queue's name, which can be anything.
    url.rsplit_once('/')?.0.split(['.', '/']).find(is_region).map(str::to_owned)
}
