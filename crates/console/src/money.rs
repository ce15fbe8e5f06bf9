//! Cost, sizes and the plan. They need other sources and much time, so they follow the rest of a reading.

use saihai_analysis::{WhatIf, World};
use saihai_economy::cost::{self, GroupBy};
use saihai_economy::history::History;
use saihai_economy::optimize::{self, Peak, Survive};
use saihai_economy::prices::Prices;
use saihai_economy::sizing::{Policies, Settings, Sizing, Subjects, rightsize};
use saihai_economy::trend::Grouping;
use saihai_manifests::WorkloadName;
use serde_json::{Value, json};

use crate::Error;
use crate::lazy::Lazy;
use crate::reading::Reading;
use crate::views::ObjectName;

const DAYS_OF_TREND: i64 = 30;
const RISKS_SHOWN: usize = 200;

#[derive(Default)]
pub struct Money {
    prices: Lazy<Prices>,
    history: Lazy<(History, Settings)>,
    cost: Lazy<Value>,
    trend: Lazy<Value>,
    sizing: Lazy<Sizing>,
    plan: Lazy<Value>,
}

fn new_world(reading: &Reading<'_>) -> Result<World, Error> {
    reading.world(&reading.config, WhatIf::default())
}

fn prices<'a>(reading: &'a Reading<'_>) -> Result<&'a Prices, Error> {
    reading.money.prices.get(|| reading.source.prices().map_err(Error::Source))
}

/// Of all namespaces, since a plan needs the peaks of all.
fn history<'a>(reading: &'a Reading<'_>, world: &World, policies: &Policies) -> Result<&'a (History, Settings), Error> {
    reading.money.history.get(|| reading.source.history(&Subjects::of(world, policies, None)).map_err(Error::Source))
}

fn sized<'a>(reading: &'a Reading<'_>) -> Result<&'a Sizing, Error> {
    reading.money.sizing.get(|| {
        let mut world = reading.world_of_workloads(&reading.config, WhatIf::default())?;
        let policies = Policies::of(&reading.dump);
        let (history, settings) = history(reading, &world, &policies)?;
        let subjects = Subjects::of(&world, &policies, reading.source.namespace());
        Ok(rightsize(&mut world, &subjects, &policies, history, settings))
    })
}

pub fn cost(reading: &Reading<'_>) -> Result<Value, Error> {
    let work_out = || {
        let (mut world, prices) = (new_world(reading)?, prices(reading)?);
        let mut by = |grouping| cost::cost(&mut world, prices, &grouping, reading.source.namespace());
        Ok(json!({"namespace": by(GroupBy::Namespace), "pool": by(GroupBy::Pool)}))
    };
    reading.money.cost.get(work_out).cloned()
}

pub fn trend(reading: &Reading<'_>) -> Result<Value, Error> {
    let work_out = || {
        let (ledger, last) = reading.source.ledger(DAYS_OF_TREND).map_err(Error::Source)?;
        let trend = ledger.trend(last, DAYS_OF_TREND, Grouping::Namespace, reading.source.namespace());
        Ok(json!(trend.ok_or_else(|| Error::Source("the advisor has recorded no cost in the last 30 days".into()))?))
    };
    reading.money.trend.get(work_out).cloned()
}

/// What right-sizing frees, and the containers at risk.
pub fn sizing(reading: &Reading<'_>) -> Result<Value, Error> {
    let sizing = sized(reading)?;
    let at_risk = Vec::from_iter(sizing.containers.iter().filter(|own| !own.risks.is_empty()).take(RISKS_SHOWN));
    let mut freed = std::collections::BTreeMap::<String, f64>::new();
    for own in sizing.containers.iter().filter(|own| own.has_patch) {
        *freed.entry(format!("{}/{}/{}", own.kind, own.namespace, own.name)).or_default() += own.freed_per_month;
    }
    Ok(json!({"freedPerMonth": sizing.freed_per_month, "atRisk": at_risk, "freedByWorkload": freed}))
}

/// Each container of one workload, with the course of its use.
pub fn usage(reading: &Reading<'_>, ObjectName { kind, namespace, name }: &ObjectName) -> Result<Value, Error> {
    let sizing = sized(reading)?;
    let history = reading.money.history.known();
    let workload = WorkloadName { kind: kind.clone(), namespace: namespace.clone(), name: name.clone() };
    let own = sizing.containers.iter().filter(|own| (&own.kind, &own.namespace, &own.name) == (kind, namespace, name));
    let curves = |container| history.and_then(|(history, _)| history.curves(&workload, container));
    let containers = own.map(|advice| json!({"advice": advice, "curves": curves(&advice.container)}));
    Ok(json!({"period": sizing.period, "containers": Value::from_iter(containers)}))
}

/// As `optimize` does by default, or without a history as it does with `--keep-requests`.
pub fn plan(reading: &Reading<'_>) -> Result<Value, Error> {
    let work_out = || {
        let (mut world, policies) = (new_world(reading)?, &Policies::of(&reading.dump));
        // Extenders can't be asked about nodes that do not exist.
        world.extenders = None;
        let history = history(reading, &world, policies).ok();
        let subjects = Subjects::of(&world, policies, reading.source.namespace());
        let settings = &optimize::Settings {
            survive: Survive::Node,
            peak: Peak::Seen,
            pending_percent: 1.0,
            types: Default::default(),
        };
        let question =
            optimize::Question { prices: prices(reading)?, policies, history: history.map(|(own, _)| own), settings };
        let resize = |world: &mut World| {
            history.map(|(history, settings)| rightsize(world, &subjects, policies, history, settings))
        };
        let mut plan = question.answer(&mut world, resize).map_err(|error| Error::Source(error.into()))?;
        let is_right_sized = plan.sizing.take().is_some();
        Ok(json!({"plan": plan, "isRightSized": is_right_sized}))
    };
    reading.money.plan.get(work_out).cloned()
}
