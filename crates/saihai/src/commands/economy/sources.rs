//! The flags that say where usage and prices come from.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use saihai_analysis::{abridged, counted};
use saihai_economy::TableError;
use saihai_economy::history::{DAY, HOUR, History, Owners, Period, UsageFile};
use saihai_economy::prices::{Catalog, Prices};
use saihai_economy::sizing::{Settings, Subjects};
use saihai_history::records::{RecordError, Records};
use saihai_history::{Address, Scope, Selector, Store};
use saihai_objects::Time;
use saihai_runtime::wall_time;
use tokio::runtime::Runtime;

use crate::input::{SourceArgs, runtime};
use crate::output::warn;
use crate::progress::Progress;

const LONGEST_WINDOW: i64 = 90 * DAY;
/// So far ahead, a time can't be put down to a clock that is a little off.
const CLOCK_SKEW: i64 = HOUR;

#[derive(clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub struct PrometheusArgs {
    /// Prometheus, Thanos, Mimir or VictoriaMetrics; without it, one is looked for in a cluster that is read
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// A bearer token for that URL
    #[arg(long, value_name = "TOKEN", env = "SAIHAI_PROMETHEUS_TOKEN", hide_env_values = true)]
    prometheus_token: Option<String>,
    /// A file with that token, which is read anew as it changes
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    prometheus_token_file: Option<PathBuf>,
    /// The user for basic authentication, which may also be in the URL
    #[arg(long, value_name = "NAME", requires = "prometheus", requires = "prometheus_password")]
    prometheus_user: Option<String>,
    /// That user's password
    #[arg(long, value_name = "PASSWORD", env = "SAIHAI_PROMETHEUS_PASSWORD", hide_env_values = true)]
    prometheus_password: Option<String>,
    /// The certificate authority to trust, in place of the system's
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    prometheus_ca: Option<PathBuf>,
    /// Sent as X-Scope-OrgID and THANOS-TENANT
    #[arg(long, value_name = "NAME")]
    prometheus_tenant: Option<String>,
    /// Matchers for every query, as in cluster="prod"
    #[arg(long, value_name = "MATCHERS")]
    prometheus_selector: Option<Selector>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub struct StoreArgs {
    #[command(flatten)]
    server: PrometheusArgs,
    /// When the period ends, as in 2026-01-31T12:00:00Z [default: now, or a file's last sample]
    #[arg(long, value_name = "TIME")]
    at: Option<Time>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
pub struct HistoryArgs {
    /// A CSV of time, namespace, pod, container, cpu and memory, in place of Prometheus
    #[arg(long, value_name = "FILE")]
    usage: Option<PathBuf>,
    /// Use the summaries that `saihai advisor run` keeps, even if the cluster has a Prometheus
    #[arg(long, conflicts_with_all = ["usage", "prometheus"])]
    from_advisor: bool,
    #[command(flatten)]
    spans: SpanArgs,
    /// Give requests to pods that have none, and so take them out of the QoS class BestEffort
    #[arg(long)]
    include_best_effort: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
pub struct SpanArgs {
    /// How far to look back
    #[arg(long, value_name = "SPAN", default_value = "7d", value_parser = span)]
    pub window: i64,
    /// With less history than this, nothing is lowered
    #[arg(long, value_name = "SPAN", default_value = "3d", value_parser = span)]
    pub min_history: i64,
}

/// In seconds.
pub fn span(text: &str) -> Result<i64, &'static str> {
    let in_unit = |(letter, seconds): (char, i64)| text.strip_suffix(letter)?.parse::<i64>().ok()?.checked_mul(seconds);
    let seconds = [('h', HOUR), ('d', DAY), ('w', 7 * DAY)].into_iter().find_map(in_unit);
    seconds
        .filter(|seconds| (HOUR..=LONGEST_WINDOW).contains(seconds))
        .ok_or("give whole hours, days or weeks from 1h to 90d")
}

fn read_table<T>(path: &Path, read: impl FnOnce(File) -> Result<T, TableError>) -> anyhow::Result<T> {
    let _progress = Progress::ticking(&format!("Reading {}", path.display()));
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    read(file).with_context(|| path.display().to_string())
}

/// A store, and the runtime that its connections belong to.
pub struct OpenStore {
    store: Store,
    runtime: Runtime,
    at: Time,
}

impl PrometheusArgs {
    pub fn scope(&self) -> Scope {
        Scope { tenant: self.prometheus_tenant.clone(), selector: self.prometheus_selector.clone().unwrap_or_default() }
    }

    pub fn address(&self) -> Option<Address> {
        Some(Address {
            url: self.prometheus.clone()?,
            token: self.prometheus_token.clone().filter(|_| self.prometheus_token_file.is_none()),
            token_file: self.prometheus_token_file.clone(),
            user: self.prometheus_user.clone(),
            password: self.prometheus_password.clone(),
            authority: self.prometheus_ca.clone(),
        })
    }
}

impl StoreArgs {
    fn is_named(&self) -> bool {
        self.server.prometheus.is_some()
    }

    /// When the period ends.
    pub fn end(&self) -> anyhow::Result<Time> {
        let at = self.at.unwrap_or_else(wall_time);
        ensure!(at.0 <= wall_time().0 + CLOCK_SKEW, "--at {at} is in the future");
        Ok(at)
    }

    /// `None` if none is named, and no cluster is read in which to look for one.
    fn open(&self, source: &SourceArgs, window: i64) -> anyhow::Result<Option<OpenStore>> {
        let (at, scope) = (self.at.unwrap_or_else(wall_time), self.server.scope());
        let (store, runtime) = match self.server.address() {
            Some(address) => {
                let runtime = runtime()?;
                (runtime.block_on(Store::at(&address, &scope))?, runtime)
            }
            None if source.reads_cluster() => {
                let (connection, _progress) = (source.connect()?, Progress::ticking("Looking for Prometheus"));
                let found = Store::discover(&connection.client, &scope, Period::ending(at, window));
                (connection.runtime.block_on(found)?, connection.runtime)
            }
            None => return Ok(None),
        };
        Ok(Some(OpenStore { store, runtime, at: self.end()? }))
    }

    /// For an answer that can do without. Only a store that the user has named must work.
    pub fn open_if_any(&self, source: &SourceArgs) -> anyhow::Result<Option<OpenStore>> {
        match self.open(source, DAY) {
            Err(error) if !self.is_named() => {
                if !matches!(error.downcast_ref(), Some(saihai_history::Error::NotFound)) {
                    warn(format!("{error:#}"));
                }
                Ok(None)
            }
            outcome => outcome,
        }
    }
}

impl HistoryArgs {
    pub fn settings(&self) -> Settings {
        Settings {
            least_history: self.spans.min_history,
            includes_best_effort: self.include_best_effort,
            ..Settings::default()
        }
    }

    pub fn is_named(&self, store: &StoreArgs) -> bool {
        self.usage.is_some() || self.from_advisor || store.is_named()
    }

    /// `None` if the advisor has kept none.
    fn read_summaries(
        &self,
        store: &StoreArgs,
        source: &SourceArgs,
        subjects: &Subjects,
    ) -> anyhow::Result<Option<History>> {
        let mut history = History::new(Period::ending(store.end()?, self.spans.window), Owners::of(subjects));
        let connection = source.connect()?;
        match connection.runtime.block_on(Records(&connection.client).read_usage(&mut history)) {
            Err(RecordError::Request(error)) if error.is_not_found() => {}
            outcome => outcome?.iter().for_each(warn),
        }
        if history.is_empty() {
            return Ok(None);
        }
        warn("the history is the advisor's, from metrics-server, so any CPU throttling goes unseen");
        Ok(Some(history))
    }

    /// Also gives the store, if there is one, since it may have prices too. `other_way` ends the hint in an error.
    pub fn read(
        &self,
        (store, source): (&StoreArgs, &SourceArgs),
        subjects: &Subjects,
        other_way: &str,
    ) -> anyhow::Result<(History, Option<OpenStore>)> {
        ensure!(!subjects.is_empty(), "the input has no workloads or pods to size");
        if self.spans.window < self.spans.min_history {
            warn("--window is shorter than --min-history, so nothing will be lowered");
        }
        let (history, open) = match &self.usage {
            Some(path) => {
                let file = read_table(path, UsageFile::read)?;
                let last = file.end().with_context(|| format!("{} has no CPU or memory in any row", path.display()))?;
                let period = Period::ending(store.at.unwrap_or(last), self.spans.window);
                ensure!(
                    last > period.start,
                    "{} ends at {last}, before the period starts at {}",
                    path.display(),
                    period.start
                );
                let mut history = History::new(period, Owners::of(subjects));
                file.record_in(&mut history);
                (history, if store.is_named() { store.open(source, self.spans.window)? } else { None })
            }
            None if self.from_advisor => {
                let history = self.read_summaries(store, source, subjects)?;
                (
                    history.context(
                        "the advisor has kept no usage for the period; it does so only without --prometheus",
                    )?,
                    None,
                )
            }
            None => {
                let hint = format!("give --prometheus URL or --usage FILE{other_way}");
                let open = match store.open(source, self.spans.window) {
                    Ok(Some(open)) => open,
                    Ok(None) => bail!("sizes come from a history of usage; {hint}"),
                    Err(error) if !store.is_named() => {
                        let summaries = self.read_summaries(store, source, subjects).ok().flatten();
                        let history = summaries.with_context(|| format!("{error:#}; {hint}"))?;
                        return Ok((history, None));
                    }
                    Err(error) => return Err(error),
                };
                let mut history = History::new(Period::ending(open.at, self.spans.window), Owners::of(subjects));
                let progress = Progress::ticking("Asking Prometheus");
                progress.count_to(0, "Reading hours of history");
                let unseen = open.runtime.block_on(open.store.read_usage(&mut history, &progress.for_question()))?;
                unseen.iter().for_each(warn);
                (history, Some(open))
            }
        };
        let strays = history.strays();
        if history.is_empty() {
            let Period { start, end } = history.period;
            ensure!(!strays.is_empty(), "the history has no sample of a container from {start} to {end}");
            bail!("none of the history's pods, such as {}, is of a workload in the input", abridged(&strays, 3));
        }
        if !strays.is_empty() && source.namespace.is_none() {
            let (count, some) = (counted(strays.len(), "pod"), abridged(&strays, 3));
            warn(format!("the history has {count} of no workload in the input: {some}"));
        }
        Ok((history, open))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Prices")]
pub struct PriceArgs {
    /// A CSV of machine types and their prices; without it, OpenCost's or Karpenter's metrics, or else an estimate
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
}

impl PriceArgs {
    pub fn read(&self) -> anyhow::Result<Prices> {
        let catalog = self.catalog.as_deref().map(|path| read_table(path, Catalog::read)).transpose()?;
        Ok(Prices { catalog: catalog.unwrap_or_default(), ..Prices::default() })
    }
}

/// For a question that is answered without prices too.
#[derive(clap::Args)]
pub struct OptionalPrices {
    /// A CSV of machine types and their prices
    #[arg(long, value_name = "FILE", help_heading = "Prices")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
}

impl OptionalPrices {
    /// Only a Prometheus that is named is asked for OpenCost's or Karpenter's.
    pub fn read(&self, source: &SourceArgs) -> anyhow::Result<Option<Prices>> {
        let mut prices = PriceArgs { catalog: self.catalog.clone() }.read()?;
        if self.store.is_named() {
            self.store.open_if_any(source)?.iter().try_for_each(|store| store.add_prices_to(&mut prices))?;
        }
        Ok(Some(prices).filter(|prices| !prices.is_empty()))
    }
}

impl OpenStore {
    pub fn add_prices_to(&self, prices: &mut Prices) -> anyhow::Result<()> {
        Ok(self.runtime.block_on(self.store.read_prices(self.at, prices))?)
    }
}
