//! The chart's files, and what `helm template` makes of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use vacate_sandbox::tools;

pub const CHART: &str = "deploy/helm/vacate";
pub const NAMESPACE: &str = "kube-system";

/// A path in the repository.
pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

pub fn read(relative: &str) -> Result<String> {
    fs::read_to_string(path(relative)).with_context(|| format!("reading {relative}"))
}

/// A YAML or JSON file of the chart.
pub fn chart_file(name: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&read(&format!("{CHART}/{name}"))?)?)
}

/// The values that have no default.
pub fn required() -> Value {
    json!({"image": {"repository": "registry.example/vacate"}, "queueURL": "https://sqs.us-east-1.amazonaws.com/1/q"})
}

pub fn everything() -> Result<Value> {
    Ok(serde_saphyr::from_str(include_str!("everything.yaml"))?)
}

pub fn nth() -> Result<Value> {
    Ok(serde_saphyr::from_str(include_str!("nth.yaml"))?)
}

/// A command with nothing of the user's environment, and so no cluster.
pub fn offline(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", env!("CARGO_TARGET_TMPDIR")).env("KUBECONFIG", "/dev/null");
    command
}

/// Runs a command and returns its output. If it fails, the error has all that it wrote.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{} failed:\n{stdout}{stderr}", command.get_program().display());
    Ok(stdout)
}

/// Runs a helm command with layers of values, the last one on top.
pub fn run_with_values(helm: &mut Command, layers: &[Value]) -> Result<String> {
    let folder = tempfile::tempdir()?;
    for (index, values) in layers.iter().enumerate() {
        let file = folder.path().join(format!("{index}.json"));
        fs::write(&file, values.to_string())?;
        helm.arg("--values").arg(file);
    }
    run(helm.args(["--namespace", NAMESPACE]))
}

/// What an install with these values tells the user.
pub fn notes(layers: &[Value]) -> Result<String> {
    let mut helm = offline(tools::find("helm")?);
    let output = run_with_values(helm.args(["install", "--dry-run=client", "vacate"]).arg(path(CHART)), layers)?;
    Ok(output.split_once("\nNOTES:\n").context("no notes")?.1.to_owned())
}

/// The items of an array, or none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The strings in an array.
pub fn strings(array: &Value) -> impl Iterator<Item = &str> {
    items(array).filter_map(Value::as_str)
}

/// A release's manifest.
pub struct Manifest {
    pub text: String,
    objects: Vec<Value>,
}

impl Manifest {
    pub fn parse(text: String) -> Result<Self> {
        Ok(Self { objects: serde_saphyr::from_multiple(&text)?, text })
    }

    /// Renders the release `vacate` from exactly these values.
    pub fn render(layers: &[Value]) -> Result<Self> {
        Self::render_as("vacate", layers)
    }

    pub fn render_as(release: &str, layers: &[Value]) -> Result<Self> {
        let mut helm = offline(tools::find("helm")?);
        Self::parse(run_with_values(helm.args(["template", release]).arg(path(CHART)), layers)?)
    }

    /// Renders it from the [`required`] values and these.
    pub fn with(values: Value) -> Result<Self> {
        Self::render(&[required(), values])
    }

    pub fn kinds(&self) -> BTreeSet<&str> {
        self.objects.iter().filter_map(|object| object["kind"].as_str()).collect()
    }

    /// The object of this kind, or null.
    pub fn object(&self, kind: &str) -> &Value {
        self.objects.iter().find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
    }

    pub fn pod(&self) -> &Value {
        let kind = if self.kinds().contains("DaemonSet") { "DaemonSet" } else { "Deployment" };
        &self.object(kind)["spec"]["template"]
    }

    pub fn container(&self) -> &Value {
        &self.pod()["spec"]["containers"][0]
    }

    /// Each variable's `value` or `valueFrom`.
    pub fn env(&self) -> BTreeMap<&str, &Value> {
        let variables = items(&self.container()["env"]);
        variables.filter_map(|it| Some((it["name"].as_str()?, it.get("value").or(it.get("valueFrom"))?))).collect()
    }

    /// What RBAC allows, named as in vacate's metrics: `patch nodes`.
    pub fn permissions(&self) -> BTreeSet<String> {
        let mut permissions = BTreeSet::new();
        for rule in self.objects.iter().flat_map(|object| items(&object["rules"])) {
            for resource in strings(&rule["resources"]) {
                permissions.extend(strings(&rule["verbs"]).map(|verb| format!("{verb} {resource}")));
            }
        }
        permissions
    }
}
