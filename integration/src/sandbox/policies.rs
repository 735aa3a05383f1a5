//! `DisruptionPolicy` resources.

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams, Request,
    },
};
use serde_json::{Value, json};

use super::{Sandbox, access::rule};
use crate::ControllerBuilder;

const CRD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/vacate/crds/disruptionpolicies.yaml");
const CRD_NAME: &str = "disruptionpolicies.vacate.dev";

impl Sandbox {
    /// Installs the chart's CRD, and grants the controller what policies take.
    pub async fn install_policies(&self) -> Result<()> {
        let crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(CRD).context(CRD)?)?;
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        crds.patch(CRD_NAME, &PatchParams::apply("sandbox"), &Patch::Apply(crd)).await?;
        self.edit_role(|rules| {
            rules.extend([
                rule("vacate.dev", "disruptionpolicies", &["list", "watch"]),
                rule("vacate.dev", "disruptionpolicies/status", &["patch"]),
                rule("policy", "poddisruptionbudgets", &["list"]),
            ]);
        })
        .await?;
        self.wait("policies are served", || async {
            // Until the new CRD is established, a list could still be answered under the last test's.
            let conditions = crds.get(CRD_NAME).await?.status.and_then(|status| status.conditions);
            Ok(conditions.iter().flatten().any(|it| it.type_ == "Established" && it.status == "True")
                && self.policies().list(&ListParams::default()).await.map(|_| true)?)
        })
        .await
    }

    /// Makes the installed CRD like the first release's, which has no `windows` and drops the answers to requests.
    pub async fn outdate_policy_crd(&self) -> Result<()> {
        // The published schema lags, and the next test must not see this one.
        self.plane.keep_from_pool();
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        let mut crd = json!(crds.get(CRD_NAME).await?);
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        for (parent, field) in [
            ("/spec/properties", "windows"),
            ("/status/properties", "requests"),
            ("/status", "x-kubernetes-preserve-unknown-fields"),
        ] {
            schema.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|it| it.remove(field)).context(field)?;
        }
        crds.replace(CRD_NAME, &PostParams::default(), &serde_json::from_value(crd)?).await?;
        self.wait("the older schema is published", || async {
            let request = Request::new("/openapi/v3/apis/vacate.dev").get("v1alpha1", &GetParams::default())?;
            Ok(!self.client.request_text(request).await?.contains(r#""windows""#))
        })
        .await
    }

    /// Prepares a run of the binary with policies on, which looks at groups often.
    pub fn policy_controller(&self) -> ControllerBuilder<'_> {
        self.controller().env("ENABLE_POLICIES", "true").env("GROUP_POLL_INTERVAL", "300ms")
    }

    /// The policies.
    pub fn policies(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("vacate.dev", "v1alpha1", "DisruptionPolicy");
        Api::all_with(self.client.clone(), &ApiResource::from_gvk_with_plural(&kind, "disruptionpolicies"))
    }

    /// Creates a policy, or replaces its spec.
    pub async fn apply_policy(&self, name: &str, spec: Value) -> Result<()> {
        let policy = json!({
            "apiVersion": "vacate.dev/v1alpha1",
            "kind": "DisruptionPolicy",
            "metadata": {"name": name},
            "spec": spec,
        });
        self.policies().patch(name, &PatchParams::apply("sandbox").force(), &Patch::Apply(policy)).await?;
        self.journal.note(format!("the policy {name} is applied"));
        Ok(())
    }

    /// Applies a JSON merge patch to a policy's spec.
    pub async fn patch_policy(&self, name: &str, spec: Value) -> Result<()> {
        self.journal.note(format!("the policy {name} gets {spec}"));
        self.policies().patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        Ok(())
    }

    /// Deletes a policy.
    pub async fn remove_policy(&self, name: &str) -> Result<()> {
        self.journal.note(format!("the policy {name} is removed"));
        self.policies().delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// A policy's status; null until it is about the current spec.
    pub async fn policy_status(&self, name: &str) -> Result<Value> {
        let mut policy = self.policies().get(name).await?;
        let status = policy.data["status"].take();
        Ok(if status["observedGeneration"].as_i64() == policy.metadata.generation { status } else { Value::Null })
    }
}
