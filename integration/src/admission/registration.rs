//! Tells the API server when to call a webhook.

use std::{fs, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::BoxFuture;
use kube::{
    Api,
    api::{ApiResource, GroupVersionKind, PostParams},
};
use serde_json::{Value, from_value, json};

use super::{
    AdmissionRequest, Verdict, Webhook, probe,
    server::{self, Predicate, State},
};
use crate::Sandbox;

/// A [`Webhook`] to be. Await it to create it and wait until it is in force.
#[must_use]
pub struct WebhookBuilder<'a> {
    sandbox: &'a Sandbox,
    resource: String,
    verdict: Verdict,
    predicate: Predicate,
    kind: &'static str,
    listens: bool,
    /// Fields of the webhook in its configuration.
    fields: Value,
}

impl Sandbox {
    /// Adds an admission webhook on creating and updating a resource of any API group, such as `pods/eviction`,
    /// `nodes` or `leases`. As in Kubernetes, it fails closed after 10 s unless changed, and the test's own writes meet
    /// it too.
    pub fn add_webhook(&self, resource: &str, verdict: Verdict) -> WebhookBuilder<'_> {
        WebhookBuilder {
            sandbox: self,
            resource: resource.to_owned(),
            verdict,
            predicate: Box::new(|_| true),
            kind: "ValidatingWebhookConfiguration",
            listens: true,
            fields: json!({"sideEffects": "None", "admissionReviewVersions": ["v1"]}),
        }
    }
}

impl WebhookBuilder<'_> {
    /// Gives the verdict only where this holds, and allows other requests.
    pub fn when(self, holds: impl Fn(&AdmissionRequest) -> bool + Send + Sync + 'static) -> Self {
        Self { predicate: Box::new(holds), ..self }
    }

    /// Makes it a mutating webhook, though it changes nothing. Those are called in series, validating ones together.
    pub fn mutating(self) -> Self {
        Self { kind: "MutatingWebhookConfiguration", ..self }
    }

    /// Has its server refuse connections, so that the failure policy decides in place of the verdict.
    pub fn refuses_connections(self) -> Self {
        Self { listens: false, ..self }
    }

    /// Lets a request pass if the call fails or times out.
    pub fn fails_open(self) -> Self {
        self.field("failurePolicy", "Ignore".into())
    }

    /// Sets how long the API server waits for an answer, from 1 to 30.
    pub fn timeout_seconds(self, seconds: u8) -> Self {
        self.field("timeoutSeconds", seconds.into())
    }

    /// Has it called only for one namespace.
    pub fn namespace(self, name: &str) -> Self {
        self.field("namespaceSelector", json!({"matchLabels": {"kubernetes.io/metadata.name": name}}))
    }

    /// Has it called only for objects with a label. An eviction does not have its pod's: use [`Self::when`].
    pub fn label(self, key: &str, value: &str) -> Self {
        self.field("objectSelector", json!({"matchLabels": {key: value}}))
    }

    /// Has it called only for the controller, and not for the test, the kubelet or Kubernetes' own controllers.
    pub fn only_for_controller(self) -> Self {
        let expression = "request.userInfo.username.startsWith('system:serviceaccount:')";
        self.field("matchConditions", json!([{"name": "controller", "expression": expression}]))
    }

    fn field(mut self, name: &str, value: Value) -> Self {
        self.fields[name] = value;
        self
    }

    async fn create(self) -> Result<Webhook> {
        let Self { sandbox, resource, verdict, predicate, kind, listens, mut fields } = self;
        let name = format!("{}-{:06x}", resource.replace('/', "-"), fastrand::u32(..1 << 24));
        let state = Arc::new(State::new(verdict, predicate));
        // The API server's own certificate is good for loopback, and its file includes the authority.
        let certificate = &sandbox.plane.api_server.certificate;
        let url = server::start(sandbox.runtime(), certificate, state.clone())?;
        let review_url = if listens { url.clone() } else { server::closed_port(sandbox.runtime())? };
        let authority = BASE64_STANDARD.encode(fs::read(certificate)?);
        let client_config = |url: &str, path| json!({"url": format!("{url}{path}"), "caBundle": authority});

        fields["name"] = format!("{name}.sandbox.vacate.dev").into();
        fields["clientConfig"] = client_config(&review_url, server::REVIEW);
        fields["rules"] = json!([
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE", "UPDATE"]},
        ]);
        let configuration = from_value(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "webhooks": [fields, probe::webhook(&name, &client_config(&url, server::PROBE))],
        }))?;
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
        let configurations = Api::all_with(sandbox.client.clone(), &kind);
        configurations.create(&PostParams::default(), &configuration).await?;
        probe::wait_in_force(&sandbox.client, &name).await?;
        sandbox.journal.note(format!("the webhook {name}: {verdict:?}"));
        Ok(Webhook { name, state, configurations, journal: sandbox.journal.clone() })
    }
}

impl<'a> IntoFuture for WebhookBuilder<'a> {
    type Output = Result<Webhook>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.create())
    }
}
