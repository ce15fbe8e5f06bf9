//! `saihai drain`.

use std::process::ExitCode;

use saihai_analysis::NodeQuery;
use saihai_analysis::drain::DrainedPod;
use saihai_analysis::drain::plan::Pace;

use super::questions::Common;
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai drain node-1 node-2
  saihai drain topology.kubernetes.io/zone=eu-west-1a
  saihai drain --each zone --check
  saihai drain --each node pool=general
  saihai drain --plan pool=general --max-unavailable 3
  saihai drain --consolidate pool=general")]
pub struct Drain {
    /// Node names or label selectors, drained together
    #[arg(value_name = "NODE", required_unless_present_any = ["selector", "each", "consolidate"])]
    nodes: Vec<NodeQuery>,
    /// A label selector, as kubectl drain takes it
    #[arg(short = 'l', long)]
    selector: Vec<NodeQuery>,
    /// Try each value of this node label in turn, among the nodes named or else all; `zone`, `pool` and `node` are short
    #[arg(long, value_name = "LABEL", conflicts_with = "consolidate")]
    each: Option<String>,
    /// Find nodes that can go altogether, among those named or else all workers
    #[arg(long)]
    consolidate: bool,
    /// Plan an upgrade of the nodes named: waves that can be drained together, each back before the next
    #[arg(long, conflicts_with_all = ["each", "consolidate"])]
    plan: bool,
    /// How many replacements may be added before their nodes are drained [default: the least that works]
    #[arg(long, value_name = "N", requires = "plan")]
    surge: Option<usize>,
    /// How many nodes may be drained before they have replacements [default: 1, or with a --surge 0]
    #[arg(long, value_name = "N", requires = "plan")]
    max_unavailable: Option<usize>,
    #[command(flatten)]
    common: Common,
}

impl Drain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (mut world, nodes) = (self.common.world_with_nodes()?, [self.nodes, self.selector].concat());
        if self.plan {
            let max_unavailable = self.max_unavailable.unwrap_or(usize::from(self.surge.unwrap_or(0) == 0));
            let plan = world.plan_upgrade(&nodes, Pace { surge: self.surge, max_unavailable })?;
            drop(world);
            return self
                .common
                .answer((&plan.preamble, &plan), !plan.complete, |page| render::plan::write(page, &plan));
        }
        let mut report = match &self.each {
            Some(label) => world.drain_each(label, &nodes)?,
            None if self.consolidate => world.consolidate(&nodes)?,
            None => world.drain(&nodes)?,
        };
        drop(world);
        if let Some(namespace) = self.common.input.namespace() {
            // What makes a drain unsafe is shown, whoever it belongs to.
            let is_shown = |pod: &DrainedPod| pod.namespace == namespace || !pod.outcome.is_harmless();
            report.drains.iter_mut().for_each(|drain| drain.pods.retain(is_shown));
        }
        self.common.answer((&report.preamble, &report), report.drains.iter().any(|drain| !drain.safe), |page| {
            match &report.drains[..] {
                _ if self.consolidate => render::drain::write_consolidation(page, &report),
                [only] if self.each.is_none() => render::drain::write_one(page, only),
                _ => render::drain::write_each(page, &report),
            }
        })
    }
}
