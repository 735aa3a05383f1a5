//! Reading the manual's Markdown.

use std::fs;

use anyhow::{Context, Result};

use crate::helm::chart::{path, read};

/// In a how-to, the heading from which on all commands are for the sandbox.
const EXERCISE: &str = "Try it in the sandbox";

pub struct Page {
    /// Its path in the repository.
    pub name: String,
    /// All but the code blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub language: String,
    pub text: String,
    pub is_for_sandbox: bool,
}

impl Page {
    pub fn all() -> Result<Vec<Self>> {
        let names = fs::read_dir(path("docs"))?.map(|entry| Ok(format!("docs/{}", entry?.file_name().display())));
        names.chain([Ok("README.md".to_owned())]).map(|name: Result<_>| Self::read(&name?)).collect()
    }

    pub fn read(name: &str) -> Result<Self> {
        let mut page = Self { name: name.to_owned(), prose: String::new(), blocks: Vec::new() };
        for (index, part) in read(name)?.split("```").enumerate() {
            if index % 2 == 0 {
                page.prose.push_str(part);
                continue;
            }
            let (language, text) = part.split_once('\n').with_context(|| format!("{name} has a stray ```"))?;
            let is_for_sandbox = name == "docs/tutorial.md" || page.headings().any(|it| it == EXERCISE);
            page.blocks.push(Block { language: language.to_owned(), text: text.to_owned(), is_for_sandbox });
        }
        Ok(page)
    }

    pub fn headings(&self) -> impl Iterator<Item = &str> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim())
    }
}
