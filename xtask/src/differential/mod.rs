//! Holds saihai against the real kube-scheduler on random clusters, and records the corpus that `cargo test` replays.

mod at_rest;
mod changing;
mod coverage;
mod judge;
mod oracle;
mod record;
mod scenario;
mod writes;

use std::ops::Range;

use anyhow::{Context, ensure};

use self::coverage::Coverage;
use self::judge::Judge;
use self::oracle::Oracle;
use crate::cargo;

#[derive(clap::Args)]
pub struct Differential {
    /// The random clusters, from the first up to the second
    #[arg(long, default_value = "0:20", value_name = "FROM:TO", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Pending pods in each random cluster
    #[arg(long, default_value_t = 30)]
    pods: usize,
    #[command(flatten)]
    judge: Judge,
    /// Remake the corpus instead: add the random clusters to it, and ask kube-scheduler anew about every case
    #[arg(long)]
    record: bool,
    /// Record only this file of the corpus, such as spread or generated; may be repeated
    #[arg(long, requires = "record", value_name = "NAME")]
    family: Vec<String>,
    /// Record only the first cases of each file, and keep the others as they are
    #[arg(long, requires = "record", value_name = "N")]
    first: Option<usize>,
}

pub fn parse_seeds(text: &str) -> anyhow::Result<Range<u64>> {
    let (from, to) = text.split_once(':').context("expected FROM:TO")?;
    let seeds = from.parse()?..to.parse()?;
    ensure!(!seeds.is_empty(), "FROM must be less than TO");
    Ok(seeds)
}

impl Differential {
    pub fn run(self) -> anyhow::Result<()> {
        ensure!(self.pods > 0, "--pods must be at least 1");
        if self.record {
            let generated = self.seeds.map(|seed| scenario::generate(seed, self.pods, &self.judge));
            return record::run(&self.judge, generated.collect(), &self.family, self.first);
        }
        let binary = cargo::debug_binary()?;
        let mut coverage = Coverage::default();
        for seed in self.seeds {
            let mut case = scenario::generate(seed, self.pods, &self.judge);
            let plane = self.judge.start_for(&case)?;
            let mut oracle = Oracle::start(&plane, &case)?;
            case.answers = oracle.ask_each_alone(&case)?;
            at_rest::compare(&binary, &case).with_context(|| format!("seed {seed}, at rest"))?;
            coverage.add(&binary, &case)?;
            let answers = changing::compare(&plane, &mut oracle, &binary, &case, seed)
                .with_context(|| format!("seed {seed}, while the cluster changes"))?;
            println!("seed {seed} agrees");
            println!("  at rest:  {}", coverage::outcomes(case.answers.values()));
            println!("  changing: {}", coverage::outcomes(&answers));
            drop(oracle);
            drop(plane);
            if self.judge.alpha_gates {
                let outcomes = writes::compare(&self.judge, &binary, &case, seed);
                println!("  writes:   {}", outcomes.with_context(|| format!("seed {seed}, in what is written"))?);
            }
        }
        coverage.print();
        Ok(())
    }
}
