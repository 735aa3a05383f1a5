//! moto on loopback.

use std::{
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use vacate_sandbox::{HTTP, Result, Sandbox, free_port};

use super::relay;

pub struct Moto {
    pub endpoint: String,
    server: Child,
}

impl Moto {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = free_port()?.to_string();
        let mut command = sandbox.command("moto_server")?;
        command.args(["--host", "127.0.0.1", "--port", &port]).stdout(Stdio::null()).stderr(Stdio::null());
        // Its catalogue of images takes seconds to load.
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let endpoint = relay::serve(format!("http://127.0.0.1:{port}")).await?;
        let moto = Self { endpoint, server: command.spawn()? };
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
        HTTP.post(&self.endpoint).timeout(relay::LIMIT).header("authorization", signature)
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

#[tokio::test]
async fn a_queue_keeps_its_policy_when_another_attribute_is_set() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let moto = Moto::start(&sandbox).await?;
    let created = moto.sqs("CreateQueue", json!({"QueueName": "notices"})).await?;
    let queue = created["QueueUrl"].as_str().context("no URL")?;
    let policy = json!({"Statement": [{"Effect": "Deny", "Principal": "*", "Action": "sqs:*"}]});

    for attributes in [json!({"Policy": policy.to_string()}), json!({"DelaySeconds": "1"})] {
        moto.sqs("SetQueueAttributes", json!({"QueueUrl": queue, "Attributes": attributes})).await?;
    }

    let attributes = moto.attributes(queue).await?;
    assert_eq!(attributes["DelaySeconds"], "1");
    assert_eq!(embedded_json(&attributes["Policy"])?, policy);
    Ok(())
}
