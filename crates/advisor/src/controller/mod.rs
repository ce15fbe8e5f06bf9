//! The advisor's loops. They share one thread, and none holds a borrow across an `await`.
//!
//! Each waits only for what it needs itself, so a slow Prometheus, a long survey or a dead receiver delays no rollback.
//!
//! | Loop | Does |
//! |---|---|
//! | [`tending`] | Takes each change a step further, or back |
//! | [`beginning`] | Proves new changes on the model, and begins them |
//! | [`statuses`] | Writes the policies' statuses |
//! | [`survey`] | Works out the recommendations, the risks and the cost |
//! | [`sampling`] | Keeps a history from metrics-server |
//! | [`throttling`] | Asks Prometheus about the workloads that are being shrunk |

mod accounts;
mod alerting;
mod beginning;
mod cache;
mod metrics;
mod money;
mod novelty;
mod pending;
mod proof;
mod recollection;
mod risks;
mod sampling;
mod statuses;
mod survey;
mod tending;
mod throttling;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use saihai_alerts::{Board, Receivers};
use saihai_client::{Client, Query};
use saihai_config::Config;
use saihai_economy::history::Owners;
use saihai_economy::prices::Prices;
use saihai_economy::sizing;
use saihai_economy::trend::Forecast;
use saihai_history::records::RECORDS;
use saihai_history::{Address, Scope, Store};
use saihai_manifests::WorkloadName;
use saihai_objects::{Key, Kind};
use saihai_runtime::{Context, wall_time};
use tokio::sync::watch;

pub use self::alerting::rule_names;
use self::cache::Cache;
use self::metrics::Metrics;
use self::recollection::{Casualties, Journals};
use self::tending::{Candidate, Obstacle};
use crate::api::{POLICIES, Policy, Status};
use crate::cluster::PODS;
use crate::resizing::{Advice, KINDS, Pod, Throttling, Workload};

/// How often each workload is looked at, unless surveys are more frequent still.
const TICK: Duration = Duration::from_secs(2);

pub struct Options {
    /// Without one, the history comes from metrics-server.
    pub prometheus: Option<(Address, Scope)>,
    /// In seconds.
    pub window: i64,
    pub sizing: sizing::Settings,
    pub prices: Prices,
    pub config: Config,
    pub custom_kinds: Vec<Kind>,
    pub receivers: Receivers,
    pub survey_interval: Duration,
    pub sample_interval: Duration,
    pub pending_after: Duration,
    /// In dollars a month.
    pub least_waste: f64,
    pub max_changes: usize,
    pub auto_applies: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Request(#[from] saihai_client::Error),
    #[error(transparent)]
    Prometheus(#[from] saihai_history::Error),
    #[error("the cluster has no {0}; install the definitions with `saihai crds | kubectl apply --server-side -f -`")]
    DefinitionMissing(String),
}

/// What the last survey left for the other loops.
#[derive(Default)]
struct Surveyed {
    advice: BTreeMap<WorkloadName, Advice>,
    /// Why there is no history. `None` before the first survey.
    history: Option<Result<(), String>>,
    /// Why the last sample from metrics-server failed.
    sampling_problem: Option<String>,
    /// For each policy with a budget.
    forecasts: BTreeMap<Key, Forecast>,
    owners: Option<Owners>,
}

pub struct Controller {
    options: Arc<Options>,
    policies: Cache<Policy>,
    /// In the order of [`KINDS`].
    workloads: [Cache<Workload>; 3],
    pods: Cache<Pod>,
    casualties: Rc<RefCell<Casualties>>,
    journals: RefCell<Journals>,
    surveyed: RefCell<Surveyed>,
    throttling: RefCell<BTreeMap<WorkloadName, Throttling>>,
    obstacles: RefCell<BTreeMap<WorkloadName, Obstacle>>,
    /// The workloads that want a change, the most pressing first.
    candidates: RefCell<Vec<Candidate>>,
    statuses: RefCell<BTreeMap<Key, Status>>,
    board: watch::Sender<Board>,
    metrics: Metrics,
}

impl Controller {
    pub fn new(options: Options, registry: &mut Registry) -> Self {
        let casualties = Rc::<RefCell<Casualties>>::default();
        let of_cache = Rc::clone(&casualties);
        Self {
            options: Arc::new(options),
            policies: Cache::new(Policy::read),
            workloads: KINDS.map(|(kind, _)| Cache::new(move |json| Workload::read(kind, json))),
            pods: Cache::new(move |json| Pod::read(json).inspect(|pod| of_cache.borrow_mut().note(pod, wall_time()))),
            casualties,
            journals: RefCell::default(),
            surveyed: RefCell::default(),
            throttling: RefCell::default(),
            obstacles: RefCell::default(),
            candidates: RefCell::default(),
            statuses: RefCell::default(),
            board: watch::Sender::default(),
            metrics: Metrics::register(registry),
        }
    }

    pub async fn run(self, context: Context) -> Result<(), StartError> {
        let client = &context.client;
        for resource in [POLICIES, RECORDS] {
            if !client.serves(&resource).await? {
                return Err(StartError::DefinitionMissing(resource.to_string()));
            }
        }
        let store = match &self.options.prometheus {
            Some((address, scope)) => Some(Store::at(address, scope).await?),
            None => None,
        };
        context.set_ready(true);
        // The lists start only once we lead, so they hold the last leader's writes.
        tokio::select! {
            () = context.leadership() => {}
            () = context.stop_signal() => return Ok(()),
        }
        tracing::info!("Advising");
        let stopped = async {
            match &store {
                Some(_) => context.stop_signal().await,
                None => self.sample_until(client, context.stop_signal()).await,
            }
        };
        tokio::select! {
            () = self.lead(client, store.as_ref()) => {}
            () = stopped => {}
        }
        Ok(())
    }

    async fn lead(&self, client: &Client, store: Option<&Store>) {
        let workloads =
            self.workloads.iter().zip(KINDS).map(|(cache, (_, resource))| cache.follow(client, Query::all(resource)));
        tokio::join!(
            self.policies.follow(client, Query::all(POLICIES)),
            self.pods.follow(client, Query::all(PODS).fields("status.phase!=Succeeded")),
            join_all(workloads),
            self.keep_tending(client),
            self.keep_beginning(client),
            self.keep_writing_statuses(client),
            self.keep_surveying(client, store),
            join_all(store.map(|store| self.keep_checking_throttling(store))),
            join_all(self.options.receivers.iter().map(|receiver| self.keep_alerting(client, receiver))),
        );
    }

    async fn tick(&self) {
        tokio::time::sleep(TICK.min(self.options.survey_interval / 4)).await;
    }

    fn is_synced(&self) -> bool {
        self.policies.is_synced() && self.pods.is_synced() && self.workloads.iter().all(Cache::is_synced)
    }

    fn fail(&self, task: &'static str, error: impl std::fmt::Display) {
        self.metrics.errors.get_or_create(&[("task", task)]).inc();
        tracing::warn!(task, %error, "Failed; will try again");
    }
}
