//! Parsing.

use std::collections::BTreeMap;

use gotmpl::parse::{DefineNode, ListNode, Node, Parser};

use super::error::{MAX_ELSES, MAX_SOURCE, TemplateError};

#[derive(Debug)]
pub struct Tree {
    pub main: ListNode,
    pub defined: BTreeMap<String, ListNode>,
}

impl Tree {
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
        Ok(Self { main, defined })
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
