//! What the property tests share.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

/// The same cases on every run, so that a failure is never a matter of luck.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// One of the documents, with a few of its values replaced by awkward ones or by others from the same document.
pub fn damaged(documents: Vec<Value>) -> impl Strategy<Value = String> {
    let edits = prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>()), 0..4);
    (select(documents), edits).prop_map(|(mut document, edits)| {
        for (target, source) in edits {
            let paths = pointers(&document, "");
            let mut values = awkward();
            values.extend(paths.iter().filter_map(|path| document.pointer(path)).cloned());
            *document.pointer_mut(target.get::<String>(&paths)).unwrap() = source.get(&values).clone();
        }
        document.to_string()
    })
}

fn awkward() -> Vec<Value> {
    let times = [jiff::Timestamp::MIN, jiff::Timestamp::MAX].map(|time| json!(time));
    let others = [
        json!(null),
        json!(""),
        json!(-1),
        json!(u64::MAX),
        json!(1e300),
        json!([]),
        json!({}),
        json!("i-*"),
        json!("Fri, 31 Dec 9999 23:59:59 GMT"),
        // Every other byte is inside a character, wherever an excerpt ends.
        json!("é".repeat(600)),
        json!(format!("x{}", "é".repeat(600))),
    ];
    times.iter().cycle().take(12).cloned().chain(others).collect()
}

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let below: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, value)| (at.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    let below = below.into_iter().flat_map(|(key, value)| pointers(value, &format!("{path}/{key}")));
    below.chain([path.to_owned()]).collect()
}
