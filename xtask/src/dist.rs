//! The release archive.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;

use crate::cargo::{self, root};

pub fn run(check: bool) -> anyhow::Result<()> {
    let binary = cargo::release_binary()?;
    let name = format!("saihai-{}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let staging = tempfile::tempdir()?;
    let (folder, archive) = (staging.path().join(&name), root().join(format!("dist/{name}.tar.gz")));
    [folder.join("completions"), folder.join("man"), root().join("dist")].iter().try_for_each(fs::create_dir_all)?;
    fs::copy(&binary, folder.join("saihai"))?;
    ["kubectl-saihai", "kube-scheduler"]
        .into_iter()
        .try_for_each(|alias| std::os::unix::fs::symlink("saihai", folder.join(alias)))?;
    for (shell, file) in [("bash", "saihai.bash"), ("zsh", "_saihai"), ("fish", "saihai.fish")] {
        fs::write(
            folder.join("completions").join(file),
            cargo::output(Command::new(&binary).args(["completions", shell]))?,
        )?;
    }
    cargo::run(Command::new(&binary).arg("man-pages").arg(folder.join("man")))?;
    cargo::run(
        Command::new("cp")
            .current_dir(root())
            .args(["-R", "README.md", "LICENSE", "docs", "examples", "deploy"])
            .arg(&folder),
    )?;
    cargo::run(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(staging.path()).arg(&name))?;
    println!("{}", archive.display());
    if !check {
        return Ok(());
    }

    let elsewhere = tempfile::tempdir()?;
    cargo::run(Command::new("tar").arg("-xzf").arg(&archive).current_dir(&elsewhere))?;
    let mut install = cargo::cargo();
    install
        .args(["install", "--locked", "saihai", "--git", &format!("file://{}", root().display()), "--root"])
        .arg(elsewhere.path());
    // In this checkout's target folder, cargo would take the binary that is there and build nothing.
    cargo::run(install.arg("--target-dir").arg(elsewhere.path().join("target")))?;
    for program in [Path::new(&name).join("saihai"), "bin/saihai".into()] {
        let mut example = Command::new(elsewhere.path().join(&program));
        let said =
            cargo::output(example.args(["simulate", "-f", &format!("{name}/examples/shop")]).current_dir(&elsewhere))?;
        ensure!(said.contains("pods placed"), "{said}");
        println!("{} runs the README's example", program.display());
    }
    Ok(())
}
