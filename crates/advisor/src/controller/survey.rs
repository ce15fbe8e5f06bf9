//! Reads the whole cluster now and then, and asks of it all that takes the model or the history.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use saihai_client::Client;
use saihai_economy::history::{History, Owners, Period};
use saihai_economy::prices::Prices;
use saihai_economy::sizing::{ContainerAdvice, Subjects, advise};
use saihai_economy::trend::Ledger;
use saihai_history::Store;
use saihai_history::records::{RecordError, Records};
use saihai_manifests::{Dump, Loader, Warning, WorkloadName};
use saihai_objects::Time;
use saihai_runtime::{off_thread, wall_time};
use tokio::time::sleep;

use super::alerting::Rule;
use super::novelty::RiskWatcher;
use super::pending::Waits;
use super::proof::Model;
use super::{Controller, money, risks};
use crate::resizing::Advice;

/// A week of usage is much to read, and changes little from one survey to the next.
const SURVEYS_FOR_EACH_HISTORY: u32 = 6;
const SURVEYS_FOR_EACH_NODE_PLAN: u32 = 144;

#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    #[error("cannot list the cluster: {0}")]
    Listing(#[from] saihai_client::Error),
    #[error("cannot read the cluster: {0}")]
    Objects(#[from] saihai_manifests::Problems),
    #[error("the risks can't be judged, since {0}")]
    Forbidden(String),
    #[error(transparent)]
    Question(#[from] saihai_analysis::Error),
    #[error(transparent)]
    Records(#[from] RecordError),
    #[error(transparent)]
    Prometheus(#[from] saihai_history::Error),
}

struct ReadHistory {
    history: Arc<History>,
    sees_throttling: bool,
    at: Instant,
}

/// What one survey leaves for the next.
#[derive(Default)]
struct Memory {
    history: Option<ReadHistory>,
    prices: Option<Arc<Prices>>,
    /// The latest that there was, so that an outage of Prometheus does not show as the end of all waste.
    advice: Arc<Vec<ContainerAdvice>>,
    ledger: Option<Ledger>,
    planned_nodes: Option<Instant>,
}

impl Controller {
    pub(super) async fn read_cluster(&self, client: &Client) -> Result<Dump, SurveyError> {
        let custom_kinds = self.options.custom_kinds.clone();
        let mut loader =
            Loader::new(saihai_manifests::Options { reads_kinds_for_sizing: true, custom_kinds, ..Default::default() });
        saihai_lister::read_cluster(client, &mut loader).await?;
        Ok(off_thread(move || loader.finish()).await?)
    }

    /// The risks need no Prometheus, so they have a loop of their own. Both work on the latest reading of the cluster.
    pub(super) async fn keep_surveying(&self, client: &Client, store: Option<&Store>) {
        let (dumps, mut latest) = tokio::sync::watch::channel(Arc::new(Dump::default()));
        let (of_risks_ended, of_sizes_ended) = (Cell::new(Time(0)), Cell::new(Time(0)));
        let note_end = |ended: &Cell<Time>| {
            ended.set(wall_time());
            self.metrics.show_survey(of_risks_ended.get().min(of_sizes_ended.get()));
        };
        let of_risks = async {
            let (mut watcher, mut waits) = (RiskWatcher::default(), Waits::default());
            loop {
                let outcome = async {
                    let dump = Arc::new(self.read_cluster(client).await?);
                    dumps.send_replace(Arc::clone(&dump));
                    self.survey_risks(client, dump, &mut watcher, &mut waits)
                        .await
                        .inspect(|()| note_end(&of_risks_ended))
                };
                let failed = outcome.await.inspect_err(|error| self.fail("survey", error)).is_err();
                sleep(self.options.survey_interval / if failed { 5 } else { 1 }).await;
            }
        };
        let of_sizes = async {
            let mut memory = Memory::default();
            while latest.changed().await.is_ok() {
                while !self.is_synced() {
                    self.tick().await;
                }
                let dump = Arc::clone(&latest.borrow_and_update());
                match self.survey_sizes_and_cost(client, store, dump, &mut memory).await {
                    Ok(()) => note_end(&of_sizes_ended),
                    Err(error) => self.fail("survey", error),
                }
            }
        };
        tokio::join!(of_risks, of_sizes);
    }

    async fn survey_sizes_and_cost(
        &self,
        client: &Client,
        store: Option<&Store>,
        dump: Arc<Dump>,
        memory: &mut Memory,
    ) -> Result<(), SurveyError> {
        let options = Arc::clone(&self.options);
        let mut model = off_thread(move || Model::new(Dump::clone(&dump), &options.config)).await?;
        self.give_present_sizes(&mut model.subjects);
        self.surveyed.borrow_mut().owners = Some(Owners::of(&model.subjects));
        let has_history = self.refresh_history(client, store, &model.subjects, &mut memory.history).await;
        let has_history =
            has_history.inspect_err(|error| self.fail("history", error)).map_err(|error| error.to_string());

        let (options, history) =
            (Arc::clone(&self.options), memory.history.as_ref().map(|read| Arc::clone(&read.history)));
        let (model, advice) = off_thread(move || {
            let of = |history: &History| {
                Vec::from_iter(
                    model.subjects.iter().flat_map(|own| advise(own, history, &model.policies, &options.sizing)),
                )
            };
            let advice = history.as_deref().map(of);
            (model, advice)
        })
        .await;
        self.publish_advice(
            advice.as_deref(),
            memory.history.as_ref().is_some_and(|read| read.sees_throttling),
            has_history,
        );

        advice.into_iter().for_each(|advice| memory.advice = Arc::new(advice));
        let prices = self.refresh_prices(store, &mut memory.prices).await?;
        let model = self
            .keep_accounts(client, (model, Arc::clone(&memory.advice)), Arc::clone(&prices), &mut memory.ledger)
            .await?;
        let is_due = |at: Instant| at.elapsed() >= self.options.survey_interval * SURVEYS_FOR_EACH_NODE_PLAN;
        if let Some(read) = memory.history.as_ref().filter(|_| memory.planned_nodes.is_none_or(is_due)) {
            memory.planned_nodes = Some(Instant::now());
            let (options, history) = (Arc::clone(&self.options), Arc::clone(&read.history));
            match off_thread(move || money::node_plan(model, &prices, (&history, &options.sizing), options.least_waste))
                .await
            {
                Ok((saving, alert)) => {
                    self.metrics.show_node_plan(saving);
                    self.report([(Rule::CheaperNodes, Vec::from_iter(alert))].into());
                }
                Err(error) => tracing::info!(%error, "There is no plan for the nodes"),
            }
        }
        Ok(())
    }

    /// A workload that was resized in place has another size than its template says.
    fn give_present_sizes(&self, subjects: &mut Subjects) {
        let workloads = BTreeMap::from_iter(self.all_workloads().map(|workload| (workload.name.clone(), workload)));
        for subject in subjects.iter_mut() {
            let Some((workload, journal)) = workloads.get(&subject.name).and_then(|own| Some((own, own.journal()?)))
            else {
                continue;
            };
            subject.raised = journal.raised.iter().map(|(resource, time)| (resource.name().into(), *time)).collect();
            if let Some(resized) = journal.resized.as_ref().filter(|resized| resized.template == workload.template) {
                resized.size.apply_to(&mut subject.spec);
            }
        }
    }

    /// After a failure there is none, so that nothing is lowered on the strength of an old one.
    async fn refresh_history(
        &self,
        client: &Client,
        store: Option<&Store>,
        subjects: &Subjects,
        read: &mut Option<ReadHistory>,
    ) -> Result<(), SurveyError> {
        if read.as_ref().is_some_and(|read| read.at.elapsed() < self.options.survey_interval * SURVEYS_FOR_EACH_HISTORY)
        {
            return Ok(());
        }
        *read = None;
        let mut history = History::new(Period::ending(wall_time(), self.options.window), Owners::of(subjects));
        let (warnings, sees_throttling) = match store {
            Some(store) => {
                (store.read_usage(&mut history, &|_, _| {}).await?, store.records_throttling(history.period).await?)
            }
            None => (Records(client).read_usage(&mut history).await?, false),
        };
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        *read = Some(ReadHistory { history: Arc::new(history), sees_throttling, at: Instant::now() });
        Ok(())
    }

    fn publish_advice(
        &self,
        advice: Option<&[ContainerAdvice]>,
        sees_throttling: bool,
        has_history: Result<(), String>,
    ) {
        let mut of_workloads = BTreeMap::<WorkloadName, Vec<&ContainerAdvice>>::new();
        advice.into_iter().flatten().for_each(|own| of_workloads.entry(own.workload()).or_default().push(own));
        let mut surveyed = self.surveyed.borrow_mut();
        surveyed.advice =
            of_workloads.into_iter().map(|(name, own)| (name, Advice::of(own, sees_throttling))).collect();
        surveyed.history = Some(surveyed.sampling_problem.clone().map_or(has_history, Err));
        advice
            .into_iter()
            .for_each(|advice| self.report(money::of_usage(advice, self.options.least_waste, wall_time())));
    }

    async fn survey_risks(
        &self,
        client: &Client,
        dump: Arc<Dump>,
        watcher: &mut RiskWatcher,
        waits: &mut Waits,
    ) -> Result<(), SurveyError> {
        // With no budgets in sight, say, their alerts would seem to have ended.
        if let Some(warning) = dump.warnings.iter().find(|warning| matches!(warning, Warning::Forbidden { .. })) {
            return Err(SurveyError::Forbidden(warning.to_string()));
        }
        let (options, has_waited) = (Arc::clone(&self.options), waits.long_ones(&dump, wall_time(), self.long_ago()));
        let ask = move || risks::Questions { dump: &dump, config: &options.config, has_waited: &has_waited }.ask();
        let mut found = off_thread(ask).await?;
        self.report(found.remove_entry(&Rule::PodPending).into_iter().collect());
        watcher.drop_old_findings(client, &mut found).await?;
        let confirmed = watcher.confirm(found, &self.board.borrow());
        self.report(confirmed);
        Ok(())
    }
}
