//! What a later release put in a record. It is skipped in reading, and written back as it was.

use serde::{Deserialize, Serialize, de::Error};
use serde_json::{Map, Value};

use crate::{Cause, Handling, Outcome, Reason};

/// All of a Node's annotations share 256 KiB, and the rest of the record must still fit.
const MAX_SIZE: usize = 64 << 10;

type Fields = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct Unknown {
    reasons: Vec<Value>,
    outcomes: Vec<Value>,
    fields: Fields,
    change_fields: Fields,
    handling_fields: Fields,
    /// Those of known reasons, by their kind and id.
    reason_fields: Vec<([Value; 2], Fields)>,
}

impl Unknown {
    /// Takes out the reasons, the outcomes and the handling that have a name which this release does not know.
    pub fn take_items(record: &mut Value) -> Self {
        let is_unknown = record.get("handling").is_some_and(has_unknown_name::<Handling>);
        let handling = record.as_object_mut().filter(|_| is_unknown).and_then(|it| it.remove_entry("handling"));
        let mut take = |list: &str, is_unknown: fn(&Value) -> bool| {
            let items = record.get_mut(list).and_then(Value::as_array_mut);
            items.map(|items| items.extract_if(.., |item| is_unknown(item)).collect()).unwrap_or_default()
        };
        Self {
            reasons: take("reasons", |reason| has_unknown_name::<Cause>(reason) || has_unknown_name::<Reason>(reason)),
            outcomes: take("reported", has_unknown_name::<Outcome>),
            fields: handling.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Notes the fields of a record that were lost in reading it.
    pub fn note_fields(&mut self, record: &Value, read: &Value) {
        self.fields.extend(lost(record, read));
        self.handling_fields = lost(&record["handling"], &read["handling"]);
        self.change_fields = lost(&record["changes"], &read["changes"]);
        let [reasons, read] = [record, read].map(|record| record["reasons"].as_array().into_iter().flatten());
        let fields = reasons.zip(read).map(|(reason, read)| (key(read), lost(reason, read)));
        self.reason_fields = fields.filter(|(_, fields)| !fields.is_empty()).collect();
    }

    pub fn check_size(&self) -> serde_json::Result<()> {
        if serde_json::to_vec(self)?.len() > MAX_SIZE {
            return Err(Error::custom(format_args!("its unknown parts take more than {} KiB", MAX_SIZE >> 10)));
        }
        Ok(())
    }

    pub fn add_to(&self, record: &mut Value) {
        if let Some(handling) = record.get_mut("handling") {
            add(handling, &self.handling_fields);
        }
        add(record, &self.fields);
        add(&mut record["changes"], &self.change_fields);
        for reason in record["reasons"].as_array_mut().into_iter().flatten() {
            if let Some((_, fields)) = self.reason_fields.iter().find(|(known, _)| *known == key(reason)) {
                add(reason, fields);
            }
        }
        for (list, items) in [("reasons", &self.reasons), ("reported", &self.outcomes)] {
            if !items.is_empty() {
                record[list] = record[list].as_array().into_iter().flatten().chain(items).cloned().collect();
            }
        }
    }

    pub fn has_reasons(&self) -> bool {
        !self.reasons.is_empty()
    }

    pub fn current_reason(&self) -> Option<&str> {
        self.reasons.iter().filter(|reason| reason["stage"] != "ended").find_map(|reason| reason["kind"].as_str())
    }

    pub fn without_outcomes(&self) -> Self {
        Self { outcomes: Vec::new(), ..self.clone() }
    }
}

/// Any other error is damage. serde tells the two apart in words only.
fn has_unknown_name<T: for<'a> Deserialize<'a>>(json: &Value) -> bool {
    T::deserialize(json).is_err_and(|error| error.to_string().starts_with("unknown variant"))
}

fn key(reason: &Value) -> [Value; 2] {
    [reason["kind"].clone(), reason["id"].clone()]
}

fn lost(object: &Value, read: &Value) -> Fields {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, _)| read.get(name).is_none()).map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn add(object: &mut Value, fields: &Fields) {
    let Some(object) = object.as_object_mut() else { return };
    for (name, value) in fields {
        object.entry(name).or_insert_with(|| value.clone());
    }
}
