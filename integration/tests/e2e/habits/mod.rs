//! What users of kubectl and the AWS CLI expect of every command, and of `make sandbox`.

mod asking;
mod choosing;
mod sandbox;
