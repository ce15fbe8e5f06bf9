//! What the next days will cost in all.
//!
//! The constants were fitted on a public trace of a quarter of a year: see `cargo xtask bench forecast`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Figures;
use crate::prices::cents;

pub const FORECAST_DAYS: i64 = 30;
/// With fewer, a weekend can't be told from a change.
pub const LEAST_DAYS: usize = 7;
const DAYS_LOOKED_AT: i64 = 28;

const WEIGHT_OF_LAST_DAY: f64 = 0.2;
const MOST_WEIGHT_OF_ALL_DAYS: f64 = 0.6;
/// How much a shift of level counts against the older days, beside the last week's own noise.
const WEIGHT_OF_SHIFT: f64 = 0.1;
/// A line must explain this share of the variance to be extended. For a single step it explains 0.75 at most.
const STEADY_TREND: f64 = 0.9;
/// A cost has settled at a new level if so many days are this near to each other, and this far from a week before.
const DAYS_TO_SETTLE: usize = 3;
const SETTLED_WITHIN: f64 = 0.03;
const LEAST_STEP: f64 = 0.1;
const TREND_DAMPING: f64 = 0.75;
const DEVIATIONS_IN_INTERVAL: f64 = 1.4;
/// Even a cost that has never moved may do so.
const LEAST_SPREAD: f64 = 0.04;

/// In dollars for the next 30 days. The true figure is between `low` and `high` four times in five.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Forecast {
    pub expected: f64,
    pub low: f64,
    pub high: f64,
}

impl Forecast {
    /// `None` with too few measured days in the four weeks before. Today's hours so far could be just its busy ones.
    pub fn of(days: &BTreeMap<i64, Figures>, today: i64) -> Option<Self> {
        let recent = days.range(today - DAYS_LOOKED_AT..today).map(|(_, figures)| figures.cost_a_day());
        let Self { expected, low, high } = forecast(&Vec::from_iter(recent))?;
        Some(Self { expected: cents(expected), low: cents(low), high: cents(high) })
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn covariance(a: &[f64], b: &[f64]) -> f64 {
    let (mean_of_a, mean_of_b) = (mean(a), mean(b));
    a.iter().zip(b).map(|(a, b)| (a - mean_of_a) * (b - mean_of_b)).sum::<f64>() / a.len() as f64
}

/// `daily` has the cost of each measured day, the latest last.
pub fn forecast(daily: &[f64]) -> Option<Forecast> {
    let days = &daily[daily.len().saturating_sub(DAYS_LOOKED_AT as usize)..];
    let week = days.last_chunk::<LEAST_DAYS>()?;
    let a_day = along_trend(days).or_else(|| after_step(days)).unwrap_or_else(|| level(days, week));
    let spread = (DEVIATIONS_IN_INTERVAL * covariance(days, days).sqrt()).hypot(LEAST_SPREAD * a_day);
    // A cost can double more easily than it can vanish, so the interval is even in ratios.
    let low = if a_day > 0.0 { a_day * a_day / (a_day + spread) } else { 0.0 };
    let [expected, low, high] = [a_day, low, a_day + spread].map(|cost| cost * FORECAST_DAYS as f64);
    Some(Forecast { expected, low, high })
}

/// Requests and replicas are set by people, and stay as they are set. A weekday is no step, since last week had one too.
fn after_step(days: &[f64]) -> Option<f64> {
    let latest = days.last_chunk::<DAYS_TO_SETTLE>()?;
    let a_week_before = days[..days.len() - LEAST_DAYS].last_chunk::<DAYS_TO_SETTLE>()?;
    let level = mean(latest);
    let is_near = |day: &f64, share: f64| (day - level).abs() <= share * level;
    let has_settled = latest.iter().all(|day| is_near(day, SETTLED_WITHIN));
    (has_settled && !a_week_before.iter().any(|day| is_near(day, LEAST_STEP))).then_some(level)
}

/// The older days steady a noisy week, but say nothing once the cost has settled at another level.
fn level(days: &[f64], week: &[f64; LEAST_DAYS]) -> f64 {
    let recent = (1.0 - WEIGHT_OF_LAST_DAY) * mean(week) + WEIGHT_OF_LAST_DAY * week[LEAST_DAYS - 1];
    let (noise, shift) = (covariance(week, week), (mean(days) - mean(week)).powi(2));
    let weight = MOST_WEIGHT_OF_ALL_DAYS * noise / (noise + WEIGHT_OF_SHIFT * shift).max(f64::MIN_POSITIVE);
    (1.0 - weight) * recent + weight * mean(days)
}

/// The mean of the days to come, if the cost has been rising or falling steadily for two weeks or more.
fn along_trend(days: &[f64]) -> Option<f64> {
    let numbers = Vec::from_iter((0..days.len()).map(|number| number as f64));
    let together = covariance(&numbers, days);
    let explained = together.powi(2) / (covariance(&numbers, &numbers) * covariance(days, days));
    let ahead = mean(&numbers) + TREND_DAMPING * (FORECAST_DAYS + 1) as f64 / 2.0;
    let along = mean(days) + ahead * together / covariance(&numbers, &numbers);
    (days.len() >= 2 * LEAST_DAYS && explained > STEADY_TREND).then_some(along.max(0.0))
}
