//! The project's chores: `cargo xtask --help`.

mod bench;
mod cargo;
mod chart;
mod cluster;
mod differential;
mod dist;
mod example;
mod mutants;
mod soak;
mod stories;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run the unit and end-to-end tests; the first run fetches etcd, Prometheus and the Kubernetes binaries
    Test {
        /// Passed to `cargo test`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Hold saihai against the real kube-scheduler on random clusters, or record its answers
    Differential(differential::Differential),
    /// Hold `simulate` and `drain` against the real controllers on random stories, or record how they end
    Stories(stories::Stories),
    /// Measure how many broken rules the plugins' unit tests catch; needs cargo-mutants
    Mutants(mutants::Mutants),
    /// Schedule on a Kubernetes 1.30 control plane
    OlderCluster,
    /// Check the Helm chart against a real API server; needs helm
    Chart,
    /// Measure; run it with nothing else going on
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Check that memory stays flat under churn, in the engine and against a real API server
    Soak,
    /// Start a local control plane with a few fake nodes, and saihai as its scheduler
    Cluster,
    /// Remake the cluster of examples/platform on a real control plane
    Example,
    /// Make a release archive in dist/
    Dist {
        /// Also try the archive and `cargo install` from another folder
        #[arg(long)]
        check: bool,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test { arguments } => {
            saihai_testbed::binaries::get(saihai_testbed::binaries::CURRENT)?;
            saihai_testbed::prometheus::programs()?;
            cargo::run(cargo::cargo().args(["test", "--workspace", "--locked"]).args(arguments))
        }
        Task::Differential(differential) => differential.run(),
        Task::Stories(stories) => stories.run(),
        Task::Mutants(mutants) => mutants.run(),
        Task::OlderCluster => cluster::older(),
        Task::Chart => chart::check(),
        Task::Bench(bench) => bench.run(),
        Task::Soak => soak::run(),
        Task::Cluster => cluster::playground(),
        Task::Example => example::run(),
        Task::Dist { check } => dist::run(check),
    }
}
