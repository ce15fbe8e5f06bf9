//! The flags that say which cluster a question is about, and under which configuration.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use saihai_analysis::{NodeQuery, Peak, Scale, Tainting, Warning, WhatIf, World};
use saihai_client::{Client, Cluster};
use saihai_config::{Config, Format};
use saihai_engine::{Features, GateSetting, Registry, Release};
use saihai_manifests::{Dump, Loader, Options, SnapshotItems};
use saihai_objects::Text;

use crate::progress::Progress;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct SourceArgs {
    /// A file or folder of YAML or JSON objects, or - for stdin; without any, the cluster is read
    #[arg(short, long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Read the cluster too, and lay the files over it
    #[arg(long)]
    pub live: bool,
    /// The kubeconfig to read the cluster with
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Report on this namespace alone, and put manifests that name none in it
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Admit manifests as clusters with the ExtendedResourceToleration plugin do
    #[arg(long)]
    extended_resource_toleration: bool,
    /// Refuse a manifest with a scheduling field that is misspelt or misplaced, which is otherwise a warning
    #[arg(long)]
    strict: bool,
}

impl SourceArgs {
    pub fn reads_cluster(&self) -> bool {
        self.live || self.files.is_empty()
    }

    pub fn dump(&self) -> anyhow::Result<Dump> {
        Ok(self.load(Options::default())?.0)
    }

    /// With the autoscalers and NodePools.
    pub fn dump_for_sizing(&self) -> anyhow::Result<Dump> {
        Ok(self.load(Options { reads_kinds_for_sizing: true, ..Options::default() })?.0)
    }

    pub fn dump_and_snapshot(&self) -> anyhow::Result<(Dump, SnapshotItems)> {
        self.load(Options { keeps_snapshot: true, reads_kinds_for_sizing: true, ..Options::default() })
    }

    fn load(&self, options: Options) -> anyhow::Result<(Dump, SnapshotItems)> {
        let mut loader = self.loader(options);
        let progress = self.read_into(&mut loader, self.reads_cluster(), &self.files)?;
        progress.count_to(loader.object_count(), "Checking the objects");
        let snapshot = loader.snapshot();
        Ok((loader.finish()?, snapshot))
    }

    /// The baseline alone, and with the files over it. Without a baseline the cluster is read, once for both.
    pub fn dumps_without_and_with_files(&self, baseline: &[PathBuf]) -> anyhow::Result<[Dump; 2]> {
        let mut without = self.loader(Options::default());
        self.read_into(&mut without, self.live || baseline.is_empty(), baseline)?;
        let mut with = without.fork();
        let _progress = self.read_into(&mut with, false, &self.files)?;
        let [without, with] = side_by_side([without, with], Loader::finish);
        Ok([without?, with?])
    }

    fn loader(&self, options: Options) -> Loader {
        Loader::new(Options {
            namespace: self.namespace.as_deref().unwrap_or_default().into(),
            tolerates_extended_resources: self.extended_resource_toleration,
            is_strict: self.strict,
            custom_kinds: saihai_extensions::registry(Features::default()).custom_kinds(),
            ..options
        })
    }

    fn read_into(&self, loader: &mut Loader, reads_cluster: bool, files: &[PathBuf]) -> anyhow::Result<Progress> {
        // Progress starts only once the client is there, since a credential plugin may have questions for the user.
        let connection = reads_cluster.then(|| self.connect()).transpose()?;
        let progress = Progress::reading(files);
        loader.report_progress(progress.counter());
        if let Some(Connection { client, own_namespace, runtime }) = connection {
            progress.count_objects("Listing the cluster");
            runtime.block_on(saihai_lister::read_cluster_or_namespace(&client, loader, &own_namespace))?;
        }
        for path in files {
            if path.as_os_str() == "-" {
                progress.count_objects("Reading stdin");
                loader.add_stream("stdin", io::stdin().lock());
            } else {
                progress.count_objects(&format!("Reading {}", path.display()));
                loader.add_path(path);
            }
        }
        Ok(progress)
    }

