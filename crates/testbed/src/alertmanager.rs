//! A real Alertmanager on loopback, which notifies nobody.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::binaries::{on_path, run};
use crate::{Process, debian, free_port, wait_until, webhook};

pub struct Alertmanager {
    pub port: u16,
    _process: Process,
    _folder: TempDir,
}

/// Debian's build insists on its templates under `/usr/share`. A copy with a relative path of the same length needs no root.
fn from_debian(folder: &Path) -> Result<PathBuf> {
    let (prefix, copy) = (debian::unpacked("prometheus-alertmanager")?, folder.join("alertmanager"));
    symlink(prefix.join("usr"), folder.join("usr"))?;
    run(Command::new("cp").arg(prefix.join("usr/bin/prometheus-alertmanager")).arg(&copy))?;
    let relocate = "s|/usr/share/prometheus/alertmanager|usr//share/prometheus/alertmanager|g";
    run(Command::new("sed").env("LC_ALL", "C").args(["-i", relocate]).arg(&copy))?;
    Ok(copy)
}

impl Alertmanager {
    /// The one on `PATH`, or else Debian's.
    pub fn start() -> Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port());
        let program = match on_path("alertmanager") {
            Some(program) => program,
            None => from_debian(folder.path()).context("can't get Alertmanager; put it on PATH")?,
        };
        fs::write(folder.path().join("config.yml"), "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")?;
        let mut command = Command::new(program);
        command.current_dir(&folder).args(["--config.file=config.yml", "--storage.path=data"]);
        // An empty address keeps the port for its peers shut.
        command.args(["--cluster.listen-address=", &format!("--web.listen-address=127.0.0.1:{port}")]);
        let process = Process::try_spawn("alertmanager", &mut command)?;
        wait_until("Alertmanager is ready", || {
            process.assert_running();
            webhook::get(port, "/-/ready").is_ok_and(|body| body.starts_with("OK"))
        });
        Ok(Self { port, _process: process, _folder: folder })
    }

    /// Those that have not ended.
    pub fn alerts(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&webhook::get(self.port, "/api/v2/alerts")?)?)
    }
}
