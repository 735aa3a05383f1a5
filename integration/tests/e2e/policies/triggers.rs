//! What makes a node outdated.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use vacate_sandbox::{
    Event, Result, Sandbox,
    aws::{GROUP, Group, Image, Launch, TypeOverride},
};

use super::{gatekeeper::Gatekeeper, support::*};

/// Waits until the policy would replace exactly the nodes of these groups.
async fn wait_drifted(sandbox: &Sandbox, groups: &[&str]) -> Result<()> {
    let drifted = |status: &Value| {
        let mut found: Vec<_> = list(status, "wouldDisrupt").iter().filter_map(|it| it["group"].as_str()).collect();
        found.sort_unstable();
        status["nodes"] == 5 && status["outdated"] == groups.len() && found == groups
    };
    wait_status(sandbox, POLICY, &format!("{groups:?} have drifted"), drifted).await.map(drop)
}

#[tokio::test]
async fn drift_follows_default_versions_overrides_and_launch_configurations_in_groups_found_by_tag() -> Result<()> {
    let (sandbox, _) = start(1).await?;
    let aws = &sandbox.aws;
    let blue = |launch| {
        move |group: &mut Group| {
            group.tags.insert("team".to_owned(), "blue".to_owned());
            group.launch = Some(launch);
        }
    };
    aws.add_template_version("arm", Image::default());
    let choice = |kind: &str, launch| TypeOverride { kind: kind.to_owned(), launch };
    let overrides = vec![choice("m7i.large", None), choice("m7g.large", Some(Launch::template("arm", "$Latest")))];
    aws.edit_group("mixed", |group| group.overrides = overrides);
    tokio::try_join!(
        sandbox.add_group("classic", 1, blue(Launch::Configuration("old".to_owned()))),
        sandbox.add_group("default", 1, blue(Launch::template("default", "$Default"))),
        sandbox.add_group("mixed", 2, blue(Launch::template("mixed", "$Latest"))),
        sandbox.add_group("pinned", 1, blue(Launch::template("pinned", "1"))),
    )?;
    aws.set_page_size(2);
    let mut spec = on_drift("100%", json!({}));
    (spec["mode"], spec["groups"]) = ("Observe".into(), json!({"tags": {"team": "blue"}}));
    sandbox.apply_policy(POLICY, spec).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_drifted(&sandbox, &[]).await?;

    for template in [GROUP, "default", "pinned", "arm"] {
        aws.add_template_version(template, Image::default());
    }
    wait_drifted(&sandbox, &["mixed"]).await?;

    aws.set_default_version("default", 2);
    aws.edit_group("classic", |group| group.launch = Some(Launch::Configuration("new".to_owned())));
    wait_drifted(&sandbox, &["classic", "default", "mixed"]).await
}

#[tokio::test]
async fn selected_nodes_past_their_age_are_replaced_with_a_pause_between_them() -> Result<()> {
    let (sandbox, workers) = start(4).await?;
    let (expired, young, excluded) = (&workers[..2], &workers[2], &workers[3]);
    sandbox.aws.edit_instance(&young.instance, |instance| instance.launch_time = Timestamp::now());
    sandbox.patch_node(excluded, json!({"metadata": {"labels": {"pet": "true"}}})).await?;
    let selector = json!({"matchExpressions": [{"key": "pet", "operator": "DoesNotExist"}]});
    apply(&sandbox, json!({"nodeSelector": selector, "replacement": {"maxAge": "30m", "pause": "2s"}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    for worker in expired {
        wait_terminated(&sandbox, worker).await?;
    }

    wait_counts(&sandbox, json!({"outdated": 0, "inProgress": []})).await?;
    let ends = sandbox.journal.filter(|event| matches!(event, Event::HookCompleted { .. }));
    let starts = sandbox.journal.filter(|event| matches!(event, Event::StandbyEntered { .. }));
    assert!(starts[1].at >= ends[0].at + Duration::from_secs(2), "{}", sandbox.report());
    expect_all_untouched(&sandbox, &workers[2..]).await
}

#[tokio::test]
async fn vacate_roll_replaces_every_node_whether_or_not_it_is_watched_to_the_end() -> Result<()> {
    let (sandbox, old) = start(2).await?;
    let gates = Gatekeeper::start().await?;
    apply(&sandbox, json!({"budgets": [{"nodes": 2}], "replacement": {"gates": gates.gates(&["beforeDrain"])}}))
        .await?;
    let _vacate = sandbox.policy_controller().start().await?;
    let roll = |policy| sandbox.controller().env("KUBECONFIG", sandbox.kubeconfig()).args(["roll", policy]);

    let output = roll("missing").run().await?;
    assert!(!output.status.success() && output.stderr.contains("missing"), "{output:?}");

    let command = roll(POLICY).spawn()?;
    wait_phase(&sandbox, 2, "BeforeDrain").await?;
    command.kill();
    assert!(sandbox.policies().get(POLICY).await?.annotations().contains_key("vacate.dev/replace-before"));
    gates.open("beforeDrain");
    for worker in &old {
        wait_terminated(&sandbox, worker).await?;
    }

    let second = sandbox.workers(GROUP);
    let output = roll(POLICY).run().await?;
    assert!(output.status.success(), "{output:?}");
    assert!(sandbox.workers(GROUP).iter().all(|worker| !second.contains(worker)), "{output:?}");
    assert_eq!(retired(&sandbox).len(), 4);
    Ok(())
}
