use std::collections::BTreeMap;
use std::io;

use saihai_analysis::resilience::{Mend, Outage, Resilience, Scope};
use saihai_analysis::{Harm, abridged, counted};

use super::capacity::{in_all, purchases};
use super::simulate::first_sentence;
use super::{BAD, FAINT, GOOD, MAX_ROWS, PLAIN, Page, row};

fn why(harm: &Harm) -> &str {
    harm.message.as_deref().map_or("it has no replica until its pods are replaced", first_sentence)
}

fn mend(page: &mut Page<'_>, Mend { add, still_pending }: &Mend) -> io::Result<()> {
    if !add.is_empty() {
        let pods = if *still_pending == 0 { "all" } else { "some" };
        page.line(PLAIN, format!("  With {}, {pods} of the Pending pods would run:", in_all(add)))?;
        purchases(page, add)?;
    }
    if *still_pending > 0 {
        page.line(PLAIN, format!("  No node elsewhere helps {}.", counted(*still_pending, "Pending pod")))?;
    }
    Ok(())
}

fn zone(page: &mut Page<'_>, outage: &Outage) -> io::Result<()> {
    let (nodes, pending) = (counted(outage.nodes, "node"), counted(outage.pending, "pod"));
    page.heading(format!("Zone {} ({nodes}): {pending} Pending", outage.name))?;
    outage.halted.iter().try_for_each(|why| page.line(PLAIN, format!("  Here {why}.")))?;
    let cells = |harm: &Harm| row![harm.workload(), harm.ready_before, harm.ready_during, harm.ready_after, why(harm)];
    page.table(
        &["ready pods of", "before", "at once", "in the end", ""],
        outage.workloads.iter().map(cells),
        MAX_ROWS / 2,
    )?;
    outage.mend.iter().try_for_each(|own| mend(page, own))
}

/// By workload, since one StatefulSet can make a hundred nodes alike.
fn single_nodes(page: &mut Page<'_>, outages: &[Outage]) -> io::Result<()> {
    let mut by_workload = BTreeMap::<_, Vec<(&Outage, &Harm)>>::new();
    for outage in outages {
        for harm in &outage.workloads {
            by_workload
                .entry((!harm.loses_all_replicas, harm.recovers, harm.workload()))
                .or_default()
                .push((outage, harm));
        }
    }
    page.heading("Single nodes")?;
    let most = page.at_most(MAX_ROWS / 2);
    for ((.., name), cases) in by_workload.iter().take(most) {
        let (outage, harm) = cases[0];
        let fate = match (harm.loses_all_replicas, harm.recovers) {
            (true, true) => "loses all replicas",
            (true, false) => "loses all replicas, and does not recover,",
            (false, _) => "does not recover",
        };
        let nodes = Vec::from_iter(cases.iter().map(|(outage, _)| &outage.name));
        page.line(PLAIN, format!("  {name} {fate} without any one of: {}", abridged(&nodes, page.at_most(3))))?;
        if !harm.recovers {
            page.line(FAINT, format!("    {}", why(harm)))?;
        }
        if let Some(mend) = outage.mend.as_ref().filter(|mend| harm.pending > 0 && !mend.add.is_empty()) {
            let models = Vec::from_iter(mend.add.iter().map(|purchase| &purchase.like));
            page.line(
                FAINT,
                format!("    for {}, add {} like {}", outage.name, in_all(&mend.add), abridged(&models, 3)),
            )?;
        }
    }
    page.more(by_workload.len().saturating_sub(most))
}

pub fn write(page: &mut Page<'_>, report: &Resilience) -> io::Result<()> {
    let (zones, nodes) = report.outages.split_at(report.outages.partition_point(|outage| outage.scope == Scope::Zone));
    let parts = [(zones.len(), report.zones_tried, "zone"), (nodes.len(), report.nodes_tried, "node")];
    let parts = parts.into_iter().filter(|(_, tried, _)| *tried > 0);
    let parts =
        Vec::from_iter(parts.map(|(harmful, tried, noun)| format!("{} of {}", tried - harmful, counted(tried, noun))));
    let style = if report.outages.is_empty() { GOOD } else { BAD };
    page.lead(style, parts.join(" and "), " can fail without harm to a workload, each taken alone.")?;
    zones.iter().try_for_each(|outage| zone(page, outage))?;
    if nodes.is_empty() { Ok(()) } else { single_nodes(page, nodes) }
}
