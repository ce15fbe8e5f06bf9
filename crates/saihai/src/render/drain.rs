use std::collections::BTreeMap;
use std::io;

use saihai_analysis::drain::{Drain, DrainReport, DrainedPod, Fate};
use saihai_analysis::{abridged, counted};

use super::simulate::{evictions, first_sentence};
use super::{BAD, FAINT, GOOD, MAX_ROWS, NOTABLE, PLAIN, Page, row, tallied};

const FATES: [(Fate, &str); 6] = [
    (Fate::Unschedulable, "Nowhere to go"),
    (Fate::Blocked, "Blocked"),
    (Fate::NoController, "No controller"),
    (Fate::NotReplaced, "Not replaced"),
    (Fate::ComesBack, "Coming straight back"),
    (Fate::Moves, "Moving"),
];

fn tally(drain: &Drain) -> String {
    let count = |fate: Fate| drain.pods.iter().filter(|pod| pod.outcome == fate).count();
    let counts = FATES.iter().map(|(fate, title)| (count(*fate), *title)).chain([(drain.preempted.len(), "Preempted")]);
    let parts: Vec<String> = counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, title)| format!("{count} {}", title.to_lowercase()))
        .collect();
    if parts.is_empty() { "no pod has to move".into() } else { parts.join(", ") }
}

fn empty_dirs<'a>(page: &mut Page<'_>, pods: impl Iterator<Item = &'a DrainedPod>) -> io::Result<()> {
    let names =
        Vec::from_iter(pods.filter(|pod| pod.loses_empty_dir).map(|pod| format!("{}/{}", pod.namespace, pod.name)));
    if names.is_empty() {
        return Ok(());
    }
    let consequence = "so kubectl needs --delete-emptydir-data";
    page.line(NOTABLE, format!("\nThe emptyDir data of {} is lost, {consequence}.", abridged(&names, page.at_most(3))))
}

fn reason(pod: &DrainedPod) -> &str {
    first_sentence(pod.message.as_deref().unwrap_or_default())
}

fn each_pod<'a>(page: &mut Page<'_>, pods: impl Iterator<Item = &'a DrainedPod>) -> io::Result<()> {
    let cells = |pod: &DrainedPod| {
        let way = format!("{}{}", pod.from, pod.node.as_ref().map(|node| format!(" → {node}")).unwrap_or_default());
        row![format!("{}/{}", pod.namespace, pod.name), way, reason(pod)]
    };
    page.table(&[], pods.map(cells), usize::MAX)
}

fn each_workload<'a>(page: &mut Page<'_>, pods: impl Iterator<Item = &'a DrainedPod>) -> io::Result<()> {
    let mut groups = BTreeMap::<_, Vec<&DrainedPod>>::new();
    pods.for_each(|pod| groups.entry(&pod.workload).or_default().push(pod));
    let cells = |(workload, pods): (_, Vec<&DrainedPod>)| {
        let homes = tallied(pods.iter().filter_map(|pod| pod.node.as_ref()));
        let way = if homes.is_empty() {
            format!("on {}", abridged(&tallied(pods.iter().map(|pod| &pod.from)), 3))
        } else {
            format!("→ {}", abridged(&homes, 3))
        };
        row![workload as &saihai_manifests::WorkloadName, counted(pods.len(), "pod"), way, reason(pods[0])]
    };
    page.table(&[], groups.into_iter().map(cells), MAX_ROWS)
}

pub fn write_one(page: &mut Page<'_>, drain: &Drain) -> io::Result<()> {
    let (style, verdict) = if drain.safe { (GOOD, "safe") } else { (BAD, "not safe") };
    page.lead(style, format!("Draining {} is {verdict}", drain.name), format!(": {}.", tally(drain)))?;
    for (fate, title) in FATES.into_iter().filter(|(fate, _)| drain.pods.iter().any(|pod| pod.outcome == *fate)) {
        page.heading(title)?;
        let pods = drain.pods.iter().filter(|pod| pod.outcome == fate);
        if page.is_wide { each_pod(page, pods) } else { each_workload(page, pods) }?;
    }
    if !drain.preempted.is_empty() {
        page.heading("Preempted to make room")?;
        evictions(page, &drain.preempted)?;
    }
    if !drain.short.is_empty() {
        page.line(PLAIN, format!("\nLeft short of pods: {}.", abridged(&drain.short, page.at_most(5))))?;
    }
    empty_dirs(page, drain.pods.iter())?;
    match drain.pods.iter().filter(|pod| pod.outcome == Fate::Stays).count() {
        0 => Ok(()),
        count => page.line(FAINT, format!("\nLeft alone: {}.", counted(count, "DaemonSet or static pod"))),
    }
}

pub fn write_each(page: &mut Page<'_>, DrainReport { drains, .. }: &DrainReport) -> io::Result<()> {
    let (safe, risky): (Vec<&Drain>, Vec<&Drain>) = drains.iter().partition(|drain| drain.safe);
    page.line(
        if risky.is_empty() { GOOD } else { BAD },
        format!("{} of {} can be drained safely, each taken alone.\n", safe.len(), drains.len()),
    )?;
    let cells =
        |drain: &Drain| row![drain.name, drain.nodes.len(), if drain.safe { "safe" } else { "not safe" }, tally(drain)];
    page.table(&["", "nodes", "", "pods"], risky.into_iter().chain(safe).map(cells), MAX_ROWS)?;
    empty_dirs(page, drains.iter().flat_map(|drain| &drain.pods))
}

pub fn write_consolidation(page: &mut Page<'_>, DrainReport { drains, kept, .. }: &DrainReport) -> io::Result<()> {
    match drains.len() {
        0 if kept.is_empty() => page.line(PLAIN, "No node can go: each has a pod that could not safely move.")?,
        0 => page.line(PLAIN, "No node can go.")?,
        count => page.lead(GOOD, counted(count, "node"), " can go, all together.\n")?,
    }
    let most = page.at_most(3);
    let cells = |drain: &Drain| {
        let moves: Vec<String> =
            drain.pods.iter().filter_map(|pod| Some(format!("{} → {}", pod.name, pod.node.as_ref()?))).collect();
        row![drain.name, if moves.is_empty() { "no pod has to move".into() } else { abridged(&moves, most) }]
    };
    page.table(&[], drains.iter().map(cells), MAX_ROWS)?;
    empty_dirs(page, drains.iter().flat_map(|drain| &drain.pods))?;
    if kept.is_empty() {
        return Ok(());
    }
    page.heading("Kept by an annotation")?;
    page.table(&[], kept.iter().map(|node| row![node.name, node.message]), MAX_ROWS)
}
