//! Child processes, files and ports that never outlive their owner.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::{
    process::{Pid, Signal, kill_process},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
};

/// A temporary folder and a process group, both gone once this is dropped or the program ends, even by SIGKILL.
///
/// Two shells see to that. The group's leader waits for the end of a pipe that only this program holds, and kills the
/// group. The sweeper, outside the group, waits for the leader's end in the same way, and removes the folder.
pub(crate) struct Scope {
    folder: PathBuf,
    leader: Child,
    sweeper: Child,
    files: AtomicUsize,
}

impl Scope {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("vacate-sandbox-").tempdir()?;
        let shell = |script| {
            let mut command = Command::new("sh");
            command.args(["-c", script, "vacate-sandbox"]).process_group(0).stderr(Stdio::null());
            command
        };
        let mut leader = shell("read -r _; kill -KILL 0").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        // A dying process may still write a file, hence the second try.
        let sweeper = shell(r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#)
            .arg(folder.path())
            .stdin(leader.stdout.take().context("the leader has no output")?)
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self { folder: folder.keep(), leader, sweeper, files: AtomicUsize::new(0) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a new file whose name ends in `name`.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)));
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// A command that runs in this scope, with nothing of the user's environment.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.process_group(self.leader.id().cast_signed()).stdin(Stdio::null());
        command.env_clear().env("HOME", &self.folder).env("TMPDIR", &self.folder);
        command
    }

    /// Starts a [`Scope::command`] with its output going to files.
    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        let name = program_name(command);
        let log = Log { stdout: self.write("stdout", "")?, stderr: self.write("stderr", "")? };
        command.stdout(File::create(&log.stdout)?).stderr(File::create(&log.stderr)?);
        let child = command.spawn().with_context(|| format!("starting {name}"))?;
        Ok(Process { name, child: Mutex::new(child), log, terminal: None })
    }

    /// Starts a [`Scope::command`] on a pseudo-terminal. All that shows there is logged as its standard output.
    pub fn spawn_on_terminal(&self, mut command: Command) -> Result<Process> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = File::from(openpt(flags)?);
        unlockpt(&terminal)?;
        let device = ioctl_tiocgptpeer(&terminal, flags)?;
        command.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device);
        let log = Log { stdout: self.write("stdout", "")?, stderr: self.write("stderr", "")? };
        let (mut screen, mut file) = (terminal.try_clone()?, File::create(&log.stdout)?);
        let child = command.spawn().context("starting a program on a terminal")?;
        // It ends with an error once the program has closed the terminal.
        let copier = thread::spawn(move || drop(io::copy(&mut screen, &mut file)));
        let terminal = Some(Terminal { keyboard: terminal, copier });
        Ok(Process { name: program_name(&command), child: Mutex::new(child), log, terminal })
    }
}

fn program_name(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string()
}

impl Drop for Scope {
    fn drop(&mut self) {
        // Waiting closes the leader's pipe first.
        let _ = self.leader.wait();
        let _ = self.sweeper.wait();
    }
}

/// A running program, killed when dropped.
pub(crate) struct Process {
    pub name: String,
    child: Mutex<Child>,
    pub log: Log,
    terminal: Option<Terminal>,
}

struct Terminal {
    keyboard: File,
    copier: JoinHandle<()>,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        let is_logged = self.terminal.as_ref().is_none_or(|terminal| terminal.copier.is_finished());
        self.child.lock().try_wait().ok().flatten().filter(|_| is_logged)
    }

    pub fn type_in(&self, keys: &str) -> Result<()> {
        let mut keyboard = &self.terminal.as_ref().context("it has no terminal")?.keyboard;
        Ok(keyboard.write_all(keys.as_bytes())?)
    }

    pub fn ensure_running(&self) -> Result<()> {
        match self.exit_status() {
            None => Ok(()),
            Some(status) => bail!("{} ended with {status}:\n{}", self.name, self.log.tail()),
        }
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // Once a child has been waited for, its id may be someone else's.
        if matches!(child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
        let _ = self.child.lock().wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished run left.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// What a process has written.
#[derive(Clone)]
pub(crate) struct Log {
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Log {
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// The end of both streams.
    pub fn tail(&self) -> String {
        tail(&self.stdout()) + &tail(&self.stderr())
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// As much of a text's end as is worth showing with a failure.
pub(crate) fn tail(text: &str) -> String {
    const LINES: usize = 150;
    text.split_inclusive('\n').skip(text.lines().count().saturating_sub(LINES)).collect()
}

/// A loopback port that is free now and that this program has not handed out before.
///
/// It lies below the kernel's ephemeral range, so no outgoing connection takes it while its server starts or restarts.
pub fn free_port() -> Result<u16> {
    static TAKEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .take(1000)
        .find(|&port| TAKEN.lock().insert(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no loopback port is free")
}

/// Calls `start` again if its server lost the race for a [`free_port`] to another program.
pub(crate) async fn retry_lost_port<T, F: Future<Output = Result<T>>>(start: impl Fn() -> F) -> Result<T> {
    for _ in 0..4 {
        match start().await {
            Err(error) if format!("{error:#}").to_lowercase().contains("address already in use") => {}
            outcome => return outcome,
        }
    }
    start().await
}
