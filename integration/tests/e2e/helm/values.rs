//! From values to the binary's settings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use vacate_sandbox::tools;

use super::chart::{CHART, Manifest, chart_file, everything, nth, offline, read, required, run};

/// The values that shape objects, or reach the binary under another name. Every other one is a flag.
const NOT_FLAGS: &str = "affinity awsAccessKeyID awsSecretAccessKey customLabels dnsConfig allowScaleDown extraEnv \
    fullnameOverride grafanaDashboard image nameOverride nodeSelector podAnnotations podDisruptionBudget podLabels \
    podSecurityContext priorityClassName probes prometheusRule rbac replicas resources securityContext serviceAccount \
    serviceMonitor strategy terminationGracePeriodSeconds tolerations topologySpreadConstraints \
    webhookTemplateConfigMapKey webhookTemplateConfigMapName webhookURLSecretName allowCapacity extraObjects \
    extraVolumeMounts extraVolumes hostNetwork policies";

/// The binary's variables, each with its default if it has one, from `run --help`.
pub fn variables() -> Result<BTreeMap<String, Option<String>>> {
    let help = run(offline(tools::vacate()?).args(["run", "--help"]))?.split_whitespace().collect::<Vec<_>>().join(" ");
    let variable = |entry: &str| {
        let (name, rest) = entry.split_once(']')?;
        let default = rest.strip_prefix(" [default: ").and_then(|rest| rest.split_once(']'));
        Some((name.to_owned(), default.map(|(default, _)| default.to_owned())))
    };
    Ok(help.split("[env: ").skip(1).filter_map(variable).collect())
}

pub fn is_spelling_of(value: &str, variable: &str) -> bool {
    variable.replace('_', "").eq_ignore_ascii_case(value)
}

#[test]
fn every_value_reaches_a_flag_that_the_binary_has() -> Result<()> {
    let defaults = chart_file("values.yaml")?;
    let settings = defaults.as_object().context("no values")?.iter();
    // Each gets something other than its default, and than the others' values.
    let changed = settings.filter(|(name, _)| !NOT_FLAGS.split_whitespace().any(|it| it == *name)).zip(60..).map(
        |((name, default), number)| {
            let value = match (name.as_str(), default) {
                ("logLevel", _) => json!("debug"),
                ("taintEffect", _) => json!("NoExecute"),
                ("queueURL", _) => json!("https://queue.example/q"),
                (_, Value::Bool(on)) => json!(!on),
                (_, Value::Number(_)) => json!(number),
                (_, Value::Array(_)) => json!(["one", "two"]),
                _ => json!(number.to_string()),
            };
            (name.clone(), value)
        },
    );
    let changed: serde_json::Map<_, _> = changed.collect();
    let template_file = json!({"webhookTemplateConfigMapName": "templates", "webhookTemplateConfigMapKey": "slack"});
    let manifest = Manifest::render(&[required(), changed.clone().into(), template_file])?;
    let (env, known) = (manifest.env(), variables()?);

    for (name, value) in &changed {
        let (variable, given) = env.iter().find(|(it, _)| is_spelling_of(name, it)).context(name.clone())?;
        match value {
            _ if given.is_object() => assert_eq!(given["secretKeyRef"]["key"], *variable),
            Value::Array(_) => assert_eq!(*given, "one,two"),
            Value::String(_) => assert_eq!(*given, value, "{name}"),
            _ => assert_eq!(**given, value.to_string(), "{name}"),
        }
    }
    let unknown: Vec<_> = env.keys().filter(|name| !known.contains_key(**name)).collect();
    assert!(unknown.is_empty(), "the binary does not read {unknown:?}");
    Ok(())
}

#[test]
fn the_defaults_are_the_binarys() -> Result<()> {
    let (manifest, known) = (Manifest::with(json!({}))?, variables()?);
    let differs = |name: &str, value: &Value| known.get(name).and_then(Option::as_ref).is_some_and(|it| value != it);
    let different: Vec<_> = manifest.env().into_iter().filter(|(name, value)| differs(name, value)).collect();
    assert_eq!(different, [("ENABLE_PROBES_SERVER", &json!("true")), ("ENABLE_SURGE", &json!("false"))]);
    Ok(())
}

