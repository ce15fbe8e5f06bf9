//! `saihai cost --since`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use saihai_economy::cost::GroupBy;
use saihai_economy::history::DAY;
use saihai_economy::trend::{FORECAST_DAYS, Grouping, Ledger, Trend};
use saihai_history::records::{RecordError, Records};
use saihai_objects::Time;

use super::cost::{Output, as_text};
use crate::input::SourceArgs;
use crate::output::{Format, OutputArgs, warn};
use crate::render::{self, Page};

/// The days have been measured and priced already, so these could have no effect.
pub const FLAGS_FOR_TODAY: [&str; 11] = [
    "files",
    "catalog",
    "prometheus",
    "scale",
    "add_nodes",
    "remove_nodes",
    "cordon",
    "taint",
    "fail",
    "hpa",
    "config",
];

const HINT: &str = "`saihai advisor run` keeps them, and the chart starts it with advisor.enabled";

/// One row for each name and measured day.
fn as_csv(trend: &Trend) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["day", "name", "usd", "waste_usd", "containers_at_risk"])?;
    for line in &trend.lines {
        for (day, ((cost, waste), risks)) in trend.days.iter().zip(line.cost.iter().zip(&line.waste).zip(&line.risks)) {
            if let (Some(cost), Some(waste), Some(risks)) = (cost, waste, risks) {
                writer.write_record(render::row![day.date(), as_text(&line.name), cost, waste, risks])?;
            }
        }
    }
    Ok(writer.into_inner()?)
}

pub(super) fn run(
    output: Output,
    by: &GroupBy,
    (seconds, end): (i64, Time),
    source: &SourceArgs,
) -> anyhow::Result<ExitCode> {
    let by = match by {
        GroupBy::Namespace => Grouping::Namespace,
        GroupBy::Workload => Grouping::Workload,
        GroupBy::Pool => Grouping::Pool,
        GroupBy::Label(_) => bail!("the advisor records no labels; with --since, use --by namespace, workload or pool"),
    };
    ensure!(seconds % DAY == 0, "--since takes whole days or weeks");
    let (last, days) = (end.0.div_euclid(DAY), seconds / DAY);
    let ledger = read_ledger(source, last, days)?;
    let namespace = source.namespace.as_deref();
    let trend = ledger.trend(last, days, by, namespace).with_context(|| match namespace {
        Some(name) if !ledger.days.is_empty() => format!("the namespace {name} has cost nothing in those days"),
        _ => format!("the cluster has no records of its cost in those days; {HINT}"),
    })?;
    let print = |output| OutputArgs { output }.print(&trend, |out| render::trend::write(&mut Page::new(out), &trend));
    match output {
        Output::Text => print(Format::Text),
        Output::Json => print(Format::Json),
        Output::Yaml => print(Format::Yaml),
        Output::Csv => Ok(std::io::stdout().lock().write_all(&as_csv(&trend)?)?),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Of the `days` that end with `last`, and those that a forecast needs.
pub fn read_ledger(source: &SourceArgs, last: i64, days: i64) -> anyhow::Result<Ledger> {
    let connection = source.connect()?;
    let (ledger, warnings) =
        match connection.runtime.block_on(Records(&connection.client).read_ledger(last - days.max(FORECAST_DAYS))) {
            Err(RecordError::Request(error)) if error.is_not_found() => {
                bail!("the cluster has no records of its cost; {HINT}")
            }
            outcome => outcome?,
        };
    warnings.iter().for_each(warn);
    Ok(ledger)
}
