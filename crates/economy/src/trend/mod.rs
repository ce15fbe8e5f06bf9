//! Cost, waste and risk from day to day: what moved them, and where they are heading.

mod anomaly;
mod forecast;
mod ledger;
mod movers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use saihai_objects::Time;
use serde::Serialize;

pub use self::anomaly::{Anomaly, anomalies};
pub use self::forecast::{FORECAST_DAYS, Forecast, LEAST_DAYS, forecast};
pub use self::ledger::{Account, Day, Figures, IDLE, Ledger, OTHER, measure};
pub use self::movers::Movement;
use crate::history::DAY;
use crate::prices::cents;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    Namespace,
    Workload,
    Pool,
}

impl Grouping {
    pub fn name_of(self, account: &Account) -> String {
        match self {
            Self::Pool => account.pool.to_string(),
            _ if account.kind == IDLE => IDLE.into(),
            Self::Namespace => account.namespace.to_string(),
            Self::Workload if account.kind == OTHER => format!("{OTHER} {}", account.namespace),
            Self::Workload => account.workload().to_string(),
        }
    }
}

/// Each list has one value for each of [`Trend::days`], and `None` for a day that was not measured.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub name: String,
    /// In dollars a day.
    pub cost: Vec<Option<f64>>,
    /// What is idle, and the worth of the requests that could be freed.
    pub waste: Vec<Option<f64>>,
    /// How many containers were at risk.
    pub risks: Vec<Option<f64>>,
    pub change: Movement,
    /// `None` with too few days.
    pub forecast: Option<Forecast>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trend {
    /// Their starts, in UTC.
    pub days: Vec<Time>,
    /// `change` compares the mean of so many measured days at the end with that of as many at the start.
    pub days_compared: usize,
    pub total: Line,
    /// The dearest first.
    pub lines: Vec<Line>,
    /// The workloads whose cost moved most, the most first.
    pub movers: Vec<Mover>,
}

#[derive(Debug, Serialize)]
pub struct Mover {
    pub name: String,
    #[serde(flatten)]
    pub change: Movement,
}

const MAX_MOVERS: usize = 10;

impl Ledger {
    /// For the `count` days that end with `last`. `None` if none of them was measured.
    pub fn trend(&self, last: i64, count: i64, by: Grouping, namespace: Option<&str>) -> Option<Trend> {
        let is_wanted = |account: &Account| namespace.is_none_or(|name| account.namespace == name);
        let measured = Vec::from_iter(self.days.range(last - count + 1..=last));
        let shown = *measured.first()?.0..=last;
        let ends = movers::Ends::of(&Vec::from_iter(measured.iter().map(|(_, day)| *day)));

        let lines_by = |name_of: &dyn Fn(&Account) -> String| {
            let group_of = |account: &Account| is_wanted(account).then(|| name_of(account));
            let mut changes = ends.movements(group_of);
            let line = |(name, days): (String, BTreeMap<i64, Figures>)| {
                let daily = |part: fn(&Figures) -> f64| {
                    Vec::from_iter(shown.clone().map(|day| days.get(&day).map(|figures| cents(part(figures)))))
                };
                Line {
                    cost: daily(Figures::cost_a_day),
                    waste: daily(|figures| 24.0 * figures.waste),
                    risks: daily(|figures| figures.risks),
                    change: changes.remove(&name).unwrap_or_default(),
                    forecast: Forecast::of(&days, last),
                    name,
                }
            };
            Vec::from_iter(self.series(last, group_of).into_iter().map(line))
        };
        let total = lines_by(&|_| "(total)".into()).pop()?;
        let mut lines = lines_by(&|account| by.name_of(account));
        let spent = |line: &Line| line.cost.iter().flatten().sum::<f64>();
        lines.retain(|line| spent(line) > 0.0);
        lines.sort_by(|a, b| spent(b).total_cmp(&spent(a)));

        let of_workloads = ends.movements(|account| is_wanted(account).then(|| Grouping::Workload.name_of(account)));
        let mut movers = Vec::from_iter(of_workloads.into_iter().map(|(name, change)| Mover { name, change }));
        movers.retain(|mover| mover.change.per_day != 0.0);
        movers.sort_by(|a, b| b.change.per_day.abs().total_cmp(&a.change.per_day.abs()));
        movers.truncate(MAX_MOVERS);
        let days = shown.map(|day| Time(day * DAY)).collect();
        Some(Trend { days, days_compared: ends.days_each, total, lines, movers })
    }
}
