//! `DrainReport` resources.

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::Value;

use super::Sandbox;

const CRD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/vacate/crds/drainreports.yaml");
const CRD_NAME: &str = "drainreports.vacate.dev";

impl Sandbox {
    /// Installs the chart's CRD for drains' reports, which switches the history on.
    pub async fn install_history(&self) -> Result<()> {
        let crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(CRD).context(CRD)?)?;
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        crds.patch(CRD_NAME, &PatchParams::apply("sandbox"), &Patch::Apply(crd)).await?;
        self.wait("drain reports are served", || async {
            let listed = self.client.list_api_groups().await?.groups.iter().any(|it| it.name == "vacate.dev");
            let served = self.client.list_api_group_resources("vacate.dev/v1alpha1").await?.resources;
            Ok(listed && served.iter().any(|it| it.name == "drainreports") && self.reports().await.map(|_| true)?)
        })
        .await
    }

    /// The `DrainReport` objects.
    pub fn drain_reports(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("vacate.dev", "v1alpha1", "DrainReport");
        Api::all_with(self.client.clone(), &ApiResource::from_gvk_with_plural(&kind, "drainreports"))
    }

    /// The report in each of them, by instance and then by age.
    pub async fn reports(&self) -> Result<Vec<Value>> {
        let objects = self.drain_reports().list(&ListParams::default()).await?;
        Ok(objects.into_iter().map(|mut object| object.data["report"].take()).collect())
    }
}
