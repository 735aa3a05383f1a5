//! Finds the programs that the sandbox runs.

use std::{env, ffi::OsString, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

/// Finds a program among those that `make tools` installed, or else on `PATH`.
pub fn find(program: &str) -> Result<PathBuf> {
    folders()
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .with_context(|| format!("{program} is not installed: run `make tools`, or put it on PATH"))
}

/// The binary under test: `$VACATE_BIN`, or else the `vacate` built beside the running program.
pub fn vacate() -> Result<PathBuf> {
    if let Some(path) = variable("VACATE_BIN") {
        return fs::canonicalize(&path).with_context(|| format!("VACATE_BIN names {}", path.display()));
    }
    let mut folder = env::current_exe()?;
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    let path = folder.join("vacate");
    ensure!(path.is_file(), "{} does not exist: run `make build`, or set VACATE_BIN", path.display());
    Ok(path)
}

/// Whether `VACATE_BIN` names a binary, which may be another handler.
pub(crate) fn is_overridden() -> bool {
    variable("VACATE_BIN").is_some()
}

/// A `PATH` with the installed tools in front.
pub(crate) fn search_path() -> Result<OsString> {
    Ok(env::join_paths(folders())?)
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let environments = cache.and_then(|cache| fs::read_dir(cache.join("vacate/tools")).ok());
    let mut folders: Vec<_> = environments.into_iter().flatten().flatten().map(|dir| dir.path().join("bin")).collect();
    folders.sort();
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    folders.into_iter()
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
