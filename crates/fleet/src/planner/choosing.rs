//! Picks clusters among the candidates, and shares the replicas out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use saihai_objects::Text;

use super::{Candidate, Case, Standing};
use crate::api::{FailBack, Spread, Strategy, WhenUnsatisfiable, Workload};
use crate::capacity::Room;

/// A reason, and a message.
type Shortfall = Option<(&'static str, String)>;

/// Lower comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// It is in the decision, and we know too little to move it.
    Pinned,
    /// By tier. Those in the decision, and those that may take their place.
    Contender(usize),
    /// By tier. Only for places that are vacant.
    Reserve(usize),
}

impl Candidate<'_> {
    fn is_in_place(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.leaving_since.is_none())
    }

    fn replicas(&self) -> u32 {
        self.current.as_ref().and_then(|current| current.replicas).unwrap_or(0)
    }
}

impl Case<'_, '_> {
    /// The places of the chosen candidates, the best first, each with its replicas.
    pub(super) fn choose(&self) -> (Vec<(usize, Option<u32>)>, Shortfall) {
        let spec = &self.placement.spec;
        let (mut ranked, wanted) = (self.rank(), spec.number_of_clusters.map(|count| count as usize));
        match wanted {
            Some(count) => ranked = self.pick(ranked, count),
            None if spec.divided().is_some() => {}
            None => {
                // All of the best tier, and of no other.
                let tier = |(claim, place): &(Claim, usize)| {
                    if let Claim::Contender(tier) = claim { *tier } else { self.candidates[*place].tier }
                };
                let best = ranked
                    .iter()
                    .filter(|(claim, _)| !matches!(claim, Claim::Reserve(_)))
                    .map(tier)
                    .min()
                    .or(ranked.first().map(tier));
                ranked.retain(|entry| entry.0 == Claim::Pinned || Some(tier(entry)) == best);
            }
        }
        let each = spec.workload.as_ref().map(|workload| workload.replicas);
        let mut chosen: Vec<(usize, Option<u32>)> = match spec.divided() {
            Some(workload) => self.divide(workload, &ranked),
            None => ranked.iter().map(|(_, place)| (*place, each)).collect(),
        };
        let shortfall = match (spec.divided(), chosen.iter().map(|(_, replicas)| replicas.unwrap_or(0)).sum::<u32>()) {
            (Some(workload), placed) => (placed < workload.replicas).then(|| {
                (
                    "NotEnoughRoom",
                    format!("{placed} of {} replicas have a cluster{}", workload.replicas, self.obstacles()),
                )
            }),
            (None, _) => (chosen.len() < wanted.unwrap_or(1)).then(|| {
                (
                    "NotEnoughClusters",
                    format!("{} of {} clusters chosen{}", chosen.len(), wanted.unwrap_or(1), self.obstacles()),
                )
            }),
        };
        // Removing a failed cluster that nothing replaces gains nothing, and may delete what still runs.
        let failed = self
            .candidates
            .iter()
            .enumerate()
            .filter(|(_, c)| c.standing == Standing::Failed && c.is_in_place() && !self.is_holding);
        let vacancies = if shortfall.is_some() { wanted.map_or(usize::MAX, |count| count - chosen.len()) } else { 0 };
        chosen.extend(failed.take(vacancies).map(|(place, candidate)| (place, each.map(|_| candidate.replicas()))));
        (chosen, shortfall)
    }

    fn obstacles(&self) -> String {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        self.candidates.iter().for_each(|candidate| *counts.entry(candidate.standing.reason()).or_default() += 1);
        let listed: Vec<String> = counts.into_iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        if listed.is_empty() {
            "; the placement sees no ClusterProfile".into()
        } else {
            format!("; of those seen: {}", listed.join(", "))
        }
    }

