//! `saihai cost`.

use std::process::ExitCode;

use anyhow::ensure;
use saihai_economy::cost::{GroupBy, Line, cost};

use super::sources::{PriceArgs, StoreArgs, span};
use super::{answer, load, print_plain, trend};
use crate::input::InputArgs;
use crate::output::{Format, printable, warn};
use crate::render;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Output {
    /// For people; its wording and layout may change
    #[default]
    Text,
    Json,
    Yaml,
    Csv,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai cost --catalog prices.csv
  saihai cost -f dump.json --by label:team -o csv > teams.csv
  saihai cost --since 30d --by workload")]
pub struct Cost {
    /// How to print the answer
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    /// namespace, workload, pool, or label:KEY for a label of the pod or else of its namespace
    #[arg(long, value_name = "GROUPING", default_value = "namespace")]
    by: GroupBy,
    /// Show each of so many days from the advisor's records, what moved the cost, and a forecast; as in 30d
    #[arg(long, value_name = "SPAN", value_parser = span, conflicts_with_all = trend::FLAGS_FOR_TODAY)]
    since: Option<i64>,
    #[command(flatten)]
    prices: PriceArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    input: InputArgs,
}

/// With an apostrophe before whatever a spreadsheet would take for a formula, a number, a date or a truth value.
pub(super) fn as_text(name: &str) -> String {
    const WORDS: [&str; 14] =
        ["true", "false", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let (name, lower) = (printable(name), name.to_lowercase());
    let letters = lower.trim_end_matches(|letter: char| !letter.is_alphabetic());
    let is_plain = name.starts_with(|first: char| first.is_alphabetic() || first == '(') && !WORDS.contains(&letters);
    if is_plain { name.into_owned() } else { format!("'{name}") }
}

fn as_csv(lines: &[Line]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["name", "pods", "cpu_cores", "memory_gib", "gpus", "usd_per_hour", "usd_per_month"])?;
    for Line { name, pods, cpu_cores, memory_gib, gpus, price } in lines {
        let (per_hour, per_month) = (format!("{:.6}", price.per_hour), format!("{:.2}", price.per_month));
        writer.write_record(render::row![as_text(name), pods, cpu_cores, memory_gib, gpus, per_hour, per_month])?;
    }
    Ok(writer.into_inner()?)
}

impl Cost {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(seconds) = self.since {
            return trend::run(self.output, &self.by, (seconds, self.store.end()?), &self.input.source);
        }
        let mut prices = self.prices.read()?;
        let (mut world, _) = load(&self.input, true)?;
        ensure!(world.cluster().node_count() > 0, "the input has no nodes, and so no cost");
        self.store.open_if_any(&self.input.source)?.iter().try_for_each(|store| store.add_prices_to(&mut prices))?;
        let report = cost(&mut world, &prices, &self.by, self.input.namespace());
        drop(world);
        let as_usual = |format| {
            answer((format, &self.input), (&report.preamble, &report), |page| render::cost::write(page, &report))
        };
        match self.output {
            Output::Text => as_usual(Format::Text),
            Output::Json => as_usual(Format::Json),
            Output::Yaml => as_usual(Format::Yaml),
            Output::Csv => {
                render::cost::of_estimates(&report.price_sources).into_iter().for_each(warn);
                print_plain(&report.preamble, &as_csv(&report.lines)?)
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text_in_a_spreadsheet() {
        for name in ["=1+1", "+a", "-a", "@a", "007", "1e5", "2026-01", "true", "mar-1", "\tx"] {
            assert!(super::as_text(name).starts_with('\''), "{name}");
        }
        assert_eq!(["shop", "(idle)", "market-1"].map(super::as_text), ["shop", "(idle)", "market-1"]);
    }
}
