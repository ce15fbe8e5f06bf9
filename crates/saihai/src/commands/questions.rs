//! The commands that ask about a cluster and change nothing.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use saihai_analysis::drain::DrainedPod;
use saihai_analysis::explain::Question;
use saihai_analysis::{NodeQuery, Outcome, Preamble, Target, World};
use saihai_config::Config;
use serde::Serialize;

use crate::input::InputArgs;
use crate::output::{Format, OutputArgs, warn};
use crate::partial_view::PartialView;
use crate::render::{self, Page};

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: OutputArgs,
    /// Exit with status 1 if the answer is bad, or leaves out something that could make it so
    #[arg(long)]
    check: bool,
    /// With --check, judge only what could be taken into account
    #[arg(long, requires = "check")]
    accept_gaps: bool,
    #[command(flatten)]
    input: InputArgs,
}

impl Common {
    /// The cluster, and what the user's rights hide of it.
    fn world(&self) -> anyhow::Result<(World, PartialView)> {
        let config = self.input.config.load()?;
        let dump = self.input.source.dump()?;
        let view = PartialView::of(&dump);
        Ok((self.input.world_from(dump, &config)?, view))
    }

    /// For a question that means nothing without the nodes.
    fn world_with_nodes(&self) -> anyhow::Result<World> {
        let (world, view) = self.world()?;
        view.require_nodes()?;
        Ok(world)
    }

