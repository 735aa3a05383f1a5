//! What a template gives, with a record of which parts its actions printed.

use std::{iter, mem, ops::Range};

use super::value::{self, Fallible};

/// What Go prints for a missing value.
pub const NO_VALUE: &str = "<no value>";

#[derive(Default)]
pub struct Output {
    pub text: String,
    /// Where actions printed. The rest of the text is the template's own.
    printed: Vec<Range<usize>>,
}

impl Output {
    /// Each piece of the template's own text, with what an action printed after it, which is nothing for the last.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &str)> {
        let (end, mut from) = (self.text.len(), 0);
        self.printed.iter().cloned().chain(iter::once(end..end)).map(move |printed| {
            let source = mem::replace(&mut from, printed.end)..printed.start;
            (&self.text[source], &self.text[printed])
        })
    }

    /// Puts a zero for each action that had no value. JSON takes that in a string or outside one.
    pub fn with_zeros(&self) -> Self {
        let mut filled = Self::default();
        for (index, (source, printed)) in self.parts().enumerate() {
            filled.text.push_str(source);
            if index < self.printed.len() {
                let start = filled.text.len();
                filled.text.push_str(if matches!(printed, "" | NO_VALUE) { "0" } else { printed });
                filled.printed.push(start..filled.text.len());
            }
        }
        filled
    }

    pub fn print(&mut self, text: &str) -> Fallible<()> {
        let start = self.text.len();
        value::append(&mut self.text, text)?;
        self.printed.push(start..self.text.len());
        Ok(())
    }
}
