//! What can be wrong with a template.

use gotmpl::parse::Pos;

pub const MAX_SOURCE: usize = 64 * 1024;
/// The parser bounds its recursion, except along a chain of `else if`.
pub const MAX_ELSES: usize = 200;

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

/// What is wrong with an action. It names types, not values, since `env` can put a secret in any value.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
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
    pub fn within(self, function: &str) -> Self {
        Self::In(function.into(), Box::new(self))
    }

    pub fn at(&self, pos: Pos) -> TemplateError {
        TemplateError::Action { line: pos.line, reason: self.to_string() }
    }
}
