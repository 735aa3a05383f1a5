//! The parts of a stored status that this release does not understand. They are taken out on reading and put back on
//! writing, so that a later release finds them again.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// An item of one of the status's lists.
pub(super) trait Item: Serialize + DeserializeOwned {
    /// The fields that tell it from the others.
    const KEY: &[&str];

    /// Whether it is this release's to report.
    fn is_known(&self) -> bool {
        true
    }
}

/// What a later release has stored in a status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unknown {
    fields: Map<String, Value>,
    items: Vec<Remainder>,
}

/// What was not understood of a list's item.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Remainder {
    list: &'static str,
    key: &'static [&'static str],
    /// The whole item if it was skipped, and otherwise its key and its unknown fields.
    value: Value,
    skipped: bool,
}

impl Unknown {
    /// All of a status, from which the known fields are then taken.
    pub(super) fn new(status: &Value) -> Self {
        Self { fields: status.as_object().cloned().unwrap_or_default(), items: Vec::new() }
    }

    pub(super) fn take<T: DeserializeOwned + Default>(&mut self, field: &str) -> T {
        self.fields.remove(field).and_then(|value| serde_json::from_value(value).ok()).unwrap_or_default()
    }

    pub(super) fn take_list<T: Item>(&mut self, list: &'static str) -> Vec<T> {
        let mut items = Vec::new();
        for mut value in self.take::<Vec<Value>>(list) {
            let item = T::deserialize(&value).ok().filter(T::is_known);
            let mut is_understood = false;
            if let Some((item, fields)) = item.as_ref().zip(value.as_object_mut()) {
                let known = json!(item);
                is_understood = fields.keys().all(|name| known.get(name).is_some());
                fields.retain(|name, _| known.get(name).is_none() || T::KEY.contains(&name.as_str()));
            }
            if !is_understood {
                self.items.push(Remainder { list, key: T::KEY, value, skipped: item.is_none() });
            }
            items.extend(item);
        }
        items
    }

    /// Adds these parts to a status of this release's, whose own word on a field or an item holds.
    pub(super) fn put_back(&self, status: &mut Value) {
        let mut skipped = Vec::new();
        for remainder in &self.items {
            let is_same = |item: &&mut Value| remainder.key.iter().all(|name| item[name] == remainder.value[name]);
            let mut items = status.get_mut(remainder.list).and_then(Value::as_array_mut).into_iter().flatten();
            match items.find(is_same).zip(remainder.value.as_object()) {
                Some((item, fields)) => add_missing(item, fields),
                None => skipped.extend(remainder.skipped.then_some(remainder)),
            }
        }
        for Remainder { list, value, .. } in skipped {
            if let Some(Value::Array(items)) = status.get_mut(list) {
                items.push(value.clone());
            }
        }
        add_missing(status, &self.fields);
    }
}

fn add_missing(object: &mut Value, fields: &Map<String, Value>) {
    let Value::Object(object) = object else { return };
    for (name, value) in fields {
        object.entry(name).or_insert_with(|| value.clone());
    }
}
