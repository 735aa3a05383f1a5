//! Go's syntax, and which of two ways of setting the same thing wins.

use std::time::Duration;

use super::{flags, go, in_environment, settings};

#[test]
fn booleans_have_gos_twelve_spellings_and_no_others() {
    in_environment(&[], || {
        for (spellings, value) in [("1 t T true TRUE True", true), ("0 f F false FALSE False", false)] {
            for spelling in spellings.split(' ') {
                assert_eq!(settings(&format!("-dry-run={spelling}")).unwrap().case.dry_run, value, "{spelling}");
            }
        }
        assert!(settings("-dry-run").unwrap().case.dry_run);
        for wrong in ["--dry-run=yes", "--dry-run=tRUE", "--dry-run=", "--dry-run false"] {
            assert!(flags(wrong).is_err(), "{wrong}");
        }
    });
    in_environment(&[("DRY_RUN", "T"), ("DELETE_LOCAL_DATA", "0")], || {
        let case = settings("").unwrap().case;
        assert!(case.dry_run && case.refuse_local_data);
    });
}

#[test]
fn integers_take_a_sign_and_a_base_but_a_leading_zero_is_not_octal() {
    for (text, value) in [("+10", 10), ("-1", -1), ("0x1F", 31), ("-0X10", -16), ("0o17", 15), ("0b11", 3), ("010", 10)]
    {
        assert_eq!(go::integer(text), Ok(value), "{text}");
    }
    for wrong in ["", "-", "0x", "0x-5", "+-5", "1.5", "1e3", " 1", "10s", "é", "9223372036854775808"] {
        assert!(go::integer(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn durations_take_units_or_are_in_seconds() {
    for (text, seconds) in [("0", 0), ("90", 90), ("90s", 90), ("2h30m", 9000), ("1.5h", 5400), ("7d", 604_800)] {
        assert_eq!(go::duration(text), Ok(Duration::from_secs(seconds)), "{text}");
    }
    for wrong in ["", "-1", "-1m", "soon", "1month", "367d", "9223372036854775807"] {
        assert!(go::duration(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_value_is_never_taken_for_a_flag() {
    in_environment(&[], || {
        let settings = settings("-managed-tag -dry-run -pod-termination-grace-period -1 -cordon-only").unwrap();
        assert_eq!((&*settings.managed_tag, settings.case.pod_grace), ("-dry-run", None));
        assert!(settings.case.cordon_only && !settings.case.dry_run);
    });
}

#[test]
fn the_last_flag_beats_earlier_ones_and_the_variable_even_if_it_is_empty() {
    in_environment(&[("WORKERS", "1"), ("DRY_RUN", "true"), ("WEBHOOK_URL", "http://localhost")], || {
        let settings = settings("--workers=2 --workers=3 --dry-run=false --webhook-url=").unwrap();
        assert_eq!(settings.workers, 3);
        assert!(!settings.case.dry_run && settings.webhook.is_none());
    });
}

const OLD: &str = "--grace-period=5 --check-asg-tag-before-draining=false --managed-asg-tag=mine";
const OLD_VARIABLES: [&str; 3] = ["GRACE_PERIOD", "CHECK_ASG_TAG_BEFORE_DRAINING", "MANAGED_ASG_TAG"];
const NEW_VARIABLES: [&str; 3] = ["POD_TERMINATION_GRACE_PERIOD", "CHECK_TAG_BEFORE_DRAINING", "MANAGED_TAG"];
const DEFAULTS: [&str; 3] = ["-1", "true", "aws-node-termination-handler/managed"];
const CHANGED: [&str; 3] = ["5", "false", "mine"];

fn variables(old: [&'static str; 3], new: [&'static str; 3]) -> Vec<(&'static str, &'static str)> {
    OLD_VARIABLES.into_iter().zip(old).chain(NEW_VARIABLES.into_iter().zip(new)).collect()
}

/// The warnings, once all three settings are seen to have their [`CHANGED`] values.
fn warnings_when_changed(arguments: &str) -> Vec<String> {
    let settings = settings(arguments).unwrap();
    assert_eq!((settings.case.pod_grace, settings.case.ignore_managed_tag), (Some(Duration::from_secs(5)), true));
    assert_eq!(settings.managed_tag, "mine");
    settings.warnings
}

#[test]
fn an_old_name_counts_with_a_warning_even_beside_a_charts_default_for_the_new_one() {
    let expected = [
        "grace-period is deprecated: use pod-termination-grace-period",
        "check-asg-tag-before-draining is deprecated: use check-tag-before-draining",
        "managed-asg-tag is deprecated: use managed-tag",
    ];
    in_environment(&[], || assert_eq!(warnings_when_changed(OLD), expected));
    in_environment(&variables([""; 3], DEFAULTS), || assert_eq!(warnings_when_changed(OLD), expected));
    in_environment(&variables(CHANGED, DEFAULTS), || assert_eq!(warnings_when_changed(""), expected));
}

#[test]
fn an_old_name_that_agrees_or_has_a_charts_default_is_not_worth_a_warning() {
    for old in [DEFAULTS, CHANGED] {
        in_environment(&variables(old, CHANGED), || assert_eq!(warnings_when_changed(""), [""; 0]));
    }
}

#[test]
fn an_old_name_and_a_new_one_that_conflict_are_refused_by_name() {
    let refusal = |arguments: &str| settings(arguments).err().expect(arguments).to_string();
    in_environment(&[], || {
        for (old, new) in [
            ("grace-period=5", "pod-termination-grace-period=6"),
            ("managed-asg-tag=a", "managed-tag=b"),
            // No chart passes flags, so a default in one is meant.
            ("check-asg-tag-before-draining=false", "check-tag-before-draining=true"),
            ("check-asg-tag-before-draining=true", "check-tag-before-draining=false"),
        ] {
            let error = refusal(&format!("--{old} --{new}"));
            assert!(error.contains(old) && error.contains(new), "{error}");
        }
    });
    in_environment(&[("MANAGED_TAG", "b")], || assert!(refusal("--managed-asg-tag=a").contains("conflicts")));
    in_environment(&[("MANAGED_ASG_TAG", "a"), ("MANAGED_TAG", "b")], || {
        assert!(refusal("").starts_with("managed-tag=b conflicts with its old name, managed-asg-tag=a"));
    });
}
