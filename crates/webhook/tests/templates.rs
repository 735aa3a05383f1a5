//! The template language: agreement with Go, the checks at start, and the limits.

mod common;

use common::notification;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use proptest::{prelude::*, sample::select};
use vacate_webhook::{Notification, Template, TemplateError};

fn render_with(source: &str, notification: &Notification) -> Result<String, TemplateError> {
    Template::parse(source)?.render(notification)
}

fn render(source: &str) -> String {
    render_with(source, &notification()).unwrap()
}

#[track_caller]
fn assert_refused(source: &str, reason: &str) {
    let error = Template::parse(source).expect_err(source).to_string();
    assert!(error.contains(reason), "{source}: {error}");
}

#[test]
fn renders_as_go_and_sprig_do() {
    let cases: Vec<_> = include_str!("go.txt").lines().filter(|it| !it.is_empty() && !it.starts_with('#')).collect();
    assert!(!cases.is_empty());
    let mut differences = Vec::new();
    for case in cases {
        let (source, expected) = case.split_once(" ⇒ ").unwrap();
        let expected = (expected != "error").then(|| serde_json::from_str::<String>(expected).unwrap());
        let actual = render_with(source, &notification());
        if actual.as_ref().ok() != expected.as_ref() {
            differences.push(format!("{source}\n  expected {expected:?}\n  got        {actual:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn tells_success_from_failure() {
    let source = "{{ .Outcome }} {{ .Success }} [{{ .Error }}]";
    let failed = Notification { outcome: "overdue".into(), error: Some("blocked".into()), ..notification() };
    assert_eq!(render(source), "drained true []");
    assert_eq!(render_with(source, &failed).unwrap(), "overdue false [blocked]");
}

#[test]
fn the_event_methods_work() {
    let rebalance = Notification {
        kind: "REBALANCE_RECOMMENDATION".into(),
        start_time: Timestamp::now() + SignedDuration::from_hours(48),
        ..notification()
    };
    let source = "{{ .IsRebalanceRecommendation }} {{ .InterruptionEvent.TimeUntilEvent.Round 3600e9 }}";
    assert_eq!(render_with(source, &rebalance).unwrap(), "true 48h0m0s");
    assert_eq!(render("{{ .IsRebalanceRecommendation }} {{ lt .TimeUntilEvent 0 }}"), "false true");
}

#[test]
fn prints_an_end_time_with_its_fraction() {
    let ending = Notification { end_time: Some("2025-02-01T00:00:00.25Z".parse().unwrap()), ..notification() };
    assert_eq!(render_with("{{ .EndTime }}", &ending).unwrap(), "2025-02-01 00:00:00.25 +0000 UTC");
}

#[test]
fn date_uses_the_local_zone() {
    let local = notification().start_time.to_zoned(TimeZone::system());
    assert_eq!(render(r#"{{ date "15:04" .StartTime }}"#), local.strftime("%H:%M").to_string());
}

#[test]
fn accepts_harmless_things_that_sprig_refuses() {
    let source = r#"{{ .NodeLabels.nope | upper }}|{{ get .NodeLabels "team" }}|{{ slice .Pods 0 5 }}"#;
    assert_eq!(render(source), "|blue|[web-1 db-0]");
}

#[test]
fn unknown_names_fail_at_start_even_in_branches_not_taken() {
    for (action, name) in [
        ("{{ genCA 1 }}", "genCA"),
        ("{{ .Kind | printf (toYaml .) }}", "toYaml"),
        ("{{ .Nope }}", "Nope"),
        ("{{ .Kind.Nope }}", "Nope"),
        ("{{ .NodeMetadata.Kind }}", "Kind"),
        ("{{ .StartTime.UTC.Nope }}", "Nope"),
        ("{{ (.StartTime.Add 1).Nope }}", "Nope"),
        ("{{ now.Nope }}", "Nope"),
        ("{{ $t := .StartTime }}{{ $t.Nope }}", "Nope"),
        ("{{ with .InterruptionEvent }}{{ .Region }}{{ end }}", "Region"),
        ("{{ range .Pods }}{{ .NodeName }}{{ end }}", "NodeName"),
        ("{{ range .Pods }}{{ $.Nope }}{{ end }}", "Nope"),
        (r#"{{ block "b" . }}{{ .Nope }}{{ end }}"#, "Nope"),
        (r#"{{ template "absent" }}"#, "absent"),
        ("{{ $absent }}", "$absent"),
    ] {
        assert_refused(&format!("{{{{ if .Kind }}}}{action}{{{{ end }}}}"), name);
    }
    assert_refused(r#"{{ define "unused" }}{{ genCA }}{{ end }}"#, "genCA");
}

#[test]
fn errors_give_the_line_and_the_function() {
    assert_refused("a\nb\n{{ div 1 0 }}", "template line 3: div: division by zero");
    assert_refused("\n{{ .Nope }}", r#"template line 2: the notification has no field or method "Nope""#);
}

#[test]
fn runaway_templates_hit_a_limit() {
    let with_big = |action: &str| format!(r#"{{{{ $big := repeat 500000 "a" }}}}{action}"#);
    for action in [
        r#"{{ repeat 9223372036854775807 "ab" }}"#,
        "{{ until 9223372036854775807 }}",
        "{{ untilStep 0 -9223372036854775807 -1 }}",
        r#"{{ indent 9223372036854775807 "a" }}"#,
        r#"{{ indent 500000 (repeat 500000 "\n") }}"#,
        r#"{{ replace "a" $big $big }}"#,
        "{{ join $big (until 30000) }}",
        "{{ wrapWith 1 $big $big }}",
        r#"{{ splitList "" $big }}"#,
        r#"{{ regexReplaceAll "a" $big $big }}"#,
        r#"{{ regexReplaceAll "^.{999}" $big (repeat 200000 "$0") }}"#,
        r#"{{ printf (repeat 100000 "%[1]s") $big }}"#,
        r#"{{ printf "%60000d" (until 30000) }}"#,
        r#"{{ fromJson (repeat 500000 "[") }}"#,
        "{{ cat $big $big $big }}",
        "{{ range 9 }}{{ $big }}{{ end }}",
        "{{ range 9223372036854775807 }}{{ end }}",
        "{{ range 99 }}{{ $big = print $big $big }}{{ end }}",
        "{{ $l := list }}{{ range 99 }}{{ $l = list $l $l }}{{ end }}",
        "{{ $l := list }}{{ range 99999 }}{{ $l = list $l }}{{ end }}",
        r#"{{ $d := dict }}{{ set $d "self" $d }}"#,
        r#"{{ $head := dict }}{{ $d := $head }}{{ range 999999 }}{{ $d = (set $d "next" dict).next }}{{ end }}"#,
        r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
    ] {
        assert_refused(&with_big(action), "over the limit");
    }
}

#[test]
fn oversized_sources_are_refused() {
    assert_refused(&"a".repeat(100_000), "at most");
    assert_refused(&format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(4000)), "at most");
    assert_refused(&"{{if 1}}".repeat(4000), "nesting");
    assert_refused(&format!("{{{{ {}1{} }}}}", "(".repeat(4000), ")".repeat(4000)), "nesting");
}

#[test]
fn a_crowded_node_is_within_the_limits() {
    let crowded = Notification { pods: (0..737).map(|n| format!("{n:040}")).collect(), ..notification() };
    let source = r#"{{ $all := "" }}{{ range .Pods }}{{ $all = printf "%s,%s" $all . }}{{ end }}{{ len $all }}"#;
    assert_eq!(render_with(source, &crowded).unwrap(), (737 * 41).to_string());
}

/// The names in backticks in the table under a heading of the manual.
fn documented(heading: &str) -> Vec<&'static str> {
    let (_, section) = include_str!("../../../docs/webhooks.md").split_once(heading).unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let names: Vec<_> =
        rows.flat_map(|row| row.split('`').skip(1).step_by(2)).flat_map(str::split_whitespace).collect();
    assert!(!names.is_empty());
    names
}

#[test]
fn the_documented_functions_exist() {
    for name in documented("## Functions") {
        Template::parse(&format!("{{{{ if false }}}}{{{{ {name} }}}}{{{{ end }}}}")).unwrap();
    }
}

#[test]
fn the_documented_examples_render_json() {
    let examples: Vec<_> = include_str!("../../../docs/webhooks.md").split("```gotemplate").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        for error in [None, Some("\"quoted\"\n".to_owned())] {
            let body = render_with(example.split("```").next().unwrap(), &Notification { error, ..notification() });
            serde_json::from_str::<serde_json::Value>(&body.unwrap()).unwrap();
        }
    }
}

const AWKWARD: &[&str] = &[
    "0",
    "1",
    "-1",
    "4",
    "9223372036854775807",
    "(add1 9223372036854775807)",
    "1e308",
    "nil",
    "true",
    r#""""#,
    r#""é 日本 é""#,
    r#""(%*[9]d%é""#,
    r#""-9999999h.000é""#,
    r#""NaN""#,
    ".",
    ".Pods",
    ".NodeLabels",
    ".EndTime",
    ".TimeUntilEvent",
    "list",
    "$d",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_call_panics(
        callee in prop_oneof![
            4 => select(documented("## Functions")).prop_map(String::from),
            1 => (select(&[".EndTime", ".TimeUntilEvent"][..]), select(documented("### Methods")))
                .prop_map(|(receiver, method)| format!("{receiver}{method}")),
        ],
        args in prop::collection::vec(select(AWKWARD), 0..4),
    ) {
        let source = format!(r#"{{{{ $d := dict "a" dict }}}}{{{{ {callee} {} }}}}"#, args.join(" "));
        let result = render_with(&source, &notification());
        prop_assert!(matches!(result, Ok(_) | Err(TemplateError::Action { .. })), "{source}: {result:?}");
    }

    #[test]
    fn no_source_panics(source in r#"(\{\{-? ?|-?\}\}|if |else |end|range |with |define |block |\$x|:=|[ .()|"'`\\,é0-9x]|/\*){0,16}"#) {
        if let Err(error) = render_with(&source, &notification()) {
            prop_assert!(!error.to_string().is_empty());
        }
    }
}
