//! The command line: flags in, tables and JSON out.

mod atomic_file;
mod commands;
mod extenders;
mod go_flags;
mod help;
mod input;
mod output;
mod progress;
mod render;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// The exit status for bad input or usage.
const BAD_INPUT: u8 = 2;

/// A Kubernetes scheduler that decides as kube-scheduler does, and can say why.
#[derive(Parser)]
#[command(name = "saihai", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// Runs the command that `arguments` name, the first being the program's own name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let mut arguments: Vec<OsString> = arguments.into_iter().collect();
    let mut definition = help::grouped(Cli::command());
    match arguments.first().and_then(|program| Path::new(program).file_stem()?.to_str()) {
        Some("kube-scheduler") => arguments.insert(1, "run".into()),
        Some("kubectl-saihai") => definition = definition.bin_name("kubectl saihai"),
        _ => {}
    }
    if go_flags::applies_to(&arguments) {
        arguments = go_flags::respell(arguments);
        if let Some(version) = go_flags::raw_version(&arguments) {
            let _ = writeln!(io::stdout(), "{version}");
            return ExitCode::SUCCESS;
        }
    }
    let cli = Cli::from_arg_matches(&definition.get_matches_from(arguments)).unwrap_or_else(|error| error.exit());
    match cli.command.run() {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", printable_error(&error));
            ExitCode::from(BAD_INPUT)
        }
    }
}

fn printable_error(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    // Only a list of problems has line breaks of our own.
    if error.is::<saihai_manifests::Problems>() {
        return text.split('\n').map(output::printable).collect::<Vec<_>>().join("\n");
    }
    output::printable(&text).into_owned()
}

/// Whether the reader of our output has gone, as `head` does once it has enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
