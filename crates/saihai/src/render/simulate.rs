use std::collections::BTreeMap;
use std::io;

use saihai_analysis::simulate::{ChangedPod, SimulatedPod, Simulation, Summary};
use saihai_analysis::{Alteration, Eviction, EvictionReason, RefusedPod, WorkloadProgress, abridged, counted};

use super::{BAD, FAINT, GOOD, MAX_ROWS, PLAIN, Page, row, tallied};

/// The pods of each workload, in the order of their first.
fn by_workload<'a>(pods: impl Iterator<Item = &'a SimulatedPod>) -> Vec<Vec<&'a SimulatedPod>> {
    let (mut places, mut groups) = (BTreeMap::new(), Vec::<Vec<_>>::new());
    for pod in pods {
        let place = *places.entry((&pod.workload, &pod.message)).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(pod);
    }
    groups
}

pub fn pending(page: &mut Page<'_>, pods: &[SimulatedPod]) -> io::Result<()> {
    let groups = by_workload(pods.iter().filter(|pod| pod.node.is_none()));
    let most = page.at_most(MAX_ROWS / 2);
    for group in groups.iter().take(most) {
        let names: Vec<_> = group.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
        page.line(PLAIN, format!("  {}", abridged(&names, page.at_most(2))))?;
        page.line(FAINT, format!("    {}", first_sentence(group[0].message.as_deref().unwrap_or_default())))?;
    }
    page.more(groups.len().saturating_sub(most))
}

/// kube-scheduler's message without what its postFilter plugins add.
pub fn first_sentence(message: &str) -> &str {
    message.split_inclusive(". ").next().unwrap_or_default().trim_end()
}

pub fn evictions(page: &mut Page<'_>, evicted: &[Eviction]) -> io::Result<()> {
    let why = |eviction: &Eviction| match (eviction.reason, eviction.after_seconds) {
        (EvictionReason::Preempted, _) => format!("preempted by {}", eviction.by.as_deref().unwrap_or_default()),
        (EvictionReason::NoExecute, 0) => "NoExecute taint, at once".into(),
        (EvictionReason::NoExecute, seconds) => format!("NoExecute taint, after {seconds} s"),
        (EvictionReason::NodeUnreachable, seconds) => format!("its node is down, after {seconds} s"),
        _ => "its node is removed".into(),
    };
    page.table(
        &[],
        evicted.iter().map(|e| row![format!("{}/{}", e.namespace, e.name), format!("from {}", e.node), why(e)]),
        MAX_ROWS,
    )
}

pub fn refused(page: &mut Page<'_>, pods: &[RefusedPod]) -> io::Result<()> {
    if pods.is_empty() {
        return Ok(());
    }
    page.heading("Refused")?;
    page.table(&[], pods.iter().map(|pod| row![format!("{}/{}", pod.namespace, pod.name), pod.message]), MAX_ROWS)
}

/// Says what became of each manifest for a stored workload, since "no pod is waiting" could mean anything.
fn complete_workloads(page: &mut Page<'_>, workloads: &[WorkloadProgress]) -> io::Result<()> {
    let titles =
        [(Alteration::Template, "Rolled out"), (Alteration::Replicas, "Scaled"), (Alteration::Neither, "Unchanged")];
    for (alteration, title) in titles {
        let such = workloads.iter().filter(|own| own.complete && own.alteration == Some(alteration));
        let names = Vec::from_iter(such.map(|own| format!("{} {}/{}", own.kind, own.namespace, own.name)));
        if !names.is_empty() {
            page.line(PLAIN, format!("{title}: {}.", abridged(&names, page.at_most(5))))?;
        }
    }
    Ok(())
}

fn incomplete_workloads(page: &mut Page<'_>, simulation: &Simulation) -> io::Result<()> {
    let incomplete = Vec::from_iter(simulation.workloads.iter().filter(|own| !own.complete && own.is_of_concern));
    if incomplete.is_empty() {
        return Ok(());
    }
    let cells = |own: &WorkloadProgress| {
        // The reasons of pods that are Pending or refused follow below.
        let why = own.message.as_deref().and_then(|message| message.split(": ").next()).unwrap_or_default();
        row![format!("{} {}/{}", own.kind, own.namespace, own.name), own.wanted, own.updated, own.old, own.pending, why]
    };
    page.heading("Not complete")?;
    page.table(&["workload", "wanted", "updated", "old", "Pending", ""], incomplete.into_iter().map(cells), MAX_ROWS)
}

