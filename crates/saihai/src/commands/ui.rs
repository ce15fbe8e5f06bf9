//! `saihai ui`: the web console.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::CommandFactory;
use clap::parser::ValueSource;
use saihai_analysis::{WhatIf, World};
use saihai_config::Config;
use saihai_console::{BoxError, ClusterSource, Console, Flags, Session};
use saihai_economy::history::{DAY, History};
use saihai_economy::prices::Prices;
use saihai_economy::sizing::{Settings, Subjects};
use saihai_economy::trend::Ledger;
use saihai_manifests::Dump;

use super::economy::sources::{HistoryArgs, PriceArgs, StoreArgs};
use super::economy::trend::read_ledger;
use crate::Cli;
use crate::input::InputArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai ui
  saihai ui --catalog prices.csv --prometheus http://localhost:9090
  saihai ui -f dump.yaml --config scheduler.yaml --listen 127.0.0.1:9000")]
pub struct Ui {
    /// Where to serve; port 0 takes any free one. Off loopback, the printed URL carries a token
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:10261")]
    listen: SocketAddr,
    /// A host name that the console may be reached by; it then needs a token
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    prices: PriceArgs,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    input: InputArgs,
}

impl Ui {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // A catalogue is not needed until a view asks for it, but a wrong one is best told of now.
        self.prices.read()?;
        let session = Session::open(&self, self.input.config.load()?)?;
        let console = Console::bind(self.listen, self.allow_host.clone())
            .with_context(|| format!("cannot listen on {} (--listen takes another address)", self.listen))?;
        writeln!(io::stdout(), "The console is at {}", console.url())?;
        console.serve(&session)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl ClusterSource for Ui {
    fn read(&self) -> Result<Dump, BoxError> {
        self.input.source.dump_for_sizing().map_err(with_causes)
    }

    fn world(&self, dump: Dump, config: &Config, more: WhatIf) -> Result<World, BoxError> {
        let mut what_if = self.input.what_if().map_err(with_causes)?;
        what_if.scale.extend(more.scale);
        what_if.add_nodes.extend(more.add_nodes);
        what_if.fail.extend(more.fail);
        self.input.world_with(dump, config, &what_if).map_err(with_causes)
    }

    fn is_live(&self) -> bool {
        // Standard input can't be read twice.
        self.input.source.reads_cluster() && self.input.source.files.iter().all(|path| path.as_os_str() != "-")
    }

    fn namespace(&self) -> Option<&str> {
        self.input.namespace()
    }

    fn prices(&self) -> Result<Prices, BoxError> {
        let mut prices = self.prices.read().map_err(with_causes)?;
        let store = self.store.open_if_any(&self.input.source).map_err(with_causes)?;
        store.iter().try_for_each(|store| store.add_prices_to(&mut prices)).map_err(with_causes)?;
        Ok(prices)
    }

    fn history(&self, subjects: &Subjects) -> Result<(History, Settings), BoxError> {
        let (history, _) = self.history.read((&self.store, &self.input.source), subjects, "").map_err(with_causes)?;
        Ok((history, self.history.settings()))
    }

    fn ledger(&self, days: i64) -> Result<(Ledger, i64), BoxError> {
        let read = || {
            ensure!(
                self.input.source.reads_cluster(),
                "it comes from the advisor's records, which are in a cluster and not in files"
            );
            let last = self.store.end()?.0.div_euclid(DAY);
            Ok((read_ledger(&self.input.source, last, days)?, last))
        };
        read().map_err(with_causes)
    }

    fn flags(&self) -> Flags {
        flags_in(std::env::args_os())
    }
}

/// The flags of a command line of `saihai ui`, sorted by the commands that take them too.
fn flags_in(arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>) -> Flags {
    let (mut flags, definition) = (Flags::default(), Cli::command());
    let all = definition.clone().try_get_matches_from(arguments).unwrap_or_default();
    let Some((ui, given)) = definition.find_subcommand("ui").zip(all.subcommand_matches("ui")) else { return flags };
    for argument in ui.get_arguments() {
        let (id, long) = (argument.get_id().as_str(), argument.get_long().unwrap_or_default());
        let list = match (long, argument.get_help_heading()) {
            _ if given.value_source(id) != Some(ValueSource::CommandLine) => continue,
            ("listen" | "allow-host" | "prometheus-token" | "prometheus-password", _) => continue,
            ("kubeconfig" | "context" | "namespace", _) => &mut flags.cluster,
            ("config" | "policy-config-file", _) => &mut flags.config,
            (_, Some("Prices")) => &mut flags.prices,
            (_, Some("Prometheus")) => &mut flags.prometheus,
            (_, Some("History")) => &mut flags.history,
            _ => &mut flags.input,
        };
        let name = argument.get_short().map_or(format!("--{long}"), |letter| format!("-{letter}"));
        for value in given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()) {
            // A URL may hold a password.
            let address = value.split_once("://").zip(value.rsplit_once('@')).filter(|_| long == "prometheus");
            let value = address.map_or(value.to_string(), |((scheme, _), (_, host))| format!("{scheme}://{host}"));
            list.push(name.clone());
            list.extend(argument.get_action().takes_values().then_some(value));
        }
    }
    flags
}

/// The page shows one line, so the causes go into the message.
fn with_causes(error: anyhow::Error) -> BoxError {
    format!("{error:#}").into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_that_the_page_shows_hold_no_secret() {
        let line = "saihai ui -f a --live -n shop --listen 127.0.0.1:1 --prometheus https://me:secret@host/x --prometheus-token secret";
        let flags = super::flags_in(line.split(' '));
        assert_eq!(
            [flags.cluster, flags.input, flags.prometheus].map(|own| own.join(" ")),
            ["-n shop", "-f a --live", "--prometheus https://host/x"]
        );
    }
}
