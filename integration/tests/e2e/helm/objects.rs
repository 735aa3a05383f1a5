//! The objects that the chart makes.

use std::{collections::BTreeSet, env};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use vacate_sandbox::tools;

use super::chart::{Manifest, chart_file, everything, items, offline, path, read, required, run};

#[test]
fn the_plain_manifest_is_the_charts() -> Result<()> {
    let helm = tools::find("helm")?;
    let system = env::var_os("PATH").unwrap_or_default();
    let search_path = env::join_paths(helm.parent().map(Into::into).into_iter().chain(env::split_paths(&system)))?;
    let generated = run(offline(path("deploy/helm/manifest.sh")).env("PATH", search_path))?;
    assert!(generated == read("deploy/vacate.yaml")?, "deploy/vacate.yaml is stale: run `make manifest`");
    Ok(())
}

#[test]
fn the_default_is_one_confined_pod_of_this_version() -> Result<()> {
    let manifest = Manifest::with(json!({}))?;
    let kinds = ["ClusterRole", "ClusterRoleBinding", "Deployment", "Role", "RoleBinding", "ServiceAccount"];
    assert_eq!(manifest.kinds(), kinds.into());
    let (deployment, container) = (&manifest.object("Deployment")["spec"], manifest.container());
    assert_eq!(deployment["replicas"], 1);
    assert_eq!(deployment["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    assert!(!manifest.env().contains_key("LEADER_ELECTION"));
    assert_eq!(manifest.pod()["spec"]["priorityClassName"], "system-cluster-critical");
    assert_eq!(container["image"], concat!("registry.example/vacate:", env!("CARGO_PKG_VERSION")));
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    Ok(())
}

#[test]
fn each_feature_grants_only_its_own_permissions() -> Result<()> {
    let least = json!({"waitForVolumes": false, "historyRetention": 0});
    let granted = |values| anyhow::Ok(Manifest::render(&[required(), least.clone(), values])?.permissions());
    let base = granted(json!({}))?;
    let always = "create leases, create pods/eviction, get daemonsets, get nodes, list leases, list nodes, list pods, \
        patch leases, patch nodes, watch nodes, watch poddisruptionbudgets, watch pods";
    assert_eq!(Vec::from_iter(base.clone()).join(", "), always);

    let history = "create drainreports, delete drainreports, get drainreports, list drainreports, patch drainreports";
    let features = [
        (json!({"historyRetention": "0h30m"}), history),
        (json!({"historyRetention": ""}), history),
        (json!({"historyRetention": "0"}), ""),
        (json!({"historyRetention": "0h0.0m"}), ""),
        (json!({"emitKubernetesEvents": true}), "create events"),
        (json!({"deleteTerminatedNodes": true}), "delete nodes"),
        (json!({"stopPodsBeforeDeadline": true}), "delete pods"),
        (json!({"waitForVolumes": true}), "get persistentvolumeclaims, list volumeattachments"),
        (json!({"enableSurge": true}), "get deployments, get persistentvolumeclaims, get replicasets, patch pods"),
        (
            json!({"enablePolicies": true}),
            "delete pods, list disruptionpolicies, list poddisruptionbudgets, patch disruptionpolicies/status, \
             watch disruptionpolicies",
        ),
        (json!({"replicas": 2}), "get leases, update leases"),
        (json!({"leaderElection": true}), "get leases, update leases"),
        (json!({"waitForLoadBalancers": true, "stopDaemonSetsLast": true, "honorDoNotDisrupt": true}), ""),
    ];
    for (values, expected) in features {
        assert_eq!(Vec::from_iter(&granted(values.clone())? ^ &base).join(", "), expected, "{values}");
    }
    let watched = ["csinodes", "namespaces", "persistentvolumeclaims", "persistentvolumes"];
    for value in ["allowScaleDown", "allowCapacity"] {
        let added =
            &granted(json!({"enablePolicies": true, value: true}))? ^ &granted(json!({"enablePolicies": true}))?;
        assert_eq!(added, watched.iter().flat_map(|it| [format!("list {it}"), format!("watch {it}")]).collect());
    }
    assert_eq!(granted(json!({"rbac": {"create": false}, "replicas": 2}))?, BTreeSet::new());
    Ok(())
}

#[test]
fn probes_and_scrapes_reach_the_ports_that_the_binary_opens() -> Result<()> {
    let values = json!({"prometheusServerPort": 7001, "probes": {"httpGet": {"port": 7002, "path": "/alive"}}});
    let manifest = Manifest::render(&[everything()?, values])?;
    let (container, env) = (manifest.container(), manifest.env());
    assert_eq!([env["PROBES_SERVER_PORT"], env["PROBES_SERVER_ENDPOINT"]], ["7002", "/alive"]);
    assert_eq!(container["livenessProbe"]["httpGet"], json!({"port": 7002, "path": "/alive"}));
    assert_eq!(container["readinessProbe"]["httpGet"], json!({"port": 7002, "path": "/readyz"}));

    let (monitor, service) = (&manifest.object("ServiceMonitor")["spec"], manifest.object("Service"));
    assert!(
        selects(&monitor["selector"]["matchLabels"], service) && selects(&service["spec"]["selector"], manifest.pod())
    );
    let service_port = named(&service["spec"]["ports"], &monitor["endpoints"][0]["port"])?;
    assert_eq!(named(&container["ports"], &service_port["targetPort"])?["containerPort"], 7001);
    assert_eq!(env["PROMETHEUS_SERVER_PORT"], "7001");
    Ok(())
}

#[test]
fn the_rules_and_the_dashboard_are_the_plain_files() -> Result<()> {
    let manifest = Manifest::render(&[everything()?, json!({"prometheusRule": {"runbookUrl": ""}})])?;
    let rule = manifest.object("PrometheusRule");
    assert_eq!(rule["spec"], chart_file("monitoring/alerts.yaml")?);
    assert_eq!(rule["metadata"]["namespace"], "monitoring");
    let dashboard = manifest.object("ConfigMap")["data"]["vacate.json"].as_str().context("no dashboard")?;
    assert_eq!(serde_json::from_str::<Value>(dashboard)?, chart_file("monitoring/dashboard.json")?);
    Ok(())
}

#[test]
fn every_alert_links_to_the_users_runbook_and_is_otherwise_unchanged() -> Result<()> {
    let base = r#"https://wiki.example/view?page=a: "b" 'c'&d=$1\"#;
    let mut expected = chart_file("monitoring/alerts.yaml")?;
    for group in expected["groups"].as_array_mut().context("no groups")? {
        for rule in group["rules"].as_array_mut().context("no rules")? {
            if let Some(alert) = rule["alert"].as_str().map(str::to_lowercase) {
                rule["annotations"]["runbook_url"] = format!("{base}#{alert}").into();
            }
        }
    }
    let manifest = Manifest::render(&[everything()?, json!({"prometheusRule": {"runbookUrl": base}})])?;
    assert_eq!(manifest.object("PrometheusRule")["spec"], expected);
    Ok(())
}

#[test]
fn extra_volumes_come_beside_the_charts() -> Result<()> {
    let template = json!({"webhookTemplateConfigMapName": "hooks", "webhookTemplateConfigMapKey": "slack"});
    for (values, expected) in [(json!({}), &["roots"][..]), (template, &["webhook-template", "roots"])] {
        let manifest = Manifest::render(&[everything()?, values])?;
        for list in [&manifest.pod()["spec"]["volumes"], &manifest.container()["volumeMounts"]] {
            assert_eq!(items(list).map(|it| &it["name"]).collect::<Vec<_>>(), expected);
        }
    }
    Ok(())
}

#[test]
fn an_extra_object_is_a_template_only_as_a_string() -> Result<()> {
    let data = json!({"a": "{{ $labels.node }}\n---\nb: 'c' # d", "on": "yes", "z": "ends with lines\n\n"});
    let plain =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}, "size": 1_000_000, "z": data});
    let template = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: {{ .Release.Name }}-own\n";
    let manifest = Manifest::with(json!({"extraObjects": [plain, template, "{{ if false }}off{{ end }}"]}))?;
    assert_eq!(*manifest.object("ConfigMap"), plain);
    assert_eq!(manifest.object("Secret")["metadata"]["name"], "vacate-own");
    Ok(())
}

