//! The generated tables. That of the metrics needs a scrape, and so is in `monitoring::scrape`.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use vacate_sandbox::tools;

use crate::helm::chart::{chart_file, offline, path, read, run};

/// Checks that this is all that follows the page's marker, or with `UPDATE_DOCS` makes it so.
pub fn expect_generated(page: &str, table: &str) -> Result<()> {
    let text = read(page)?;
    let (written, _) = text.split_once(" -->\n").context("the page has no marker")?;
    let expected = format!("{written} -->\n\n{table}");
    if env::var_os("UPDATE_DOCS").is_some() {
        return Ok(fs::write(path(page), expected)?);
    }
    ensure!(text == expected, "{page} is out of date: run this test again with UPDATE_DOCS=1");
    Ok(())
}

#[test]
fn the_commands_page_lists_what_the_help_does() -> Result<()> {
    let help = run(offline(tools::vacate()?).arg("--help"))?;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = lines.filter_map(|line| line.trim().split_once(' ')).filter(|(name, _)| *name != "help");
    let rows: Vec<_> = commands.map(|(name, about)| format!("| `vacate {name}` | {} |\n", about.trim())).collect();
    expect_generated("docs/commands.md", &format!("| Command | Use it to |\n|---|---|\n{}", rows.concat()))
}

/// Every field under a schema, by its path.
fn fields<'a>(prefix: &str, schema: &'a Value) -> Vec<(String, &'a Value)> {
    let own = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
    let with_children = |(name, field): (&String, &'a Value)| {
        let path = format!("{prefix}{name}{}", if field["type"] == "array" { "[]" } else { "" });
        let children = fields(&format!("{path}."), field);
        [(path, field)].into_iter().chain(children)
    };
    own.flat_map(with_children).collect()
}

#[test]
fn every_field_of_a_policy_is_described_and_the_page_has_those_of_the_spec() -> Result<()> {
    let crd = chart_file("crds/disruptionpolicies.yaml")?;
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    for (path, field) in [fields("spec.", &schema["spec"]), fields("status.", &schema["status"])].concat() {
        assert!(field["description"].is_string(), "{path} has no description");
    }
    // Label selectors are Kubernetes' own, and the three gates have the same fields.
    let is_repeated =
        |path: &str| path.contains(".match") || path.contains("gates.after") && path.matches('.').count() > 2;
    let row = |(path, field): (String, &Value)| {
        let summary = field["description"].as_str()?.split("\n\n").next()?.replace('\n', " ");
        let default = match &field["default"] {
            Value::String(text) => format!("`{text}`"),
            Value::Number(number) => format!("`{number}`"),
            _ if field["type"] == "boolean" => "`false`".to_owned(),
            _ => String::new(),
        };
        (!is_repeated(&path)).then(|| format!("| `{path}` | {default} | {summary} |\n"))
    };
    let rows: String = fields("", &schema["spec"]).into_iter().filter_map(row).collect();
    expect_generated("docs/policies.md", &format!("| Field | Default | Meaning |\n|---|---|---|\n{rows}"))
}
