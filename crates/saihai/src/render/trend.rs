use std::io;

use saihai_analysis::counted;
use saihai_economy::trend::{Forecast, LEAST_DAYS, Line, Movement, Trend};

use super::cost::dollars;
use super::{FAINT, MAX_ROWS, PLAIN, Page, STRONG, row};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BARS: usize = 31;

/// From zero to the highest value, so that noise does not look like a swing. A dot is a time that was not measured.
fn sparkline(values: &[Option<f64>]) -> String {
    let mean = |some: &[Option<f64>]| {
        let count = some.iter().flatten().count();
        (count > 0).then(|| some.iter().flatten().sum::<f64>() / count as f64)
    };
    let means = Vec::from_iter(values.rchunks(values.len().div_ceil(MAX_BARS).max(1)).rev().map(mean));
    let highest = means.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |value: f64| BARS[((value / highest * (BARS.len() - 1) as f64).round() as usize).min(BARS.len() - 1)];
    means.into_iter().map(|value| value.map_or('·', bar)).collect()
}

fn latest(values: &[Option<f64>]) -> f64 {
    values.iter().flatten().last().copied().unwrap_or(0.0)
}

fn signed(amount: f64) -> String {
    if amount == 0.0 { "0".into() } else { format!("{amount:+.2}") }
}

fn interval(Forecast { expected, low, high }: Forecast) -> String {
    format!("{} ({} to {})", dollars(expected), dollars(low), dollars(high))
}

pub fn write(page: &mut Page<'_>, trend: &Trend) -> io::Result<()> {
    let Line { cost, waste, risks, forecast, .. } = &trend.total;
    let (spent, days) = (cost.iter().flatten().sum(), counted(cost.iter().flatten().count(), "measured day"));
    let first = trend.days.first().map(|day| day.date()).unwrap_or_default();
    page.lead(STRONG, dollars(spent), format!(" for {days} from {first}."))?;
    match forecast {
        Some(forecast) => page.line(PLAIN, format!("The next 30 days: {}, four times in five.\n", interval(*forecast))),
        None => page.line(FAINT, format!("A forecast takes {LEAST_DAYS} whole days.\n")),
    }?;
    let totals = [("Cost", cost, "$ a day"), ("Waste", waste, "$ a day"), ("At risk", risks, "containers")];
    page.table(
        &[],
        totals.map(|(name, values, unit)| row![name, sparkline(values), format!("{:.2}", latest(values)), unit]),
        3,
    )?;

    page.heading("The dearest, on the last day")?;
    let line = |line: &Line| {
        let [cost, waste] = [&line.cost, &line.waste].map(|values| format!("{:.2}", latest(values)));
        let (risks, forecast) = (latest(&line.risks).ceil(), line.forecast.map_or("-".into(), interval));
        row![line.name, sparkline(&line.cost), cost, signed(line.change.per_day), waste, risks, forecast]
    };
    let header = ["NAME", "COST", "$ A DAY", "CHANGE", "WASTE", "AT RISK", "NEXT 30 DAYS"];
    page.table(&header, trend.lines.iter().map(line), MAX_ROWS)?;

    if trend.movers.is_empty() {
        return Ok(());
    }
    let span = counted(trend.days_compared, "day");
    page.heading(format!("What moved it from the first {span} to the last, in $ a day"))?;
    let movers = trend.movers.iter().map(|mover| {
        let Movement { per_day, replicas, requests, price, .. } = mover.change;
        [row![mover.name], [per_day, replicas, requests, price].map(signed).into()].concat()
    });
    page.table(&["WORKLOAD", "CHANGE", "REPLICAS", "REQUESTS", "PRICE"], movers, MAX_ROWS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparkline_starts_at_zero_and_shows_gaps() {
        assert_eq!(sparkline(&[Some(0.0), Some(4.0), None, Some(6.9), Some(7.0)]), "▁▅·██");
        assert_eq!(sparkline(&[Some(0.0); 90]), "▁".repeat(30));
    }
}
