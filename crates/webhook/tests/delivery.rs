//! Settings and delivery, against a receiver on loopback.

mod common;

use std::{
    env, fs,
    net::SocketAddr,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use common::notification;
use proptest::prelude::*;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
    time::Instant,
};
use vacate_webhook::{Config, Delivery, Notification, Patience, Template, Webhook};

#[derive(Clone)]
struct Request {
    at: Instant,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
}

struct Receiver {
    address: SocketAddr,
    requests: watch::Sender<Vec<Request>>,
}

/// In place of a status: never answer.
const HANG: u16 = 0;

impl Receiver {
    /// Answers with each status in turn, and then always with the last.
    async fn start(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), requests: watch::Sender::default() };
        let requests = receiver.requests.clone();
        let answer = move |method, uri, headers, body| async move {
            let status = statuses[requests.borrow().len().min(statuses.len() - 1)];
            requests.send_modify(|all| all.push(Request { at: Instant::now(), method, uri, headers, body }));
            if status == HANG {
                std::future::pending::<()>().await;
            }
            (StatusCode::from_u16(status).unwrap(), [("retry-after", if status == 429 { "2" } else { "0" })])
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        receiver
    }

    fn config(&self) -> Config {
        Config { url: format!("http://{}/hook", self.address), ..Config::default() }
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.borrow().clone()
    }

    fn bodies(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.body).collect()
    }

    async fn wait_for(&self, count: usize) {
        self.requests.subscribe().wait_for(|all| all.len() >= count).await.unwrap();
    }
}

struct Sender {
    webhook: Webhook,
    seen: Arc<Mutex<Vec<Delivery>>>,
}

/// Retries at once, and takes no slow machine for a dead receiver.
const BRISK: Patience = Patience { timeout: Duration::from_mins(1), first_wait: Duration::from_millis(1) };

impl Sender {
    fn start(config: Config) -> Self {
        Self::start_with(config, BRISK)
    }

    fn start_with(config: Config, patience: Patience) -> Self {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let record = seen.clone();
        let webhook = Webhook::start_with(config, patience, move |it| record.lock().unwrap().push(it)).unwrap();
        Self { webhook, seen }
    }

    async fn deliver(&self, notification: Notification) -> Delivery {
        self.webhook.send(notification);
        self.webhook.flush().await;
        let mut seen = self.seen.lock().unwrap();
        assert_eq!(seen.len(), 1);
        seen.remove(0)
    }

    fn count(&self, delivery: Delivery) -> usize {
        self.seen.lock().unwrap().iter().filter(|seen| **seen == delivery).count()
    }
}

fn refusal(config: Config) -> String {
    let error = Webhook::start(config, |_| {}).err().expect("the settings are refused");
    assert!(!format!("{error} {error:?}").contains("s3cret"), "{error:?}");
    error.to_string()
}

fn text_of(body: &str) -> String {
    serde_json::from_str::<serde_json::Value>(body).unwrap()["text"].as_str().unwrap().into()
}

/// Runs one test again in a process of its own, for a different environment or a global logger, and returns its
/// output. Inside that process it returns `None`.
fn rerun_alone(name: &str, variables: &[(&str, &str)]) -> Option<String> {
    if env::var_os("RERUN_ALONE").is_some() {
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", name, "--nocapture"]).env("RERUN_ALONE", "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    Some(text)
}

/// An address that refuses connections for as long as the socket lives.
fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[tokio::test]
async fn the_default_is_nths_text_posted_as_json() {
    let receiver = Receiver::start(&[200]).await;
    let sender = Sender::start(receiver.config());
    assert_eq!(sender.deliver(notification()).await, Delivery::Sent);
    sender.deliver(Notification { error: Some("blocked".into()), ..notification() }).await;
    sender.deliver(Notification { outcome: "restored".into(), ..notification() }).await;

    let text = "[NTH][Instance Interruption] EventID: spot-itn-event-3165 - Kind: SPOT_ITN - Instance: i-0abc - Node: \
                ip-10-0-0-1.eu-west-1.compute.internal - Description: Spot Interruption notice for instance i-0abc \n \
                - Start Time: 2025-01-31 12:04:05 +0000 UTC";
    let requests = receiver.requests();
    assert_eq!((&requests[0].method, requests[0].uri.path()), (&Method::POST, "/hook"));
    assert_eq!(requests[0].headers["content-type"], "application/json");
    assert_eq!(text_of(&requests[0].body), text);
    assert_eq!(text_of(&requests[1].body), format!("{text} - Error: blocked"));
    assert_eq!(text_of(&requests[2].body), format!("{text} - Outcome: restored"));
}

#[test]
fn the_default_body_is_json_whatever_the_values() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (receiver, sender) = runtime.block_on(async {
        let receiver = Receiver::start(&[200]).await;
        let sender = Sender::start(receiver.config());
        (receiver, sender)
    });
    let text = r#"(?s)(.|["\\\x00-\x1f\u{2028}%<{}]){0,20}"#;
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(values in [text; 5], error in prop::option::of(text))| {
        let [event_id, kind, instance_id, node_name, description] = values.clone();
        let description = description + " \n";
        let hostile =
            Notification { event_id, kind, instance_id, node_name, description, error: error.clone(), ..notification() };
        runtime.block_on(sender.deliver(hostile));
        let text = text_of(&receiver.bodies().pop().unwrap());
        prop_assert!(values.iter().chain(&error).all(|value| text.contains(value)));
    });
}

