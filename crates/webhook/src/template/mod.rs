//! Go's `text/template`, with the Sprig functions that notifications use.
//!
//! gotmpl parses. Its evaluator has no structs, methods, times or mutable maps, and no bound on memory, so the tree is
//! run here instead.

mod check;
mod data;
mod duration;
mod eval;
mod functions;
mod json;
mod layout;
mod members;
mod output;
mod value;

use std::collections::BTreeMap;

use gotmpl::parse::{DefineNode, ListNode, Node, Parser, Pos};

use crate::{Notification, samples};

pub const MAX_SOURCE: usize = 64 * 1024;
/// The parser bounds its recursion, except along a chain of `else if`.
const MAX_ELSES: usize = 200;

/// A parsed and checked template.
#[derive(Debug)]
pub struct Template {
    main: ListNode,
    defined: BTreeMap<String, ListNode>,
}

/// Why a template can't be parsed or rendered.
#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    /// The source is over a limit.
    #[error("a template may have at most {MAX_SOURCE} bytes and {MAX_ELSES} else branches")]
    TooLong,
    /// The source is not a Go template.
    #[error("{0}")]
    Syntax(String),
    /// An action is wrong, or failed when it ran.
    #[error("template line {line}: {reason}")]
    Action {
        /// The action's line, from 1.
        line: usize,
        /// What went wrong.
        reason: String,
    },
}

impl Template {
    /// Parses a template, checks the names in all its branches, and runs it once on empty values, as NTH does.
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        if source.len() > MAX_SOURCE || source.matches("else").count() > MAX_ELSES {
            return Err(TemplateError::TooLong);
        }
        let (main, blocks) = parse_tree(source)?;
        if !is_balanced(source) {
            return Err(TemplateError::Syntax(
                "an {{ end }} is missing, or an {{ end }} or {{ else }} is stray".into(),
            ));
        }
        let defined = blocks.into_iter().map(|block| (block.name.into(), block.body)).collect();
        let template = Self { main, defined };
        check::names(&template)?;
        eval::run(&template, &data::empty())?;
        Ok(template)
    }

    /// Renders a notification. Time and memory are bounded, whatever the template.
    pub fn render(&self, notification: &Notification) -> Result<String, TemplateError> {
        Ok(eval::run(self, &data::of(notification))?.text)
    }

    /// Renders the body for a JSON content type, in which the notification's text stays text.
    pub(crate) fn render_json(&self, notification: &Notification) -> Result<String, TemplateError> {
        let data = data::of(notification);
        Ok(json::body(eval::run(self, &data)?, &data))
    }

    /// Why the body is not JSON, if that is so for every sample that gives one.
    pub(crate) fn json_fault(&self) -> Option<serde_json::Error> {
        let mut first = None;
        for data in samples::all().map(|sample| data::of(&sample)) {
            // A real event may have what the sample lacks, such as a label, so neither case proves a fault.
            let Some(output) = eval::run(self, &data).ok().filter(|it| !it.text.trim().is_empty()) else { continue };
            json::validate(&json::body(output.with_zeros(), &data)).err()?;
            let fault = json::validate(&json::body(output, &data)).err()?;
            first.get_or_insert(fault);
        }
        first
    }
}

fn parse_tree(source: &str) -> Result<(ListNode, Vec<DefineNode>), TemplateError> {
    Parser::new(source, "{{", "}}").and_then(Parser::parse).map_err(|error| TemplateError::Syntax(error.to_string()))
}

/// The parser closes open blocks at the end of its input, and stops silently at a stray `end`. In both cases a mark
/// put after the source fails to turn up at the top level.
fn is_balanced(source: &str) -> bool {
    parse_tree(&format!("{source}\0"))
        .is_ok_and(|(main, _)| matches!(main.nodes.last(), Some(Node::Text(last)) if last.text.ends_with('\0')))
}

/// What is wrong with an action. It names types, not values, since `env` can put a secret in any value.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("function {0:?} is not supported")]
    Function(String),
    #[error("{on} has no field or method {name:?}")]
    Member { on: &'static str, name: String },
    #[error("variable {0} is not defined")]
    Variable(String),
    #[error("template {0:?} is not defined")]
    Template(String),
    #[error("wrong number of arguments")]
    Arity,
    #[error("expected {expected}, got {got}")]
    Type { expected: &'static str, got: &'static str },
    #[error("index out of range")]
    Range,
    #[error("over the limit on {0}")]
    Limit(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    Raised(String),
    #[error("{0}: {1}")]
    In(String, Box<Fault>),
}

impl Fault {
    fn within(self, function: &str) -> Self {
        Self::In(function.into(), Box::new(self))
    }

    fn at(&self, pos: Pos) -> TemplateError {
        TemplateError::Action { line: pos.line, reason: self.to_string() }
    }
}

type Fallible<T = value::Value> = Result<T, Fault>;
