//! `saihai rightsize`.

use std::process::ExitCode;

use saihai_economy::sizing::{Subjects, rightsize};

use super::sources::{HistoryArgs, StoreArgs};
use super::{answer, load, patches, print_plain};
use crate::input::InputArgs;
use crate::output::Format;
use crate::render;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    /// For people; its wording and layout may change
    #[default]
    Text,
    Json,
    Yaml,
    /// A shell script of kubectl patch commands
    Kubectl,
    /// A kustomize Component
    Kustomize,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai rightsize                                        the current context, and the Prometheus in it
  saihai rightsize -f dump.json --prometheus http://localhost:9090
  saihai rightsize -n shop -o kustomize > sizes/kustomization.yaml")]
pub struct Rightsize {
    /// How to print the answer
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    input: InputArgs,
}

impl Rightsize {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (mut world, policies) = load(&self.input, false)?;
        let subjects = Subjects::of(&world, &policies, self.input.namespace());
        let (history, _) = self.history.read((&self.store, &self.input.source), &subjects, "")?;
        let sizing = rightsize(&mut world, &subjects, &policies, &history, &self.history.settings());
        drop(world);
        let as_usual = |format| {
            answer((format, &self.input), (&sizing.preamble, &sizing), |page| render::rightsize::write(page, &sizing))
        };
        match self.output {
            Output::Text => as_usual(Format::Text),
            Output::Json => as_usual(Format::Json),
            Output::Yaml => as_usual(Format::Yaml),
            Output::Kubectl => print_plain(&sizing.preamble, patches::for_kubectl(&sizing.patches).as_bytes()),
            Output::Kustomize => {
                print_plain(&sizing.preamble, patches::for_kustomize(&sizing.patches, &subjects)?.as_bytes())
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
