//! moto on loopback, and `tofu` pointed at it.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use vacate_sandbox::{Result, Sandbox, free_port};

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub struct Moto {
    pub endpoint: String,
    server: Child,
    http: reqwest::Client,
}

impl Moto {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = free_port()?.to_string();
        let mut command = sandbox.command("moto_server")?;
        command.args(["--host", "127.0.0.1", "--port", &port]).stdout(Stdio::null()).stderr(Stdio::null());
        // Its catalogue of images takes seconds to load.
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let moto = Self {
            endpoint: format!("http://127.0.0.1:{port}"),
            server: command.spawn()?,
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
        };
        let answers = async || moto.sqs("ListQueues", json!({})).await.map(|_| true);
        sandbox.within(Duration::from_mins(3), "moto answers", answers).await?;
        Ok(moto)
    }

    /// Puts an event on the default bus. AWS lets only itself use sources such as `aws.ec2`; moto lets anyone.
    pub async fn put_event(&self, event: &Value) -> Result<()> {
        let entry = json!({
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Detail": event["detail"].to_string(),
        });
        let answer = self.call("events", "AWSEvents.PutEvents", json!({"Entries": [entry]})).await?;
        ensure!(answer["Entries"][0]["EventId"].is_string(), "the event was refused: {answer}");
        Ok(())
    }

    /// Empties a queue and returns the bodies that were in it.
    pub async fn take_messages(&self, queue: &str) -> Result<Vec<Value>> {
        let mut bodies = Vec::new();
        while let Some(message) = self.sqs("ReceiveMessage", json!({"QueueUrl": queue})).await?.pointer("/Messages/0") {
            bodies.push(embedded_json(&message["Body"])?);
            self.sqs("DeleteMessage", json!({"QueueUrl": queue, "ReceiptHandle": message["ReceiptHandle"]})).await?;
        }
        Ok(bodies)
    }

    pub async fn attributes(&self, queue: &str) -> Result<Value> {
        let mut answer = self.sqs("GetQueueAttributes", json!({"QueueUrl": queue, "AttributeNames": ["All"]})).await?;
        Ok(answer["Attributes"].take())
    }

    /// The ARNs of the rules that deliver to a queue.
    pub async fn rules_for(&self, queue_arn: &str) -> Result<Vec<String>> {
        let answer = self.call("events", "AWSEvents.ListRuleNamesByTarget", json!({"TargetArn": queue_arn})).await?;
        let mut arns = Vec::new();
        for name in answer["RuleNames"].as_array().context("no rules are listed")? {
            let rule = self.call("events", "AWSEvents.DescribeRule", json!({"Name": name})).await?;
            arns.push(rule["Arn"].as_str().context("a rule has no ARN")?.to_owned());
        }
        Ok(arns)
    }

    /// Makes a call to EC2 or Auto Scaling, and returns the XML of its answer.
    pub async fn query(&self, service: &str, action: &str, parameters: &[&str]) -> Result<String> {
        let request = self.post(service).header("content-type", "application/x-www-form-urlencoded");
        send(action, request.body(format!("Action={action}&{}", parameters.join("&")))).await
    }

    /// An endpoint that passes every call on, but for `DescribeInstanceRefreshes`, which moto lacks. There are none.
    pub async fn endpoint_without_refreshes(&self) -> Result<String> {
        const NONE: &str = "<DescribeInstanceRefreshesResponse><DescribeInstanceRefreshesResult>\
                            </DescribeInstanceRefreshesResult></DescribeInstanceRefreshesResponse>";
        let (http, endpoint) = (self.http.clone(), self.endpoint.clone());
        let relay = move |headers: HeaderMap, body: String| async move {
            if body.contains("Action=DescribeInstanceRefreshes") {
                return Ok((StatusCode::OK, NONE.to_owned()));
            }
            let answer = async {
                let response = http.post(endpoint).headers(headers).body(body).send().await?;
                reqwest::Result::Ok((response.status(), response.text().await?))
            };
            answer.await.map_err(|_| StatusCode::BAD_GATEWAY)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, Router::new().fallback(relay)).into_future());
        Ok(format!("http://{address}"))
    }

    pub async fn sqs(&self, action: &str, input: Value) -> Result<Value> {
        self.call("sqs", &format!("AmazonSQS.{action}"), input).await
    }

    async fn call(&self, service: &str, target: &str, input: Value) -> Result<Value> {
        let request = self.post(service).header("content-type", "application/x-amz-json-1.0");
        let body = send(target, request.header("x-amz-target", target).body(input.to_string())).await?;
        Ok(if body.is_empty() { Value::Null } else { serde_json::from_str(&body)? })
    }

    fn post(&self, service: &str) -> reqwest::RequestBuilder {
        // moto finds the service and the region in the signature's scope, and checks nothing else of it.
        let scope = format!("Credential=sandbox/20300101/us-east-1/{service}/aws4_request");
        let signature = format!("AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0");
        self.http.post(&self.endpoint).header("authorization", signature)
    }
}

async fn send(action: &str, request: reqwest::RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{action} answered {status}: {body}");
    Ok(body)
}

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Parses JSON that AWS hands over as a string.
pub fn embedded_json(text: &Value) -> Result<Value> {
    Ok(serde_json::from_str(text.as_str().with_context(|| format!("{text} is no string"))?)?)
}

/// An initialised copy of one of this folder's configurations, which finds the module at `./vacate`.
pub struct Tofu<'a> {
    sandbox: &'a Sandbox,
    moto: &'a Moto,
    folder: TempDir,
}

impl<'a> Tofu<'a> {
    pub fn init(sandbox: &'a Sandbox, moto: &'a Moto, configuration: &str) -> Result<Self> {
        let tofu = Self { sandbox, moto, folder: TempDir::new()? };
        std::fs::write(tofu.path("main.tf"), configuration)?;
        symlink(repository().join("deploy/terraform"), tofu.path("vacate"))?;
        succeeded(tofu.command("sh")?.arg(repository().join("integration/tofu-init.sh")))?;
        Ok(tofu)
    }

    /// Runs `tofu`, which must succeed, and returns its output.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        succeeded(self.command("tofu")?.args(args))
    }

    pub fn attempt(&self, args: &[&str]) -> Result<Output> {
        Ok(self.command("tofu")?.args(args).output()?)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.sandbox.command(program)?;
        command.current_dir(&self.folder).env("AWS_ENDPOINT_URL", &self.moto.endpoint);
        command.env("TF_CLI_ARGS", "-no-color");
        Ok(command)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

/// Runs a command, which must succeed, and returns its output.
pub fn succeeded(command: &mut Command) -> Result<String> {
    let Output { status, stdout, stderr } = command.output()?;
    let (stdout, stderr) = (String::from_utf8(stdout)?, String::from_utf8(stderr)?);
    ensure!(status.success(), "{} ended with {status}:\n{stdout}\n{stderr}", command.get_program().display());
    Ok(stdout)
}
