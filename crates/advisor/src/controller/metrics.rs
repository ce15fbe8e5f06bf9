//! The advisor's Prometheus metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use saihai_alerts::{Board, Deliveries};
use saihai_economy::prices::Price;
use saihai_economy::trend::{Account, Figures, Forecast, IDLE, OTHER};
use saihai_objects::Time;

use super::statuses::Tended;

/// The dearest have series of their own, and the rest share one.
const MAX_NAMESPACES: usize = 200;
const MAX_WORKLOADS: usize = 500;
const MAX_POOLS: usize = 50;

type Labels = Vec<(&'static str, String)>;
/// Its help, and its series.
type Gauge = (&'static str, Vec<(Labels, f64)>);

/// Gauges whose series are replaced all at once, so that no scrape sees half of them.
#[derive(Clone, Debug, Default)]
struct Gauges(Arc<Mutex<BTreeMap<String, Gauge>>>);

impl Gauges {
    fn set(&self, name: &str, help: &'static str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let gauge = (help, series.into_iter().collect());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(format!("saihai_advisor_{name}"), gauge);
    }

    fn count(&self, name: &str, help: &'static str, all: impl Iterator<Item = Labels>) {
        let mut counts = BTreeMap::new();
        all.for_each(|labels| *counts.entry(labels).or_default() += 1.0);
        self.set(name, help, counts);
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, (help, series)) in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                match labels.is_empty() {
                    true => metric.encode_gauge(value)?,
                    false => metric.encode_family(labels)?.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Metrics {
    pub errors: Family<[(&'static str, &'static str); 1], Counter>,
    pub stages: Family<[(&'static str, String); 1], Counter>,
    pub deliveries: Deliveries,
    gauges: Gauges,
}

/// At most `most` and one more, which add up to the whole.
fn bounded(
    accounts: &BTreeMap<Account, Figures>,
    most: usize,
    labels_of: fn(&Account) -> Labels,
) -> Vec<(Labels, Figures)> {
    let mut groups = BTreeMap::<Labels, Figures>::new();
    accounts.iter().for_each(|(account, figures)| groups.entry(labels_of(account)).or_default().add(figures, 1.0));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by(|(_, a), (_, b)| b.cost.total_cmp(&a.cost));
    let rest = groups.split_off(most.min(groups.len()));
    if let Some((labels, _)) = rest.first() {
        let mut sum = Figures::default();
        rest.iter().for_each(|(_, figures)| sum.add(figures, 1.0));
        groups.push((labels.iter().map(|(name, _)| (*name, OTHER.into())).collect(), sum));
    }
    groups
}

/// A scrape adds a label `namespace` of its own.
fn namespace_label(account: &Account) -> Labels {
    vec![("workload_namespace", if account.kind == IDLE { IDLE.into() } else { account.namespace.to_string() })]
}

fn workload_labels(account: &Account) -> Labels {
    let name = if account.kind == IDLE { IDLE } else { &account.name };
    [namespace_label(account), vec![("kind", account.kind.to_string()), ("workload", name.into())]].concat()
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "saihai_advisor_errors",
            "Tasks that failed, and will be tried again",
            metrics.errors.clone(),
        );
        registry.register("saihai_advisor_stages", "Stages that changes have entered", metrics.stages.clone());
        registry.register(
            "saihai_advisor_deliveries",
            "Messages to the receivers of alerts",
            metrics.deliveries.clone(),
        );
        registry.register_collector(Box::new(metrics.gauges.clone()));
        metrics
    }

    pub fn show_cost(&self, accounts: &BTreeMap<Account, Figures>, forecast: Option<Forecast>) {
        for (by, groups) in [
            ("namespace", bounded(accounts, MAX_NAMESPACES, namespace_label)),
            ("workload", bounded(accounts, MAX_WORKLOADS, workload_labels)),
            ("pool", bounded(accounts, MAX_POOLS, |account| vec![("pool", account.pool.to_string())])),
        ] {
            let show = |name: &str, help, part: fn(&Figures) -> f64| {
                self.gauges.set(
                    &format!("{by}_{name}"),
                    help,
                    groups.iter().map(|(labels, own)| (labels.clone(), part(own))),
                );
            };
            show("cost_dollars_per_hour", "Its share of the nodes' price", |own| own.cost);
            show("waste_dollars_per_hour", "The part of that which is idle, or requested and not needed", |own| {
                own.waste
            });
            show("containers_at_risk", "Containers that are killed, throttled or short of memory", |own| own.risks);
        }
        let bounds =
            forecast.into_iter().flat_map(|own| [("low", own.low), ("expected", own.expected), ("high", own.high)]);
        let series = bounds.map(|(bound, dollars)| (vec![("bound", bound.into())], dollars));
        self.gauges.set("forecast_dollars", "The cost of the next 30 days, and its 80% interval", series);
    }

    pub fn show_node_plan(&self, saving: Price) {
        self.gauges.set(
            "node_plan_saving_dollars_per_hour",
            "What optimize's plan would save",
            [(vec![], saving.per_hour)],
        );
    }

    pub fn show_survey(&self, time: Time) {
        self.gauges.set("last_survey_timestamp_seconds", "When the last survey ended", [(vec![], time.0 as f64)]);
    }

    pub fn show_workloads(&self, all: &[Tended], in_flight: usize) {
        let states = all.iter().map(|own| vec![("state", format!("{:?}", own.standing.state))]);
        self.gauges.count("workloads", "Workloads that have a policy or have been resized", states);
        self.gauges.set("changes_in_flight", "Changes that count against the cap", [(vec![], in_flight as f64)]);
    }

    pub fn show_alerts(&self, board: &Board) {
        let kinds =
            board.alerts().map(|own| vec![("rule", own.rule.to_string()), ("severity", own.severity.name().into())]);
        self.gauges.count("alerts", "Alerts that hold", kinds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_workloads_gives_a_bounded_number_of_series_that_add_up() {
        let account = |number: u32| Account { name: number.to_string().into(), ..Account::default() };
        let accounts =
            (1..=2000).map(|number| (account(number), Figures { cost: number.into(), ..Figures::default() }));
        let series = bounded(&accounts.collect(), MAX_WORKLOADS, workload_labels);
        assert_eq!((series.len(), &*series[0].0[2].1, &*series[500].0[2].1), (501, "2000", OTHER));
        assert_eq!(series.iter().map(|(_, figures)| figures.cost).sum::<f64>(), 2_001_000.0);
    }
}
