//! The advisor and the forecast on traces of real usage. `docs/performance.md` has the file's format.
//!
//! Usage: `traces resizes FILE [SEED]` or `traces forecast FILE`.

// The tests use more of it.
#[allow(dead_code)]
#[path = "../src/resizing/pretend.rs"]
mod pretend;
#[path = "../src/resizing/replay.rs"]
mod replay;

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, bail, ensure};
use flate2::read::GzDecoder;
use saihai_economy::history::{DAY, HOUR, Sample};
use saihai_economy::trend::{FORECAST_DAYS, LEAST_DAYS, forecast};
use serde::Deserialize;

use self::replay::{Replay, Trace, replay};

const CORE_DOLLARS_A_DAY: f64 = 24.0 * 0.031611;
const BYTE_DOLLARS_A_DAY: f64 = 24.0 * 0.004237 / (1 << 30) as f64;
/// Of the 30 days that are forecast, so many must have samples.
const LEAST_DAYS_JUDGED: usize = 20;

#[derive(Deserialize)]
struct Row {
    series: String,
    resource: String,
    start: i64,
    step: i64,
    samples: String,
}

fn read(path: &str) -> anyhow::Result<Vec<Trace>> {
    let mut traces = BTreeMap::new();
    for row in
        csv::Reader::from_reader(GzDecoder::new(File::open(path).with_context(|| path.to_owned())?)).deserialize()
    {
        let Row { series, resource, start, step, samples } = row?;
        let trace = traces.entry(series).or_insert(Trace { step, cpu: Vec::new(), memory: Vec::new() });
        let (list, unit) =
            if resource == "cpu" { (&mut trace.cpu, 0.001) } else { (&mut trace.memory, f64::from(1 << 20)) };
        let times = (start..).step_by(step as usize);
        list.extend(
            times.zip(samples.split(' ')).filter_map(|(time, text)| Some((time, unit * text.parse::<f64>().ok()?))),
        );
    }
    Ok(traces.into_values().collect())
}

fn resizes(traces: &[Trace], seed: u64) -> anyhow::Result<()> {
    let all = traces.iter().zip(seed << 32..).map(|(trace, seed)| replay(trace, HOUR, seed));
    let all = Vec::from_iter(all.filter(|own| own.weeks >= 0.5));
    let sum = |part: fn(&Replay) -> usize| all.iter().map(part).sum::<usize>();
    let weeks: f64 = all.iter().map(|own| own.weeks).sum();
    let sorted = |part: fn(&Replay) -> f64| {
        let mut values = Vec::from_iter(all.iter().map(part));
        values.sort_by(f64::total_cmp);
        [50, 95, 100].map(|percent| values[(values.len() - 1) * percent / 100])
    };
    let raised_within_a_day = |own: &Replay| {
        let pairs = own.moves.iter().flat_map(|moves| moves.windows(2));
        pairs.filter(|pair| !pair[0].1 && pair[1].1 && pair[1].0.0 - pair[0].0.0 < DAY).count()
    };
    println!("{} workloads, {weeks:.0} workload-weeks, seed {seed}", all.len());
    println!("resizes for each workload and week: {:.2}", sum(|own| own.resizes.len()) as f64 / weeks);
    println!("  median, 95th percentile and most: {:.2?}", sorted(|own| own.resizes.len() as f64 / own.weeks));
    let late = |own: &Replay| own.resizes.iter().filter(|time| time.0 >= own.start + 21 * DAY).count();
    let late_weeks: f64 = all.iter().map(|own| (own.weeks - 18.0 / 7.0).max(0.0)).sum();
    println!("  from the fourth week on: {:.2}", sum(late) as f64 / late_weeks.max(1.0));
    println!("  if each day's recommendation were followed: {:.2}", sum(|own| own.recommendations) as f64 / weeks);
    println!("raised within a day of being lowered: {} of {}", sum(raised_within_a_day), sum(|own| own.resizes.len()));
    println!(
        "samples over the memory limit: {} new, {} over the first limit too",
        sum(|own| own.kills[0]),
        sum(|own| own.kills[1])
    );
    println!("  workloads with a new one: {}", sum(|own| usize::from(own.kills[0] > 0)));
    println!(
        "median share of the requests left: CPU {:.2}, memory {:.2}",
        sorted(|own| own.shares_left[0])[0],
        sorted(|own| own.shares_left[1])[0]
    );
    println!("flaps: {}", sum(Replay::flaps));
    ensure!(sum(Replay::flaps) == 0, "a size flapped");
    Ok(())
}

/// What a group of series would cost on each day that has samples, if it paid for what it used.
fn daily_cost(group: &[Trace], start: i64) -> BTreeMap<i64, f64> {
    let mut days = BTreeMap::new();
    let mut add = |samples: &[Sample], price: f64| {
        for day in samples.chunk_by(|(a, _), (b, _)| (a - start) / DAY == (b - start) / DAY) {
            *days.entry((day[0].0 - start) / DAY).or_default() +=
                price * day.iter().map(|(_, value)| value).sum::<f64>() / day.len() as f64;
        }
    };
    for trace in group {
        add(&trace.cpu, CORE_DOLLARS_A_DAY);
        add(&trace.memory, BYTE_DOLLARS_A_DAY);
    }
    days
}

/// From every day that has two weeks before it and 30 days after.
fn backtest(traces: &[Trace]) -> anyhow::Result<()> {
    let times = || traces.iter().flat_map(|trace| &trace.cpu).map(|(time, _)| *time);
    let (start, end) = times().min().zip(times().max()).context("the file has no samples")?;
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let mut holds = true;
    for size in [1, 10, 50, traces.len()] {
        let (mut count, mut covered, mut truths, mut error, mut naive_error) = (0, 0, 0.0, 0.0, 0.0);
        for days in traces.chunks_exact(size).map(|group| daily_cost(group, start)) {
            for today in (13..=(end - start) / DAY - FORECAST_DAYS).filter(|today| days.contains_key(today)) {
                let costs = |first: i64, last: i64| Vec::from_iter(days.range(first..=last).map(|(_, cost)| *cost));
                let (past, future) = (costs(today - 27, today), costs(today + 1, today + FORECAST_DAYS));
                let Some(forecast) = forecast(&past).filter(|_| future.len() >= LEAST_DAYS_JUDGED) else { continue };
                let [truth, naive] =
                    [&future, &past[past.len() - LEAST_DAYS..]].map(|costs| FORECAST_DAYS as f64 * mean(costs));
                (count, covered) = (count + 1, covered + usize::from((forecast.low..=forecast.high).contains(&truth)));
                (truths, error, naive_error) =
                    (truths + truth, error + (forecast.expected - truth).abs(), naive_error + (naive - truth).abs());
            }
        }
        let [coverage, error, naive] =
            [covered as f64 / count as f64, error / truths, naive_error / truths].map(|share| 100.0 * share);
        println!(
            "groups of {size}: {count} forecasts, error {error:.1}%, repeating the last week {naive:.1}%, covered {coverage:.1}%"
        );
        holds &= error <= naive && (70.0..=90.0).contains(&coverage);
    }
    ensure!(holds, "the forecast is worse than repeating the last week, or its interval is off");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    match &Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"))[..] {
        [what, file, seed @ ..] if what == "resizes" => {
            resizes(&read(file)?, seed.first().map_or(Ok(0), |seed| seed.parse())?)
        }
        [what, file] if what == "forecast" => backtest(&read(file)?),
        _ => bail!("usage: traces resizes FILE [SEED], or traces forecast FILE"),
    }
}
