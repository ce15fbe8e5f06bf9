//! What `saihai fleet plan` says of one Placement.
//!
//! Fields are in alphabetical order throughout the JSON and YAML, so that saved plans can be compared.

use std::cmp::Reverse;

use foldhash::HashMap;
use saihai_fleet::api::{Assignment, ConditionStatus, Placement, RolloutStatus, Status, condition};
use saihai_fleet::planner::{Candidate, Plan};
use serde::Serialize;
use serde::ser::{Error, Serializer};

use crate::render::{BAD, FAINT, GOOD, NOTABLE, Page, row};

const MAX_ROWS: usize = 20;

#[derive(Serialize)]
pub struct PlacementReport<'a> {
    /// The chosen ones first, then by score.
    clusters: Vec<ClusterReport<'a>>,
    message: Option<String>,
    name: &'a str,
    namespace: &'a str,
    satisfied: bool,
    #[serde(serialize_with = "with_sorted_fields")]
    status: Status,
    /// Why the replicas may not fit where they were put.
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ClusterReport<'a> {
    chosen: bool,
    name: &'a str,
    namespace: &'a str,
    replicas: Option<u32>,
    room: Option<u32>,
    score: u8,
    verdict: &'static str,
}

fn with_sorted_fields<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::to_value(status).map_err(S::Error::custom)?.serialize(serializer)
}

impl<'a> PlacementReport<'a> {
    pub fn new(placement: &'a Placement, Plan { status, candidates }: Plan<'a>) -> Self {
        let assignments: HashMap<_, _> = status.clusters.iter().map(|assigned| (assigned.id(), assigned)).collect();
        let mut clusters: Vec<_> = candidates
            .iter()
            .map(|candidate| ClusterReport::new(candidate, assignments.get(&candidate.member.id).copied()))
            .collect();
        clusters.sort_by_key(|cluster| Reverse((cluster.chosen, cluster.score)));
        Self {
            namespace: &placement.meta.namespace,
            name: &placement.meta.name,
            warnings: capacity_warnings(&status, &clusters),
            clusters,
            satisfied: status.is_satisfied(),
            message: status.condition(condition::SATISFIED).map(|satisfied| satisfied.message.clone()),
            status,
        }
    }

    /// Whether it has all that it asks for, and its replicas are known to fit.
    pub fn passes_check(&self) -> bool {
        self.satisfied && self.warnings.is_empty()
    }

    pub fn write(&self, page: &mut Page<'_>) -> std::io::Result<()> {
        let name = format!("{}/{}", self.namespace, self.name);
        if self.satisfied {
            let count = saihai_analysis::counted(self.status.number_of_clusters as usize, "cluster");
            let step = match &self.status.rollout {
                Some(RolloutStatus { step: Some(step), phase, .. }) => format!(", at the step {step} ({phase:?})"),
                _ => String::new(),
            };
            page.lead(GOOD, name, format!(" has {count}{step}."))?;
        } else {
            page.lead(BAD, name, format!(" falls short: {}.", self.message.as_deref().unwrap_or("-")))?;
        }
        for warning in &self.warnings {
            page.lead(NOTABLE, "warning:", format!(" {warning}."))?;
        }
        if self.clusters.is_empty() {
            return page
                .line(FAINT, "It sees no ClusterProfile. --inventory-namespace shows it those of another namespace.");
        }
        let headings = ["cluster", "chosen", "replicas", "score", "room", "verdict"];
        page.table(&headings, self.clusters.iter().map(ClusterReport::cells), MAX_ROWS)
    }
}

fn capacity_warnings(status: &Status, clusters: &[ClusterReport<'_>]) -> Vec<String> {
    let unknown = status.condition(condition::CAPACITY_KNOWN).filter(|known| known.status != ConditionStatus::True);
    let mut warnings = Vec::from_iter(unknown.map(|known| known.message.clone()));
    let chosen = clusters.iter().filter(|cluster| cluster.chosen);
    let rooms: HashMap<_, _> = chosen.map(|cluster| ((cluster.namespace, cluster.name), cluster.room)).collect();
    // A cluster that is in the decision already stays there, even if the workload has outgrown it.
    for assigned in status.clusters.iter().filter(|assigned| assigned.needs_room()) {
        if let Some(&Some(room)) = rooms.get(&(assigned.namespace.as_str(), assigned.name.as_str()))
            && let Some(replicas) = assigned.replicas
            && room < replicas
        {
            warnings.push(format!("{} has room for {room} of its {replicas} replicas", assigned.name));
        }
    }
    warnings
}

impl<'a> ClusterReport<'a> {
    fn new(candidate: &Candidate<'a>, assignment: Option<&Assignment>) -> Self {
        let id = &candidate.member.id;
        Self {
            namespace: &id.namespace,
            name: &id.name,
            chosen: assignment.is_some(),
            replicas: assignment.and_then(|assignment| assignment.replicas),
            verdict: candidate.verdict.as_str(),
            score: candidate.score.max(0.0).round() as u8,
            room: candidate.room.replicas(),
        }
    }

    fn cells(&self) -> Vec<String> {
        let or_dash = |count: Option<u32>| count.map_or_else(|| "-".to_owned(), |count| count.to_string());
        let chosen = if self.chosen { "yes" } else { "no" };
        row![self.name, chosen, or_dash(self.replicas), self.score, or_dash(self.room), self.verdict]
    }
}
