//! `saihai optimize`.

use std::process::ExitCode;

use saihai_analysis::World;
use saihai_economy::optimize::{Peak, Question, Settings, Survive, TypeFilter};
use saihai_economy::prices::architecture;
use saihai_economy::sizing::{Subjects, rightsize};

use super::sources::{HistoryArgs, PriceArgs, StoreArgs};
use super::{answer, load, print_plain};
use crate::input::InputArgs;
use crate::output::{Format, warn};
use crate::progress::Progress;
use crate::render;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    /// For people; its wording and layout may change
    #[default]
    Text,
    Json,
    Yaml,
    /// The requirements of a Karpenter NodePool for each pool
    Nodepools,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Loss {
    None,
    #[default]
    Node,
    Zone,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum HpaPeak {
    /// The most replicas that the history shows, or without one the maximum
    #[default]
    Seen,
    Max,
    Now,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai optimize --catalog prices.csv
  saihai optimize -f dump.json --catalog prices.csv --keep-requests --survive zone
  saihai optimize --catalog prices.csv --types 'm*,c*' -o nodepools")]
pub struct Optimize {
    /// How to print the answer
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    /// Plan for today's requests, without right-sizing them first
    #[arg(long)]
    keep_requests: bool,
    /// The loss after which every pod must still have a place
    #[arg(long, value_enum, default_value_t, value_name = "LOSS")]
    survive: Loss,
    /// How many replicas of an autoscaled workload to leave room for
    #[arg(long, value_enum, default_value_t, value_name = "PEAK")]
    hpa_peak: HpaPeak,
    /// The percentage of a pool's pods that a random order may leave Pending; the largest first must leave none
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = percent)]
    max_pending: f64,
    /// Only types named like these, as in m6*,c6*
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    types: Vec<String>,
    /// No types named like these, such as those that are out of stock
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    exclude_types: Vec<String>,
    /// Also types whose CPUs are shared or run on credits
    #[arg(long)]
    include_burstable: bool,
    /// Also types of this architecture, if all your images are built for it
    #[arg(long, value_name = "ARCH", value_parser = architecture)]
    include_arch: Vec<&'static str>,
    #[command(flatten)]
    prices: PriceArgs,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    input: InputArgs,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|own| (0.0..=10.0).contains(own))
        .ok_or("give a percentage from 0 to 10")
}

impl Optimize {
    fn settings(&self) -> Settings {
        Settings {
            survive: match self.survive {
                Loss::None => Survive::None,
                Loss::Node => Survive::Node,
                Loss::Zone => Survive::Zone,
            },
            peak: match self.hpa_peak {
                HpaPeak::Seen => Peak::Seen,
                HpaPeak::Max => Peak::Max,
                HpaPeak::Now => Peak::Now,
            },
            pending_percent: self.max_pending,
            types: TypeFilter {
                only: self.types.clone(),
                excluded: self.exclude_types.clone(),
                includes_burstable: self.include_burstable,
                architectures: self.include_arch.clone(),
            },
        }
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (mut prices, source) = (self.prices.read()?, &self.input.source);
        let (mut world, policies) = load(&self.input, true)?;
        anyhow::ensure!(
            world.extenders.is_none(),
            "optimize can't ask extenders about nodes that do not exist; leave --call-extenders out"
        );
        let subjects = Subjects::of(&world, &policies, self.input.namespace());
        let wants_peaks = !policies.autoscalers.horizontal.is_empty() && self.history.is_named(&self.store);
        let (history, store) = if !self.keep_requests || wants_peaks {
            // Only one namespace may be resized, but all have their peaks.
            let everyone = Subjects::of(&world, &policies, None);
            let (history, store) = self.history.read((&self.store, source), &everyone, ", or --keep-requests")?;
            (Some(history), store)
        } else {
            (None, self.store.open_if_any(source)?)
        };
        store.iter().try_for_each(|store| store.add_prices_to(&mut prices))?;

        world.progress = Box::new(|_, _| {});
        let progress = Progress::ticking("Placing every pod on each plan");
        let question =
            Question { prices: &prices, policies: &policies, history: history.as_ref(), settings: &self.settings() };
        let resize = |world: &mut World| {
            let history = history.as_ref().filter(|_| !self.keep_requests)?;
            Some(rightsize(world, &subjects, &policies, history, &self.history.settings()))
        };
        let report = question.answer(&mut world, resize)?;
        drop(progress);

        let as_usual = |format| {
            answer((format, &self.input), (&report.preamble, &report), |page| render::optimize::write(page, &report))
        };
        match self.output {
            Output::Text => as_usual(Format::Text),
            Output::Json => as_usual(Format::Json),
            Output::Yaml => as_usual(Format::Yaml),
            Output::Nodepools => {
                let pools = report.node_pools(&policies.autoscalers.node_pools);
                if pools.is_empty() {
                    warn("no node of the plan has a label that names its pool");
                }
                let documents = pools.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
                print_plain(&report.preamble, documents.join("---\n").as_bytes())
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