    fn answer(
        &self,
        (preamble, report): (&Preamble, &impl Serialize),
        has_problem: bool,
        for_people: impl FnOnce(&mut Page<'_>) -> std::io::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        preamble.warnings.iter().for_each(warn);
        let is_in_doubt = !has_problem && !preamble.gaps.is_empty();
        self.output.print(report, |out| {
            let page = &mut Page(out);
            for_people(page)?;
            render::rules(page, preamble)?;
            if is_in_doubt { render::gaps(page, &preamble.gaps) } else { Ok(()) }
        })?;
        let fails_for_doubt = self.check && is_in_doubt && !self.accept_gaps;
        if fails_for_doubt {
            warn("--check fails because of what the answer leaves out; --accept-gaps lets it pass");
        }
        Ok(ExitCode::from(u8::from(self.check && has_problem || fails_for_doubt)))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai explain                              every Pending pod of the current context
  saihai explain -f dump.json shop/web-0      one pod, from a dump
  saihai explain deployment/web --node n3     why not that node")]
pub struct Explain {
    /// Pods or workloads: NAME, NAMESPACE/NAME or KIND/NAME. Without any, every pending pod
    #[arg(value_name = "POD")]
    targets: Vec<Target>,
    /// Say why the pod does not get this node
    #[arg(long)]
    node: Option<String>,
    /// List every node in JSON and YAML, not only the 500 most telling
    #[arg(long)]
    all_nodes: bool,
    #[command(flatten)]
    common: Common,
}

impl Explain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (mut world, view) = self.common.world()?;
        let mut report = world.explain(&Question {
            targets: self.targets.clone(),
            namespace: self.common.input.namespace().map(Into::into),
            node: self.node.as_deref().map(Into::into),
            max_nodes: self.all_nodes.then_some(usize::MAX),
            // Text shows no more than these.
            max_in_full: (self.common.output.output == Format::Text && self.targets.is_empty())
                .then_some(render::MAX_ROWS),
        })?;
        view.correct_explanation(&mut report);
        let is_pending = report
            .pods
            .iter()
            .any(|pod| !matches!(pod.outcome, Outcome::Fits | Outcome::Running) && pod.preemption.is_none());
        self.common.answer((&report.preamble, &report), is_pending, |page| {
            render::explain::write(page, &report, &self.targets, self.node.as_deref())
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai simulate -f cluster.yaml
  helm template app | saihai simulate --live -f - --check
  saihai simulate --scale deployment/web=50 --add-nodes 3 --like node-1
  saihai simulate --afresh --compare bin-packing.yaml
  saihai simulate --afresh --compare-version 1.37")]
pub struct Simulate {
    /// Place the same pods under another configuration too, and set the two side by side
    #[arg(long, value_name = "CONFIG")]
    compare: Option<PathBuf>,
    /// Place the same pods by the rules of another Kubernetes release too, and show what an upgrade changes
    #[arg(long, value_name = "VERSION")]
    compare_version: Option<saihai_engine::Release>,
    /// Place the running pods again too, as if the cluster were filled from nothing
    #[arg(long)]
    afresh: bool,
    #[command(flatten)]
    common: Common,
}

impl Simulate {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let input = &self.common.input;
        let config = input.config.load()?;
        let mut other = self.compare.as_deref().map(|path| Config::read(path, &input.config.registry())).transpose()?;
        if let Some(release) = self.compare_version {
            let compared = other.as_ref().unwrap_or(&config);
            other = Some(compared.with_features(compared.registry.features().pinned_to(release))?);
        }
        let dump = input.source.dump()?;
        let view = PartialView::of(&dump);
        let simulate = |dump, config: &Config| {
            let mut world = input.world_from(dump, config)?;
            if self.afresh {
                world.unplace_all();
            }
            anyhow::Ok(world.simulate(input.namespace()))
        };
        let compared = other.map(|other| simulate(dump.clone(), &other)).transpose()?;
        let mut report = simulate(dump, &config)?;
        report.upgrade = self.compare_version.and(compared.as_ref()).map(|other| report.upgrade_to(other));
        report.compared = compared.map(|other| other.summary);
        view.correct_simulation(&mut report);
        self.common
            .answer((&report.preamble, &report), report.has_problem(), |page| render::simulate::write(page, &report))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai capacity deployment/web                           how many more replicas fit
  saihai capacity --scale deployment/web=200 --like n1     how many more nodes that takes")]
pub struct Capacity {
    /// Workloads or pods to count more of, each alone
    #[arg(value_name = "KIND/NAME")]
    targets: Vec<Target>,
    /// Stop counting at this many replicas
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    max: usize,
    #[command(flatten)]
    common: Common,
}

impl Capacity {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let input = &self.common.input;
        let like = input.what_if.like.as_deref();
        ensure!(
            like.is_some() || !self.targets.is_empty(),
            "name a workload, such as deployment/web, or a node with --like"
        );
        let targets: Vec<Target> =
            self.targets.iter().cloned().map(|target| target.within(input.namespace())).collect();
        let report = self.common.world_with_nodes()?.capacity(&targets, like, self.max)?;
        let is_short = report.workloads.iter().any(|workload| workload.replicas == 0)
            || report.nodes_needed.as_ref().is_some_and(|needed| {
                needed.count > 0 || !needed.still_pending.is_empty() || !needed.refused.is_empty()
            });
        self.common.answer((&report.preamble, &report), is_short, |page| render::capacity::write(page, &report))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai drain node-1 node-2
  saihai drain topology.kubernetes.io/zone=eu-west-1a
  saihai drain --each topology.kubernetes.io/zone --check
  saihai drain --consolidate pool=general")]
pub struct Drain {
    /// Node names or label selectors, drained together
    #[arg(value_name = "NODE", required_unless_present_any = ["selector", "each", "consolidate"])]
    nodes: Vec<NodeQuery>,
    /// A label selector, as kubectl drain takes it
    #[arg(short = 'l', long)]
    selector: Vec<NodeQuery>,
    /// Try each value of this node label in turn; `zone` and `node` are short for the usual two
    #[arg(long, value_name = "LABEL", conflicts_with_all = ["nodes", "selector", "consolidate"])]
    each: Option<String>,
    /// Find nodes that can go altogether, among those named or else all workers
    #[arg(long)]
    consolidate: bool,
    #[command(flatten)]
    common: Common,
}

impl Drain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (mut world, nodes) = (self.common.world_with_nodes()?, [self.nodes, self.selector].concat());
        let mut report = match &self.each {
            Some(label) => world.drain_each(label)?,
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

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai audit
  saihai audit -f dump.json --disable pool-idle --check")]
pub struct Audit {
    /// Rules to leave out; the annotation saihai.dev/audit-ignore does so for one object
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = saihai_analysis::audit::rule_names().collect::<Vec<_>>())]
    disable: Vec<String>,
    #[command(flatten)]
    common: Common,
}

impl Audit {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let report = self.common.input.world()?.audit(self.common.input.namespace(), &self.disable)?;
        self.common.answer((&report.preamble, &report), !report.findings.is_empty(), |page| {
            render::audit::write(page, &report)
        })
    }
}
