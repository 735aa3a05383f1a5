//! Go's built-in functions and part of Sprig 3.2.3, by topic.
//!
//! They keep Sprig's argument order and its quirks, such as which bad inputs are errors and which give an empty result.

mod builtins;
mod dates;
mod dicts;
mod encoding;
mod lists;
mod numbers;
mod printf;
mod regexes;
mod strings;
mod words;

use super::{Fallible, Fault, value::Value};

/// A piped value is the last argument. The caller checks the sizes of the arguments and of the result.
type Function = fn(&[Value]) -> Fallible;

pub fn find(name: &str) -> Option<Function> {
    let topics = [
        builtins::find,
        strings::find,
        words::find,
        encoding::find,
        dates::find,
        lists::find,
        dicts::find,
        regexes::find,
        numbers::find,
    ];
    topics.iter().find_map(|find| find(name))
}

fn exactly<const N: usize>(args: &[Value]) -> Fallible<&[Value; N]> {
    args.try_into().map_err(|_| Fault::Arity)
}

fn texts<const N: usize>(args: &[Value]) -> Fallible<[&str; N]> {
    let mut texts = [""; N];
    for (text, arg) in texts.iter_mut().zip(exactly::<N>(args)?) {
        *text = arg.text()?;
    }
    Ok(texts)
}

fn first_and_rest(args: &[Value]) -> Fallible<(&Value, &[Value])> {
    args.split_first().ok_or(Fault::Arity)
}
