//! Prices the cluster at each survey, and keeps the ledger.

use std::sync::Arc;

use saihai_client::Client;
use saihai_economy::history::DAY;
use saihai_economy::prices::Prices;
use saihai_economy::sizing::ContainerAdvice;
use saihai_economy::trend::{self, Ledger};
use saihai_history::Store;
use saihai_history::records::{Record, Records, Topic};
use saihai_runtime::{off_thread, wall_time};

use super::alerting::Rule;
use super::proof::Model;
use super::survey::SurveyError;
use super::{Controller, money};
use crate::api::Policy;

const DAYS_OF_COST_KEPT: i64 = 92;
/// The forecast looks no further back.
const DAYS_OF_COST_READ: i64 = 28;

impl Controller {
    /// Estimates in place of the store's prices would show as a change of price, so the last ones stand in.
    pub(super) async fn refresh_prices(
        &self,
        store: Option<&Store>,
        last: &mut Option<Arc<Prices>>,
    ) -> Result<Arc<Prices>, SurveyError> {
        let mut prices = self.options.prices.clone();
        if let Some(store) = store
            && let Err(error) = store.read_prices(wall_time(), &mut prices).await
        {
            let of_catalog = (prices.catalog.types().count() > 0).then(|| Arc::new(prices));
            return last.clone().or(of_catalog).ok_or(error.into());
        }
        Ok(Arc::clone(last.insert(Arc::new(prices))))
    }

    /// Adds the cluster's cost to today's, and judges the trend.
    pub(super) async fn keep_accounts(
        &self,
        client: &Client,
        (mut model, advice): (Model, Arc<Vec<ContainerAdvice>>),
        prices: Arc<Prices>,
        kept: &mut Option<Ledger>,
    ) -> Result<Model, SurveyError> {
        let (records, today) = (Records(client), wall_time().0.div_euclid(DAY));
        let mut ledger = match kept.take().filter(|ledger| ledger.days.contains_key(&today)) {
            Some(ledger) => ledger,
            None => {
                let (ledger, warnings) = records.read_ledger(today - DAYS_OF_COST_READ).await?;
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                records.delete_before(Topic::Cost, today - DAYS_OF_COST_KEPT).await?;
                ledger
            }
        };
        let policies = Vec::from_iter(self.policies.all().iter().map(|policy| Policy::clone(policy)));
        let (model, ledger, accounts, (forecasts, over_budget), anomalies, total) = off_thread(move || {
            let accounts = trend::measure(&mut model.world, &prices, &advice);
            ledger.days.entry(today).or_default().add(&accounts);
            let of_budgets = money::budgets(&ledger, today, &policies, &model.world.workloads);
            let anomalies = money::cost_anomalies(&ledger, today);
            let total = ledger.series(today, |_| Some(())).get(&()).and_then(|days| trend::Forecast::of(days, today));
            (model, ledger, accounts, of_budgets, anomalies, total)
        })
        .await;
        self.metrics.show_cost(&accounts, total);
        self.surveyed.borrow_mut().forecasts = forecasts;
        self.report([(Rule::OverBudget, over_budget), (Rule::CostAnomaly, anomalies)].into());
        let content = kept.insert(ledger).days.get(&today);
        records.write(Topic::Cost, Record { day: Some(today), part: Default::default(), content }).await?;
        Ok(model)
    }
}
