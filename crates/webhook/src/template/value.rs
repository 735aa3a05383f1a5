//! The values that templates handle, and how Go prints them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt::{self, Display},
    rc::Rc,
};

use jiff::{SignedDuration, Zoned};

use super::{duration, error::Fault, layout};

/// The limit on the body and on any one value, in bytes.
pub const MAX_SIZE: usize = 1024 * 1024;
/// What each value counts for, besides its text.
pub const OVERHEAD: usize = 32;
const MAX_NESTING: usize = 32;

pub type Fallible<T = Value> = Result<T, Fault>;
pub type Entries = BTreeMap<Rc<str>, Value>;
/// Shared and mutable, like a Go map: `set` is seen through every variable that holds the dict.
pub type Dict = Rc<RefCell<Entries>>;

/// Its equality is Go's `reflect.DeepEqual`.
#[derive(Clone, PartialEq)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    /// Go's `map[string]any`.
    Dict(Dict),
    /// Go's `map[string]string`, where `index` finds an empty string under a missing key.
    TextMap(Rc<Entries>),
    Struct(Rc<Struct>),
    Time(Rc<Zoned>),
    /// In nanoseconds.
    Duration(i64),
    /// A month or weekday: a number that prints as its name.
    Named(i8, Rc<str>),
}

pub struct Struct {
    pub name: &'static str,
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    /// The key in JSON, if it appears there.
    pub json: Option<&'static str>,
    pub value: Value,
}

/// Refuses a size over the limit. Functions whose result can dwarf their arguments ask before they allocate.
pub fn fits(size: usize) -> Fallible<()> {
    if size <= MAX_SIZE { Ok(()) } else { Err(Fault::Limit("size")) }
}

pub fn append(out: &mut String, text: &str) -> Fallible<()> {
    fits(out.len() + text.len())?;
    out.push_str(text);
    Ok(())
}