    pub fn connect(&self) -> anyhow::Result<Connection> {
        let hint = "to ask about files instead of a cluster, name them with -f";
        let cluster = Cluster::from_context(self.kubeconfig.as_deref(), self.context.as_deref())
            .map_err(|e| anyhow::anyhow!("{e}; {hint}"))?;
        let own_namespace = self.namespace.as_deref().unwrap_or(cluster.default_namespace()).to_owned();
        let runtime = runtime()?;
        Ok(Connection { client: runtime.block_on(Client::new(&cluster))?, own_namespace, runtime })
    }
}

/// Does the same work for two inputs, each on a thread of its own.
pub fn side_by_side<I: Send, O: Send>([first, second]: [I; 2], work: impl Fn(I) -> O + Sync) -> [O; 2] {
    std::thread::scope(|scope| {
        let other = scope.spawn(|| work(second));
        [work(first), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))]
    })
}

pub struct Connection {
    pub client: Client,
    /// Where to list what is forbidden across the cluster.
    own_namespace: String,
    pub runtime: tokio::runtime::Runtime,
}

pub fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start the runtime")
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct RuleArgs {
    /// The Kubernetes release whose rules apply, from 1.32 to 1.37 [default: the cluster's, or else 1.34]
    #[arg(long, value_name = "VERSION")]
    emulated_version: Option<Release>,
    /// The gates that differ from the release's defaults, as in DRADeviceTaints=true,PodLevelResources=false
    #[arg(long, value_name = "NAME=BOOL", value_delimiter = ',')]
    feature_gates: Vec<GateSetting>,
}

impl RuleArgs {
    pub fn features(&self) -> Features {
        let release = self.emulated_version.map(Features::of).unwrap_or_default();
        let gates = self.feature_gates.iter().filter_map(|setting| Some((setting.gate()?, setting.is_on)));
        gates.fold(release, |features, (gate, is_on)| features.with(gate, is_on))
    }

