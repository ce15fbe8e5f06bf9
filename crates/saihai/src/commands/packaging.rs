//! What installers need: definitions, completions and man pages.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

use crate::Cli;

const RESOURCE_POLICY: &str = include_str!("../../../../deploy/helm/saihai/crds/resourcepolicies.yaml");

fn print(bytes: &[u8]) -> anyhow::Result<ExitCode> {
    io::stdout().write_all(bytes)?;
    Ok(ExitCode::SUCCESS)
}

pub fn crds() -> anyhow::Result<ExitCode> {
    let placement = serde_saphyr::to_string(&saihai_fleet::api::crds::placement())?;
    print(format!("{RESOURCE_POLICY}---\n{placement}").as_bytes())
}

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "saihai", &mut script);
    print(&script)
}

pub fn man_pages(folder: &Path) -> anyhow::Result<ExitCode> {
    clap_mangen::generate_to(Cli::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
