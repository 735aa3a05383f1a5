//! Relative links and their anchors.

use anyhow::{Context, Result, ensure};

use super::pages::Page;
use crate::helm::chart::path;

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

fn follow(page: &Page, link: &str) -> Result<()> {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let folder = if page.name.starts_with("docs/") { "docs/" } else { "" };
    let target = if file.is_empty() { page.name.clone() } else { format!("{folder}{file}") };
    ensure!(path(&target).exists(), "there is no {target}");
    ensure!(fragment.is_empty() || Page::read(&target)?.headings().any(|it| anchor(it) == fragment), "no such heading");
    Ok(())
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() -> Result<()> {
    let (readme, mut broken) = (Page::read("README.md")?, Vec::new());
    for page in Page::all()? {
        assert!(page.name == readme.name || readme.prose.contains(&format!("]({})", page.name)), "{}", page.name);
        for rest in page.prose.split("](").skip(1).filter(|rest| !rest.starts_with("https://")) {
            let link = rest.split_once(')').context("a link does not end")?.0;
            broken.extend(follow(&page, link).err().map(|error| format!("{}: {link}: {error}", page.name)));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}
