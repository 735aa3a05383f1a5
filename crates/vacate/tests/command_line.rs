//! Help, completion, and the flags that every command takes. No run here gets as far as a connection.

use std::{
    fs, io,
    process::{Command, Output},
};

/// The binary with no kubeconfig, and a screen of 100 columns.
fn vacate(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vacate"));
    command.args(arguments).env_clear().envs([
        ("COLUMNS", "100"),
        ("HOME", "/absent"),
        ("KUBECONFIG", "/absent/kubeconfig"),
        ("QUEUE_URL", "http://127.0.0.1:1/123456789012/events"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ENDPOINT", "http://127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command
}

/// What a run prints that ends with this code.
#[track_caller]
fn printed(code: i32, arguments: &[&str]) -> String {
    let Output { status, stdout, stderr } = vacate(arguments).output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{arguments:?}: {text}");
    text
}

fn commands() -> Vec<String> {
    let help = printed(0, &["--help"]);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<_> = listed.map(|line| line.split_whitespace().next().unwrap().to_owned()).collect();
    assert!(names.contains(&"run".to_owned()), "{help}");
    names.into_iter().filter(|name| name != "help").collect()
}

#[test]
fn the_first_help_and_each_short_one_fit_a_screen_and_show_the_shared_flags() {
    let commands = commands();
    let short = commands.iter().map(|name| vec![name, "-h"]);
    for arguments in short.chain([vec!["-h"], vec!["--help"], vec!["help"], vec!["--context", "a", "help"]]) {
        let help = printed(0, &arguments);
        assert!(help.lines().count() <= 40, "{help}");
        assert!(["--kubeconfig", "--context", "--profile"].iter().all(|flag| help.contains(flag)), "{help}");
    }
}

#[test]
fn a_commands_long_help_is_its_own_and_has_all_its_settings() {
    let help = printed(0, &["drill", "--help"]);
    assert!(help.contains("sqs:SendMessage") && help.contains("--webhook-url"), "{help}");
}

#[test]
fn a_shared_flag_before_a_command_does_not_start_the_controller() {
    for name in commands() {
        let help = printed(0, &["--context", "run", "-profile=a", "--kubeconfig", "status", &name, "-h"]);
        assert!(help.contains(&format!("Usage: vacate {name} ")), "{help}");
    }
    assert!(printed(2, &["--context", "a", "stauts"]).contains("'status'"));
    assert!(printed(2, &["--context"]).contains("--context"));
}

#[test]
fn a_setting_before_a_command_is_refused_and_not_ignored() {
    printed(2, &["--dry-run", "run"]);
    printed(2, &["--context", "a", "--dry-run", "restore", "node"]);
}

#[test]
fn what_is_missing_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("kubeconfig");
    fs::write(&file, "contexts: [{name: blue, context: {cluster: blue}}]").unwrap();
    for command in [&[][..], &["run"], &["status"], &["restore", "node"], &["drill", "node"]] {
        for (flags, words) in [
            (&["--kubeconfig", "/absent/mine"][..], "cannot use the kubeconfig /absent/mine"),
            (&["--kubeconfig", file.to_str().unwrap(), "--context", "bleu"], "has no context `bleu`"),
            (&["--profile", "ops"], "cannot find the AWS profile `ops`"),
        ] {
            let error = printed(1, &[command, flags].concat());
            assert!(error.contains(words), "{command:?}: {error}");
        }
    }
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("kubeconfig");
    fs::write(&file, "users:\n- name: me\n  user:\n    token: s3cret\n   password: [s3cret\n").unwrap();
    let error = printed(1, &["status", "--kubeconfig", file.to_str().unwrap()]);
    assert!(error.contains("line 5") && !error.contains("s3cret"), "{error}");
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = printed(0, &["completion", "bash", "--profile", "unused"]);
    for (words, expected) in [("vacate rest", "restore"), ("vacate status --cont", "--context")] {
        let ask = format!(
            r#"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _vacate vacate "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{script}\n{ask}")).unwrap();
        let output = Command::new("bash").arg(file.path()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), expected, "{output:?}");
    }
}

#[test]
fn completion_for_any_shell_may_meet_a_closed_pipe() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let (_, closed) = io::pipe().unwrap();
        let output = vacate(&["completion", shell]).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{shell}: {output:?}");
    }
}
