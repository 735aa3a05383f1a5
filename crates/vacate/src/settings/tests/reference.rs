//! Generates the tables of `docs/settings.md`.

use std::{env, fmt::Write, fs};

use clap::{Arg, CommandFactory, builder::ValueParser};

use crate::cli::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const MARKER: &str = "<!-- The rest is generated from crates/vacate/src/settings/flags.rs. -->\n";

fn tables() -> String {
    let command = Cli::command();
    let arguments: Vec<_> = command.get_arguments().collect();
    let mut text = String::new();
    for section in arguments.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()) {
        let heading = section[0].get_help_heading().expect("every flag is under a heading");
        writeln!(text, "\n## {heading}\n\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|").unwrap();
        text.extend(section.iter().copied().map(row));
    }
    text
}

fn row(argument: &Arg) -> String {
    let is_switch = argument.get_value_parser().type_id() == ValueParser::bool().type_id();
    let value = if is_switch { String::new() } else { format!(" {}", argument.get_value_names().unwrap()[0]) };
    let default: String =
        argument.get_default_values().iter().flat_map(|it| ["`", it.to_str().unwrap(), "`"]).collect();
    let flag = argument.get_long().unwrap();
    let variable = argument.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    format!("| `--{flag}{value}` | {variable} | {default} | {} |\n", argument.get_help().unwrap())
}

#[test]
fn the_settings_page_matches_the_flags() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, found) = page.split_once(MARKER).expect("the page has its marker");
    let expected = tables();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, [introduction, MARKER, &expected].concat()).unwrap();
    } else {
        assert!(
            found == expected,
            "docs/settings.md is out of date. Rewrite it with `UPDATE_DOCS=1 cargo test --workspace --bin vacate settings`"
        );
    }
}
