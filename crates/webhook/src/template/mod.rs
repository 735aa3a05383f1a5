//! Go's `text/template`, with the Sprig functions that notifications use.
//!
//! gotmpl parses. Its evaluator has no structs, methods, times or mutable maps, and no bound on memory, so the tree is
//! run here instead.

mod check;
mod data;
mod duration;
mod error;
mod eval;
mod functions;
mod json;
mod layout;
mod members;
mod output;
mod tree;
mod value;

pub use self::error::{MAX_SOURCE, TemplateError};
use self::tree::Tree;
use crate::{Notification, samples};

/// A parsed and checked template.
#[derive(Debug)]
pub struct Template(Tree);

impl Template {
    /// Parses a template, checks the names in all its branches, and runs it once on empty values, as NTH does.
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        let tree = Tree::parse(source)?;
        check::names(&tree)?;
        eval::run(&tree, &data::empty())?;
        Ok(Self(tree))
    }

    /// Renders a notification. Time and memory are bounded, whatever the template.
    pub fn render(&self, notification: &Notification) -> Result<String, TemplateError> {
        Ok(eval::run(&self.0, &data::of(notification))?.text)
    }

    /// Renders the body for a JSON content type, in which the notification's text stays text.
    pub(crate) fn render_json(&self, notification: &Notification) -> Result<String, TemplateError> {
        let data = data::of(notification);
        Ok(json::body(eval::run(&self.0, &data)?, &data))
    }

    /// Why the body is not JSON, if that is so for every sample that gives one.
    pub(crate) fn json_fault(&self) -> Option<serde_json::Error> {
        let mut first = None;
        for data in samples::all().map(|sample| data::of(&sample)) {
            // A real event may have what the sample lacks, such as a label, so neither case proves a fault.
            let Some(output) = eval::run(&self.0, &data).ok().filter(|it| !it.text.trim().is_empty()) else { continue };
            json::validate(&json::body(output.with_zeros(), &data)).err()?;
            let fault = json::validate(&json::body(output, &data)).err()?;
            first.get_or_insert(fault);
        }
        first
    }
}
