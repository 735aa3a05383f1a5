//! JSON, base64 and identifiers.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, Serializer};

use super::args::{Function, exactly, texts};
use crate::template::{
    error::Fault,
    layout,
    value::{Fallible, OVERHEAD, Value, fits},
};

/// Go escapes the line and paragraph separators always, and the rest unless the JSON is raw.
const RAW_ESCAPES: &[char] = &['\u{2028}', '\u{2029}'];
const ESCAPES: &[char] = &['\u{2028}', '\u{2029}', '<', '>', '&'];

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "toJson" | "mustToJson" => |args| to_json(args, serde_json::to_string, ESCAPES),
        "toRawJson" | "mustToRawJson" => |args| to_json(args, serde_json::to_string, RAW_ESCAPES),
        "toPrettyJson" | "mustToPrettyJson" => |args| to_json(args, serde_json::to_string_pretty, ESCAPES),
        "fromJson" => |args| texts(args).and_then(|[json]| Ok(from_json(json)?.unwrap_or(Value::Nil))),
        "mustFromJson" => |args| texts(args).and_then(|[json]| from_json(json)?.ok_or(Fault::Invalid("not JSON"))),
        "b64enc" => |args| texts(args).map(|[text]| BASE64_STANDARD.encode(text).into()),
        // Sprig returns the error's text as the result.
        "b64dec" => |args| {
            let [text] = texts(args)?;
            let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            Ok(decoded.map_or_else(|_| "illegal base64 data".into(), |bytes| Value::from_bytes(&bytes)))
        },
        "sha256sum" => |args| texts(args).map(|[text]| hex::encode(digest(&SHA256, text.as_bytes())).into()),
        "uuidv4" => |args| exactly(args).map(|[]| uuid_v4().into()),
        _ => return None,
    })
}

fn to_json(args: &[Value], encode: fn(&Value) -> serde_json::Result<String>, escapes: &[char]) -> Fallible {
    let [value] = exactly(args)?;
    let json = encode(value).map_err(|_| Fault::Invalid("the value has no JSON form"))?;
    // These characters can only be inside strings.
    Ok(escapes.iter().fold(json, |json, &c| json.replace(c, &format!("\\u{:04x}", u32::from(c)))).into())
}

fn from_json(json: &str) -> Fallible<Option<Value>> {
    fits(json.matches([',', '[', '{']).count() * OVERHEAD)?;
    Ok(serde_json::from_str::<serde_json::Value>(json).ok().map(Value::from))
}

fn uuid_v4() -> String {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid().to_string()
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Nil,
            Json::Bool(value) => value.into(),
            Json::Number(number) => number.as_f64().map_or(Self::Nil, Self::Float),
            Json::String(text) => text.into(),
            Json::Array(items) => Self::list(items),
            Json::Object(map) => Self::dict(map.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nil => to.serialize_unit(),
            Self::Bool(value) => value.serialize(to),
            Self::Int(number) | Self::Duration(number) => number.serialize(to),
            Self::Named(number, _) => number.serialize(to),
            // Go writes a whole float without a point.
            Self::Float(number) => match self.int() {
                Ok(whole) if number.abs() < 1e18 => whole.serialize(to),
                _ => number.serialize(to),
            },
            Self::Text(text) => text.serialize(to),
            Self::List(items) => items.serialize(to),
            Self::Dict(dict) => dict.serialize(to),
            Self::TextMap(entries) => entries.serialize(to),
            Self::Struct(it) => to.collect_map(it.fields.iter().filter_map(|field| Some((field.json?, &field.value)))),
            Self::Time(time) => layout::format(time, "2006-01-02T15:04:05.999999999Z07:00").serialize(to),
        }
    }
}
