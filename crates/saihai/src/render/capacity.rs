use std::io;

use saihai_analysis::capacity::{Capacity, Purchase, ShoppingList};
use saihai_analysis::{abridged, counted};

use super::cost::dollars;
use super::{BAD, FAINT, GOOD, MAX_ROWS, NOTABLE, PLAIN, Page, row, simulate};

pub fn purchases(page: &mut Page<'_>, purchases: &[Purchase]) -> io::Result<()> {
    let cells = |Purchase { pool, zone, like, count, per_month }: &Purchase| {
        let price = per_month.map(|price| format!("{price:.0}"));
        [row![pool, zone.as_deref().unwrap_or_default(), count, like], Vec::from_iter(price)].concat()
    };
    let has_prices = purchases.iter().any(|purchase| purchase.per_month.is_some());
    page.table(
        &["pool", "zone", "nodes", "like", "$ a month"][..4 + usize::from(has_prices)],
        purchases.iter().map(cells),
        MAX_ROWS,
    )
}

/// As in `3 more nodes ($420 a month)`.
pub fn in_all(purchases: &[Purchase]) -> String {
    let count = counted(purchases.iter().map(|purchase| purchase.count).sum(), "more node");
    let price: Option<f64> = purchases.iter().map(|purchase| purchase.per_month).sum();
    price.map_or(count.clone(), |price| format!("{count} ({} a month)", dollars(price)))
}

fn what_no_node_helps(
    page: &mut Page<'_>,
    ShoppingList { still_pending, refused, .. }: &ShoppingList,
) -> io::Result<()> {
    if !still_pending.is_empty() {
        let verb = if still_pending.len() == 1 { "stays" } else { "stay" };
        page.line(
            BAD,
            format!("{} {verb} Pending however many nodes are added.", counted(still_pending.len(), "pod")),
        )?;
        simulate::pending(page, still_pending)?;
        page.line(PLAIN, "")?;
    }
    if !refused.is_empty() {
        let count = counted(refused.len(), "workload");
        page.line(BAD, format!("The API server refuses pods of {count}, however many nodes are added."))?;
        page.table(&[], refused.iter().map(|pod| row![pod.workload, pod.message]), MAX_ROWS)?;
        page.line(PLAIN, "")?;
    }
    Ok(())
}

fn nodes_to_add(page: &mut Page<'_>, list: &ShoppingList) -> io::Result<()> {
    let pods = if list.still_pending.is_empty() && list.refused.is_empty() { "every pod" } else { "every other pod" };
    if list.add.is_empty() {
        return page.lead(GOOD, "No more nodes", format!(" are needed to fit {pods}."));
    }
    page.lead(NOTABLE, in_all(&list.add), format!(" would fit {pods}."))?;
    purchases(page, &list.add)
}

pub fn write(page: &mut Page<'_>, capacity: &Capacity) -> io::Result<()> {
    capacity.shopping_list.iter().try_for_each(|list| what_no_node_helps(page, list))?;
    for workload in &capacity.workloads {
        let count = format!(
            "{}{}",
            if workload.limited_by.is_none() { "At least " } else { "" },
            counted(workload.replicas, "more replica")
        );
        let rest = format!(" of {} {}/{} would fit.", workload.kind, workload.namespace, workload.name);
        page.lead(if workload.replicas > 0 { GOOD } else { BAD }, count, rest)?;
        let homes: Vec<String> =
            workload.nodes.iter().map(|node| format!("{} ×{}", node.name, node.replicas)).collect();
        if !homes.is_empty() {
            page.line(PLAIN, format!("  Where: {}", abridged(&homes, page.at_most(6))))?;
        }
        workload.limited_by.iter().try_for_each(|why| page.line(PLAIN, format!("  For the next one, {why}")))?;
    }
    if let Some(list) = &capacity.shopping_list {
        nodes_to_add(page, list)?;
    }
    let gpus = if capacity.idle.gpu > 0.0 { format!(", {:.1} GPU", capacity.idle.gpu) } else { String::new() };
    page.line(
        FAINT,
        format!(
            "\nFree on today's nodes, once the pending pods that fit are placed: {:.1} CPU, {:.1} GiB{gpus}.",
            capacity.idle.cpu, capacity.idle.memory
        ),
    )
}
