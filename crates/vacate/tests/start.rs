//! How the binary ends when it cannot start. No run here gets as far as a connection: there is no kubeconfig.

use std::process::Command;

const QUEUE: (&str, &str) = ("QUEUE_URL", "http://127.0.0.1:1/123456789012/events");

/// The exit code, and all that was printed.
fn run(arguments: &[&str], variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_vacate"));
    command.args(arguments).env_clear().env("KUBECONFIG", directory.path().join("absent")).envs([
        ("AWS_REGION", "us-east-1"),
        ("AWS_ENDPOINT", "http://127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let output = command.envs(variables.iter().copied()).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect(code: i32, text: &str, (actual, output): (Option<i32>, String)) {
    assert!(actual == Some(code) && output.contains(text) && !output.contains("s3cret"), "{actual:?}: {output}");
}

#[test]
fn an_unknown_or_malformed_flag_exits_with_2() {
    expect(2, "--no-such-flag", run(&["--no-such-flag"], &[QUEUE]));
    expect(2, "--workers", run(&["-workers=many"], &[QUEUE]));
    expect(2, "--workers", run(&["--workers"], &[QUEUE]));
    expect(2, "false", run(&["--dry-run", "false"], &[QUEUE]));
    expect(2, "--webhook-uri", run(&["--webhook-uri=http://127.0.0.1:1/s3cret"], &[QUEUE]));
    expect(2, "-webhook-uri", run(&["-webhook-uri=http://127.0.0.1:1/s3cret"], &[QUEUE]));
}

#[test]
fn a_malformed_variable_exits_with_1_even_if_a_flag_overrides_it() {
    expect(1, "WORKERS is invalid: `many`", run(&["--workers=2"], &[QUEUE, ("WORKERS", "many")]));
    expect(1, "DRY_RUN is invalid: `yes`", run(&[], &[QUEUE, ("DRY_RUN", "yes")]));
}

#[test]
fn a_failed_validation_exits_with_1_in_the_logs_format() {
    expect(1, r#" FTL Cannot run error="queue-url is required"#, run(&[], &[("QUEUE_URL", "")]));
    expect(1, r#"{"level":"fatal","#, run(&["--json-logging", "--workers=0"], &[QUEUE]));
    expect(1, "log-level is `loud`", run(&["--log-level=loud"], &[QUEUE]));
}

#[test]
fn each_mode_names_what_it_lacks_and_only_warns_of_the_others_settings() {
    let imds = [("ENABLE_SQS_TERMINATION_DRAINING", "false"), ("INSTANCE_METADATA_URL", "http://127.0.0.1:1")];
    expect(1, "node-name is required in IMDS mode", run(&[], &imds));
    expect(1, "--enable-sqs-termination-draining=false", run(&[], &[]));
    expect(1, "IMDS mode has none", run(&["drill", "a", "--node-name=a"], &imds));
    expect(1, " WRN these settings matter only in queue mode", run(&["--node-name=a"], &[imds[0], imds[1], QUEUE]));
    let (_, output) = run(&["--enable-rebalance-draining"], &[QUEUE]);
    assert!(output.contains(" WRN these settings matter only in") && output.contains("kubeconfig"), "{output}");
}

#[test]
fn a_bad_webhook_setting_is_named_without_its_secrets() {
    let with = |variable| run(&[], &[QUEUE, ("WEBHOOK_URL", "http://127.0.0.1:1/s3cret"), variable]);
    expect(1, "webhook-url: ", with(("WEBHOOK_URL", "s3cret")));
    expect(1, "webhook-headers: ", with(("WEBHOOK_HEADERS", r#"{"X-Token":["s3cret"]}"#)));
    expect(1, "bcrypt", with(("WEBHOOK_TEMPLATE", "{{ bcrypt .Kind }}")));
}

#[test]
fn a_template_that_never_gives_json_only_warns() {
    let template = ("WEBHOOK_TEMPLATE", "{\"text\": \"Node: {{ .NodeName }}\nKind: {{ .Kind }}\"}");
    let (_, output) = run(&[], &[QUEUE, ("WEBHOOK_URL", "http://127.0.0.1:1/s3cret"), template]);
    assert!(output.contains(" WRN webhook-template gives no valid JSON") && output.contains("kubeconfig"), "{output}");
}

#[test]
fn help_names_variables_without_their_values_even_if_one_is_malformed() {
    let secrets = ["WEBHOOK_URL", "WEBHOOK_HEADERS", "WEBHOOK_PROXY", "WEBHOOK_TEMPLATE", "WORKERS"];
    let variables = secrets.map(|name| (name, "s3cret"));
    for (flag, variable) in [("--help", "WEBHOOK_URL"), ("-help", "WEBHOOK_URL"), ("-h", "QUEUE_URL")] {
        expect(0, variable, run(&["run", flag], &variables));
        expect(0, "vacate run --help", run(&[flag], &variables));
    }
    expect(0, env!("CARGO_PKG_VERSION"), run(&["-version"], &[]));
}
