//! The score for a pod whose requests have alternatives: the earlier those that a node can meet, the better.

use saihai_objects::ResourceClaim;

use super::super::prelude::*;
use super::inventory::Inventory;
use super::needs::{MOST_SPARE_STEPS_PER_NODE, Needs};
use super::picks::Picks;

/// As many as a request can have alternatives.
const FIRST_CHOICE: i64 = 8;

pub struct EarliestChoices(pub Needs);

pub fn has_alternatives(claim: &ResourceClaim) -> bool {
    claim.spec.devices.requests.iter().any(|request| !request.first_available.is_empty())
}

fn score_of_picks(picks: &Picks<'_>) -> i64 {
    let mut met = Vec::from_iter(picks.assignments.iter().map(|own| (own.claim_index, own.alternative)));
    met.dedup_by_key(|(claim, alternative)| (*claim, alternative.request));
    let among_several = met.iter().filter(|(_, alternative)| alternative.name.contains('/'));
    among_several.map(|(_, alternative)| FIRST_CHOICE - alternative.choice as i64).sum()
}

fn score_of_allocated(claim: &ResourceClaim) -> i64 {
    let results = || claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
    let choices = claim.spec.devices.requests.iter().filter_map(|request| {
        let was_chosen = |name: &str| results().any(|own| own.request.split_once('/') == Some((&request.name, name)));
        request.first_available.iter().position(|alternative| was_chosen(&alternative.name))
    });
    choices.map(|choice| FIRST_CHOICE - choice as i64).sum()
}

impl Scorer for EarliestChoices {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn score(&self, cluster: &Cluster, groups: &[Group], scores: &mut [i64]) {
        let of_allocated: i64 = self.0.allocated.iter().map(|claim| score_of_allocated(claim)).sum();
        for demand in &self.0.demands {
            let search = |node| self.0.search(demand, &cluster.view(node), MOST_SPARE_STEPS_PER_NODE);
            let places = Vec::from_iter((0..groups.len()).filter(|place| demand.nodes.contains(groups[*place].node)));
            let nodes = places.iter().map(|place| groups[*place].node);
            let outcomes = &cluster.index::<Inventory>().outcomes;
            let found = outcomes
                .of_each(&demand.claims, nodes, cluster, |node| search(node).map_or(0, |picks| score_of_picks(&picks)));
            places.iter().zip(found).for_each(|(place, score)| scores[*place] = (of_allocated + score).max(0));
        }
        scale_to_highest(scores);
    }
}
