//! One module a command. Each has its `Args`, and a `run` that returns the exit status; an error is status 2.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
