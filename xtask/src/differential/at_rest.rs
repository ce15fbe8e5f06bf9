//! Holds `saihai explain` on a case's files against kube-scheduler's answers.

use std::path::Path;
use std::process::Command;

use anyhow::{bail, ensure};
use saihai_testbed::corpus::Case;
use serde_json::Value;

use crate::cargo;

/// Runs `saihai explain`. Its warnings are shown only if it fails.
pub fn explain(binary: &Path, add_arguments: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<Value> {
    let output = add_arguments(Command::new(binary).args(["explain", "-o", "json"])).output()?;
    ensure!(output.status.success(), "saihai explain failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn explain_case(binary: &Path, case: &Case) -> anyhow::Result<Value> {
    let folder = tempfile::tempdir()?;
    case.extract(folder.path())?;
    explain(binary, |command| {
        if case.config.is_some() {
            command.arg("--config").arg(folder.path().join("config.json"));
        }
        command.args(case.release.iter().map(|release| format!("--emulated-version={release}")));
        command.args(case.gates_flag()).arg("-f").arg(folder.path().join("cluster.json"))
    })
}

pub fn compare(binary: &Path, case: &Case) -> anyhow::Result<()> {
    let differences = case.differences(&explain_case(binary, case)?);
    let Some((pod, lines)) = differences.first_key_value() else { return Ok(()) };
    let folder = cargo::root().join("target/differences").join(&case.name);
    case.extract(&folder)?;
    bail!(
        "{} answers differ, such as that for {pod}:\n  {}\nthe case is in {}",
        differences.len(),
        lines.join("\n  "),
        folder.display()
    )
}
