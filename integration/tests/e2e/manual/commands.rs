//! Commands that cannot be run here must at least name subcommands, flags, targets, values and paths that exist.

use anyhow::{Context, Result, bail, ensure};
use vacate_sandbox::tools;

use super::pages::Page;
use crate::helm::chart::{CHART, chart_file, offline, path, read, run};

/// Of these, only the paths are checked.
const OTHER_PROGRAMS: [&str; 7] = ["aws", "cargo", "docker", "grep", "install", "sha256sum", "tar"];

/// Checks a script's syntax and each of its commands. One with a `#!` line is the reader's own file.
pub fn check_script(script: &str) -> Result<()> {
    run(offline("/bin/sh").args(["-n", "-c", script]))?;
    let script = if script.starts_with("#!") { String::new() } else { script.replace("\\\n", " ") };
    let lines = script.lines().filter_map(|line| line.split('#').next());
    for command in lines.flat_map(|line| line.split(['|', '&'])) {
        let words = command.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
        let words: Vec<_> = words.skip_while(|word| word.contains('=')).collect();
        check(&words).with_context(|| command.to_owned())?;
    }
    Ok(())
}

fn check(words: &[&str]) -> Result<()> {
    for file in words.iter().filter_map(|word| word.rsplit('=').next()) {
        let is_ours =
            ["deploy/helm", "deploy/terraform", "crates/", "integration/"].iter().any(|it| file.starts_with(it));
        ensure!(!is_ours || path(file).exists(), "there is no {file}");
    }
    let given_to = |flag| words.windows(2).filter(move |pair| pair[0] == flag).filter_map(|it| it[1].split('=').next());
    match words {
        ["vacate" | "/vacate", arguments @ ..] => check_flags("vacate", arguments),
        ["kubectl", arguments @ ..] => {
            let mut parts = arguments.split(|word| *word == "--");
            check_flags("kubectl", parts.next().unwrap_or_default())?;
            parts.try_for_each(check)
        }
        ["helm", arguments @ ..] => {
            let schema = chart_file("values.schema.json")?;
            for value in given_to("--set") {
                let found = value.split('.').fold(&schema, |schema, name| &schema["properties"][name]);
                ensure!(!found.is_null(), "{CHART} has no value {value}");
            }
            check_flags("helm", arguments)
        }
        ["terraform", folder, arguments @ ..] => {
            let module = read(&format!("{}/main.tf", folder.strip_prefix("-chdir=").context("no -chdir")?))?;
            for (kind, name) in
                given_to("-var").map(|it| ("variable", it)).chain(given_to("-raw").map(|it| ("output", it)))
            {
                ensure!(module.contains(&format!("{kind} \"{name}\"")), "there is no {kind} {name}");
            }
            check_flags("tofu", arguments)
        }
        ["make", arguments @ ..] => {
            let makefile = read("Makefile")?;
            for word in arguments {
                let wanted = word.split_once('=').map_or_else(|| format!("\n{word}:"), |(name, _)| format!("$({name}"));
                ensure!(makefile.contains(&wanted), "the Makefile has no {word}");
            }
            Ok(())
        }
        [program, ..] if !OTHER_PROGRAMS.contains(program) => bail!("no check knows {program}"),
        _ => Ok(()),
    }
}

/// The first argument must be a subcommand, and its help must name each flag.
fn check_flags(program: &str, arguments: &[&str]) -> Result<()> {
    let file = if program == "vacate" { tools::vacate()? } else { tools::find(program)? };
    let ask = |arguments: &[&str]| run(offline(&file).args(arguments));
    let mut help = match (program, arguments.first().copied()) {
        (_, None) => return Ok(()),
        ("vacate", Some("help")) => ask(&["--help"])?,
        (_, Some(subcommand)) => ask(&[subcommand, "--help"])?,
    };
    match program {
        "kubectl" => help.push_str(&ask(&["options"])?),
        "tofu" if arguments[0] == "apply" => help.push_str(&ask(&["plan", "--help"])?),
        _ => {}
    }
    let is_known = |flag: &str| help.split([' ', '\n', ',', '=', '[']).any(|word| word == flag);
    for flag in arguments.iter().filter(|word| word.starts_with('-')).filter_map(|word| word.split('=').next()) {
        ensure!(is_known(flag), "{program} has no flag {flag} there");
    }
    Ok(())
}

#[test]
fn the_commands_within_sentences_exist() -> Result<()> {
    for page in Page::all()? {
        let is_command = |span: &&str| ["vacate ", "make ", "helm ", "kubectl "].iter().any(|it| span.starts_with(it));
        for span in page.prose.split('`').skip(1).step_by(2).filter(is_command) {
            check_script(&span.replace('\n', " ")).with_context(|| page.name.clone())?;
        }
    }
    Ok(())
}

#[test]
fn mistakes_are_found() {
    for (command, complaint) in [
        ("vacate staus", "unrecognized subcommand"),
        ("kubectl exec pod -- /vacate status --follow", "no flag --follow"),
        ("helm install a deploy/helm/vacat", "no deploy/helm/vacat"),
        ("helm install a b --set image.name=c", "no value image.name"),
        ("terraform -chdir=deploy/terraform/examples/complete apply -var zone=a", "no variable zone"),
        ("make test && make tests", "no tests"),
        ("eksctl version", "no check knows"),
    ] {
        let error = format!("{:#}", check_script(command).expect_err(command));
        assert!(error.contains(complaint), "{command}: {error}");
    }
}
