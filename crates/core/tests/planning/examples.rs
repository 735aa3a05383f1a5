//! The pages on policies against the code.

use serde_json::{Value, json};
use vacate_core::policy::{Policy, PolicySpec, PolicyStatus};

const PAGES: &str = concat!(
    include_str!("../../../../docs/policies.md"),
    include_str!("../../../../docs/capacity.md"),
    include_str!("../../../../docs/cost.md"),
    include_str!("../../../../docs/scale-down.md")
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
    let examples: Vec<_> = PAGES.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let object: Value = serde_saphyr::from_str(example).unwrap();
        assert_eq!([&object["apiVersion"], &object["kind"]], ["vacate.dev/v1alpha1", "DisruptionPolicy"]);
        assert_known(&object["spec"], &json!(Policy::read(&object).spec.unwrap()));
    }
}

fn fields(schema: &Value) -> Vec<&String> {
    let Value::Object(schema) = schema else { return Vec::new() };
    let own = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|fields| fields.keys());
    own.chain(schema.values().flat_map(fields)).collect()
}

#[test]
fn every_field_is_documented() {
    let code: Vec<_> = PAGES.split('`').skip(1).step_by(2).flat_map(|it| it.split(['.', '[', ' ', ':'])).collect();
    for mut schema in [json!(schemars::schema_for!(PolicySpec)), json!(schemars::schema_for!(PolicyStatus))] {
        // These are Kubernetes' own.
        for standard in ["LabelSelector", "Requirement", "Condition"] {
            schema["$defs"][standard].take();
        }
        let missing: Vec<_> = fields(&schema).into_iter().filter(|field| !code.contains(&field.as_str())).collect();
        assert!(missing.is_empty(), "the pages lack {missing:?}");
    }
}
