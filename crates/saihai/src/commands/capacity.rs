//! `saihai capacity` and `saihai resilience`: the questions whose answer may be more nodes.

use std::process::ExitCode;

use saihai_analysis::capacity::Purchase;
use saihai_analysis::resilience::Scope;
use saihai_analysis::{Target, World};
use saihai_economy::prices::Prices;

use super::economy::sources::OptionalPrices;
use super::questions::Common;
use crate::output::warn;
use crate::render;

fn add_prices<'a>(purchases: impl Iterator<Item = &'a mut Purchase>, prices: Option<Prices>, world: &World) {
    if prices.is_some_and(|prices| prices.label(purchases, world.cluster())) {
        warn("some prices are estimates: neither --catalog nor a metric has one for the node's type");
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai capacity deployment/web                           how many more replicas fit
  saihai capacity --hpa max --catalog prices.csv           which nodes a peak takes
  saihai capacity --scale deployment/web=200 --like n1     how many more nodes like n1 that takes")]
pub struct Capacity {
    /// Workloads or pods to count more of, each alone. Without any, the nodes that it takes to fit every pod
    #[arg(value_name = "KIND/NAME")]
    targets: Vec<Target>,
    /// Stop counting at this many replicas
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    max: usize,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    prices: OptionalPrices,
}

impl Capacity {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let input = &self.common.input;
        let like = &input.what_if.like[..];
        let wants_nodes = self.targets.is_empty() || !like.is_empty() || input.what_if.hpa.is_some();
        let targets = Vec::from_iter(self.targets.iter().map(|target| target.clone().within(input.namespace())));
        let (prices, mut world) = (self.prices.read(&input.source)?, self.common.world_with_nodes()?);
        let mut report = world.capacity(&targets, wants_nodes.then_some(like), self.max)?;
        add_prices(report.shopping_list.iter_mut().flat_map(|list| &mut list.add), prices, &world);
        drop(world);
        let is_short = report.workloads.iter().any(|workload| workload.replicas == 0)
            || report.shopping_list.as_ref().is_some_and(|list| !list.is_empty());
        self.common.answer((&report.preamble, &report), is_short, |page| render::capacity::write(page, &report))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Each {
    Zone,
    Node,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai resilience
  saihai resilience --each zone --hpa max --check
  saihai simulate --fail topology.kubernetes.io/zone=eu-west-1a     one outage, pod by pod")]
pub struct Resilience {
    /// Try only the zones, or only the single nodes
    #[arg(long, value_enum)]
    each: Option<Each>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    prices: OptionalPrices,
}

impl Resilience {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let input = &self.common.input;
        let (prices, mut world) = (self.prices.read(&input.source)?, self.common.world_with_nodes()?);
        let only = self.each.map(|each| match each {
            Each::Zone => Scope::Zone,
            Each::Node => Scope::Node,
        });
        let mut report = world.resilience(only, input.namespace())?;
        let what = if only == Some(Scope::Zone) { "has a zone" } else { "is ready" };
        anyhow::ensure!(report.zones_tried + report.nodes_tried > 0, "no node {what}, so there is nothing to fail");
        let mends = report.outages.iter_mut().filter_map(|outage| outage.mend.as_mut());
        add_prices(mends.flat_map(|mend| &mut mend.add), prices, &world);
        drop(world);
        let is_fragile = !report.outages.is_empty();
        self.common.answer((&report.preamble, &report), is_fragile, |page| render::resilience::write(page, &report))
    }
}
