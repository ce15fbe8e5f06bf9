//! `saihai check`: a gate for pull requests.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use saihai_analysis::PartialView;
use saihai_analysis::Warning;
use saihai_analysis::audit::{self, Severity};
use saihai_analysis::check::{self, Comparison, Outcome, Runs};
use saihai_economy::cost::CostChange;
use saihai_manifests::Location;
use saihai_objects::Node;

use super::economy::sources::OptionalPrices;
use crate::input::{InputArgs, side_by_side};
use crate::output::{Format, OutputArgs, warn};
use crate::render::check::{Verdict, junit, markdown, sarif};
use crate::render::{self, Page};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    /// For people; its wording and layout may change
    #[default]
    Text,
    Json,
    Yaml,
    /// For a comment
    Markdown,
    /// For code scanning
    Sarif,
    /// For a test report
    Junit,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai check --baseline snapshot.json -f rendered/
  helm template app | saihai check -f - -n shop                 against the current context
  saihai check --baseline snapshot.json -f rendered/ -o sarif --fail-on error")]
pub struct Check {
    /// A snapshot or dump of the cluster without the change; without any, the cluster is read
    #[arg(long, value_name = "PATH")]
    baseline: Vec<PathBuf>,
    /// Exit with status 1 for a finding of this severity or worse: error, warning or info
    #[arg(long, value_name = "SEVERITY", default_value = "warning")]
    fail_on: Severity,
    /// Rules to leave out
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = Vec::from_iter(check::RULES.into_iter().chain(audit::rule_names())))]
    disable: Vec<String>,
    /// Judge only what could be taken into account
    #[arg(long)]
    accept_gaps: bool,
    /// How to print the answer
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    prices: OptionalPrices,
}

impl Check {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        ensure!(!self.input.source.files.is_empty(), "name the manifests of the change with -f");
        self.disable.extend(self.accept_gaps.then(|| check::GAP.into()));
        let verdict = self.judge()?;
        let is_a_finding = |warning: &&Warning| {
            let Warning::Input(saihai_manifests::Warning::Problem(problem)) = warning else { return false };
            let mut places = verdict.findings.iter().flat_map(|finding| &finding.location);
            !problem.field.is_empty() && places.any(|place| (&place.file, place.line) == (&problem.file, problem.line))
        };
        verdict.preamble.warnings.iter().filter(|warning| !is_a_finding(warning)).for_each(warn);
        let output = match self.output {
            Output::Json => Format::Json,
            Output::Yaml => Format::Yaml,
            _ => Format::Text,
        };
        OutputArgs { output }.print(&verdict, |out: &mut dyn Write| match self.output {
            Output::Markdown => markdown::write(out, &verdict),
            Output::Sarif => sarif::write(out, &verdict),
            Output::Junit => junit::write(out, &verdict),
            _ => render::check::write(&mut Page::new(out).wide(self.input.wide), &verdict),
        })?;
        Ok(ExitCode::from(u8::from(!verdict.passed)))
    }

    fn judge(&self) -> anyhow::Result<Verdict> {
        let (config, prices) = (self.input.config.load()?, self.prices.read(&self.input.source)?);
        let [without, mut with] = self.input.source.dumps_without_and_with_files(&self.baseline)?;
        PartialView::of(&without).require_nodes()?;
        ensure!(without.all::<Node>().next().is_some(), "the baseline has no nodes; `saihai snapshot` makes one");
        let runs = &Runs::take_from(&mut with);
        let change = &std::mem::take(&mut with.change);
        let [before, after] =
            side_by_side([without, with], |dump| self.input.world_from(dump, &config).map(Outcome::of));
        let (before, after) = (&mut before?, &mut after?);
        let cost = prices.map(|prices| CostChange::between(&mut before.world, &mut after.world, &prices));
        let mut findings = Comparison { before, after, change, runs }.regressions(&self.disable)?;
        // A change without objects has no manifest to point at, and code scanning takes no finding without a place.
        let start = self.input.source.files.first().map(|file| Location { file: file.display().to_string(), line: 1 });
        findings
            .iter_mut()
            .filter(|finding| finding.location.is_none())
            .for_each(|finding| finding.location = start.clone());
        Ok(Verdict {
            preamble: after.simulation.preamble.clone(),
            passed: !findings.iter().any(|finding| finding.severity.is_at_least(self.fail_on)),
            fail_on: self.fail_on,
            objects: change.objects.len(),
            findings,
            pending_before: before.simulation.summary.pending,
            cost,
        })
    }
}
