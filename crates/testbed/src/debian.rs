//! Debian's packages, unpacked into `~/.cache`. Nothing is installed, so no service starts and root is not needed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::binaries::{install_once, run};

/// The folder that stands for `/`.
pub fn unpacked(name: &str) -> Result<PathBuf> {
    let cache = std::env::home_dir().context("there is no home folder to keep it in")?.join(".cache");
    install_once(&cache, &format!("saihai-{name}"), |prefix| unpack(name, prefix))
}

fn unpack(name: &str, prefix: &Path) -> Result<()> {
    let work = TempDir::new()?;
    fs::create_dir_all(work.path().join("lists/partial"))?;
    // With lists of its own, apt-get works for any user, and on a machine that has never fetched any.
    let options =
        [format!("Dir::State::Lists={}/lists", work.path().display()), format!("Dir::Cache={}", work.path().display())];
    for arguments in [&["update"][..], &["download", name]] {
        run(Command::new("apt-get")
            .current_dir(&work)
            .args(["-qq", "-o", &options[0], "-o", &options[1]])
            .args(arguments))?;
    }
    let mut files = fs::read_dir(&work)?.flatten().map(|entry| entry.path());
    let package =
        files.find(|path| path.extension().is_some_and(|end| end == "deb")).context("apt-get fetched no package")?;
    run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(prefix))
}
