//! What the chart renders in IMDS mode.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    chart::{Manifest, chart_file, everything, notes, nth, required},
    from_nth::ignored,
    objects::{named, selects},
    values::{is_spelling_of, undocumented, variables},
};
use crate::commands::assert_says;

/// All that this mode needs.
fn mode() -> Value {
    json!({"image": required()["image"], "enableSqsTerminationDraining": false})
}

fn render(values: Value) -> Result<Manifest> {
    Manifest::render(&[mode(), values])
}

/// The values that only this mode has.
fn own_names() -> Result<Vec<String>> {
    Ok(chart_file("imds-defaults.yaml")?.as_object().context("no values")?.keys().cloned().collect())
}

#[test]
fn the_default_is_a_daemon_set_on_the_network_of_every_linux_instance() -> Result<()> {
    let manifest = render(json!({}))?;
    assert_eq!(manifest.kinds(), ["ClusterRole", "ClusterRoleBinding", "DaemonSet", "ServiceAccount"].into());
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}});
    assert_eq!(manifest.object("DaemonSet")["spec"]["updateStrategy"], strategy);
    let (pod, nth) = (&manifest.pod()["spec"], nth()?);
    for (field, expected) in [
        ("hostNetwork", &nth["useHostNetwork"]),
        ("dnsPolicy", &nth["linuxDnsPolicy"]),
        ("priorityClassName", &nth["daemonsetPriorityClassName"]),
        ("affinity", &nth["daemonsetAffinity"]),
        ("tolerations", &nth["daemonsetTolerations"]),
        ("nodeSelector", &json!({"kubernetes.io/os": "linux"})),
        ("volumes", &Value::Null),
    ] {
        assert_eq!(pod[field], *expected, "{field}");
    }
    for field in ["ports", "livenessProbe", "readinessProbe"] {
        assert_eq!(manifest.container().get(field), None, "no port of the node's is taken");
    }
    Ok(())
}

#[test]
fn the_defaults_are_the_binarys_but_for_the_groups_lifecycle() -> Result<()> {
    let (manifest, known) = (render(json!({}))?, variables()?);
    let differs =
        |name: &str, value: &Value| known.get(name).is_none_or(|it| it.as_ref().is_some_and(|it| value != it));
    let different = manifest.env().into_iter().filter(|(name, value)| differs(name, value)).map(|(name, _)| name);
    let expected = ["ENABLE_ASG_LIFECYCLE_DRAINING", "ENABLE_SQS_TERMINATION_DRAINING", "ENABLE_SURGE"];
    assert_eq!(different.collect::<Vec<_>>(), expected);
    Ok(())
}

#[test]
fn its_settings_reach_the_binary() -> Result<()> {
    let values = json!({
        "enableSqsTerminationDraining": "False",
        "enableSpotInterruptionDraining": false,
        "enableScheduledEventDraining": "false",
        "enableASGLifecycleDraining": false,
        "enableRebalanceMonitoring": true,
        "enableRebalanceDraining": true,
        "instanceMetadataURL": "http://127.0.0.1:1338",
        "metadataTries": 5,
        "maintenanceLeadTime": "2h",
        "rebalanceRestoreAfter": "1d",
        "taintNode": true,
    });
    let manifest = render(values.clone())?;
    for (name, value) in values.as_object().context("no values")? {
        let (_, given) = manifest.env().into_iter().find(|(it, _)| is_spelling_of(name, it)).context(name.clone())?;
        assert_eq!(*given, value.as_str().map_or_else(|| value.to_string(), str::to_owned), "{name}");
    }
    Ok(())
}