#[test]
fn every_value_is_documented() -> Result<()> {
    assert_eq!(undocumented("values.yaml")?, BTreeSet::new());
    Ok(())
}

/// The values in one of the chart's files that are no setting, have no comment above them, and are named in none.
pub fn undocumented(file: &str) -> Result<BTreeSet<String>> {
    let (values, text, settings) = (chart_file(file)?, read(&format!("{CHART}/{file}"))?, variables()?);
    let comments = || text.lines().filter(|line| line.starts_with("# "));
    let is_documented = |name: &str| {
        settings.keys().any(|variable| is_spelling_of(name, variable))
            || comments().any(|comment| text.contains(&format!("{comment}\n{name}:")))
            || comments().flat_map(|comment| comment.split([' ', ',', '.'])).any(|word| word == name)
    };
    Ok(values.as_object().context("no values")?.keys().filter(|name| !is_documented(name)).cloned().collect())
}

#[test]
fn mistakes_are_refused_by_name() {
    let mistakes = [
        (json!({"serviceMonitor": {"create": "false"}}), "create"),
        (json!({"tolerations": {"operator": "Exists"}}), "tolerations"),
        (json!({"resources": {"limit": {"cpu": 1}}}), "limit"),
        (json!({"queueURL": ""}), "queueURL is required"),
        (json!({"queueURL": "arn:aws:sqs:us-east-1:1:q"}), "queueURL"),
        (json!({"image": {"repository": ""}}), "image.repository is required"),
        (json!({"dryRun": "no"}), "dryRun"),
        (json!({"enableSurge": "false"}), "enableSurge"),
        // Left to the binary's default, it would be on without its permissions.
        (json!({"enableSurge": null}), "enableSurge"),
        (json!({"enablePolicies": "false"}), "enablePolicies"),
        (json!({"allowScaleDown": true}), "allowScaleDown needs enablePolicies"),
        (json!({"allowCapacity": true}), "allowCapacity needs enablePolicies"),
        (json!({"policies": {"workers": {}}}), "policies needs enablePolicies"),
        (json!({"enablePolicies": true, "policies": [{"name": "workers"}]}), "policies"),
        (json!({"enablePolicies": true, "policies": {"My_Workers": {}}}), "My_Workers"),
        (json!({"extraObjects": [{"metadata": {"name": "a"}}]}), "extraObjects"),
        (json!({"extraVolumeMounts": [{"name": "roots"}]}), "mountPath"),
        (json!({"historyRetention": "a week"}), "historyRetention"),
        (json!({"prometheusRule": {"runbookUrl": "https://wiki.example/a#b"}}), "runbookUrl"),
        (json!({"spotPollInterval": "often"}), "spotPollInterval"),
        (json!({"maxExtraNodes": -1}), "maxExtraNodes"),
        (json!({"workers": "many"}), "workers"),
        (json!({"heartbeatInterval": 5}), "heartbeatInterval"),
        (json!({"sweepInterval": "soon"}), "sweepInterval"),
        (json!({"lifecycleHookNames": "drain"}), "lifecycleHookNames"),
        (json!({"extraEnv": [{"name": "WORKERS", "value": 3}]}), "extraEnv"),
        (json!({"queueURL": "", "enableSqsTerminationDraining": ""}), "set enableSqsTerminationDraining=false"),
        (json!({"prometheusRule": {"create": true}}), "needs enablePrometheusServer"),
    ];
    for (values, cause) in mistakes {
        let error = Manifest::with(values.clone()).err().unwrap_or_else(|| panic!("{values} was accepted"));
        assert!(error.to_string().contains(cause), "{values}: {error}");
    }
}