impl Value {
    /// Collects a list. An endless iterator is cut off at a length that [`Value::size`] refuses.
    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().take(MAX_SIZE / OVERHEAD).map(Into::into).collect())
    }

    pub fn dict(entries: Entries) -> Self {
        Self::Dict(Rc::new(RefCell::new(entries)))
    }

    /// Saturates at about 292 years, as Go does.
    pub fn duration(duration: SignedDuration) -> Self {
        let limit = if duration.is_negative() { i64::MIN } else { i64::MAX };
        Self::Duration(duration.as_nanos().try_into().unwrap_or(limit))
    }

    /// Go cuts strings by the byte. A character cut in two is replaced.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        String::from_utf8_lossy(bytes).as_ref().into()
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Dict(_) => "a dict",
            Self::TextMap(_) => "a map of strings",
            Self::Struct(fields) => fields.name,
            Self::Time(_) => "a time",
            Self::Duration(_) => "a duration",
            Self::Named(..) => "a month or weekday",
        }
    }

    pub fn is_not(&self, expected: &'static str) -> Fault {
        Fault::Type { expected, got: self.type_name() }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(value) => *value,
            Self::Float(value) => *value != 0.0,
            _ => self.len().is_none_or(|len| len > 0) && self.integer() != Some(0),
        }
    }

    pub fn len(&self) -> Option<usize> {
        match self {
            Self::Text(text) => Some(text.len()),
            Self::List(items) => Some(items.len()),
            Self::Dict(dict) => Some(dict.borrow().len()),
            Self::TextMap(entries) => Some(entries.len()),
            _ => None,
        }
    }

    /// The number behind any of Go's integer types.
    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Int(number) | Self::Duration(number) => Some(*number),
            Self::Named(number, _) => Some((*number).into()),
            _ => None,
        }
    }

    /// An integer argument. Go also takes a whole float constant, such as `1e9`.
    #[expect(clippy::cast_possible_truncation, reason = "the float is whole")]
    pub fn int(&self) -> Fallible<i64> {
        match self {
            Self::Float(number) if number.fract() == 0.0 => Ok(*number as i64),
            _ => self.integer().ok_or_else(|| self.is_not("an integer")),
        }
    }

    /// An argument that is a count or a position.
    pub fn count(&self) -> Fallible<usize> {
        self.int()?.try_into().map_err(|_| Fault::Invalid("the number is negative"))
    }

    /// A string argument. Unlike in Go, a missing label will do, so that it doesn't cost the notification.
    pub fn text(&self) -> Fallible<&str> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Nil => Ok(""),
            _ => Err(self.is_not("a string")),
        }
    }

    pub fn items(&self) -> Fallible<&[Self]> {
        match self {
            Self::List(items) => Ok(items),
            _ => Err(self.is_not("a list")),
        }
    }

    pub fn time(&self) -> Fallible<&Zoned> {
        match self {
            Self::Time(time) => Ok(time),
            _ => Err(self.is_not("a time")),
        }
    }

    /// A copy of a map's entries.
    pub fn entries(&self) -> Fallible<Entries> {
        match self {
            Self::Dict(dict) => Ok(dict.borrow().clone()),
            Self::TextMap(entries) => Ok(Entries::clone(entries)),
            Self::Nil => Ok(Entries::new()),
            _ => Err(self.is_not("a dict")),
        }
    }

    /// Roughly the bytes it takes, counting shared parts each time. A value that passes is safe to walk recursively.
    pub fn size(&self) -> Fallible<usize> {
        let mut total = 0;
        self.measure(0, &mut total)?;
        Ok(total)
    }

    fn measure(&self, depth: usize, total: &mut usize) -> Fallible<()> {
        if depth > MAX_NESTING {
            return Err(Fault::Limit("nesting"));
        }
        *total += OVERHEAD;
        let mut measure = |key: &str, value: &Self| {
            *total += key.len();
            value.measure(depth + 1, total)
        };
        match self {
            Self::List(items) => items.iter().try_for_each(|item| measure("", item))?,
            Self::Dict(dict) => dict.borrow().iter().try_for_each(|(key, value)| measure(key, value))?,
            Self::TextMap(entries) => entries.iter().try_for_each(|(key, value)| measure(key, value))?,
            Self::Struct(it) => it.fields.iter().try_for_each(|field| measure(field.name, &field.value))?,
            Self::Text(text) => *total += text.len(),
            _ => {}
        }
        fits(*total)
    }
}

/// A template cannot make a struct, so each is equal only to itself.
impl PartialEq for Struct {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Go's `%v`.
impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let map = |entries: &Entries| spaced(entries.iter().map(|(key, value)| format!("{key}:{value}")));
        match self {
            Self::Nil => f.write_str("<nil>"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => f.write_str(&float(*number)),
            Self::Text(text) | Self::Named(_, text) => f.write_str(text),
            Self::List(items) => write!(f, "[{}]", spaced(items.iter())),
            Self::Dict(dict) => write!(f, "map[{}]", map(&dict.borrow())),
            Self::TextMap(entries) => write!(f, "map[{}]", map(entries)),
            Self::Struct(it) => {
                write!(f, "{{{}}}", spaced(it.fields.iter().filter(|field| field.json.is_some()).map(|it| &it.value)))
            }
            Self::Time(time) => f.write_str(&layout::format(time, "2006-01-02 15:04:05.999999999 -0700 MST")),
            Self::Duration(nanos) => f.write_str(&duration::format(*nanos)),
        }
    }
}

pub fn spaced(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

fn float(number: f64) -> String {
    if number.is_infinite() {
        return format!("{}Inf", if number < 0.0 { '-' } else { '+' });
    }
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

macro_rules! from {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

from!(bool => Bool, i8 => Int, i16 => Int, i32 => Int, i64 => Int, f64 => Float, Zoned => Time);
from!(&str => Text, String => Text, Rc<str> => Text);

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}
