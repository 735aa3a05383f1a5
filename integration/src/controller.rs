//! Runs the real binary.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    process::ExitStatus,
};

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::{
    Journal, Metrics, Profile, Sandbox, Worker, loopback,
    process::{Output, Process, free_port, retry_lost_port},
    tools,
    wait::{self, HTTP, PATIENCE},
};

/// How to run the binary. It gets NTH's variables for queue mode, and nothing of the user's environment.
#[must_use]
#[derive(Clone)]
pub struct ControllerBuilder<'a> {
    sandbox: &'a Sandbox,
    /// `None` removes a default.
    env: BTreeMap<String, Option<OsString>>,
    args: Vec<OsString>,
    token: Option<String>,
    on_terminal: bool,
}

impl Sandbox {
    /// Prepares a run of the binary. Several can run at once.
    pub fn controller(&self) -> ControllerBuilder<'_> {
        ControllerBuilder { sandbox: self, env: BTreeMap::new(), args: Vec::new(), token: None, on_terminal: false }
    }
}

impl ControllerBuilder<'_> {
    /// Runs it in IMDS mode on a worker, against that one's [metadata service](Sandbox::metadata). It keeps the way
    /// to the AWS stand-in, so that a call would show there.
    pub fn imds(self, worker: &Worker) -> Self {
        let metadata = self.sandbox.metadata(worker);
        self.without_env("QUEUE_URL").envs([
            ("ENABLE_SQS_TERMINATION_DRAINING", "false"),
            ("INSTANCE_METADATA_URL", metadata.url()),
            ("NODE_NAME", &worker.name),
        ])
    }

    /// Sets or overrides a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), Some(value.as_ref().to_owned()));
        self
    }

    /// Sets or overrides several variables.
    pub fn envs(self, variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<OsStr>)>) -> Self {
        variables.into_iter().fold(self, |builder, (name, value)| builder.env(name.as_ref(), value))
    }

    /// Leaves out a variable that is set by default.
    pub fn without_env(mut self, name: &str) -> Self {
        self.env.insert(name.to_owned(), None);
        self
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Authenticates to the API server with another token, such as one from [`Sandbox::token_for`].
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Runs it on a pseudo-terminal, all of which counts as its standard output.
    pub fn on_terminal(mut self) -> Self {
        self.on_terminal = true;
        self
    }

    /// Starts the controller and waits until `/readyz` says that it is ready.
    pub async fn start(&self) -> Result<Controller> {
        retry_lost_port(|| async {
            let controller = self.spawn()?;
            controller.wait_ready().await?;
            Ok(controller)
        })
        .await
    }

    /// Runs the binary to its end, as for a subcommand or a setting that it should refuse.
    pub async fn run(&self) -> Result<Output> {
        wait::until_exit(PATIENCE, &self.spawn()?.process).await
    }

    /// Starts the binary without waiting for it. IMDS mode is refused without a metadata URL on loopback.
    pub fn spawn(&self) -> Result<Controller> {
        let sandbox = self.sandbox;
        let api_server = &sandbox.plane.api_server;
        let port = if sandbox.profile == Profile::Benchmark { api_server.port } else { sandbox.proxy.port };
        let kubeconfig = api_server.kubeconfig(port, self.token.as_ref().unwrap_or(&sandbox.controller_token));
        let probes_port = self.port("PROBES_SERVER_PORT")?;
        let metrics_port = self.port("PROMETHEUS_SERVER_PORT")?;

        let mut command = sandbox.scope.command(&tools::vacate()?);
        command.args(&self.args).envs(sandbox.aws.environment()).envs([
            ("AWS_ENDPOINT", sandbox.aws.endpoint()),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", sandbox.aws.endpoint()),
            ("QUEUE_URL", &sandbox.aws.queue_url()),
            ("NODE_NAME", "controller-node"),
            ("ENABLE_SQS_TERMINATION_DRAINING", "true"),
            ("ENABLE_PROBES_SERVER", "true"),
            ("BIND_ADDRESS", "127.0.0.1"),
            ("PROBES_SERVER_PORT", &probes_port.to_string()),
            ("ENABLE_PROMETHEUS_SERVER", "true"),
            ("PROMETHEUS_SERVER_PORT", &metrics_port.to_string()),
        ]);
        command.env("KUBECONFIG", sandbox.scope.write("kubeconfig", kubeconfig)?);
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        loopback::ensure_metadata_is_local(&command)?;
        let process = if self.on_terminal {
            sandbox.scope.spawn_on_terminal(command)?
        } else {
            sandbox.scope.spawn(&mut command)?
        };
        sandbox.logs.lock().push((process.id(), process.log.clone()));
        Ok(Controller { probes_port, metrics_port, process, journal: sandbox.journal.clone() })
    }

    /// The port that the test chose, or else a free one.
    fn port(&self, variable: &str) -> Result<u16> {
        let chosen = self.env.get(variable).and_then(|value| value.as_ref()?.to_str()?.parse().ok());
        chosen.map_or_else(free_port, Ok)
    }
}

/// A running binary. It is killed when dropped, so bind it to a name such as `_vacate`.
#[must_use]
pub struct Controller {
    /// The loopback port of its probes.
    pub probes_port: u16,
    /// The loopback port of its metrics.
    pub metrics_port: u16,
    process: Process,
    journal: Journal,
}

impl Controller {
    /// The status and body of a page on the probes' port.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        let response = HTTP.get(format!("http://127.0.0.1:{}{path}", self.probes_port)).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    /// Whether `/readyz` answers 200.
    pub async fn is_ready(&self) -> Result<bool> {
        Ok(self.get("/readyz").await?.0 == 200)
    }

    /// Whether `/healthz` answers 200.
    pub async fn is_live(&self) -> Result<bool> {
        Ok(self.get("/healthz").await?.0 == 200)
    }

    /// Waits until it is ready, and fails at once if it exits.
    pub async fn wait_ready(&self) -> Result<()> {
        wait::until_serving("the controller is ready", PATIENCE, &self.process, || self.is_ready()).await
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Result<Metrics> {
        let response = HTTP.get(format!("http://127.0.0.1:{}/metrics", self.metrics_port)).send().await?;
        Metrics::parse(response.error_for_status()?.text().await?)
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.process.log.stdout()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.process.log.stderr()
    }

    /// Its standard output, then its standard error.
    pub fn logs(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Types on its [terminal](ControllerBuilder::on_terminal).
    pub fn type_in(&self, keys: &str) -> Result<()> {
        self.process.type_in(keys)
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.journal.note(format!("SIGTERM to controller {}", self.process.id()));
        self.process.signal(Signal::TERM);
        self.wait_exit().await
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        self.journal.note(format!("SIGKILL to controller {}", self.process.id()));
        self.process.kill();
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.exit_status()
    }

    /// Waits until it ends by itself.
    pub async fn wait_exit(&self) -> Result<ExitStatus> {
        Ok(wait::until_exit(PATIENCE, &self.process).await?.status)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Its resident memory in bytes. Linux only.
    pub fn rss(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    /// The most resident memory that it has had, in bytes. Linux only.
    pub fn peak_rss(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<u64> {
        self.process.ensure_running()?;
        memory(self.id(), field)
    }
}

/// A figure from the status of a process, in bytes.
pub(crate) fn memory(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kibibytes.with_context(|| format!("the process status has no {field}"))?.parse::<u64>()? * 1024)
}
