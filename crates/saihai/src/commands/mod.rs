//! Each command has its flags, and a `run` that returns the exit status; an error is status 2.

mod advisor;
mod capacity;
mod check;
mod config;
mod controller;
mod drain;
mod economy;
mod fleet;
mod packaging;
mod questions;
mod run;
mod snapshot;
mod ui;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Be the cluster's scheduler
    Run(Box<run::Run>),
    /// Say why a pod is Pending, or why it gets its node
    Explain(questions::Explain),
    /// Apply a change, place the pending pods, and say whether each rollout completes
    Simulate(questions::Simulate),
    /// Fail a pull request only for what its manifests make worse
    Check(Box<check::Check>),
    /// Count how many more replicas fit, or which nodes it takes to fit every pod
    Capacity(Box<capacity::Capacity>),
    /// Say what draining nodes would do to their pods, or plan an upgrade in waves
    Drain(drain::Drain),
    /// Fail each zone and each node in turn, and list the workloads that suffer
    Resilience(Box<capacity::Resilience>),
    /// Look for taints, tolerations and spreading that don't do what was meant
    Audit(questions::Audit),
    /// Recommend requests and limits from the history of usage, and show that they roll out
    Rightsize(Box<economy::Rightsize>),
    /// Find the cheapest nodes on which everything still schedules
    Optimize(Box<economy::Optimize>),
    /// Say what each namespace, workload, pool or label costs, and what is idle
    Cost(Box<economy::Cost>),
    /// Keep sizes right in a cluster, raise alerts, and record the cost
    #[command(subcommand)]
    Advisor(advisor::AdvisorCommand),
    /// Serve the web console
    Ui(Box<ui::Ui>),
    /// Save what scheduling reads of a cluster, and nothing secret
    Snapshot(snapshot::Snapshot),
    /// Choose clusters for Placements, and publish PlacementDecisions
    #[command(subcommand)]
    Fleet(fleet::FleetCommand),
    /// Check or convert a configuration file
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Print our CustomResourceDefinitions
    Crds,
    /// Print a shell's completion script
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
    /// Write the man pages to a folder
    #[command(hide = true)]
    ManPages {
        /// Where to write them
        folder: std::path::PathBuf,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Simulate(command) => command.run(),
            Self::Capacity(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Resilience(command) => command.run(),
            Self::Drain(command) => command.run(),
            Self::Audit(command) => command.run(),
            Self::Rightsize(command) => command.run(),
            Self::Optimize(command) => command.run(),
            Self::Cost(command) => command.run(),
            Self::Advisor(command) => command.run(),
            Self::Snapshot(command) => command.run(),
            Self::Fleet(command) => command.run(),
            Self::Ui(command) => command.run(),
            Self::Config(command) => command.run(),
            Self::Crds => packaging::crds(),
            Self::Completions { shell } => packaging::completions(shell),
            Self::ManPages { folder } => packaging::man_pages(&folder),
        }
    }
}