#[test]
fn a_template_file_is_mounted_where_the_binary_looks() -> Result<()> {
    let manifest =
        Manifest::with(json!({"webhookTemplateConfigMapName": "hooks", "webhookTemplateConfigMapKey": "slack"}))?;
    let mount = &manifest.container()["volumeMounts"][0];
    assert_eq!([manifest.env()["WEBHOOK_TEMPLATE_FILE"], &mount["mountPath"]], ["/config/slack", "/config"]);
    assert_eq!(named(&manifest.pod()["spec"]["volumes"], &mount["name"])?["configMap"]["name"], "hooks");
    Ok(())
}

#[test]
fn a_release_of_nths_chart_keeps_its_names_and_its_immutable_selector() -> Result<()> {
    let nth = "aws-node-termination-handler";
    let manifest = Manifest::render_as(nth, &[required(), json!({"nameOverride": nth})])?;
    let selector = json!({"app.kubernetes.io/name": nth, "app.kubernetes.io/instance": nth, "app.kubernetes.io/component": "deployment"});
    assert_eq!(manifest.object("Deployment")["spec"]["selector"]["matchLabels"], selector);
    for kind in manifest.kinds() {
        assert_eq!(manifest.object(kind)["metadata"]["name"], nth, "{kind}");
    }
    Ok(())
}

pub fn named<'a>(array: &'a Value, name: &Value) -> Result<&'a Value> {
    items(array).find(|item| item["name"] == *name).with_context(|| format!("{array} has no {name}"))
}

pub fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    selector.as_object().is_some_and(|selector| selector.iter().all(|(key, value)| labels[key] == *value))
}
