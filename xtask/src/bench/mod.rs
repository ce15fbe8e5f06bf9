//! The benchmarks behind `docs/performance.md`.

mod crowd;
mod dump;
mod economy;
mod fleet;
mod layouts;
mod live;

use std::process::Command;
use std::time::{Duration, Instant};

use saihai_testbed::workloads::{HARD, USUAL};

use crate::cargo;

#[derive(clap::Subcommand)]
pub enum Bench {
    /// A backlog through a real API server: kube-scheduler, saihai, and a client that only binds
    Live {
        #[arg(default_values = USUAL, value_parser = [USUAL.as_slice(), HARD.as_slice()].concat())]
        workloads: Vec<String>,
        #[arg(long, default_value_t = 5000)]
        nodes: usize,
    },
    /// The engine alone: growth with the cluster, the hard cases, gangs, the vector sweep, and a million nodes
    Engine,
    /// The engine alone on clusters as companies label and fill them, and on random mixes of their traits
    Layouts(layouts::Layouts),
    /// `explain` on a dump of 5,000 nodes and 150,000 pods, beside parsing it
    Dump,
    /// A burst of pods through a real API server, alone and beside 10,000 that fit nowhere
    Crowd,
    /// `saihai fleet plan` on 1,000 Placements and 1,000 clusters
    Fleet,
    /// `saihai rightsize` on a week of 10,000 containers, in a real Prometheus
    Rightsize,
    /// `saihai optimize` on 5,000 nodes
    Optimize,
    /// How often the advisor would resize the workloads of a file of traces, and whether any size flaps
    Resizes {
        traces: std::path::PathBuf,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// The forecast of `saihai cost --since`, held against what then happened in a file of traces
    Forecast { traces: std::path::PathBuf },
}

/// Builds one of the workspace's benchmark programs.
pub fn program(package: &str, name: &str) -> anyhow::Result<std::path::PathBuf> {
    cargo::build(name, &["--release", "--package", package, "--bench", name])
}

impl Bench {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Live { workloads, nodes } => {
                let binary = cargo::release_binary()?;
                let chosen = USUAL.into_iter().chain(HARD).filter(|name| workloads.iter().any(|wanted| wanted == name));
                chosen.into_iter().try_for_each(|name| live::compare(name, nodes, &binary))
            }
            Self::Engine => {
                let program = program("saihai-analysis", "engine")?;
                let scaling =
                    USUAL.into_iter().chain(HARD).chain(["churn"]).flat_map(|name| [(name, "5000"), (name, "50000")]);
                let gangs = ["gangs-of-4", "gangs-of-1000", "basic-beside-gangs", "mixed-beside-gangs"]
                    .map(|name| (name, "5000"));
                let mut runs =
                    scaling.chain(gangs).chain([("sweep", "5000"), ("basic", "1000000"), ("spread", "1000000")]);
                runs.try_for_each(|(name, nodes)| cargo::run(Command::new(&program).args([name, nodes])))
            }
            Self::Layouts(layouts) => layouts.run(),
            Self::Dump => dump::run(),
            Self::Crowd => crowd::run(),
            Self::Fleet => fleet::run(),
            Self::Rightsize => economy::rightsize(),
            Self::Optimize => economy::optimize(),
            Self::Resizes { traces, seed } => cargo::run(
                Command::new(program("saihai-advisor", "traces")?).arg("resizes").arg(traces).arg(seed.to_string()),
            ),
            Self::Forecast { traces } => {
                cargo::run(Command::new(program("saihai-advisor", "traces")?).arg("forecast").arg(traces))
            }
        }
    }
}

/// Runs a command to its end, and prints its time and its peak of memory.
fn time(what: &str, command: &mut Command) -> anyhow::Result<()> {
    let (started, mut peak) = (Instant::now(), 0);
    let mut process = command.spawn()?;
    while process.try_wait()?.is_none() {
        peak = peak.max(memory_mib(process.id(), "VmHWM:"));
        std::thread::sleep(Duration::from_millis(2));
    }
    anyhow::ensure!(process.wait()?.success(), "{what} failed");
    println!("{what}: {:.2} s, {peak} MiB at the peak", started.elapsed().as_secs_f64());
    Ok(())
}

/// A figure from `/proc/PID/status`, such as `VmHWM:`.
pub fn memory_mib(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) / 1024
}
