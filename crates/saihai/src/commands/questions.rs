//! What the commands that ask about a cluster have in common, and the plainest of them.

use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use saihai_analysis::audit::{Finding, Severity};
use saihai_analysis::explain::Question;
use saihai_analysis::{Outcome, PartialView, Preamble, SyntaxError, Target, World};
use saihai_config::Config;
use serde::Serialize;

use crate::input::InputArgs;
use crate::output::{Format, OutputArgs, warn};
use crate::render::{self, Page};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("checks").multiple(true))]
pub struct Common {
    #[command(flatten)]
    output: OutputArgs,
    /// Exit with status 1 if the answer is bad, or leaves out something that could make it so
    #[arg(long, group = "checks")]
    check: bool,
    /// With --check, judge only what could be taken into account
    #[arg(long, requires = "checks")]
    accept_gaps: bool,
    #[command(flatten)]
    pub input: InputArgs,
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
    pub fn world_with_nodes(&self) -> anyhow::Result<World> {
        let (world, view) = self.world()?;
        view.require_nodes()?;
        Ok(world)
    }

    pub fn answer(
        &self,
        (preamble, report): (&Preamble, &impl Serialize),
        has_problem: bool,
        for_people: impl FnOnce(&mut Page<'_>) -> std::io::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        preamble.warnings.iter().for_each(warn);
        let is_in_doubt = !has_problem && !preamble.gaps.is_empty();
        self.output.print(report, |out| {
            let page = &mut Page::new(out).wide(self.input.wide);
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
  saihai explain deployment/web --node n3     why not that node
  saihai explain podgroup/train               what a gang waits for, and what would help")]
pub struct Explain {
    /// Pods, workloads or pod groups: NAME, NAMESPACE/NAME or KIND/NAME. Without any, every pending pod
    #[arg(value_name = "POD")]
    subjects: Vec<Subject>,
    /// Say why the pod does not get this node
    #[arg(long)]
    node: Option<String>,
    /// List every node in JSON and YAML, not only the 500 most telling
    #[arg(long)]
    all_nodes: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone)]
struct Subject {
    target: Target,
    is_group: bool,
}

impl FromStr for Subject {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let (namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] if is_pod_group(kind) => (None, name),
            [namespace, kind, name] if is_pod_group(kind) => (Some(namespace.into()), name),
            _ => return Ok(Self { target: text.parse()?, is_group: false }),
        };
        Ok(Self { target: Target { namespace, kind: None, name: name.into() }, is_group: true })
    }
}

/// As kubectl names the kind, with its API group or without.
fn is_pod_group(kind: &str) -> bool {
    kind.split('.').next().is_some_and(|word| ["podgroup", "podgroups"].contains(&&*word.to_lowercase()))
}

impl Explain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (mut world, view) = self.common.world()?;
        let those = |is_group| {
            Vec::from_iter(self.subjects.iter().filter(|own| own.is_group == is_group).map(|own| own.target.clone()))
        };
        let targets = those(false);
        let mut report = world.explain(&Question {
            targets: targets.clone(),
            groups: those(true),
            namespace: self.common.input.namespace().map(Into::into),
            node: self.node.as_deref().map(Into::into),
            max_nodes: self.all_nodes.then_some(usize::MAX),
            // Text shows no more than these.
            max_in_full: (self.common.output.output == Format::Text && targets.is_empty() && !self.common.input.wide)
                .then_some(render::MAX_ROWS),
        })?;
        if !report.groups.is_empty() {
            view.require_nodes()?;
        }
        view.correct_explanation(&mut report);
        let has_waiting_group =
            report.groups.iter().any(|group| !matches!(group.outcome, Outcome::Fits | Outcome::Running));
        let is_pending = report
            .pods
            .iter()
            .any(|pod| !matches!(pod.outcome, Outcome::Fits | Outcome::Running) && pod.preemption.is_none());
        self.common.answer((&report.preamble, &report), is_pending || has_waiting_group, |page| {
            render::explain::write(page, &report, &targets, self.node.as_deref())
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
        if let Some(other) = self.compare_version.and(compared.as_ref()) {
            report.compare_with_release(other);
        }
        report.compared = compared.map(|other| other.summary);
        view.correct_simulation(&mut report);
        self.common
            .answer((&report.preamble, &report), report.has_problem(), |page| render::simulate::write(page, &report))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai audit
  saihai audit -f dump.json --disable pool-idle --check
  saihai audit --fail-on warning")]
pub struct Audit {
    /// Rules to leave out; the annotation saihai.dev/audit-ignore does so for one object
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = saihai_analysis::audit::rule_names().collect::<Vec<_>>())]
    disable: Vec<String>,
    /// Exit with status 1 if there is a finding of this severity or worse: error, warning or info
    #[arg(long, value_name = "SEVERITY", group = "checks")]
    fail_on: Option<Severity>,
    #[command(flatten)]
    common: Common,
}

impl Audit {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        let report = self.common.input.world()?.audit(self.common.input.namespace(), &self.disable)?;
        self.common.check |= self.fail_on.is_some();
        let fails = |finding: &Finding| finding.severity.is_at_least(self.fail_on.unwrap_or(Severity::Info));
        self.common.answer((&report.preamble, &report), report.findings.iter().any(fails), |page| {
            render::audit::write(page, &report)
        })
    }
}
