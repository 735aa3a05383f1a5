//! Runs a parse tree within a budget.

use std::mem;

use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr, TemplateNode};

use super::{
    error::{Fault, TemplateError},
    functions, members,
    output::{NO_VALUE, Output},
    tree::Tree,
    value::{self, Dict, Fallible, OVERHEAD, Value},
};

/// Every step and every value handled is charged by size, so this one number bounds both time and memory.
const BUDGET: usize = 32 * value::MAX_SIZE;
const MAX_DEPTH: usize = 200;

pub fn run(template: &Tree, data: &Value) -> Result<Output, TemplateError> {
    let mut run = Run {
        template,
        out: Output::default(),
        variables: vec![("$", data.clone())],
        pos: template.main.pos,
        depth: 0,
        budget: BUDGET,
        touched: Vec::new(),
    };
    let result = run.list(&template.main, data);
    // A dict may hold itself, or head a chain too long to drop recursively.
    for dict in &run.touched {
        dict.take();
    }
    result.map(|_| run.out).map_err(|fault| fault.at(run.pos))
}

struct Run<'t> {
    template: &'t Tree,
    out: Output,
    /// Innermost last.
    variables: Vec<(&'t str, Value)>,
    /// The latest command, for errors.
    pos: Pos,
    depth: usize,
    budget: usize,
    /// The dicts that functions may have changed.
    touched: Vec<Dict>,
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

impl<'t> Run<'t> {
    fn spend(&mut self, cost: usize) -> Fallible<()> {
        self.budget = self.budget.checked_sub(cost).ok_or(Fault::Limit("work"))?;
        Ok(())
    }

    fn list(&mut self, list: &'t ListNode, dot: &Value) -> Fallible<Flow> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::Limit("nesting"));
        }
        self.spend(OVERHEAD * (1 + list.nodes.len()))?;
        self.depth += 1;
        let mut flow = Flow::Next;
        for node in &list.nodes {
            flow = self.node(node, dot)?;
            if flow != Flow::Next {
                break;
            }
        }
        self.depth -= 1;
        Ok(flow)
    }

    fn node(&mut self, node: &'t Node, dot: &Value) -> Fallible<Flow> {
        let outer = self.variables.len();
        let flow = match node {
            Node::Text(text) => return value::append(&mut self.out.text, &text.text).map(|()| Flow::Next),
            Node::Action(action) => return self.action(&action.pipe, dot).map(|()| Flow::Next),
            Node::If(branch) | Node::With(branch) => {
                let value = self.pipeline(&branch.pipe, dot)?;
                self.bind(&branch.pipe, [&value])?;
                if value.is_true() {
                    self.list(&branch.body, if matches!(node, Node::With(_)) { &value } else { dot })?
                } else {
                    self.otherwise(branch, dot)?
                }
            }
            Node::Range(branch) => self.range(branch, dot)?,
            Node::Template(call) => self.include(call, dot)?,
            Node::List(list) => self.list(list, dot)?,
            Node::Define(_) => Flow::Next,
            Node::Break(_) => Flow::Break,
            Node::Continue(_) => Flow::Continue,
        };
        self.variables.truncate(outer);
        Ok(flow)
    }

    fn action(&mut self, pipe: &'t PipeNode, dot: &Value) -> Fallible<()> {
        match self.pipeline(pipe, dot)? {
            value if !pipe.decl.is_empty() => self.bind(pipe, [&value]),
            Value::Nil => self.out.print(NO_VALUE),
            value => {
                self.spend(value.size()?)?;
                self.out.print(&value.to_string())
            }
        }
    }

    fn otherwise(&mut self, branch: &'t BranchNode, dot: &Value) -> Fallible<Flow> {
        branch.else_body.as_ref().map_or(Ok(Flow::Next), |body| self.list(body, dot))
    }

    fn range(&mut self, branch: &'t BranchNode, dot: &Value) -> Fallible<Flow> {
        let over = self.pipeline(&branch.pipe, dot)?;
        self.spend(over.size()?)?;
        let pairs: Box<dyn Iterator<Item = (Value, Value)>> = match &over {
            Value::List(items) => Box::new((0..).map(Value::Int).zip(items.iter().cloned())),
            Value::Int(count) => Box::new((0..*count).map(|index| (index.into(), index.into()))),
            _ => {
                let entries = over.entries().map_err(|_| over.is_not("something to range over"))?;
                Box::new(entries.into_iter().map(|(key, value)| (key.into(), value)))
            }
        };
        let mut pairs = pairs.peekable();
        if pairs.peek().is_none() {
            self.bind(&branch.pipe, [&over, &over])?;
            return self.otherwise(branch, dot);
        }
        let outer = self.variables.len();
        for (key, item) in pairs {
            self.variables.truncate(outer);
            self.bind(&branch.pipe, [&key, &item])?;
            if self.list(&branch.body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(Flow::Next)
    }

    fn include(&mut self, call: &'t TemplateNode, dot: &Value) -> Fallible<Flow> {
        self.pos = call.pos;
        let body = self.template.defined.get(call.name.as_str());
        let body = body.ok_or_else(|| Fault::Template(call.name.to_string()))?;
        let dot = call.pipe.as_ref().map_or(Ok(Value::Nil), |pipe| self.pipeline(pipe, dot))?;
        let callers = mem::replace(&mut self.variables, vec![("$", dot.clone())]);
        self.list(body, &dot)?;
        self.variables = callers;
        Ok(Flow::Next)
    }

    /// Gives the pipeline's variables their values, last to last: a lone `range` variable gets the item, not the key.
    fn bind<const N: usize>(&mut self, pipe: &'t PipeNode, values: [&Value; N]) -> Fallible<()> {
        for (name, value) in pipe.decl.iter().rev().zip(values.into_iter().rev()) {
            if pipe.is_assign {
                *self.variable(name)? = value.clone();
            } else {
                self.variables.push((name, value.clone()));
            }
        }
        Ok(())
    }

    fn variable(&mut self, name: &str) -> Fallible<&mut Value> {
        let found = self.variables.iter_mut().rfind(|(known, _)| *known == name);
        found.map(|(_, value)| value).ok_or_else(|| Fault::Variable(name.into()))
    }

    fn pipeline(&mut self, pipe: &'t PipeNode, dot: &Value) -> Fallible {
        let mut piped = None;
        for command in &pipe.commands {
            piped = Some(self.command(command, dot, piped)?);
        }
        Ok(piped.unwrap_or(Value::Nil))
    }

    fn command(&mut self, command: &'t CommandNode, dot: &Value, piped: Option<Value>) -> Fallible {
        self.pos = command.pos;
        let (head, operands) = command.args.split_first().ok_or(Fault::Invalid("empty command"))?;
        // `and` and `or` stop at the operand that decides, so it can guard the next.
        let decisive = match head {
            Expr::Identifier(_, name) if name == "and" => Some(false),
            Expr::Identifier(_, name) if name == "or" => Some(true),
            _ => None,
        };
        let mut args = Vec::new();
        for operand in operands {
            let value = self.expression(operand, dot, &[])?;
            if decisive == Some(value.is_true()) {
                return Ok(value);
            }
            args.push(value);
        }
        args.extend(piped);
        self.expression(head, dot, &args)
    }

    fn expression(&mut self, expression: &'t Expr, dot: &Value, args: &[Value]) -> Fallible {
        self.spend(OVERHEAD)?;
        let (base, path): (Value, &[SmolStr]) = match expression {
            Expr::Identifier(_, name) => return self.call(name, args),
            Expr::Field(_, path) => (dot.clone(), path),
            Expr::Variable(_, name, path) => (self.variable(name)?.clone(), path),
            Expr::Chain(_, inner, path) => (self.expression(inner, dot, &[])?, path),
            Expr::Pipe(_, pipe) => (self.pipeline(pipe, dot)?, &[]),
            Expr::Dot(_) => (dot.clone(), &[]),
            Expr::Nil(_) => (Value::Nil, &[]),
            Expr::Bool(_, value) => ((*value).into(), &[]),
            Expr::String(_, text) => {
                self.spend(text.len())?;
                (text.as_ref().into(), &[])
            }
            Expr::Number(_, Number::Int(number)) => ((*number).into(), &[]),
            Expr::Number(_, Number::Float(number)) => ((*number).into(), &[]),
            Expr::Number(_, Number::Uint(_)) => return Err(Fault::Invalid("the number overflows an integer")),
        };
        let Some((last, path)) = path.split_last() else {
            return if args.is_empty() { Ok(base) } else { Err(Fault::Invalid("only functions take arguments")) };
        };
        let receiver = path.iter().try_fold(base, |value, name| members::get(&value, name, &[]))?;
        let value = members::get(&receiver, last, args)?;
        if !args.is_empty() {
            self.spend(value.size()?)?;
        }
        Ok(value)
    }

    fn call(&mut self, name: &str, args: &[Value]) -> Fallible {
        let function = functions::find(name).ok_or_else(|| Fault::Function(name.into()))?;
        let size = args.iter().map(Value::size).sum::<Fallible<usize>>()?;
        value::fits(size)?;
        self.spend(size)?;
        if let Some(Value::Dict(dict)) = args.first() {
            self.touched.push(dict.clone());
        }
        let (size, value) =
            function(args).and_then(|value| Ok((value.size()?, value))).map_err(|fault| fault.within(name))?;
        self.spend(size)?;
        Ok(value)
    }
}
