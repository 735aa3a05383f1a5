//! Values that NTH's chart installs with.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use vacate_sandbox::{Sandbox, messages};

use super::{
    chart::{Manifest, chart_file, everything, notes, nth, required},
    release,
};

/// The values that the install notes list as having no effect.
pub fn ignored(layers: &[Value]) -> Result<Vec<String>> {
    let output = notes(layers)?;
    let list = output.split_once("These values have no effect:").unwrap_or_default().1;
    Ok(list.split_whitespace().map(|name| name.trim_end_matches(',').to_owned()).collect())
}

#[test]
fn retired_and_unknown_values_change_nothing_and_are_listed() -> Result<()> {
    let unknown = json!({
        "annotations": {"a": "b"},
        "assumeAsgTagPropagation": true,
        "probesServerPort": 8081,
        "redeployedAt": "2030-01-15T10:00:00Z",
        "replicaCount": 3,
        "serviceAccount": {"namespace": "elsewhere"},
        "serviceMonitor": {"enabled": false, "name": "other"},
    });
    let layers = [everything()?, unknown];

    assert_eq!(Manifest::render(&layers)?.text, Manifest::render(&layers[..1])?.text);
    let expected = "annotations assumeAsgTagPropagation probesServerPort redeployedAt replicaCount \
        serviceAccount.namespace serviceMonitor.enabled serviceMonitor.name";
    assert_eq!(ignored(&layers)?.join(" "), expected);
    assert!(ignored(&[nth()?, required()])?.contains(&"rbac.pspEnabled".to_owned()));
    Ok(())
}

#[test]
fn no_value_of_the_schema_is_taken_for_an_unknown_one() -> Result<()> {
    // The chart's defaults cover the names under each parent.
    let (schema, defaults) = (chart_file("values.schema.json")?, chart_file("values.yaml")?);
    let names = schema["properties"].as_object().context("no properties")?.keys();
    let without_default = names.filter(|name| defaults.get(name).is_none()).map(|name| {
        let value = match name.as_str() {
            "enabled" | "enableSqsTerminationDraining" => json!(true),
            "global" => json!({}),
            _ => json!(""),
        };
        (name.clone(), value)
    });
    assert_eq!(ignored(&[required(), without_default.collect::<Map<_, _>>().into()])?, [""; 0]);
    Ok(())
}

#[test]
fn an_empty_value_of_any_type_is_unset() -> Result<()> {
    let names = "affinity awsRegion customLabels dnsConfig extraEnv kubernetesEventsExtraAnnotations nameOverride \
        nodeSelector podAnnotations podDisruptionBudget podLabels resources strategy tolerations \
        topologySpreadConstraints webhookHeaders webhookTemplate extraObjects extraVolumeMounts extraVolumes policies";
    let plain = Manifest::with(json!({}))?;
    for empty in [json!(""), json!([]), json!({}), Value::Null] {
        let values: Map<_, _> = names.split_whitespace().map(|name| (name.to_owned(), empty.clone())).collect();
        let nested = json!({"image": {"pullSecrets": empty, "tag": empty}, "serviceAccount": {"annotations": empty}});
        assert_eq!(Manifest::render(&[required(), values.into(), nested])?.text, plain.text, "{empty}");
    }
    Ok(())
}

#[test]
fn switches_have_gos_spellings() -> Result<()> {
    let values = json!({
        "emitKubernetesEvents": "True",
        "enablePrometheusServer": 1,
        "dryRun": "FALSE",
        "logLevel": "iNfO",
        "serviceAccount": {"create": "true"},
    });
    let manifest = Manifest::with(values)?;
    assert!(manifest.permissions().contains("create events") && manifest.kinds().contains("Service"));
    assert_eq!(manifest.pod()["spec"]["serviceAccountName"], "vacate");
    Ok(())
}

#[test]
fn a_registry_goes_before_a_repository_that_names_none() -> Result<()> {
    for (registry, repository, image, unused) in [
        ("registry.example", "orchard/vacate", "registry.example/orchard/vacate:1", None),
        ("registry.example:5000/team/", "vacate", "registry.example:5000/team/vacate:1", None),
        ("public.ecr.aws", "registry.example/vacate", "registry.example/vacate:1", Some("image.registry")),
    ] {
        let layers = [required(), json!({"image": {"registry": registry, "repository": repository, "tag": "1"}})];
        assert_eq!(Manifest::render(&layers)?.container()["image"], image);
        assert_eq!(ignored(&layers)?, unused.as_slice());
    }
    Ok(())
}

#[test]
fn old_names_reach_the_pod() -> Result<()> {
    let manifest = Manifest::with(json!({"gracePeriod": 0, "securityContext": {"runAsUserID": 2_000_000}}))?;
    assert_eq!(manifest.env()["GRACE_PERIOD"], "0");
    let context = &manifest.container()["securityContext"];
    assert_eq!((&context["runAsUser"], &context["runAsGroup"]), (&json!(2_000_000), &json!(1000)));
    assert_eq!(context.get("runAsUserID"), None);
    Ok(())
}

#[test]
fn an_old_name_and_a_new_one_that_conflict_are_refused_by_name() -> Result<()> {
    let extra = json!([{"name": "MANAGED_ASG_TAG", "value": "a"}]);
    for (values, new, old) in [
        (json!({"managedAsgTag": "a", "managedTag": "b"}), "managedTag=b", "managedAsgTag=a"),
        (json!({"extraEnv": extra, "managedTag": "b"}), "managedTag=b", "MANAGED_ASG_TAG=a"),
        (json!({"gracePeriod": 0, "podTerminationGracePeriod": "9"}), "podTerminationGracePeriod=9", "gracePeriod=0"),
        (json!({"securityContext": {"runAsGroupID": 1, "runAsGroup": 2}}), "runAsGroup=2", "runAsGroupID=1"),
    ] {
        let error = Manifest::with(values).err().context(old)?.to_string();
        assert!(error.contains(new) && error.contains(old), "{error}");
    }
    let agreeing = json!({"managedAsgTag": "a", "managedTag": "a", "gracePeriod": "9", "podTerminationGracePeriod": 9});
    assert_eq!(Manifest::with(agreeing)?.env()["MANAGED_TAG"], "a");
    Ok(())
}

#[tokio::test]
async fn a_release_with_an_old_name_drains_the_nodes_that_it_selects() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    for (values, tag) in [
        (json!({"managedAsgTag": "orchard/drain"}), "orchard/drain"),
        (json!({"checkASGTagBeforeDraining": false}), "any"),
    ] {
        release::install(&sandbox, &[values])?;
        sandbox.eventually("the old pod has gone", async || Ok(release::pods(&sandbox).await?.len() == 1)).await?;
        let node = sandbox.add_node().unmanaged().tag(tag, "").await?;
        let vacate = release::controller(&sandbox, &release::pods(&sandbox).await?[0]).await?.start().await?;

        sandbox.aws.send(messages::spot(&node.instance));

        sandbox.wait_queue_empty().await?;
        assert!(sandbox.is_cordoned(&node).await?, "{tag}");
        assert!(vacate.stderr().contains("is deprecated"), "{}", vacate.stderr());
        vacate.terminate().await?;
    }
    Ok(())
}
