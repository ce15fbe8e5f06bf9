//! Runs the commands that a page of the manual shows, so that a test holds the very text that users copy.

use std::path::Path;
use std::process::Command;

use crate::{ADMIN, ControlPlane};

/// The `sh` blocks from a heading, such as `## 1. Shadow`, to the next one.
#[track_caller]
pub fn shell_blocks(page: &Path, heading: &str) -> Vec<String> {
    blocks(page, heading, "sh")
}

/// The same for any language.
#[track_caller]
pub fn blocks(page: &Path, heading: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(page).expect("the page is readable");
    let Some((_, rest)) = text.split_once(&format!("\n{heading}\n")) else {
        panic!("{} has no heading {heading:?}", page.display());
    };
    let section = rest.split("\n## ").next().unwrap_or_default();
    section
        .split(&format!("```{language}\n"))
        .skip(1)
        .filter_map(|block| Some(block.split_once("```")?.0.to_owned()))
        .collect()
}

/// A shell that runs `script` in the control plane's folder, as its administrator, and stops at the first failure.
/// Programs are looked for in that folder, then among the control plane's, and then on `PATH`.
pub fn shell(plane: &ControlPlane, script: &str) -> Command {
    let mut folders = vec![plane.folder().to_owned()];
    folders.extend(plane.binary("kubectl").parent().map(Path::to_owned));
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let mut shell = Command::new("bash");
    shell
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(plane.folder())
        .env("PATH", std::env::join_paths(folders).expect("no folder's name has a colon"))
        .env("KUBECONFIG", plane.kubeconfig(ADMIN))
        .env("KUBECACHEDIR", plane.folder().join("kubectl-cache"));
    shell
}
