//! `saihai advisor run`: the controller.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use prometheus_client::registry::Registry;
use saihai_advisor::controller::{Controller, Options, rule_names};
use saihai_alerts::Receivers;
use saihai_economy::sizing::Settings;
use saihai_objects::parse_duration;
use saihai_runtime::{ProcessArgs, parse_bool};

use crate::commands::controller::supervise;
use crate::commands::economy::sources::{PriceArgs, PrometheusArgs, SpanArgs};
use crate::input::ConfigArgs;

const DEFAULT_PORT: u16 = 10262;

#[derive(clap::Args)]
#[command(args_override_self = true)]
#[command(mut_arg("prometheus", |flag| flag.help("Prometheus, Thanos, Mimir or VictoriaMetrics; without it, metrics-server is sampled")))]
pub struct Run {
    /// The cluster; without one, the pod's own
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The file that says who gets which alerts
    #[arg(long, value_name = "FILE")]
    receivers: Option<PathBuf>,
    /// With false, every SizingPolicy only recommends
    #[arg(long, value_name = "BOOL", default_value = "true", value_parser = parse_bool, action = clap::ArgAction::Set)]
    auto_apply: bool,
    /// How many workloads may be in the middle of a change; the last of several is kept for growth after an OOM kill
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    max_changes: u16,
    /// How often the whole cluster is read for recommendations, risks and cost
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = interval)]
    survey_interval: Duration,
    /// How often metrics-server is sampled
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = interval)]
    sample_interval: Duration,
    /// A pod that has been Pending for this long raises an alert
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    pending_after: Duration,
    /// Waste of this many dollars a month raises an alert
    #[arg(long, value_name = "DOLLARS", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    min_waste: u32,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    spans: SpanArgs,
    #[command(flatten)]
    prices: PriceArgs,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    process: ProcessArgs,
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    Some(parse_duration(text)?).filter(|interval| allowed.contains(interval)).ok_or("give from 1s to 1h".into())
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.process.logging.start();
        ensure!(
            self.spans.window >= self.spans.min_history,
            "--window is shorter than --min-history, so nothing could be lowered"
        );
        let config = self.config.for_questions(self.config.load()?);
        ensure!(
            config.extenders.is_empty(),
            "the advisor can't ask extenders, so its proofs would not hold; leave them out of --config"
        );
        let options = Options {
            prometheus: self.prometheus.address().map(|address| (address, self.prometheus.scope())),
            window: self.spans.window,
            sizing: Settings {
                least_history: self.spans.min_history,
                includes_best_effort: false,
                edits_autoscalers: false,
            },
            prices: self.prices.read()?,
            config,
            custom_kinds: self.config.registry().custom_kinds(),
            receivers: self
                .receivers
                .as_deref()
                .map(|path| Receivers::read(path, &rule_names()))
                .transpose()?
                .unwrap_or_default(),
            survey_interval: self.survey_interval,
            sample_interval: self.sample_interval,
            pending_after: self.pending_after,
            least_waste: self.min_waste.into(),
            max_changes: self.max_changes.into(),
            auto_applies: self.auto_apply,
        };
        let mut registry = Registry::default();
        let controller = Controller::new(options, &mut registry);
        let work = async |context| controller.run(context).await;
        supervise(("saihai-advisor", DEFAULT_PORT), self.process, self.kubeconfig.as_deref(), registry, work)
    }
}