fn changed_pods(page: &mut Page<'_>, pods: &[ChangedPod], [now, then]: [&str; 2]) -> io::Result<()> {
    if pods.is_empty() {
        return page.line(GOOD, format!("\nUnder {then} every pod goes where it does under {now}."));
    }
    page.heading("Pods that are placed differently")?;
    let rows = pods.iter().map(|pod| {
        let [before, after] = [&pod.node, &pod.compared_node].map(|node| node.as_deref().unwrap_or("Pending"));
        let why = first_sentence(pod.message.as_deref().unwrap_or_default());
        row![format!("{}/{}", pod.namespace, pod.name), before, after, why]
    });
    page.table(&["POD", now, then, ""], rows, MAX_ROWS)
}

pub fn write(page: &mut Page<'_>, simulation: &Simulation) -> io::Result<()> {
    let Simulation { pods, evicted, summary, compared, .. } = simulation;
    let all = counted(pods.len(), "pod");
    let stuck = simulation.stuck_workloads().count();
    let troubles = [
        (summary.pending, format!("{} still Pending", summary.pending)),
        (summary.refused, format!("{} refused", summary.refused)),
        (stuck, format!("{} stuck", counted(stuck, "workload"))),
    ];
    let troubles: Vec<String> = troubles.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text).collect();
    match &troubles[..] {
        [] if pods.is_empty() => page.line(PLAIN, "No pod is waiting to be placed.")?,
        [] => page.line(GOOD, format!("{} of {all} placed.", summary.scheduled))?,
        _ => page.lead(BAD, format!("{} of {all} placed", summary.scheduled), format!("; {}.", troubles.join(", ")))?,
    }
    complete_workloads(page, &simulation.workloads)?;
    if let Some(other) = compared {
        let column = |s: &Summary| {
            let percents =
                [s.utilization.cpu, s.utilization.memory, s.utilization.gpu].map(|percent| format!("{percent:.1}%"));
            [row![s.scheduled, s.pending, s.evicted, s.nodes_used], percents.into()].concat()
        };
        let titles = [
            "pods placed",
            "pods Pending",
            "pods evicted",
            "nodes used",
            "their CPU requested",
            "their memory requested",
            "their GPUs requested",
        ];
        page.heading("Side by side")?;
        let rows = titles
            .into_iter()
            .zip(column(summary))
            .zip(column(other))
            .map(|((title, own), other)| row![title, own, other]);
        let Some(upgrade) = &simulation.upgrade else {
            return page.table(&["", "As it is", "Compared"], rows, MAX_ROWS);
        };
        let [now, then] = [simulation.preamble.emulated_version, upgrade.compared_version].map(|r| r.to_string());
        page.table(&["", &now, &then], rows, MAX_ROWS)?;
        return if pods.is_empty() { Ok(()) } else { changed_pods(page, &upgrade.pods, [&now, &then]) };
    }
    if summary.scheduled > 0 {
        let most = page.at_most(4);
        let cells = |group: Vec<&SimulatedPod>| {
            let nodes = tallied(group.iter().filter_map(|pod| pod.node.as_ref()));
            row![group[0].workload, group.len(), abridged(&nodes, most)]
        };
        page.heading("Placed")?;
        page.table(
            &["workload", "pods", "nodes"],
            by_workload(pods.iter().filter(|pod| pod.node.is_some())).into_iter().map(cells),
            MAX_ROWS,
        )?;
    }
    if !evicted.is_empty() {
        page.heading("Evicted")?;
        evictions(page, evicted)?;
    }
    incomplete_workloads(page, simulation)?;
    refused(page, &simulation.refused)?;
    if let Some(first) = pods.iter().find(|pod| pod.node.is_none()) {
        page.heading("Pending")?;
        pending(page, pods)?;
        page.line(
            FAINT,
            format!("\n`saihai explain {}/{}` with the same input says more.", first.namespace, first.name),
        )?;
    }
    Ok(())
}
