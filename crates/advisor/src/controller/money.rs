//! The alerts about cost and waste, and those that the history of usage gives.

use std::collections::{BTreeMap, BTreeSet};

use saihai_alerts::Alert;
use saihai_analysis::World;
use saihai_economy::history::{DAY, History};
use saihai_economy::optimize::{self, Peak, Survive};
use saihai_economy::prices::{Price, Prices};
use saihai_economy::sizing::{self, ContainerAdvice, RiskKind};
use saihai_economy::trend::{Account, Anomaly, Forecast, Ledger, anomalies};
use saihai_manifests::{Workload, WorkloadName};
use saihai_objects::{Key, Text, Time};

use super::alerting::{Found, Rule};
use super::proof::Model;
use crate::api::Policy;

/// A plan that saves less than this share of the bill is not worth telling of.
const LEAST_SHARE_SAVED: f64 = 0.1;
const PENDING_PERCENT: f64 = 1.0;

pub fn of_usage(advice: &[ContainerAdvice], least_waste: f64, now: Time) -> Found {
    let of_risk = |rule: Rule, kind: RiskKind, fix: &str| {
        let alert = |own: &ContainerAdvice| {
            let risk =
                own.risks.iter().find(|risk| risk.kind == kind && risk.latest.is_none_or(|at| at.0 > now.0 - DAY))?;
            let subject = format!("{} ({})", own.workload(), own.container);
            let alert = rule.alert(&own.namespace, subject, format!("In the history, {}.", risk.message));
            Some(Alert { fix: fix.into(), impact: own.replicas as f64, ..alert })
        };
        (rule, advice.iter().filter_map(alert).collect())
    };
    let mut freed = BTreeMap::<WorkloadName, f64>::new();
    advice.iter().for_each(|own| *freed.entry(own.workload()).or_default() += own.freed_per_month);
    let waste = freed.into_iter().filter(|(_, dollars)| *dollars >= least_waste).map(|(workload, impact)| {
        let summary = format!("It requests ${impact:.0} a month more than it uses.");
        let fix = format!("Give it a SizingPolicy, or run `saihai rightsize -n {}`.", workload.namespace);
        Alert { fix, impact, ..Rule::Waste.about(&workload, summary) }
    });
    Found::from([
        of_risk(Rule::Throttled, RiskKind::Throttled, "Raise its CPU limit, or remove it."),
        of_risk(Rule::NearMemoryLimit, RiskKind::NearMemoryLimit, "Raise its memory limit."),
        (Rule::Waste, waste.collect()),
    ])
}

pub fn cost_anomalies(ledger: &Ledger, today: i64) -> Vec<Alert> {
    let alert = |Anomaly { namespace, cost_a_day, most_before, mover }| {
        let subject =
            if Text::is_empty(&namespace) { "Idle capacity".into() } else { format!("Namespace {namespace}") };
        let mut summary =
            format!("It cost ${cost_a_day:.0} yesterday, and at most ${most_before:.0} a day in the two weeks before.");
        summary.extend(mover.map(|own| format!(" {} rose most, through its {}.", own.name, own.change.main_cause())));
        let fix = "`saihai cost --since 14d` shows it.".into();
        Alert {
            fix,
            impact: 30.0 * (cost_a_day - most_before),
            ..Rule::CostAnomaly.alert(&namespace, subject, summary)
        }
    };
    anomalies(ledger, today).into_iter().map(alert).collect()
}

/// With no selector, a budget covers all of the namespace's pods, and those of workloads that have gone.
pub fn budgets(
    ledger: &Ledger,
    today: i64,
    policies: &[Policy],
    workloads: &[Workload],
) -> (BTreeMap<Key, Forecast>, Vec<Alert>) {
    let (mut forecasts, mut alerts) = (BTreeMap::new(), Vec::new());
    for policy in policies {
        let Some(budget) = policy.spec.monthly_budget.map(f64::from) else { continue };
        let namespace = &policy.meta.namespace;
        let is_selected = |workload: &&Workload| {
            let mut labels = workload.blueprint.pod.meta.labels.clone();
            workload.meta.labels.iter().for_each(|(key, value)| labels.insert(key.clone(), value.clone()));
            policy.selects(&labels)
        };
        let in_namespace = workloads.iter().filter(|workload| workload.meta.namespace == *namespace);
        let selected = BTreeSet::from_iter(in_namespace.filter(is_selected).map(Workload::name));
        let counts = |account: &Account| {
            account.namespace == *namespace
                && (policy.spec.selector.is_empty() || selected.contains(&account.workload()))
        };
        let days = ledger.series(today, |account| counts(account).then_some(())).remove(&());
        let Some(forecast @ Forecast { expected, low, high }) = days.and_then(|days| Forecast::of(&days, today)) else {
            continue;
        };
        forecasts.insert(policy.meta.key(), forecast);
        let summary = format!(
            "The next 30 days are forecast at ${expected:.0} (${low:.0} to ${high:.0}), and the budget is ${budget}."
        );
        let fix = format!("`saihai cost --since 30d -n {namespace} --by workload` shows what moved it.");
        let alert = Rule::OverBudget.alert(namespace, format!("SizingPolicy {}", policy.meta.key()), summary);
        alerts.extend((expected > budget).then_some(Alert { fix, impact: expected - budget, ..alert }));
    }
    (forecasts, alerts)
}

/// What `saihai optimize` would save with its defaults. It uses the model up.
pub fn node_plan(
    Model { mut world, policies, subjects }: Model,
    prices: &Prices,
    (history, sizing): (&History, &sizing::Settings),
    least_waste: f64,
) -> Result<(Price, Option<Alert>), optimize::Error> {
    let settings = optimize::Settings {
        survive: Survive::Node,
        peak: Peak::Seen,
        pending_percent: PENDING_PERCENT,
        types: Default::default(),
    };
    let question = optimize::Question { prices, policies: &policies, history: Some(history), settings: &settings };
    let resize = |world: &mut World| Some(sizing::rightsize(world, &subjects, &policies, history, sizing));
    let plan = question.answer(&mut world, resize)?;
    let (saving, bill) = (plan.saving.per_month, plan.current.price.per_month);
    let summary = format!(
        "Other nodes, with the sizes that are recommended so far, would save ${saving:.0} of ${bill:.0} a month."
    );
    let alert = Rule::CheaperNodes.alert(&Text::default(), "Nodes", summary);
    let alert = Alert { fix: "`saihai optimize` has the plan.".into(), impact: saving, ..alert };
    Ok((plan.saving, (saving >= least_waste.max(LEAST_SHARE_SAVED * bill)).then_some(alert)))
}