#[test]
fn queue_modes_values_change_nothing() -> Result<()> {
    let metrics = json!({"enablePrometheusServer": true});
    let listed = json!({
        "awsAccessKeyID": "test",
        "awsEndpoint": "http://127.0.0.1:1",
        "awsRegion": "us-east-1",
        "clusterName": "sandbox",
        "hostNetwork": true,
        "podDisruptionBudget": {"maxUnavailable": 1},
        "queueURL": required()["queueURL"],
        "strategy": {"type": "Recreate"},
        "topologySpreadConstraints": [{"maxSkew": 1}],
    });
    let others = json!({
        "awsSecretAccessKey": "test",
        "completeLifecycleActionDelaySeconds": 5,
        "deleteSqsMsgIfNodeNotFound": true,
        "managedTag": "team/managed",
        "priorityClassName": "low",
        "replicas": 3,
        "serviceMonitor": {"create": true},
    });
    let layers = [mode(), metrics.clone(), listed.clone(), others];

    let manifest = Manifest::render(&layers)?;

    assert_eq!(manifest.text, render(metrics)?.text);
    assert_eq!(manifest.kinds(), render(json!({}))?.kinds());
    assert!(!manifest.env().keys().any(|name| name.starts_with("LEADER_ELECTION")));
    let mut expected: Vec<_> = listed.as_object().context("no values")?.keys().cloned().collect();
    expected.sort();
    assert_eq!(ignored(&layers)?, expected);
    assert_says(&notes(&layers)?, "It takes podMonitor.create");
    Ok(())
}

#[test]
fn queue_mode_ignores_this_modes_values_whatever_they_hold() -> Result<()> {
    let mut names = own_names()?;
    // The last would be a misspelling in IMDS mode.
    names.extend(["procUptimeFile", "windowsTolerations", "daemonSetTolerations"].map(str::to_owned));
    names.sort();
    for switch in
        [json!({}), json!({"enableSqsTerminationDraining": true}), json!({"enableSqsTerminationDraining": ""})]
    {
        let plain = Manifest::render(&[everything()?])?;
        for value in [json!(true), json!(false), json!("windows"), json!(-1.5), json!([1]), json!({"create": true})] {
            let values: Map<_, _> = names.iter().map(|name| (name.clone(), value.clone())).collect();
            let layers = [everything()?, switch.clone(), values.into()];
            assert!(Manifest::render(&layers)?.text == plain.text, "{switch} and {value}");
            if switch == json!({}) {
                assert_eq!(ignored(&layers)?, names);
            }
        }
    }
    Ok(())
}

#[test]
fn its_pod_tolerates_vacates_own_taints_whatever_else_it_does() -> Result<()> {
    let own = ["spot-itn", "rebalance-recommendation", "scheduled-maintenance", "asg-lifecycle-termination"]
        .map(|kind| json!({"key": format!("aws-node-termination-handler/{kind}"), "operator": "Exists"}));
    for given in [vec![], vec![json!({"key": "gpu"})], vec![json!({"operator": "Exists", "effect": "NoSchedule"})]] {
        let manifest = render(json!({"daemonsetTolerations": given}))?;
        assert_eq!(manifest.pod()["spec"]["tolerations"], json!([&given, &own[..]].concat()));
    }
    Ok(())
}

#[test]
fn linux_values_beat_plain_ones_which_beat_the_daemon_sets() -> Result<()> {
    let placement = |who: &str| {
        let term = json!({"matchExpressions": [{"key": who, "operator": "Exists"}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        // No selector takes it to Windows.
        (json!({who: "yes", "kubernetes.io/os": "windows"}), json!({"nodeAffinity": required}), json!([{"key": who}]))
    };
    let mut layers = vec![mode()];
    for names in [
        ["daemonsetNodeSelector", "daemonsetAffinity", "daemonsetTolerations"],
        ["nodeSelector", "affinity", "tolerations"],
        ["linuxNodeSelector", "linuxAffinity", "linuxTolerations"],
    ] {
        let (selector, affinity, tolerations) = placement(names[0]);
        layers.push(json!({names[0]: selector, names[1]: affinity, names[2]: tolerations}));
        let manifest = Manifest::render(&layers)?;
        let pod = &manifest.pod()["spec"];
        assert_eq!(pod["nodeSelector"], json!({names[0]: "yes", "kubernetes.io/os": "linux"}));
        assert_eq!([&pod["affinity"], &pod["tolerations"][0]], [&affinity, &tolerations[0]]);
    }

    let manifest = render(json!({
        "podLabels": {"a": "plain", "b": "plain"},
        "linuxPodLabels": {"b": "linux"},
        "podAnnotations": {"a": "plain", "b": "plain"},
        "linuxPodAnnotations": {"b": "linux"},
    }))?;
    for map in ["labels", "annotations"].map(|it| &manifest.pod()["metadata"][it]) {
        assert_eq!([&map["a"], &map["b"]], ["plain", "linux"]);
    }
    Ok(())
}

#[test]
fn each_default_can_be_changed_or_taken_away() -> Result<()> {
    for (values, field, expected) in [
        (json!({"useHostNetwork": false, "hostNetwork": true}), "hostNetwork", Value::Null),
        (json!({"linuxDnsPolicy": "Default"}), "dnsPolicy", json!("Default")),
        (json!({"linuxDnsPolicy": "Default", "dnsPolicy": "ClusterFirst"}), "dnsPolicy", json!("ClusterFirst")),
        (json!({"daemonsetPriorityClassName": ""}), "priorityClassName", Value::Null),
        (json!({"daemonsetAffinity": null}), "affinity", Value::Null),
    ] {
        assert_eq!(render(values.clone())?.pod()["spec"][field], expected, "{values}");
    }
    let manifest = render(json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}}))?;
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}});
    assert_eq!(manifest.object("DaemonSet")["spec"]["updateStrategy"], strategy);
    Ok(())
}

