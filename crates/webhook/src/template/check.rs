//! Finds unknown names in every branch, including those that a trial run doesn't take.
//!
//! A type is represented by a sample value of it, so the lookups here are the ones that rendering uses.

use std::{collections::BTreeSet, slice};

use gotmpl::parse::{BranchNode, Expr, ListNode, Node, PipeNode, Pos, SmolStr};
use jiff::Zoned;

use super::{
    data,
    error::{Fault, TemplateError},
    functions, members,
    tree::Tree,
    value::Value,
};

/// A value of the expression's type, if the type is certain.
type Sample = Option<Value>;

pub fn names(template: &Tree) -> Result<(), TemplateError> {
    let mut check = Check::default();
    // The first pass learns which variables change, and so may change type, since a loop can use one before that.
    check.template(template);
    check = Check { reassigned: check.reassigned, ..Check::default() };
    check.template(template);
    check.problem.map_or(Ok(()), Err)
}

#[derive(Default)]
struct Check<'t> {
    variables: Vec<(&'t str, Sample)>,
    reassigned: BTreeSet<&'t str>,
    /// The `template` actions still to follow, each with its dot.
    includes: Vec<(Pos, &'t str, Sample)>,
    loops: usize,
    problem: Option<TemplateError>,
}

impl<'t> Check<'t> {
    fn report(&mut self, fault: &Fault, pos: Pos) {
        self.problem.get_or_insert_with(|| fault.at(pos));
    }

    fn template(&mut self, template: &'t Tree) {
        self.includes.extend(template.defined.iter().map(|(name, body)| (body.pos, name.as_str(), None)));
        self.body(&template.main, Some(&data::empty()));
        let mut seen = BTreeSet::new();
        while let Some((pos, name, dot)) = self.includes.pop() {
            match template.defined.get(name) {
                Some(body) if seen.insert((name, dot.as_ref().map(Value::type_name))) => self.body(body, dot.as_ref()),
                Some(_) => {}
                None => self.report(&Fault::Template(name.into()), pos),
            }
        }
    }

    fn body(&mut self, body: &'t ListNode, dot: Option<&Value>) {
        self.variables = vec![("$", dot.cloned())];
        self.list(body, dot);
    }

    fn list(&mut self, list: &'t ListNode, dot: Option<&Value>) {
        let outer = self.variables.len();
        for node in &list.nodes {
            match node {
                Node::Action(action) => {
                    let sample = self.pipeline(&action.pipe, dot);
                    self.bind(&action.pipe, sample);
                }
                Node::If(branch) | Node::With(branch) | Node::Range(branch) => self.branch(node, branch, dot),
                Node::Template(call) => {
                    let sample = call.pipe.as_ref().and_then(|pipe| self.pipeline(pipe, dot));
                    self.includes.push((call.pos, &call.name, sample));
                }
                Node::List(list) => self.list(list, dot),
                Node::Break(pos) | Node::Continue(pos) if self.loops == 0 => {
                    self.report(&Fault::Invalid("break or continue outside a range"), *pos);
                }
                Node::Break(_) | Node::Continue(_) | Node::Text(_) | Node::Define(_) => {}
            }
        }
        self.variables.truncate(outer);
    }

    fn branch(&mut self, node: &Node, branch: &'t BranchNode, dot: Option<&Value>) {
        let (outer, loops) = (self.variables.len(), self.loops);
        let mut sample = self.pipeline(&branch.pipe, dot);
        if let Node::Range(_) = node {
            self.loops += 1;
            // Only the pods and the labels have samples, and both hold strings.
            sample = matches!(sample, Some(Value::List(_) | Value::TextMap(_))).then(|| "".into());
        }
        self.bind(&branch.pipe, sample.clone());
        self.list(&branch.body, if let Node::If(_) = node { dot } else { sample.as_ref() });
        self.loops = loops;
        if let Some(otherwise) = &branch.else_body {
            self.list(otherwise, dot);
        }
        self.variables.truncate(outer);
    }

    /// The last variable gets the sample. Any other is a `range` key.
    fn bind(&mut self, pipe: &'t PipeNode, mut sample: Sample) {
        for name in pipe.decl.iter().rev() {
            if pipe.is_assign {
                self.variable(name, pipe.pos);
                self.reassigned.insert(name);
            } else {
                self.variables.push((name, sample.take()));
            }
        }
    }

    fn variable(&mut self, name: &str, pos: Pos) -> Sample {
        let Some((_, sample)) = self.variables.iter().rfind(|(known, _)| *known == name) else {
            self.report(&Fault::Variable(name.into()), pos);
            return None;
        };
        sample.clone().filter(|_| !self.reassigned.contains(name))
    }

    fn pipeline(&mut self, pipe: &PipeNode, dot: Option<&Value>) -> Sample {
        let mut result = None;
        for command in &pipe.commands {
            let samples: Vec<_> = command.args.iter().map(|arg| self.expression(arg, dot)).collect();
            result = samples.into_iter().next().flatten();
        }
        result
    }

    fn expression(&mut self, expression: &Expr, dot: Option<&Value>) -> Sample {
        let (base, path): (Sample, &[SmolStr]) = match expression {
            Expr::Dot(_) => (dot.cloned(), &[]),
            Expr::Field(_, path) => (dot.cloned(), path),
            Expr::Variable(pos, name, path) => (self.variable(name, *pos), path),
            Expr::Chain(_, inner, path) => (self.expression(inner, dot), path),
            Expr::Pipe(_, pipe) => (self.pipeline(pipe, dot), &[]),
            Expr::Identifier(pos, name) => {
                if functions::find(name).is_none() {
                    self.report(&Fault::Function(name.to_string()), *pos);
                }
                return matches!(name.as_str(), "now" | "toDate" | "dateModify").then(|| Zoned::default().into());
            }
            Expr::String(..) | Expr::Number(..) | Expr::Bool(..) | Expr::Nil(_) => return None,
        };
        path.iter().try_fold(base?, |receiver, name| self.member(&receiver, name, expression.pos()))
    }

    fn member(&mut self, receiver: &Value, name: &str, pos: Pos) -> Sample {
        match members::get(receiver, name, &[]) {
            // A label.
            Ok(Value::Nil) => Some("".into()),
            Ok(value) => Some(value),
            Err(fault @ Fault::Member { .. }) => {
                self.report(&fault, pos);
                None
            }
            // A method that wants an argument, which is a layout, a duration or another time.
            Err(_) => ["".into(), Value::Duration(0), receiver.clone()]
                .iter()
                .find_map(|arg| members::get(receiver, name, slice::from_ref(arg)).ok()),
        }
    }
}
