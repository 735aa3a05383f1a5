//! Every code block has a check.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use vacate_sandbox::Sandbox;

use super::{
    commands::check_script,
    pages::{Block, Page},
    walkthroughs,
};
use crate::helm::chart::{notes, read, required};

#[test]
fn scripts_values_and_terraform_are_valid_and_no_block_goes_unchecked() -> Result<()> {
    for page in Page::all()? {
        for block in &page.blocks {
            check(&page, block).with_context(|| format!("{}:\n{}", page.name, block.text))?;
        }
    }
    Ok(())
}

fn is_manifest(block: &Block) -> bool {
    block.language == "yaml" && block.text.contains("apiVersion:")
}

fn check(page: &Page, block: &Block) -> Result<()> {
    match block.language.as_str() {
        _ if is_manifest(block) => {}
        "sh" if block.text == walkthroughs::START || !block.is_for_sandbox => check_script(&block.text)?,
        "sh" | "text" | "log" if block.is_for_sandbox => {
            ensure!(walkthroughs::PAGES.contains(&page.name.as_str()), "no test runs this page");
        }
        "yaml" => {
            let values: Value = serde_saphyr::from_str(&block.text)?;
            let notes = notes(&[required(), values])?;
            ensure!(!notes.contains("no effect"), "{notes}");
        }
        "hcl" => check_inputs(&block.text)?,
        // The webhook crate's tests render these.
        "gotemplate" if page.name == "docs/webhooks.md" => {}
        other => bail!("nothing checks a block of {other:?} here"),
    }
    Ok(())
}

/// Each line that sets something must set one of the module's variables, or an attribute of one.
fn check_inputs(hcl: &str) -> Result<()> {
    let variables = read("deploy/terraform/variables.tf")?;
    let variables = variables.split_whitespace().collect::<Vec<_>>().join(" ");
    for name in hcl.lines().filter_map(|line| Some(line.split_once(" = ")?.0.trim())).filter(|it| *it != "source") {
        let declarations = [format!("variable \"{name}\""), format!(" {name} = list("), format!(" {name} = optional(")];
        ensure!(declarations.iter().any(|it| variables.contains(it)), "the module has no input {name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_every_manifest() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;
    let manifests: Vec<_> = Page::all()?.into_iter().flat_map(|page| page.blocks).filter(is_manifest).collect();
    assert!(!manifests.is_empty());
    for Block { text, .. } in manifests {
        let mut kubectl = sandbox.command("kubectl")?;
        kubectl.args(["create", "--dry-run=server", "--validate=strict", "--filename"]);
        let output =
            sandbox.run(Duration::from_mins(1), kubectl.arg(sandbox.write_file("manifest.yaml", &text)?)).await?;
        assert!(output.status.success(), "{text}{}", output.stderr);
    }
    Ok(())
}
