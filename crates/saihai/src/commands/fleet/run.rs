//! `saihai fleet run`: the controller.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use prometheus_client::registry::Registry;
use saihai_fleet::controller::{Controller, Options, Providers};
use saihai_objects::parse_duration;
use saihai_runtime::ProcessArgs;

use crate::commands::controller::supervise;
use crate::input::RuleArgs;

const DEFAULT_PORT: u16 = 10260;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Run {
    /// The hub; without one, the pod's own cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A namespace whose ClusterProfiles every Placement sees, besides those of its own
    #[arg(long, value_name = "NAME")]
    inventory_namespace: Vec<String>,
    /// The commands that give credentials for members, by provider
    #[arg(long, value_name = "FILE")]
    clusterprofile_provider_file: Option<PathBuf>,
    /// How often members are read
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    member_refresh: Duration,
    #[command(flatten)]
    process: ProcessArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.process.logging.start();
        let providers = match &self.clusterprofile_provider_file {
            Some(path) => Providers::read(path)?,
            None => Providers::default(),
        };
        self.rules.warnings().for_each(|warning| tracing::warn!("{warning}"));
        let options = Options {
            features: self.rules.features(),
            inventories: self.inventory_namespace,
            providers,
            member_refresh: self.member_refresh,
        };
        let mut registry = Registry::default();
        let controller = Controller::new(options, &mut registry);
        let work = async |context| controller.run(context).await;
        supervise(("saihai-fleet", DEFAULT_PORT), self.process, self.kubeconfig.as_deref(), registry, work)
    }
}
