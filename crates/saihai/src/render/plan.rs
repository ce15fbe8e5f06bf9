use std::io;

use saihai_analysis::drain::plan::{MOST_SURGE_TRIED, Obstacle, Plan, Wave};
use saihai_analysis::{abridged, counted};

use super::simulate::first_sentence;
use super::{BAD, FAINT, GOOD, MAX_ROWS, PLAIN, Page, row};

fn obstacles(page: &mut Page<'_>, title: &str, obstacles: &[Obstacle]) -> io::Result<()> {
    if obstacles.is_empty() {
        return Ok(());
    }
    page.heading(title)?;
    let most = page.at_most(MAX_ROWS / 2);
    for Obstacle { object, message, fix, nodes, .. } in obstacles.iter().take(most) {
        page.line(PLAIN, format!("  {object}: {}", first_sentence(message)))?;
        page.line(FAINT, format!("    holds: {}", abridged(nodes, page.at_most(4))))?;
        page.line(FAINT, format!("    fix: {fix}"))?;
    }
    page.more(obstacles.len().saturating_sub(most))
}

pub fn write(page: &mut Page<'_>, plan: &Plan) -> io::Result<()> {
    let drained: usize = plan.waves.iter().map(|wave| wave.drain.len()).sum();
    let all = counted(drained + plan.stuck.len(), "node");
    page.lead(
        if plan.complete { GOOD } else { BAD },
        format!("{drained} of {all} can be upgraded"),
        format!(
            ", in {}, with a surge of {} and at most {} unavailable.",
            counted(plan.waves.len(), "wave"),
            plan.surge,
            plan.max_unavailable
        ),
    )?;
    let surge = match plan.least_surge {
        Some(0) => "There is room enough without a surge.".into(),
        Some(least) => format!("The least surge that gives room enough is {least}."),
        None => format!("No surge up to {MOST_SURGE_TRIED} gives room enough."),
    };
    // The room for a node's pods is unknown while something else keeps them from being evicted.
    let caveat =
        if plan.complete || plan.least_surge.is_none() { "" } else { " Ask again once the obstacles are cleared." };
    page.line(PLAIN, format!("{surge}{caveat}"))?;

    let (for_ever, others) = plan.obstacles.split_at(plan.obstacles.partition_point(|own| own.blocks_for_ever));
    obstacles(page, "Budgets that block for ever", for_ever)?;
    obstacles(page, "In the way", others)?;
    if !plan.slowing_budgets.is_empty() {
        page.heading("Budgets that only slow it")?;
        let rows = plan.slowing_budgets.iter().map(|budget| {
            row![
                format!("{}/{}", budget.namespace, budget.name),
                format!("delays {}", counted(budget.pods, "eviction"))
            ]
        });
        page.table(&[], rows, MAX_ROWS / 2)?;
    }
    if plan.waves.is_empty() {
        return Ok(());
    }
    let most = page.at_most(4);
    let cells = |(index, wave): (usize, &Wave)| {
        let first = (plan.surge > 0).then(|| abridged(&wave.replace, most));
        [row![index + 1, wave.pods_moved, abridged(&wave.drain, most)], Vec::from_iter(first)].concat()
    };
    page.heading("Waves")?;
    let header = &["wave", "pods", "drain", "first add a node like"][..3 + usize::from(plan.surge > 0)];
    page.table(header, plan.waves.iter().enumerate().map(cells), MAX_ROWS)
}
