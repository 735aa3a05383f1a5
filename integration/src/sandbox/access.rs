//! Who the controller is to the API server, and what it may do.

use anyhow::{Context, Result};
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    authorization::v1::SelfSubjectAccessReview,
    core::v1::ServiceAccount,
    rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{from_value, json};

use super::Sandbox;
use crate::{
    uuid,
    wait::{self, PATIENCE},
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "vacate-sandbox";

/// API group, resource and verbs.
const ROLE: [(&str, &str, &[&str]); 13] = [
    ("", "nodes", &["get", "list", "watch", "patch"]),
    ("", "pods", &["get", "list", "watch", "delete", "patch"]),
    ("", "pods/eviction", &["create"]),
    ("", "persistentvolumeclaims", &["get"]),
    ("", "events", &["create", "patch"]),
    ("events.k8s.io", "events", &["create", "patch"]),
    ("apps", "daemonsets", &["get"]),
    ("apps", "deployments", &["get"]),
    ("apps", "replicasets", &["get"]),
    ("policy", "poddisruptionbudgets", &["watch"]),
    ("coordination.k8s.io", "leases", &["get", "list", "create", "update", "patch"]),
    ("vacate.dev", "drainreports", &["get", "list", "create", "patch", "delete"]),
    ("storage.k8s.io", "volumeattachments", &["list", "watch"]),
];

impl Sandbox {
    /// Lets the controller do more. The core API group is `""`.
    pub async fn grant(&self, group: &str, resource: &str, verbs: &[&str]) -> Result<()> {
        self.edit_role(|rules| rules.push(rule(group, resource, verbs))).await
    }

    /// Lets the controller read all that the scheduler does, as its cluster-wide pod cache must.
    pub async fn grant_pod_cache(&self) -> Result<()> {
        let resources = [
            ("", "persistentvolumeclaims"),
            ("", "persistentvolumes"),
            ("", "namespaces"),
            ("storage.k8s.io", "csinodes"),
        ];
        self.edit_role(|rules| rules.extend(resources.map(|(group, it)| rule(group, it, &["list", "watch"])))).await
    }

    /// Takes a verb on a resource, such as `create` on `pods/eviction`, from the controller.
    pub async fn revoke(&self, resource: &str, verb: &str) -> Result<()> {
        self.edit_role(|rules| {
            for rule in rules.iter_mut().filter(|rule| rule.resources.iter().flatten().any(|it| it == resource)) {
                rule.verbs.retain(|it| it != verb);
            }
            rules.retain(|rule| !rule.verbs.is_empty());
        })
        .await
    }

    /// Changes the controller's `ClusterRole`, and waits until that is in force.
    pub async fn edit_role(&self, edit: impl FnOnce(&mut Vec<PolicyRule>)) -> Result<()> {
        let mut rules = Api::<ClusterRole>::all(self.client.clone()).get(NAME).await?.rules.unwrap_or_default();
        edit(&mut rules);
        self.apply_role(rules, &self.controller_token).await
    }

    /// A token of an existing `ServiceAccount`.
    pub async fn token_for(&self, namespace: &str, name: &str) -> Result<String> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let reply: TokenRequest = accounts.create_subresource("token", name, &PostParams::default(), &request).await?;
        let reply = serde_json::to_value(reply)?;
        Ok(reply["status"]["token"].as_str().context("the API server issued no token")?.to_owned())
    }

    /// The controller is no administrator, who would be exempt from RBAC and from the API server's fairness limits.
    pub(super) async fn create_service_account(&self) -> Result<String> {
        // A name of its own keeps the API server from taking it for the last test's account.
        let name = format!("{NAME}-{:08x}", fastrand::u32(..));
        let account = from_value(json!({"metadata": {"name": name}}))?;
        let binding = from_value(json!({
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        }))?;
        let create = PostParams::default();
        Api::<ServiceAccount>::namespaced(self.client.clone(), NAMESPACE).create(&create, &account).await?;
        Api::<ClusterRoleBinding>::all(self.client.clone()).create(&create, &binding).await?;
        let token = self.token_for(NAMESPACE, &name).await?;
        self.apply_role(ROLE.map(|(group, resource, verbs)| rule(group, resource, verbs)).into(), &token).await?;
        Ok(token)
    }

    async fn apply_role(&self, mut rules: Vec<PolicyRule>, token: &str) -> Result<()> {
        // The authorizer works from a cache. Once it allows this made-up path, it has the other rules too.
        let marker = format!("/{}", uuid());
        rules.push(from_value(json!({"nonResourceURLs": [marker], "verbs": ["get"]}))?);
        let role = Patch::<ClusterRole>::Apply(from_value(json!({"metadata": {"name": NAME}, "rules": rules}))?);
        Api::<ClusterRole>::all(self.client.clone()).patch(NAME, &PatchParams::apply(NAME).force(), &role).await?;

        let reviews =
            Api::<SelfSubjectAccessReview>::all(Client::try_from(self.plane.api_server.config(token).await?)?);
        let review = from_value(json!({"spec": {"nonResourceAttributes": {"path": marker, "verb": "get"}}}))?;
        wait::until("the controller's role is in force", PATIENCE, || async {
            Ok(reviews.create(&PostParams::default(), &review).await?.status.is_some_and(|status| status.allowed))
        })
        .await
    }
}

pub(super) fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..PolicyRule::default()
    }
}