#[tokio::test]
async fn headers_replace_the_default() {
    let receiver = Receiver::start(&[204]).await;
    let sender = Sender::start(Config { headers: Some(r#"{"X-Token":"t"}"#.into()), ..receiver.config() });
    assert_eq!(sender.deliver(notification()).await, Delivery::Sent);
    let headers = &receiver.requests()[0].headers;
    assert_eq!(headers["x-token"], "t");
    assert!(!headers.contains_key("content-type"));
}

#[tokio::test]
async fn bad_settings_fail_at_start_by_name_without_their_values() {
    let good = Receiver::start(&[200]).await.config();
    for url in ["", "s3cret", "s3cret://host/", "http://[s3cret/", "http://host:s3cret/"] {
        assert!(refusal(Config { url: url.into(), ..good.clone() }).starts_with("webhook-url: "));
    }
    for proxy in ["user:s3cret@host:1", "socks5://user:s3cret@host:1", "tcp://user:s3cret@"] {
        assert!(refusal(Config { proxy: Some(proxy.into()), ..good.clone() }).starts_with("webhook-proxy: "));
    }
    for headers in ["s3cret", r#""s3cret""#, r#"{"A":["s3cret"]}"#, r#"{"A":"s3cret\n"}"#, r#"{"A: s3cret":""}"#] {
        assert!(refusal(Config { headers: Some(headers.into()), ..good.clone() }).starts_with("webhook-headers: "));
    }
    assert_eq!(
        refusal(Config { headers: Some(r#"{"X-Count":1}"#.into()), ..good.clone() }),
        "webhook-headers: the value of X-Count is not a string"
    );
    assert!(refusal(Config { template: Some("{{".into()), ..good.clone() }).starts_with("webhook-template: "));
    let directory = tempfile::tempdir().unwrap();
    let absent = Config { template_file: Some(directory.path().join("absent")), ..good };
    assert!(refusal(absent).starts_with("webhook-template-file: cannot read"));
}

#[tokio::test]
async fn the_file_wins_is_read_each_time_and_may_break() {
    let receiver = Receiver::start(&[200]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let (template, template_file) = (Some("{{ unused".into()), Some(file.path().into()));
    let sender = Sender::start(Config { template, template_file, ..receiver.config() });
    for source in ["one", "two", "{{ .Nope }}", "three"] {
        fs::write(&file, source).unwrap();
        sender.deliver(notification()).await;
    }
    file.close().unwrap();
    sender.deliver(notification()).await;
    assert_eq!(receiver.bodies(), ["one", "two", "two", "three", "three"]);
}

#[tokio::test]
async fn a_template_that_fails_costs_only_that_notification() {
    let receiver = Receiver::start(&[200]).await;
    let template = Some("{{ if .Pods }}{{ index .Pods 1 }}{{ end }}".into());
    let sender = Sender::start(Config { template, ..receiver.config() });
    assert_eq!(sender.deliver(Notification { pods: vec!["only".into()], ..notification() }).await, Delivery::Failed);
    assert_eq!(sender.deliver(notification()).await, Delivery::Sent);
    assert_eq!(receiver.bodies(), ["db-0"]);
}

#[tokio::test]
async fn retries_throttling_and_server_errors_and_honours_retry_after() {
    let receiver = Receiver::start(&[429, 503, 200]).await;
    assert_eq!(Sender::start(receiver.config()).deliver(notification()).await, Delivery::Sent);
    let requests = receiver.requests();
    assert_eq!(requests.len(), 3);
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
}

#[tokio::test]
async fn retries_an_attempt_that_times_out() {
    let receiver = Receiver::start(&[HANG, 200]).await;
    let sender = Sender::start_with(receiver.config(), Patience { timeout: Duration::from_secs(1), ..BRISK });
    assert_eq!(sender.deliver(notification()).await, Delivery::Sent);
    assert!(receiver.requests().len() >= 2);
}

#[tokio::test]
async fn does_not_retry_a_refusal() {
    let receiver = Receiver::start(&[400]).await;
    assert_eq!(Sender::start(receiver.config()).deliver(notification()).await, Delivery::Failed);
    assert_eq!(receiver.requests().len(), 1);
}

#[tokio::test]
async fn gives_up_after_six_attempts() {
    let receiver = Receiver::start(&[500]).await;
    assert_eq!(Sender::start(receiver.config()).deliver(notification()).await, Delivery::Failed);
    assert_eq!(receiver.requests().len(), 6);
}

#[tokio::test]
async fn a_storm_is_delivered_in_full() {
    let receiver = Receiver::start(&[200]).await;
    let sender = Sender::start(receiver.config());
    (0..1000).for_each(|_| sender.webhook.send(notification()));
    sender.webhook.flush().await;
    assert_eq!((sender.count(Delivery::Sent), receiver.requests().len()), (1000, 1000));
}

#[tokio::test]
async fn a_stuck_receiver_fills_the_queue_and_blocks_nobody() {
    let receiver = Receiver::start(&[HANG]).await;
    let sender = Sender::start(receiver.config());
    (0..8).for_each(|_| sender.webhook.send(notification()));
    receiver.wait_for(8).await;
    (0..5000).for_each(|_| sender.webhook.send(notification()));
    assert_eq!(sender.count(Delivery::Dropped), 5000 - 4096);
}

#[tokio::test]
async fn flush_does_not_wait_for_later_notifications() {
    // The first notification needs a retry, and the second hangs in the meantime.
    let receiver = Receiver::start(&[429, HANG, 200]).await;
    let sender = Sender::start(receiver.config());
    sender.webhook.send(notification());
    tokio::join!(sender.webhook.flush(), async {
        receiver.wait_for(1).await;
        sender.webhook.send(notification());
    });
    assert_eq!(sender.count(Delivery::Sent), 1);
}

#[tokio::test]
async fn a_tcp_proxy_is_an_http_proxy() {
    let (proxy, target) = (Receiver::start(&[200]).await, Receiver::start(&[400]).await);
    let config = Config { proxy: Some(format!("tcp://user:pass@{}", proxy.address)), ..target.config() };
    assert_eq!(Sender::start(config).deliver(notification()).await, Delivery::Sent);
    let request = &proxy.requests()[0];
    assert_eq!(request.uri.to_string(), target.config().url);
    assert_eq!(request.headers["proxy-authorization"], "Basic dXNlcjpwYXNz");
}

#[tokio::test]
async fn proxies_in_the_environment_are_ignored() {
    let (_socket, closed) = closed_port();
    let proxy = format!("http://{closed}");
    let variables = [("HTTP_PROXY", &*proxy), ("ALL_PROXY", &proxy), ("NO_PROXY", ""), ("no_proxy", "")];
    if rerun_alone("proxies_in_the_environment_are_ignored", &variables).is_none() {
        let receiver = Receiver::start(&[200]).await;
        assert_eq!(Sender::start(receiver.config()).deliver(notification()).await, Delivery::Sent);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_https_needs_a_ca_bundle() {
    let empty = tempfile::tempdir().unwrap();
    let variables = [("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", empty.path().to_str().unwrap())];
    if rerun_alone("only_https_needs_a_ca_bundle", &variables).is_none() {
        let receiver = Receiver::start(&[200]).await;
        assert_eq!(Sender::start(receiver.config()).deliver(notification()).await, Delivery::Sent);
        let https = Config { url: format!("https://{}/s3cret", receiver.address), ..Config::default() };
        assert!(refusal(https).contains("No CA certificates"));
    }
}

#[tokio::test]
async fn logs_report_outcomes_and_hold_no_secrets() {
    if let Some(log) = rerun_alone("logs_report_outcomes_and_hold_no_secrets", &[]) {
        let has = |level, message| log.lines().any(|line| line.contains(level) && line.contains(message));
        assert!(has("INFO", "Webhook Success: Notification Sent!"), "{log}");
        assert!(has("ERROR", "403 Forbidden") && has("ERROR", "Connection refused"), "{log}");
        // The second is the first in a Basic credential.
        assert!(!log.contains("s3cret") && !log.contains("czNjcmV0"), "{log}");
        return;
    }
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false).init();
    let (accepting, refusing) = (Receiver::start(&[200]).await.address, Receiver::start(&[403]).await.address);
    let (_socket, closed) = closed_port();
    let routes =
        [(accepting, None), (refusing, None), (closed, None), (closed, Some(accepting)), (accepting, Some(closed))];
    let senders = routes.map(|(target, proxy)| {
        Sender::start(Config {
            url: format!("http://me:s3cret@{target}/s3cret?token=s3cret"),
            proxy: proxy.map(|proxy| format!("http://me:s3cret@{proxy}")),
            headers: Some(r#"{"X-Token":"s3cret"}"#.into()),
            ..Config::default()
        })
    });
    futures::future::join_all(senders.iter().map(|sender| sender.deliver(notification()))).await;
}

/// The body that arrives from a template, with these headers or the default ones.
async fn posted(template: &str, headers: Option<&str>, notification: Notification) -> String {
    let receiver = Receiver::start(&[200]).await;
    let config = Config { template: Some(template.into()), headers: headers.map(Into::into), ..receiver.config() };
    assert_eq!(Sender::start(config).deliver(notification).await, Delivery::Sent, "{template}");
    receiver.bodies().remove(0)
}

fn saying(text: &str) -> Notification {
    let node_labels = [("note".into(), text.into())].into();
    Notification {
        description: text.into(),
        error: Some(text.into()),
        pods: vec![text.into()],
        node_labels,
        ..notification()
    }
}

#[tokio::test]
async fn text_in_a_json_string_stays_text() {
    let templates = [
        r#"{"text":"{{ .Description }}"}"#,
        r#"{"a":"\"\\","text":"{{ .Error }}"}"#,
        r#"{"text":"{{ index .NodeLabels "note" | lower | trunc 99 }}"}"#,
        r#"{"text":"{{ range .Pods }}{{ . }}{{ end }}","pods":{{ toPrettyJson .Pods }}}"#,
        r#"{{ define "it" }}{{ .Description }}{{ end }}{"text":"{{ template "it" .InterruptionEvent }}"}"#,
        r#"{{ $it := dict "a" .Error }}{"text":"{{ $it.a | b64enc | b64dec }}"}"#,
        r#"{{ printf `{"text":"%s"}` .Description }}"#,
    ];
    // The last two would give valid JSON that says something else.
    for text in ["a \n", "\"web\"\r\n\t\0é\u{1}", "ends in \\", r"c:\temp\new", r#"a","text":"b"#] {
        for template in templates {
            let body = posted(template, None, saying(text)).await;
            let sent = serde_json::from_str::<serde_json::Value>(&body).map(|it| it["text"].clone());
            assert_eq!(sent.ok(), Some(text.into()), "{template} gave {body}");
        }
    }
}

#[tokio::test]
async fn what_functions_add_to_a_json_string_is_text_or_the_templates_own_escapes() {
    for (template, text) in [
        (r#"{"text":"pods: {{ toJson .Pods }}"}"#, r#"pods: ["it's \"a\"\n"]"#),
        (r#"{"text":"{{ .Kind | quote }} {{ .Error }}"}"#, "\"SPOT_ITN\" it's \"a\"\n"),
        (r#"{"text":"{{ list .Kind .Error | join "\\n" }}"}"#, "SPOT_ITN\nit's \"a\"\n"),
        (r#"{"text":"{{ .Error | replace "\n" "\\n" }}"}"#, "it's \"a\"\n"),
        (r#"{"text":{{ print .Kind "\a" | quote }}}"#, r"SPOT_ITN\a"),
    ] {
        assert_eq!(text_of(&posted(template, None, saying("it's \"a\"\n")).await), text, "{template}");
    }
}

#[tokio::test]
async fn a_template_that_does_its_own_escaping_is_left_alone() {
    let it = Notification { pods: notification().pods, ..saying("<\"a\"> \\ \n") };
    for template in [
        r#"{ "text" : {{ toJson .Description }}, "all": {{ toPrettyJson .NodeLabels }} }"#,
        r#"{"text":{{ quote .Description }}}"#,
        r#"{"text":"{{ .Description | toJson | trimPrefix `"` | trimSuffix `"` }}"}"#,
        r#"{"text":"{{ js .Description }}"}"#,
        r#"{"text":"{{ .Description | trim | replace `\` `\\` | replace `"` `\"` }}"}"#,
        r#"{"text":"{{ .Description | trim | replace `\` `/` | replace `"` `'` }}"}"#,
        r#"{"text":"{{ join `\n` .Pods }}","pods":["{{ join `","` .Pods }}"]}"#,
    ] {
        let plain = Template::parse(template).unwrap().render(&it).unwrap();
        assert!(serde_json::from_str::<serde_json::Value>(&plain).is_ok(), "{plain}");
        assert_eq!(posted(template, None, it.clone()).await, plain);
    }
}

#[tokio::test]
async fn only_a_json_body_is_escaped() {
    let (template, raw, escaped) = (r#"["{{ .Description }}"]"#, "[\"\n\"]", r#"["\n"]"#);
    for (headers, body) in [
        (r#"{"content-type":"Application/JSON ; charset=utf-8"}"#, escaped),
        (r#"{"Content-Type":"application/cloudevents+json"}"#, escaped),
        (r#"{"Content-Type":"text/plain; not=json"}"#, raw),
        (r#"{"Accept":"application/json"}"#, raw),
    ] {
        assert_eq!(posted(template, Some(headers), saying("\n")).await, body, "{headers}");
    }
    assert_eq!(posted(&format!("\u{feff}{template}"), None, saying("\n")).await, escaped);
    assert_eq!(posted(r#"It says "{{ .Description }}""#, None, saying("\n")).await, "It says \"\n\"");
}

#[tokio::test]
async fn the_templates_own_faults_are_sent_as_they_are() {
    assert_eq!(posted("{\"text\":\"a\n{{ .Error }}\"}", None, saying("\"\n")).await, "{\"text\":\"a\n\\\"\\n\"}");
}

#[test]
fn only_a_template_that_never_gives_json_is_warned_of() {
    let config = |template: &str| Config { template: Some(template.into()), ..Config::default() };
    for template in [
        "{\"text\":\"s3cret\n{{ .Kind }}\"}",
        r#"{"text":"{{ .Kind }}",}"#,
        r#"{"text":{{ .Description }}}"#,
        r#"{"pods":{{ .Pods }},"kind":'{{ .Kind }}'}"#,
        r#"{{ if not .Success }}{"text":"{{ .Error }}"{{ end }}"#,
        "{{ .NodeName }} is leaving",
    ] {
        let warning = config(template).warning().expect(template);
        assert!(
            warning.starts_with("webhook-template gives no valid JSON") && !warning.contains("s3cret"),
            "{warning}"
        );
        let headers = Some(r#"{"Content-Type":"text/plain"}"#.into());
        assert_eq!(Config { headers, ..config(template) }.warning(), None);
    }
    for template in [
        r#"{"text":"{{ .Description }}","account":{{ .AccountId }}}"#,
        r#"{"cores":{{ index .NodeLabels "cores" }},"disks":{{ .NodeLabels.disks }}}"#,
        r#"{{ if .NodeLabels.team }}{"text":"{{ .Kind }}"}{{ end }}"#,
        r#"{{ if eq .Outcome "missed" }}{}{{ else }}skip{{ end }}"#,
        r#"{"pods":{{ .Pods }}}"#,
    ] {
        assert_eq!(config(template).warning(), None, "{template}");
    }
    assert_eq!(Config::default().warning(), None);
}
