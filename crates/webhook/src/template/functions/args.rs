//! How a function takes its arguments.

use crate::template::{
    error::Fault,
    value::{Fallible, Value},
};

/// A piped value is the last argument. The caller checks the sizes of the arguments and of the result.
pub type Function = fn(&[Value]) -> Fallible;

pub fn exactly<const N: usize>(args: &[Value]) -> Fallible<&[Value; N]> {
    args.try_into().map_err(|_| Fault::Arity)
}

pub fn texts<const N: usize>(args: &[Value]) -> Fallible<[&str; N]> {
    let mut texts = [""; N];
    for (text, arg) in texts.iter_mut().zip(exactly::<N>(args)?) {
        *text = arg.text()?;
    }
    Ok(texts)
}

pub fn first_and_rest(args: &[Value]) -> Fallible<(&Value, &[Value])> {
    args.split_first().ok_or(Fault::Arity)
}
