//! The pages on policies against the code.

use serde_json::{Value, json};
use vacate_core::policy::Policy;

const PAGES: &str = concat!(
    include_str!("../../../../docs/survive-a-spot-wave.md"),
    include_str!("../../../../docs/roll-a-new-ami.md"),
    include_str!("../../../../docs/cut-cost.md")
);

/// Reading drops fields that it does not know, so a misspelt one is missing from what was read.
fn assert_known(written: &Value, read: &Value) {
    match written {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| {
            assert_known(value, read.get(name).unwrap_or_else(|| panic!("there is no field {name}")));
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| assert_known(item, &read[at])),
        _ => {}
    }
}

#[test]
fn every_example_is_a_valid_policy() {
    let blocks = PAGES.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let examples: Vec<_> = blocks.filter(|block| block.contains("apiVersion:")).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let object: Value = serde_saphyr::from_str(example).unwrap();
        assert_eq!([&object["apiVersion"], &object["kind"]], ["vacate.dev/v1alpha1", "DisruptionPolicy"]);
        assert_known(&object["spec"], &json!(Policy::read(&object).spec.unwrap()));
    }
}
