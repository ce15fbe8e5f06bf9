use saihai_testbed::pod;

use super::*;
use crate::testing::{machine, prices, world};

const TODAY: i64 = 20_000;

fn account(name: &str, pool: &str) -> Account {
    Account { namespace: "shop".into(), kind: "Deployment".into(), name: name.into(), pool: pool.into() }
}

/// Each pod is worth a cent an hour for each unit of `size`.
fn figures(pods: f64, size: f64, price: f64) -> Figures {
    let worth = 0.01 * pods * size;
    Figures { pods, worth, cost: worth * price, ..Figures::default() }
}

/// `on` is given the days from 0 to 29, of which the last is today.
fn month(on: impl Fn(i64) -> Vec<(Account, Figures)>) -> Ledger {
    let mut ledger = Ledger::default();
    (0..30).for_each(|day| ledger.days.entry(TODAY - 29 + day).or_default().add(&on(day).into_iter().collect()));
    ledger
}

#[test]
fn the_accounts_add_up_to_the_price_and_a_day_is_their_mean() {
    let node = machine("n1", "m.4", "a").build();
    let half = pod("shop/web").cpu("2").memory("8Gi").on("n1").build();
    let mut day = Day::default();
    day.add(&measure(&mut world(&[node.clone(), half]).0, &prices(), &[]));
    day.add(&measure(&mut world(&[node]).0, &prices(), &[]));
    let means = day.means().map(|(account, own)| (&*account.kind, cents(own.cost), own.pods, cents(own.waste)));
    assert_eq!(Vec::from_iter(means), [(IDLE, 0.15, 0.0, 0.15), ("Pod", 0.05, 0.5, 0.0)]);
}

#[test]
fn a_day_of_countless_workloads_is_bounded_and_loses_no_money() {
    let mut day = Day::default();
    day.add(&(0..6000).map(|number| (account(&number.to_string(), "a"), figures(1.0, 100.0, 1.0))).collect());
    assert_eq!(day.means().count(), 5001);
    assert_eq!(day.means().map(|(_, figures)| figures.cost).sum::<f64>(), 6000.0);
}

#[test]
fn a_change_is_put_down_to_replicas_requests_or_price() {
    let ledger = month(|day| {
        let factor = if day < 15 { 1.0 } else { 2.0 };
        vec![
            (account("scaled", "a"), figures(30.0 * factor, 1.0, 1.0)),
            (account("grown", "a"), figures(20.0, factor, 1.0)),
            (account("moved", if day < 15 { "spot" } else { "a" }), figures(10.0, 1.0, factor)),
            (account("steady", "a"), figures(99.0, 1.0, 1.0)),
        ]
    });
    let trend = ledger.trend(TODAY, 30, Grouping::Namespace, None).unwrap();
    let movers = trend.movers.iter().map(|mover| (&*mover.name, mover.change.per_day, mover.change.main_cause()));
    let expected = [
        ("Deployment shop/scaled", 7.2, "replicas"),
        ("Deployment shop/grown", 4.8, "requests"),
        ("Deployment shop/moved", 2.4, "price"),
    ];
    assert_eq!(Vec::from_iter(movers), expected);
    assert_eq!(trend.total.change, Movement { per_day: 14.4, replicas: 7.2, requests: 4.8, price: 2.4, idle: 0.0 });
}

#[test]
fn a_day_that_was_not_measured_is_a_gap_and_not_zero() {
    let mut ledger = month(|_| vec![(account("web", "a"), figures(100.0, 1.0, 1.0))]);
    ledger.days.remove(&(TODAY - 1));
    let total = ledger.trend(TODAY, 3, Grouping::Pool, None).unwrap().total;
    assert_eq!(total.cost, [Some(24.0), None, Some(24.0)]);
    assert_eq!(total.forecast.unwrap().expected, 720.0);
    assert!(ledger.trend(TODAY + 9, 3, Grouping::Pool, None).is_none());
}

#[test]
fn the_forecast_follows_a_step_and_a_steady_rise_but_not_a_weekend() {
    let a_day = |cost: fn(f64) -> f64| {
        let forecast = forecast(&Vec::from_iter((0..28).map(|day| cost(day.into())))).unwrap();
        assert!(forecast.low <= forecast.expected && forecast.expected <= forecast.high);
        (forecast.expected / 30.0).round()
    };
    assert_eq!(a_day(|day| if day < 18.0 { 100.0 } else { 300.0 }), 300.0);
    assert_eq!(a_day(|day| if day < 25.0 { 0.0 } else { 100.0 }), 100.0);
    assert_eq!(a_day(|day| if day < 24.0 { 100.0 } else { 0.0 }), 0.0);
    // The truth is 142.5, and the last week's mean 124.
    assert_eq!(a_day(|day| 100.0 + day), 139.0);
    // The truth is 86.
    assert_eq!(a_day(|day| if day % 7.0 < 5.0 { 100.0 } else { 50.0 }), 83.0);
    assert_eq!(a_day(|_| 0.0), 0.0);
    assert_eq!(forecast(&[1.0; 6]), None);
}

#[test]
fn a_new_height_is_an_anomaly_and_a_weekly_one_is_not() {
    let found = |pods: fn(i64) -> f64| {
        anomalies(&month(|day| vec![(account("web", "a"), figures(pods(day), 1.0, 1.0))]), TODAY)
    };
    let [anomaly] = &found(|day| if day == 28 { 300.0 } else { 100.0 })[..] else { panic!() };
    assert_eq!((anomaly.cost_a_day, anomaly.most_before), (72.0, 24.0));
    assert_eq!(anomaly.mover.as_ref().unwrap().change.main_cause(), "replicas");
    assert!(found(|day| if day % 7 == 0 { 300.0 } else { 100.0 }).is_empty());
    assert!(found(|day| if day == 28 { 3.0 } else { 1.0 }).is_empty());
}

#[test]
fn neither_today_so_far_nor_a_weekend_is_taken_for_a_change() {
    let pods = |day| if day == 29 { 1200.0 } else { 100.0 };
    let ledger = month(|day| vec![(account("batch", "a"), figures(pods(day), 1.0, 1.0))]);
    assert_eq!(ledger.trend(TODAY, 30, Grouping::Pool, None).unwrap().total.forecast.unwrap().expected, 720.0);
    let ledger = month(|day| vec![(account("web", "a"), figures(if day % 7 < 5 { 100.0 } else { 20.0 }, 1.0, 1.0))]);
    assert!(ledger.trend(TODAY, 10, Grouping::Pool, None).unwrap().movers.is_empty());
}
