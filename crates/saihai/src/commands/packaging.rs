//! What installers need: definitions, completions and man pages.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;
use saihai_engine::Features;
use saihai_objects::Kind;

use crate::Cli;

fn print(bytes: &[u8]) -> anyhow::Result<ExitCode> {
    io::stdout().write_all(bytes)?;
    Ok(ExitCode::SUCCESS)
}

pub fn crds() -> anyhow::Result<ExitCode> {
    let mut definitions = Vec::new();
    for kind in saihai_extensions::registry(Features::default()).custom_kinds() {
        if let Kind::Custom(own) = kind
            && !kind.is_foreign()
        {
            definitions.push(own.definition());
        }
    }
    definitions.push(saihai_fleet::api::crds::placement());
    definitions.extend([saihai_advisor::api::definition(), saihai_history::records::definition()]);
    let documents = definitions.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
    print(documents.join("---\n").as_bytes())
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