#[test]
fn what_cannot_work_is_refused_by_name() -> Result<()> {
    let needs_queue = json!({
        "allowCapacity": true,
        "allowScaleDown": true,
        "deleteTerminatedNodes": true,
        "enableOutOfServiceTaint": "true",
        "enablePolicies": true,
        "heartbeatInterval": 30,
        "heartbeatUntil": 600,
        "leaderElection": true,
        "lifecycleHookNames": ["drain"],
        "policies": {"workers": {}},
        "spotPollInterval": "10s",
        "waitForLoadBalancers": true,
        "warmPoolHookDelay": "0h2m",
    });
    let refusal = |values: Value| render(values.clone()).err().context(format!("{values} was accepted"));
    for (name, value) in needs_queue.as_object().context("no values")? {
        assert_says(&refusal(json!({name: value}))?.to_string(), &format!("{name} needs queue mode"));
    }
    for (values, cause) in [
        (json!({"extraEnv": [{"name": "HEARTBEAT_UNTIL", "value": "60"}]}), "HEARTBEAT_UNTIL needs queue mode"),
        (json!({"targetNodeOs": "windows"}), "no image for Windows"),
        (json!({"targetNodeOs": "linux Windows"}), "no image for Windows"),
        (json!({"useHostNetwork": "no"}), "useHostNetwork"),
        (json!({"enableRebalanceDraining": "yes"}), "enableRebalanceDraining"),
        (json!({"linuxTolerations": {"operator": "Exists"}}), "linuxTolerations"),
        (json!({"dnsPolicy": "Host"}), "dnsPolicy"),
        (json!({"metadataTries": 101}), "metadataTries"),
        (json!({"instanceMetadataURL": "https://127.0.0.1:1338"}), "instanceMetadataURL"),
        (json!({"podMonitor": {"create": "false"}}), "create"),
        (json!({"podMonitor": {"lables": {}}}), "Write podMonitor.labels"),
        (json!({"daemonSetTolerations": []}), "Write daemonsetTolerations"),
    ] {
        assert_says(&refusal(values)?.to_string(), cause);
    }

    let off = json!({
        "enableOutOfServiceTaint": "False",
        "heartbeatInterval": "",
        "policies": {"dropped": null},
        "spotPollInterval": "0s",
        "targetNodeOs": "Linux",
        "warmPoolHookDelay": 0,
    });
    assert_eq!(render(off)?.text, render(json!({}))?.text);
    Ok(())
}