    fn rank(&self) -> Vec<(Claim, usize)> {
        let spec = &self.placement.spec;
        let in_place = || self.candidates.iter().filter(|candidate| candidate.is_in_place());
        let last_change = in_place().filter_map(|candidate| Some(candidate.current.as_ref()?.since)).max();
        let has_cooled = |seconds: u32| last_change.is_none_or(|last| self.now.0 - last.0 >= seconds.into());
        let margin = spec
            .rebalance
            .as_ref()
            .filter(|rebalance| has_cooled(rebalance.cooldown_seconds))
            .map_or(1e6, |rebalance| rebalance.margin.into());
        let worst_tier = in_place()
            .filter(|c| c.standing == Standing::Eligible)
            .map(|c| c.tier)
            .max()
            .filter(|_| spec.fail_back == FailBack::Never);
        let entry = |(place, candidate): (usize, &Candidate<'_>)| {
            let claim = match (candidate.standing, candidate.is_in_place()) {
                (Standing::Excluded(_), _) => return None,
                (Standing::Frozen(_), true) => Claim::Pinned,
                (_, true) if self.is_holding => Claim::Pinned,
                (Standing::Eligible, true) => Claim::Contender(candidate.tier),
                (Standing::Eligible, false) if last_change.is_none() || (candidate.is_stable && !self.is_holding) => {
                    Claim::Contender(candidate.tier.max(worst_tier.unwrap_or(0)))
                }
                (Standing::Eligible, false) => Claim::Reserve(candidate.tier),
                _ => return None,
            };
            let score = candidate.score + if candidate.is_in_place() { margin } else { 0.0 };
            let room = match (candidate.room, spec.divided()) {
                (Room::For(replicas), Some(_)) => replicas,
                _ => 0,
            };
            Some((claim, Reverse(((score * 1000.0) as i64, candidate.is_in_place(), room)), place))
        };
        let mut ranked: Vec<_> = self.candidates.iter().enumerate().filter_map(entry).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(claim, _, place)| (claim, place)).collect()
    }

    /// The best `count` that keep the spread. Those in place already are never turned away by it.
    fn pick(&self, mut ranked: Vec<(Claim, usize)>, count: usize) -> Vec<(Claim, usize)> {
        let rules = &self.placement.spec.spread;
        if rules.is_empty() {
            ranked.truncate(count);
            return ranked;
        }
        let domain = |rule: &Spread, place: usize| self.candidates[place].member.meta.labels.get(&rule.topology_key);
        let empty = |rule| {
            ranked
                .iter()
                .filter_map(|(_, place)| Some((domain(rule, *place)?, 0)))
                .collect::<foldhash::HashMap<&Text, u32>>()
        };
        let (mut counts, mut picked): (Vec<_>, Vec<_>) = (rules.iter().map(empty).collect(), Vec::new());
        while picked.len() < count {
            let least: Vec<u32> = counts.iter().map(|counts| counts.values().copied().min().unwrap_or(0)).collect();
            let keeps = |place: usize, must_keep_soft: bool| {
                let mut binding = rules
                    .iter()
                    .enumerate()
                    .filter(|(_, rule)| must_keep_soft || rule.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
                self.candidates[place].is_in_place()
                    || binding.all(|(index, rule)| {
                        domain(rule, place).is_some_and(|own| counts[index][own] - least[index] < rule.max_skew)
                    })
            };
            let Some(next) =
                [true, false].into_iter().find_map(|soft| ranked.iter().position(|(_, place)| keeps(*place, soft)))
            else {
                break;
            };
            let entry @ (_, place) = ranked.remove(next);
            for (rule, counts) in rules.iter().zip(&mut counts) {
                domain(rule, place).and_then(|own| counts.get_mut(own)).into_iter().for_each(|count| *count += 1);
            }
            picked.push(entry);
        }
        picked
    }

    /// A later tier gets only what the earlier ones have no room for.
    fn divide(&self, workload: &Workload, ranked: &[(Claim, usize)]) -> Vec<(usize, Option<u32>)> {
        let (mut left, mut shares) = (workload.replicas, Vec::new());
        for peers in ranked.chunk_by(|a, b| a.0 == b.0) {
            let members: Vec<&Candidate<'_>> = peers.iter().map(|(_, place)| &self.candidates[*place]).collect();
            let cap = |candidate: &Candidate<'_>| match candidate.room {
                _ if peers[0].0 == Claim::Pinned && candidate.standing != Standing::Eligible => candidate.replicas(),
                Room::For(replicas) => replicas,
                _ => workload.replicas,
            };
            let weight = |candidate: &Candidate<'_>| match workload.strategy {
                Strategy::ByCapacity => cap(candidate),
                _ => workload
                    .weights
                    .iter()
                    .find(|w| w.cluster_selector.matches(&candidate.member.meta.labels))
                    .map_or(1, |w| w.weight),
            };
            // Free room changes all the time, so replicas that were given by it stay where they are.
            let is_sticky = workload.strategy != Strategy::ByWeight || peers[0].0 == Claim::Pinned;
            let mut take = |wanted: u32| {
                let taken = left.min(wanted);
                left -= taken;
                taken
            };
            let mut given: Vec<u32> = members
                .iter()
                .map(|c| take(if is_sticky && c.is_in_place() { c.replicas().min(cap(c)) } else { 0 }))
                .collect();
            if workload.strategy == Strategy::Packed {
                given.iter_mut().zip(&members).for_each(|(given, candidate)| *given += take(cap(candidate) - *given));
            }
            // Webster's method: each replica goes to the highest weight / (2 × replicas + 1).
            let bid = |index: usize, given: u32| {
                let quotient = (u64::from(weight(members[index])) << 24) / (2 * u64::from(given) + 1);
                (quotient > 0 && given < cap(members[index])).then_some((
                    quotient,
                    members[index].replicas() > given,
                    Reverse(index),
                ))
            };
            let mut bids: BinaryHeap<_> =
                given.iter().enumerate().filter_map(|(index, given)| bid(index, *given)).collect();
            while let Some((.., Reverse(index))) = bids.pop().filter(|_| take(1) == 1) {
                given[index] += 1;
                bids.extend(bid(index, given[index]));
            }
            shares.extend(
                peers
                    .iter()
                    .zip(given)
                    .filter(|(_, given)| *given > 0)
                    .map(|((_, place), given)| (*place, Some(given))),
            );
        }
        shares
    }
}
