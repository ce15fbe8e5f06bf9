//! Costs that are well above anything in the weeks before.

use saihai_objects::Text;

use super::{Account, Figures, Grouping, IDLE, LEAST_DAYS, Ledger, Mover, movers};

const DAYS_BEFORE: i64 = 14;
/// Times the dearest of those days, so that what happens every week is no anomaly.
const RISE: f64 = 1.3;
const LEAST_DOLLARS_A_DAY: f64 = 10.0;

#[derive(Debug)]
pub struct Anomaly {
    /// Empty for the idle part of the nodes.
    pub namespace: Text,
    pub cost_a_day: f64,
    pub most_before: f64,
    /// The workload that rose most since the day before.
    pub mover: Option<Mover>,
}

/// Those of the last whole day. The hours of today so far could be just its busy ones.
pub fn anomalies(ledger: &Ledger, today: i64) -> Vec<Anomaly> {
    let day = today - 1;
    let judge = |(namespace, days): (Text, std::collections::BTreeMap<i64, Figures>)| {
        let cost_a_day = days.get(&day)?.cost_a_day();
        let before = Vec::from_iter(days.range(day - DAYS_BEFORE..day).map(|(_, figures)| figures.cost_a_day()));
        let most_before = before.iter().copied().fold(0.0, f64::max);
        let stands_out = cost_a_day > RISE * most_before && cost_a_day > most_before + LEAST_DOLLARS_A_DAY;
        (before.len() >= LEAST_DAYS && stands_out).then(|| {
            let mover = biggest_riser(ledger, day, &namespace);
            Anomaly { namespace, cost_a_day, most_before, mover }
        })
    };
    ledger.series(day, |account| Some(account.namespace.clone())).into_iter().filter_map(judge).collect()
}

fn biggest_riser(ledger: &Ledger, day: i64, namespace: &Text) -> Option<Mover> {
    let mut last_two = Vec::from_iter(ledger.days.range(..=day).rev().take(2).map(|(_, day)| day));
    last_two.reverse();
    let is_its = |account: &Account| account.namespace == *namespace && account.kind != IDLE;
    let movements =
        movers::Ends::of(&last_two).movements(|account| is_its(account).then(|| Grouping::Workload.name_of(account)));
    let (name, change) = movements.into_iter().max_by(|(_, a), (_, b)| a.per_day.total_cmp(&b.per_day))?;
    Some(Mover { name, change })
}
