//! `vacate decode`, run as a user would.

use std::{
    fs,
    io::{Seek, Write},
    process::Command,
};

use serde_json::{Value, json};

const MESSAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/tests/messages");

struct Run {
    code: Option<i32>,
    lines: Vec<Value>,
    errors: String,
}

fn run(file: &str, input: impl AsRef<[u8]>) -> Run {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    let output =
        Command::new(env!("CARGO_BIN_EXE_vacate")).env_clear().args(["decode", file]).stdin(stdin).output().unwrap();
    let lines = str::from_utf8(&output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap());
    Run { code: output.status.code(), lines: lines.collect(), errors: String::from_utf8(output.stderr).unwrap() }
}

/// The lines printed for input that is well-formed.
fn decoded(file: &str, input: impl AsRef<[u8]>) -> Vec<Value> {
    let run = run(file, input);
    assert_eq!((run.code, run.errors.as_str()), (Some(0), ""));
    run.lines
}

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{MESSAGES}/{name}.json")).unwrap()
}

fn received(bodies: &[&str]) -> String {
    let messages = bodies.iter().enumerate().map(|(at, body)| json!({"MessageId": format!("m-{at}"), "Body": body}));
    format!("{:#}\n", json!({"Messages": messages.collect::<Vec<_>>()}))
}

fn spot_line() -> Value {
    json!({"kind": "spot-interruption", "instanceId": "i-0abc0000000000001", "deadline": "2030-01-15T10:02:00Z"})
}

#[test]
fn a_body_is_read_from_a_file_or_standard_input() {
    assert_eq!(decoded(&format!("{MESSAGES}/spot-terminate.json"), ""), [spot_line()]);
    assert_eq!(decoded("-", sample("spot-terminate")), [spot_line()]);
}

#[test]
fn each_notice_in_the_output_of_receive_message_gets_a_line() {
    let maintenance = |id| json!({"kind": "scheduled-change", "instanceId": id, "deadline": "2030-01-29T04:00:00Z"});
    assert_eq!(
        decoded("-", received(&[&sample("health-multiple"), &sample("asg-terminate-sns")])),
        [
            maintenance("i-0abc0000000000014"),
            maintenance("i-0abc0000000000015"),
            json!({"kind": "terminate-hook", "instanceId": "i-0abc000000000000c", "deadline": null}),
        ]
    );
}

#[test]
fn a_message_that_asks_for_nothing_says_why() {
    for (name, why) in [("state-running", "`running`"), ("asg-test", "TEST_NOTIFICATION"), ("health-closed", "over")] {
        let [line] = decoded("-", sample(name)).try_into().unwrap();
        assert_eq!(line["action"], "none");
        assert!(line["reason"].as_str().unwrap().contains(why), "{line}");
    }
}

#[test]
fn input_reads_the_same_however_it_was_saved() {
    for text in [sample("spot-terminate"), received(&[&sample("spot-terminate")])] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for saved in [
            text.replace('\n', "").into_bytes(),
            format!("\n\t{}", text.replace('\n', "\n\t")).into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.into_bytes(),
        ] {
            assert_eq!(decoded("-", saved), [spot_line()]);
        }
    }
}

#[test]
fn bad_input_fails_and_names_the_cause() {
    let bad_id = sample("spot-terminate").replace("i-0abc0000000000001", "web-1");
    for (file, input, cause) in [
        ("-", &b"{\"source\": "[..], "not JSON"),
        ("-", bad_id.as_bytes(), "`instance-id` is not an EC2 instance id: \"web-1\""),
        ("-", b"\n", "the input is empty"),
        ("-", b"\x1f\x8b\x08", "not UTF-8 or UTF-16"),
        ("-", br#"{"Messages": []}"#, "`Messages` is empty"),
        ("-", br#"{"Messages": [{"MessageId": "m-0"}]}"#, "m-0 has no `Body`"),
        ("absent.json", b"", "cannot read absent.json"),
    ] {
        let run = run(file, input);
        assert_eq!((run.code, run.lines.len()), (Some(1), 0), "{cause}");
        assert!(run.errors.contains(cause), "`{}` does not say `{cause}`", run.errors);
    }
}

#[test]
fn a_malformed_message_does_not_hide_the_others() {
    let run = run("-", received(&["hello", &sample("spot-terminate")]));
    assert_eq!((run.code, run.lines), (Some(1), vec![spot_line()]));
    assert!(run.errors.contains("message m-0 is malformed: not JSON"), "{}", run.errors);
}
