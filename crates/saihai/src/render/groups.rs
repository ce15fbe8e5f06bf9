use std::io;

use saihai_analysis::explain::{ExplainedGroup, GroupFix};
use saihai_analysis::{Outcome, abridged};

use super::{BAD, FAINT, GOOD, MAX_ROWS, NOTABLE, PLAIN, Page, row, tallied};

const NODES_IN_A_LINE: usize = 8;

pub fn write(page: &mut Page<'_>, group: &ExplainedGroup) -> io::Result<()> {
    let style = match group.outcome {
        Outcome::Fits | Outcome::Running => GOOD,
        Outcome::Unschedulable | Outcome::Error => BAD,
        _ => NOTABLE,
    };
    page.lead(style, format!("PodGroup {}/{}", group.namespace, group.name), format!(" {}", group.summary))?;
    group.notes.iter().try_for_each(|note| page.line(PLAIN, format!("  {note}")))?;

    let fitting = if group.outcome == Outcome::Fits { "go to" } else { "would fit on" };
    let parts =
        [(&group.running, "run on"), (&group.fitting, fitting)].into_iter().filter(|(members, _)| !members.is_empty());
    let rows = Vec::from_iter(parts.map(|(members, verb)| {
        let nodes = tallied(members.iter().map(|member| &member.node));
        row![members.len(), verb, abridged(&nodes, page.at_most(NODES_IN_A_LINE))]
    }));
    if !rows.is_empty() {
        page.heading("Its pods")?;
        page.table(&[], rows, MAX_ROWS)?;
    }
    super::explain::causes(page, "Ruled out for the rest", &group.causes)?;
    if !group.fixes.is_empty() {
        page.heading("Any one of these lets it start")?;
    }
    group.fixes.iter().try_for_each(|fix| write_fix(page, fix))
}

fn write_fix(page: &mut Page<'_>, fix: &GroupFix) -> io::Result<()> {
    page.line(PLAIN, format!("  {}", fix.changes.join(", and ")))?;
    let moves = fix
        .moves
        .iter()
        .map(|own| row![format!("  {}/{}", own.namespace, own.name), format!("{} → {}", own.from, own.to)]);
    page.table(&[], moves, MAX_ROWS)?;
    if !fix.cordon.is_empty() {
        let nodes = abridged(&fix.cordon, page.at_most(NODES_IN_A_LINE));
        page.line(FAINT, format!("    Cordon {nodes} first, and uncordon once these pods run again."))?;
    }
    Ok(())
}