#[test]
fn each_feature_grants_only_its_own_permissions() -> Result<()> {
    let granted =
        |values| anyhow::Ok(Manifest::render(&[mode(), json!({"historyRetention": 0}), values])?.permissions());
    let base = granted(json!({}))?;
    let always = "create pods/eviction, get daemonsets, get nodes, get pods, list nodes, list pods, patch nodes, \
        watch nodes, watch poddisruptionbudgets, watch pods";
    assert_eq!(Vec::from_iter(base.clone()).join(", "), always);

    let history = "create drainreports, delete drainreports, get drainreports, list drainreports, patch drainreports";
    for (values, difference) in [
        (json!({"historyRetention": "7d"}), history),
        (json!({"emitKubernetesEvents": true}), "create events"),
        (json!({"stopPodsBeforeDeadline": true}), "delete pods"),
        (json!({"stopDaemonSetsLast": true}), "get persistentvolumeclaims, list volumeattachments"),
        (json!({"stopDaemonSetsLast": true, "waitForVolumes": false}), ""),
        (json!({"enableSurge": true}), "get deployments, get persistentvolumeclaims, get replicasets, patch pods"),
        (
            json!({"cordonOnly": "true", "enableSurge": true, "stopDaemonSetsLast": true, "stopPodsBeforeDeadline": true}),
            "create pods/eviction, get daemonsets, get pods, list pods, watch poddisruptionbudgets, watch pods",
        ),
    ] {
        assert_eq!(Vec::from_iter(&granted(values.clone())? ^ &base).join(", "), difference, "{values}");
    }
    Ok(())
}

#[test]
fn probes_and_scrapes_reach_the_ports_that_the_binary_opens() -> Result<()> {
    let manifest = render(json!({
        "enableProbesServer": true,
        "probes": {"httpGet": {"port": 7002}},
        "enablePrometheusServer": true,
        "prometheusServerPort": 7001,
        "podMonitor": {"create": true, "namespace": "monitoring", "labels": {"release": "prometheus"}},
        "prometheusRule": {"create": true},
    }))?;
    let (container, env) = (manifest.container(), manifest.env());
    let opened = ["ENABLE_PROBES_SERVER", "PROBES_SERVER_PORT", "PROMETHEUS_SERVER_PORT"].map(|name| env[name]);
    assert_eq!(opened, ["true", "7002", "7001"]);
    assert_eq!(container["livenessProbe"]["httpGet"], json!({"port": 7002, "path": "/healthz"}));
    assert_eq!(container["readinessProbe"]["httpGet"], json!({"port": 7002, "path": "/readyz"}));

    let monitor = manifest.object("PodMonitor");
    let (metadata, endpoint) = (&monitor["metadata"], &monitor["spec"]["podMetricsEndpoints"][0]);
    assert_eq!([&metadata["namespace"], &metadata["labels"]["release"]], ["monitoring", "prometheus"]);
    assert!(selects(&monitor["spec"]["selector"]["matchLabels"], manifest.pod()));
    assert_eq!(named(&container["ports"], &endpoint["port"])?["containerPort"], 7001);
    assert_eq!([&endpoint["interval"], &endpoint["relabelings"][0]["targetLabel"]], ["30s", "node"]);
    assert_eq!(manifest.object("PrometheusRule")["spec"], chart_file("monitoring/alerts.yaml")?);

    let unserved = [mode(), json!({"podMonitor": {"create": true}})];
    assert!(Manifest::render(&unserved)?.object("PodMonitor").is_null());
    assert_says(&notes(&unserved)?, "There is no PodMonitor");
    Ok(())
}

#[test]
fn a_release_of_nths_chart_keeps_its_name_and_its_immutable_selector() -> Result<()> {
    let name = "aws-node-termination-handler";
    let layers = [nth()?, mode(), json!({"nameOverride": name, "queueURL": ""})];

    let manifest = Manifest::render_as(name, &layers)?;

    let selector = json!({
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/component": "daemonset",
        "kubernetes.io/os": "linux",
    });
    assert_eq!(manifest.object("DaemonSet")["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(manifest.object("DaemonSet")["metadata"]["name"], name);
    assert!(!manifest.text.contains("hostPath") && !manifest.text.contains("UPTIME"));
    let unused = "procUptimeFile rbac.pspEnabled useProviderId windowsAffinity windowsDnsPolicy windowsNodeSelector \
        windowsPodAnnotations windowsPodLabels windowsTolerations";
    assert_eq!(ignored(&layers)?.join(" "), unused);
    assert_says(&notes(&[mode()])?, "kubectl exec -n kube-system ds/vacate -- /vacate check");
    Ok(())
}

#[test]
fn every_value_is_documented() -> Result<()> {
    assert_eq!(undocumented("imds-defaults.yaml")?, [].into());
    Ok(())
}
