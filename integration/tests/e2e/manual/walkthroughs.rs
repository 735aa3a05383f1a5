//! The tutorial and the how-tos' exercises, each run as written against its own `make sandbox`.
//!
//! A `yaml` block that begins with `# NAME` is saved under that name, and an `sh` block is run. A `text` block shows
//! lines that the `sh` block before it prints, and a `log` block lines that the sandbox prints.

use std::{
    fs::{self, File},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use super::pages::Page;

/// The block that [`Reader::start`] stands for, once the tools and the binaries are there.
pub const START: &str = "make sandbox\n";
const PATIENCE: Duration = Duration::from_mins(2);
const LOG: &str = "sandbox.log";

/// Gives each page a test, with a script that succeeds once the page has had its effect.
macro_rules! walkthroughs {
    ($($test:ident: $page:literal => $outcome:expr,)*) => {
        pub const PAGES: &[&str] = &[$($page),*];
        $(#[tokio::test]
        async fn $test() -> Result<()> {
            walk_through($page, $outcome).await
        })*
    };
}

walkthroughs! {
    tutorial: "docs/tutorial.md" => "nodes 3; cordoned 1; pods_on_first_node 0",
    install: "docs/install.md" => "nodes 3; cordoned 0; pods_on_first_node 0",
    move_from_nth: "docs/move-from-nth.md" => "nodes 3; cordoned 0; pods_on_first_node 2",
    spot_wave: "docs/survive-a-spot-wave.md" => "nodes 3; cordoned 0; launched 2; evicted_before_a_node_joined 0",
    roll: "docs/roll-a-new-ami.md" => "nodes 3; cordoned 0; launched 3; evicted_before_a_node_joined 0",
    cost: "docs/cut-cost.md" => "nodes 2; cordoned 0; launched 0",
    stuck_drain: "docs/find-a-stuck-drain.md" => "nodes 3; cordoned 0; pods_on_first_node 0",
}

/// The words of those scripts, each of which takes the expected count. Every page must leave `web` whole.
const COUNTS: &str = r#"
count() { expected=$1; shift; found=$("$@" | wc -l); [ "$found" = "$expected" ] || { echo "$*: $found"; exit 1; }; }
nodes() { count "$1" kubectl get nodes -o name; }
cordoned() { count "$1" kubectl get nodes -o name --field-selector spec.unschedulable=true; }
pods_on_first_node() { count "$1" kubectl get pods -o name --field-selector spec.nodeName=ip-10-0-0-1.ec2.internal; }
launched() { count "$1" grep 'instance launched' sandbox.log; }
evicted_before_a_node_joined() { count "$1" sed -n '/node joined/q; /pod evicted/p' sandbox.log; }
count 6 kubectl get pods -o name --field-selector status.phase=Running
"#;

async fn walk_through(page: &str, outcome: &str) -> Result<()> {
    let reader = Reader::start().await?;
    let blocks = Page::read(page)?.blocks;
    let steps = async {
        for (index, block) in blocks.iter().enumerate() {
            let shown = blocks.get(index + 1).filter(|next| next.language == "text");
            match (block.language.as_str(), shown) {
                ("yaml", _) => {
                    if let Some(name) = block.text.lines().next().and_then(|line| line.strip_prefix("# ")) {
                        fs::write(reader.home.path().join(name), &block.text)?;
                    }
                }
                _ if !block.is_for_sandbox || block.text == START => {}
                // A person is slower than this test, and would look again.
                ("sh", Some(shown)) => {
                    // vacate exits with 3 if what it shows needs attention.
                    let script = format!("trap 'exit $(($? == 3 ? 0 : $?))' EXIT\n{}", block.text);
                    until(async || shows(&reader.run(&script).await?, &shown.text)).await?;
                }
                ("sh", None) => drop(reader.run(&block.text).await?),
                ("log", _) => until(async || shows(&reader.log()?, &block.text)).await?,
                _ => ensure!(index > 0 && blocks[index - 1].language == "sh", "nothing prints:\n{}", block.text),
            }
        }
        until(async || reader.run(&format!("{COUNTS}{outcome}")).await.map(drop)).await
    };
    steps.await.with_context(|| format!("{page}, whose sandbox printed:\n{}", reader.log().unwrap_or_default()))
}

/// Checks that the shown lines come in this order. A word that has a digit and is no number, such as a time or a pod's
/// name, stands for any word, and `...` for the rest of its line.
fn shows(printed: &str, shown: &str) -> Result<()> {
    let varies = |word: &str| word.contains(char::is_numeric) && word.parse::<f64>().is_err();
    let is_like = |printed: &str, shown: &str| {
        let (mut printed, mut shown) = (printed.split_whitespace(), shown.split_whitespace());
        loop {
            match (printed.next(), shown.next()) {
                (None, None) | (_, Some("...")) => return true,
                (Some(word), Some(wanted)) if word == wanted || varies(wanted) => {}
                _ => return false,
            }
        }
    };
    let mut lines = printed.lines();
    for wanted in shown.lines().filter(|line| !["", "..."].contains(line)) {
        ensure!(lines.any(|line| is_like(line, wanted)), "no line like `{wanted}` in its place in:\n{printed}");
    }
    Ok(())
}

async fn until(check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(500)).await,
            outcome => return outcome,
        }
    }
}

/// Someone with two terminals.
struct Reader {
    _sandbox: Child,
    home: TempDir,
}

impl Reader {
    async fn start() -> Result<Self> {
        let home = tempfile::tempdir()?;
        let log = File::create(home.path().join(LOG))?;
        let mut up = Command::new(env!("CARGO_BIN_EXE_sandbox"));
        up.arg("up").stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
        let reader = Self { _sandbox: up.spawn()?, home };
        let is_ready = async || {
            let log = reader.log()?;
            ensure!(log.contains("Ctrl-C"), "the sandbox has not started:\n{log}");
            Ok(())
        };
        until(is_ready).await?;
        Ok(reader)
    }

    fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.home.path().join(LOG))?)
    }

    /// Runs a script in a shell that has only the sandbox's `export` lines, and returns all that it prints.
    async fn run(&self, script: &str) -> Result<String> {
        let log = self.log()?;
        let exports: Vec<_> = log.lines().filter(|line| line.trim().starts_with("export ")).collect();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", &format!("exec 2>&1\n{}\n{script}", exports.join("\n"))]).current_dir(&self.home);
        shell.env_clear().env("HOME", self.home.path()).env("PATH", "/usr/bin:/bin").kill_on_drop(true);
        let output = timeout(PATIENCE, shell.output()).await.context(script.to_owned())??;
        let printed = String::from_utf8(output.stdout)?;
        ensure!(output.status.success(), "{script}\nended with {}:\n{printed}", output.status);
        Ok(printed)
    }
}