    pub fn warnings(&self) -> impl Iterator<Item = saihai_config::Warning> {
        self.feature_gates.iter().filter_map(GateSetting::difference).map(saihai_config::Warning::Gate)
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct ConfigArgs {
    /// A KubeSchedulerConfiguration or Parameters file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A legacy Policy file
    #[arg(long, value_name = "FILE")]
    policy_config_file: Option<PathBuf>,
    #[command(flatten)]
    rules: RuleArgs,
    /// Decides between nodes with equal scores [default: 0, or for `run` a random one]
    #[arg(long)]
    pub seed: Option<u64>,
}

impl ConfigArgs {
    pub fn registry(&self) -> Registry {
        saihai_extensions::registry(self.rules.features())
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        let mut config = self.read_files()?;
        config.warnings.extend(self.rules.warnings());
        Ok(config)
    }

    fn read_files(&self) -> anyhow::Result<Config> {
        let registry = self.registry();
        let config = self.config.as_deref().map(|path| Config::read(path, &registry)).transpose()?;
        let Some(path) = &self.policy_config_file else {
            return Ok(config.unwrap_or_else(|| Config::upstream_default(&registry)));
        };
        let mut policy = Config::read(path, &registry)?;
        if policy.format != Format::Policy {
            bail!("{}: --policy-config-file takes a file of kind Policy; give this one with --config", path.display());
        }
        if let Some(config) = config {
            if config.document.get("profiles").is_some() || !config.extenders.is_empty() {
                bail!(
                    "--config has profiles or extenders, and so does the Policy; `saihai config convert` turns the Policy into a profile"
                );
            }
            (policy.client_connection, policy.leader_election, policy.backoff) =
                (config.client_connection, config.leader_election, config.backoff);
        }
        Ok(policy)
    }

    /// With no file, the profiles that managed clusters are known to run are served too.
    pub fn for_questions(&self, config: Config) -> Config {
        let is_configured = self.config.is_some() || self.policy_config_file.is_some();
        if is_configured { config } else { config.with_well_known_profiles() }
    }

    /// Whether a KubeSchedulerConfiguration was given, which makes kube-scheduler ignore some flags.
    pub fn is_kube_scheduler_configuration(&self, config: &Config) -> bool {
        self.config.is_some() && config.format == Format::KubeSchedulerConfiguration
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "What if")]
pub struct WhatIfArgs {
    /// Set a workload's replicas, as in deployment/web=50
    #[arg(long, value_name = "KIND/NAME=N")]
    scale: Vec<Scale>,
    /// Scale each workload that has a HorizontalPodAutoscaler to its maximum, or by a factor within its bounds
    #[arg(long, value_name = "max|FACTOR")]
    pub hpa: Option<Peak>,
    /// Add this many empty nodes like the one that --like names, with their DaemonSets; the pair may be repeated
    #[arg(long, value_name = "N", requires = "like")]
    add_nodes: Vec<usize>,
    /// The node that new ones are copies of
    #[arg(long, value_name = "NODE")]
    pub like: Vec<Text>,
    /// Let a node, or those that a label selector picks, stop answering but stay in the cluster, as in an outage
    #[arg(long, value_name = "SELECTOR")]
    fail: Vec<NodeQuery>,
    /// Remove a node, or those that a label selector picks
    #[arg(long, value_name = "SELECTOR")]
    remove_nodes: Vec<NodeQuery>,
    /// Cordon a node, or those that a label selector picks
    #[arg(long, value_name = "SELECTOR")]
    cordon: Vec<NodeQuery>,
    /// Taint a node or a selector's nodes, as in node-1=maintenance=true:NoExecute or pool=spot=old=true:NoSchedule
    #[arg(long, value_name = "NODES=KEY=VALUE:EFFECT")]
    taint: Vec<Tainting>,
}

/// What every question about a cluster takes.
#[derive(Clone, clap::Args)]
pub struct InputArgs {
    /// Show lists whole, however long
    #[arg(long, help_heading = None::<&str>)]
    pub wide: bool,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
    /// Ask the extenders in the configuration, which are otherwise left out
    #[arg(long)]
    call_extenders: bool,
    #[command(flatten)]
    pub what_if: WhatIfArgs,
}

impl InputArgs {
    pub fn namespace(&self) -> Option<&str> {
        self.source.namespace.as_deref()
    }

    pub fn what_if(&self) -> anyhow::Result<WhatIf> {
        let WhatIfArgs { scale, hpa, add_nodes, like, fail, remove_nodes, cordon, taint } = self.what_if.clone();
        ensure!(add_nodes.is_empty() || add_nodes.len() == like.len(), "give one --like for each --add-nodes");
        let scale =
            scale.into_iter().map(|Scale(target, count)| Scale(target.within(self.namespace()), count)).collect();
        let add_nodes = add_nodes.into_iter().zip(like).collect();
        Ok(WhatIf { peak: hpa, scale, add_nodes, fail, remove_nodes, cordon, taints: taint })
    }

    pub fn world(&self) -> anyhow::Result<World> {
        let config = self.config.load()?;
        self.world_from(self.source.dump()?, &config)
    }

    pub fn world_from(&self, dump: Dump, config: &Config) -> anyhow::Result<World> {
        self.world_with(dump, config, &self.what_if()?)
    }

    pub fn world_with(&self, dump: Dump, config: &Config, what_if: &WhatIf) -> anyhow::Result<World> {
        let config = &self.config.for_questions(config.clone());
        let building = Progress::ticking("Building the model");
        let mut world = World::new(dump, config, what_if, self.config.seed.unwrap_or(0))?;
        drop(building);
        if self.call_extenders {
            world.extenders = Some(Box::new(crate::extenders::Blocking::new(config)?));
        } else if !config.extenders.is_empty() {
            world.warnings.push(Warning::ExtendersLeftOut);
        }
        world.progress = Progress::stepwise().for_question();
        Ok(world)
    }
}
