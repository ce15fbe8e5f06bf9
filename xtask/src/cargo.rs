//! Running cargo and the programs that it builds.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use saihai_testbed::Process;
use serde_json::Value;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // Some build scripts watch these, and would run again after each switch between a shell and this program.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command.current_dir(root());
    command
}

pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let status = command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} ended with {status}", command.get_program());
    Ok(())
}

/// What a command prints. Its stderr is passed on.
pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Builds a target, and returns the path of its executable.
pub fn build(name: &str, arguments: &[&str]) -> anyhow::Result<PathBuf> {
    let messages =
        output(cargo().args(["build", "--locked", "--message-format=json-render-diagnostics"]).args(arguments))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut paths = artifacts
        .filter(|artifact| artifact["target"]["name"] == name)
        .filter_map(|artifact| Some(artifact["executable"].as_str()?.into()));
    paths.next().with_context(|| format!("cargo built no {name}"))
}

/// With the tests' own features, so that nothing is built twice.
pub fn debug_binary() -> anyhow::Result<PathBuf> {
    build("saihai", &["--workspace", "--bin", "saihai", "--test", "e2e"])
}

pub fn release_binary() -> anyhow::Result<PathBuf> {
    build("saihai", &["--release"])
}

/// Starts `saihai run` on a configuration file, serving no port.
pub fn schedule(binary: &Path, config: &Path) -> Process {
    Process::spawn("saihai", Command::new(binary).args(["run", "--secure-port=0", "--config"]).arg(config))
}