#[test]
fn a_misspelt_name_is_refused_with_the_right_one() {
    for (values, wrong, right) in [
        (json!({"queueURL": "", "queueUrl": "https://queue.example/q"}), "queueUrl", "queueURL"),
        (json!({"DRY_RUN": true}), "DRY_RUN", "dryRun"),
        (json!({"cordonOnyl": true}), "cordonOnyl", "cordonOnly"),
        (json!({"worker": 3}), "worker", "workers"),
        (json!({"hartbeatIntervall": 30}), "hartbeatIntervall", "heartbeatInterval"),
        (json!({"enablePolicy": true}), "enablePolicy", "enablePolicies"),
        (json!({"extraVolume": []}), "extraVolume", "extraVolumes"),
        (json!({"urlWebhook": "u"}), "urlWebhook", "webhookURL"),
        (json!({"managedASGTag": "a"}), "managedASGTag", "managedAsgTag"),
        (json!({"image": {"tga": "1"}}), "image.tga", "image.tag"),
        (json!({"serviceAccount": {"anotations": {}}}), "serviceAccount.anotations", "serviceAccount.annotations"),
    ] {
        let error = Manifest::with(values).err().expect(wrong).to_string();
        assert!(error.contains(&format!("{wrong} is not a value of this chart. Write {right},")), "{error}");
    }
}

#[test]
fn nths_values_need_only_another_image() -> Result<()> {
    let refusal = Manifest::render(&[nth()?]).err().context("NTH's image was accepted")?;
    assert!(refusal.to_string().contains("names NTH's image"), "{refusal}");

    let manifest = Manifest::render(&[nth()?, json!({"image": required()["image"]})])?;
    assert_eq!(manifest.kinds(), Manifest::with(json!({}))?.kinds());
    assert_eq!(manifest.container()["resources"], json!({"requests": {"memory": "512Mi"}}));
    assert_eq!(manifest.env()["TAINT_EFFECT"], "PreferNoSchedule");
    assert!(!manifest.permissions().contains("create events"), "\"false\" is off");
    Ok(())
}

#[test]
fn secrets_are_only_in_secrets() -> Result<()> {
    let inline = json!({
        "webhookURL": "https://hooks.example/hunter2",
        "webhookHeaders": r#"{"Authorization":"hunter2"}"#,
        "webhookProxy": "http://user:hunter2@proxy.example",
        "awsAccessKeyID": "hunter2",
        "awsSecretAccessKey": "hunter2",
    });
    let manifest = Manifest::with(inline.clone())?;
    assert!(!manifest.text.contains("hunter2"));
    assert_eq!(manifest.object("Secret")["data"].as_object().map(serde_json::Map::len), Some(5));
    let rotated = Manifest::render(&[required(), inline, json!({"awsSecretAccessKey": "hunter3"})])?;
    assert_ne!(rotated.pod(), manifest.pod(), "a changed secret must restart the pods");

    let own = Manifest::with(json!({"webhookURL": "https://hooks.example/hunter2", "webhookURLSecretName": "slack"}))?;
    assert_eq!(*own.env()["WEBHOOK_URL"], json!({"secretKeyRef": {"name": "slack", "key": "webhookurl"}}));
    assert!(!own.text.contains("hunter2") && own.object("Secret").is_null());
    Ok(())
}

#[test]
fn extra_variables_replace_the_charts() -> Result<()> {
    let from_secret = json!({"secretKeyRef": {"name": "queue", "key": "url"}});
    let values = json!({"queueURL": "", "extraEnv": [{"name": "QUEUE_URL", "valueFrom": from_secret}, {"name": "WORKERS", "value": "3"}]});
    let manifest = Manifest::render(&[everything()?, values])?;
    let env = manifest.env();
    assert_eq!((env["QUEUE_URL"], env["WORKERS"]), (&from_secret, &json!("3")));
    assert_eq!(manifest.container()["env"].as_array().map(Vec::len), Some(env.len()), "a name is listed twice");
    Ok(())
}

#[test]
fn the_default_requests_allow_for_a_cache_of_every_pod() -> Result<()> {
    let memory = |values| anyhow::Ok(Manifest::with(values)?.container()["resources"]["requests"]["memory"].clone());
    assert_eq!(memory(json!({"enablePolicies": true}))?, "64Mi");
    for feature in ["allowScaleDown", "allowCapacity"] {
        assert_eq!(memory(json!({"enablePolicies": true, feature: true}))?, "256Mi");
    }
    Ok(())
}
