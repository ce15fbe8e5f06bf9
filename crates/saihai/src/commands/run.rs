//! `saihai run`, with kube-scheduler's flags.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Arg, ArgAction, ArgMatches};
use prometheus_client::registry::Registry;
use saihai_client::{Cluster, Rate};
use saihai_config::Config;
use saihai_objects::DEFAULT_SCHEDULER;
use saihai_runtime::{ElectionDefaults, ProcessArgs, Supervision};

use crate::input::ConfigArgs;

const DEFAULT_PORT: u16 = 10259;
/// client-go's, for a rate that is given without one.
const DEFAULT_BURST: u32 = 100;

#[derive(clap::Args)]
#[command(
    version,
    args_override_self = true,
    after_help = "Examples:
  saihai run --kubeconfig ~/.kube/config --shadow      judge the cluster's scheduler, and write nothing
  saihai run --config second-scheduler.yaml

kube-scheduler's other flags are accepted with a warning, or refused if they bear on security."
)]
pub struct Run {
    /// The cluster to schedule for; without one, the pod's own. ~/.kube/config is never assumed
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// A limit on writes per second; without one, their pace follows the API server's
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    kube_api_qps: Option<f64>,
    /// How many writes may go at once before the limit of --kube-api-qps holds
    #[arg(long, value_name = "N")]
    kube_api_burst: Option<u32>,
    /// Write nothing: judge each decision of the cluster's own scheduler, and report how they compare
    #[arg(long)]
    shadow: bool,
    /// Evict pods for NoExecute taints, where kube-controller-manager does not
    #[arg(long, conflicts_with = "shadow")]
    taint_eviction: bool,
    /// Write the configuration in effect to this file, and exit
    #[arg(long, value_name = "FILE")]
    write_config_to: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    process: ProcessArgs,
    #[command(flatten)]
    foreign: ForeignFlags,
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.process.logging.start();
        let config = self.config.load()?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.foreign.review()?;
        if let Some(path) = &self.write_config_to {
            let features = config.registry.features();
            if features.follows_the_cluster() {
                tracing::warn!(
                    "The file lists the plugins of Kubernetes {}; --emulated-version picks another",
                    features.release
                );
            }
            std::fs::write(path, serde_saphyr::to_string(&config.effective())?)
                .with_context(|| format!("cannot write {}", path.display()))?;
            return Ok(ExitCode::SUCCESS);
        }
        let (cluster, rate) = self.connection(&config)?;
        let election = self
            .process
            .election
            .resolve(election_defaults(&config))
            .map_err(anyhow::Error::msg)?
            .filter(|_| !self.shadow);
        let names = saihai_engine::join(config.profiles.iter().map(|profile| profile.name()));
        // With one seed, two schedulers would break ties alike, and so race for the same nodes.
        let seed = self.config.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            server = cluster.server(),
            profiles = names,
            shadow = self.shadow,
            seed,
            "Starting saihai"
        );
        let options =
            saihai_live::Options { config, seed, rate, is_shadow: self.shadow, evicts_for_taints: self.taint_eviction };
        let mut registry = Registry::default();
        let (pages, work) = saihai_live::prepare(options, &mut registry).map_err(anyhow::Error::msg)?;
        let supervision = Supervision {
            cluster,
            election,
            serving: self.process.serving,
            default_port: DEFAULT_PORT,
            registry,
            pages,
        };
        Ok(if supervision.run(work).map_err(anyhow::Error::msg)? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn connection(&self, config: &Config) -> anyhow::Result<(Cluster, Option<Rate>)> {
        let connection = &config.client_connection;
        let in_file = Some(PathBuf::from(&connection.kubeconfig)).filter(|_| !connection.kubeconfig.is_empty());
        let (mut qps, mut burst) = (connection.qps, connection.burst);
        if !self.config.is_kube_scheduler_configuration(config) {
            (qps, burst) = (self.kube_api_qps.unwrap_or(qps), self.kube_api_burst.unwrap_or(burst));
        } else if self.kube_api_qps.is_some() || self.kube_api_burst.is_some() {
            tracing::warn!(
                "As in kube-scheduler, --kube-api-qps and --kube-api-burst are ignored with --config; set clientConnection"
            );
        }
        if let Some(path) = in_file.as_ref().filter(|&path| self.kubeconfig.as_ref().is_some_and(|flag| flag != path)) {
            tracing::warn!(
                path = %path.display(),
                "As in kube-scheduler, --kubeconfig is ignored, since the configuration has clientConnection.kubeconfig"
            );
        }
        let cluster = Cluster::explicit(in_file.as_deref().or(self.kubeconfig.as_deref()), self.master.as_deref())?;
        Ok((cluster, (qps > 0.0).then_some(Rate { qps, burst: if burst == 0 { DEFAULT_BURST } else { burst } })))
    }
}

/// Taking kube-scheduler's Lease without serving its pods would leave them with no scheduler.
fn election_defaults(config: &Config) -> ElectionDefaults {
    let given = &config.leader_election;
    let set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let replaces = config.profiles.iter().any(|profile| profile.name() == DEFAULT_SCHEDULER);
    ElectionDefaults {
        is_off: !given.leader_elect,
        name: set(&given.resource_name).unwrap_or_else(|| if replaces { "kube-scheduler" } else { "saihai" }.into()),
        namespace: set(&given.resource_namespace),
        lease_duration: given.lease_duration,
        renew_deadline: given.renew_deadline,
        retry_period: given.retry_period,
    }
}

/// kube-scheduler's flags that mean nothing here: switches, and those with a value.
const IDLE_SWITCHES: &str = "contention-profiling profiling disable-http2-serving permit-address-sharing permit-port-sharing \
    log-json-split-stream log-text-split-stream";
const IDLE_FLAGS: &str = "http2-max-streams-per-connection kube-api-content-type pod-max-in-unschedulable-pods-duration \
    allow-metric-labels allow-metric-labels-manifest disabled-metrics show-hidden-metrics-for-version log-flush-frequency \
    log-json-info-buffer-size log-text-info-buffer-size vmodule";
/// Those that bear on security, and that we can't honour.
const REFUSED_FLAGS: &str = "tls-sni-cert-key requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix \
    requestheader-group-headers requestheader-uid-headers requestheader-username-headers";

/// Those of the above that were given.
struct ForeignFlags(Vec<&'static str>);

impl ForeignFlags {
    fn names() -> impl Iterator<Item = &'static str> {
        [IDLE_SWITCHES, IDLE_FLAGS, REFUSED_FLAGS].into_iter().flat_map(str::split_whitespace)
    }

    fn review(&self) -> anyhow::Result<()> {
        for &name in &self.0 {
            match name {
                _ if REFUSED_FLAGS.split_whitespace().any(|refused| refused == name) => {
                    bail!(
                        "--{name} is not supported, and since it bears on security it is not ignored either; remove it"
                    );
                }
                _ => tracing::warn!("--{name} has no meaning in saihai, and is ignored"),
            }
        }
        Ok(())
    }
}

impl clap::FromArgMatches for ForeignFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Self::names().filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl clap::Args for ForeignFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Self::names().map(|name| {
            let flag = Arg::new(name).long(name).hide(true).action(ArgAction::Append);
            let is_switch = IDLE_SWITCHES.split_whitespace().any(|switch| switch == name);
            if is_switch { flag.num_args(0..=1).require_equals(true).default_missing_value("true") } else { flag }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}
