use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use saihai_analysis::explain::{CauseGroup, ExplainedNode, ExplainedPod, Explanation, by_relevance};
use saihai_analysis::{Outcome, Target, abridged, counted};

use super::{BAD, FAINT, GOOD, MAX_ROWS, NOTABLE, PLAIN, Page, row};

const TOP_NODES: usize = 5;
const NEAREST_MISSES: usize = 3;
const CAUSES: usize = 6;
/// With more answers than this, each gets only its sentence.
const MAX_IN_FULL: usize = 3;

/// `named` has the pods that the user asked about by name. Each of those gets an answer of its own.
pub fn write(page: &mut Page<'_>, explanation: &Explanation, named: &[Target], focus: Option<&str>) -> io::Result<()> {
    for (index, group) in explanation.groups.iter().enumerate() {
        super::groups::write(page, group)?;
        if index + 1 < explanation.groups.len() || !explanation.pods.is_empty() {
            page.line(PLAIN, "")?;
        }
    }
    // Alike pods share their list of nodes, and are told once.
    let mut answers: Vec<(&ExplainedPod, Vec<&ExplainedPod>)> = Vec::new();
    for pod in &explanation.pods {
        let is_named = named.iter().any(|target| target.kind.is_none() && target.matches(&pod.namespace, &pod.name));
        let is_alike = |first: &ExplainedPod| {
            // Replicas that fit differ only in the nodes that are left to them.
            let both_fit = first.outcome == Outcome::Fits && pod.outcome == Outcome::Fits;
            let has_same_answer = both_fit || first.summary == pod.summary;
            Arc::ptr_eq(&first.nodes, &pod.nodes) && has_same_answer && first.namespace == pod.namespace
        };
        match answers.iter_mut().rev().take(1000).find(|(first, _)| !is_named && is_alike(first)) {
            Some((_, twins)) => twins.push(pod),
            None => answers.push((pod, Vec::new())),
        }
    }
    if answers.is_empty() && explanation.groups.is_empty() {
        return page.line(PLAIN, "No pod is Pending. Name a pod to see why it is where it is.");
    }
    for (index, (pod, twins)) in answers.iter().enumerate().take(page.at_most(MAX_ROWS)) {
        if index > 0 && answers.len() <= MAX_IN_FULL {
            page.line(PLAIN, "")?;
        }
        let style = match pod.outcome {
            Outcome::Fits | Outcome::Running => GOOD,
            Outcome::Unschedulable | Outcome::Refused | Outcome::Error if pod.preemption.is_none() => BAD,
            _ => NOTABLE,
        };
        let others = if twins.is_empty() { String::new() } else { format!(" (like {} more)", twins.len()) };
        page.lead(style, format!("{}/{}", pod.namespace, pod.name), format!("{others} {}", pod.summary))?;
        if twins.iter().any(|twin| twin.node != pod.node) {
            let homes = BTreeSet::from_iter(twins.iter().filter_map(|twin| twin.node.as_ref()));
            page.line(PLAIN, format!("  After it, the rest go to {}.", abridged(&Vec::from_iter(homes), TOP_NODES)))?;
        }
        if answers.len() <= MAX_IN_FULL {
            details(page, pod, focus)?;
        }
    }
    if answers.len() > MAX_IN_FULL {
        let more = answers.len().saturating_sub(page.at_most(MAX_ROWS));
        let more = if more == 0 { String::new() } else { format!("And {more} more; --wide shows them all. ") };
        page.line(FAINT, format!("\n{more}Name a pod for the details."))?;
    }
    Ok(())
}

fn failures(node: &ExplainedNode) -> String {
    let detail = |failure: &saihai_analysis::explain::FailedFilter| match failure.plugin {
        "TaintToleration" => format!("untolerated taint {}", failure.detail),
        _ => failure.detail.clone(),
    };
    node.failures.iter().map(detail).collect::<Vec<_>>().join("; ")
}

fn details(page: &mut Page<'_>, pod: &ExplainedPod, focus: Option<&str>) -> io::Result<()> {
    pod.notes.iter().try_for_each(|note| page.line(PLAIN, format!("  {note}")))?;
    let focus = focus.or(pod.node.as_deref().filter(|_| pod.outcome == Outcome::Running));
    let focused = pod.nodes.iter().find(|node| Some(&*node.name) == focus);
    if let Some(node) = focused.filter(|node| !node.feasible) {
        page.heading(format!("Why not {}", node.name))?;
        page.line(PLAIN, format!("  {}", failures(node)))?;
    }
    if pod.feasible_nodes > 0 {
        let is_shown =
            |(rank, node): &(usize, &ExplainedNode)| node.feasible && (*rank < TOP_NODES || Some(&*node.name) == focus);
        let best: Vec<&ExplainedNode> = pod.nodes.iter().enumerate().filter(is_shown).map(|(_, node)| node).collect();
        let scores = best.iter().flat_map(|node| node.scores.iter().flatten());
        let plugins: BTreeSet<&str> = scores.filter(|(_, score)| **score != 0).map(|(plugin, _)| *plugin).collect();
        let short = |plugin: &&'static str| plugin.trim_start_matches("NodeResources").trim_end_matches("Allocation");
        let header: Vec<&str> = ["node", "total"].into_iter().chain(plugins.iter().map(short)).collect();
        let cells = |node: &&ExplainedNode| {
            let score =
                |plugin: &&str| node.scores.as_ref().and_then(|scores| scores.get(plugin)).unwrap_or(&0).to_string();
            [row![node.name, node.total.unwrap_or(0)], plugins.iter().map(score).collect()].concat()
        };
        page.heading("Best nodes, by weighted score")?;
        page.table(&header, best.iter().map(cells), MAX_ROWS)?;
    }
    causes(page, "Ruled out", &pod.causes)?;
    if pod.feasible_nodes == 0 && !pod.nodes.is_empty() {
        page.heading("Nearest misses")?;
        page.table(&[], pod.nodes.iter().take(NEAREST_MISSES).map(|node| row![node.name, failures(node)]), MAX_ROWS)?;
    }
    if !pod.fixes.is_empty() {
        page.heading("Any one of these lets it schedule")?;
        page.table(
            &[],
            pod.fixes.iter().map(|fix| row![fix.changes.join(", and "), format!("→ {}", fix.node)]),
            MAX_ROWS,
        )?;
    }
    Ok(())
}

pub fn causes(page: &mut Page<'_>, heading: &str, causes: &[CauseGroup]) -> io::Result<()> {
    if causes.is_empty() {
        return Ok(());
    }
    page.heading(heading)?;
    let examples = |group: &CauseGroup| {
        format!("{}{}", abridged(&group.examples, 3), if group.count > group.examples.len() { ", …" } else { "" })
    };
    let rows =
        by_relevance(causes).into_iter().map(|group| row![counted(group.count, "node"), group.cause, examples(group)]);
    page.table(&[], rows, CAUSES)
}
