use std::collections::BTreeMap;
use std::io;

use saihai_analysis::counted;
use saihai_economy::cost::{Cost, Line};
use saihai_economy::prices::PriceSource;

use super::{MAX_ROWS, NOTABLE, Page, STRONG, row};

/// Whole dollars, with commas between the thousands.
pub fn dollars(amount: f64) -> String {
    let digits = format!("{:.0}", amount.abs());
    let groups = Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy));
    format!("{}${}", if amount.round() < 0.0 { "-" } else { "" }, groups.join(","))
}

pub fn of_estimates(sources: &BTreeMap<PriceSource, usize>) -> Option<String> {
    let count = counted(*sources.get(&PriceSource::Estimate)?, "node");
    Some(format!(
        "The price of {count} is an estimate: no --catalog or metric has one for its type, spot or on demand."
    ))
}

pub fn write(page: &mut Page<'_>, cost: &Cost) -> io::Result<()> {
    let nodes = counted(cost.price_sources.values().sum(), "node");
    page.lead(STRONG, format!("{} a month", dollars(cost.total.per_month)), format!(" for {nodes}.\n"))?;
    // The table must add up too, so the lines that it has no room for share one.
    let idle = cost.lines.iter().position(|line| line.name.starts_with("(idle)")).unwrap_or(cost.lines.len());
    let ((shown, rest), idle) = (cost.lines[..idle].split_at(idle.min(page.at_most(MAX_ROWS))), &cost.lines[idle..]);
    let row = |name: &str, lines: &[Line]| {
        let sum = |part: fn(&Line) -> f64| lines.iter().map(part).sum::<f64>();
        let (per_month, cores, gib) =
            (sum(|own| own.price.per_month), sum(|own| own.cpu_cores), sum(|own| own.memory_gib));
        let share = format!("{:.1}%", 100.0 * per_month / cost.total.per_month.max(0.01));
        row![
            name,
            sum(|own| own.pods as f64),
            format!("{cores:.1}"),
            format!("{gib:.1}"),
            format!("{per_month:.2}"),
            share
        ]
    };
    let single = |line: &Line| row(&line.name, std::slice::from_ref(line));
    let others = (!rest.is_empty()).then(|| row(&format!("({} more; -o csv has them all)", rest.len()), rest));
    let rows = shown.iter().map(single).chain(others).chain(idle.iter().map(single));
    page.table(&["NAME", "PODS", "CPU", "GiB", "$ A MONTH", "SHARE"], rows, usize::MAX)?;
    of_estimates(&cost.price_sources).into_iter().try_for_each(|note| page.line(NOTABLE, format!("\n{note}")))
}
