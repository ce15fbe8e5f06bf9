//! What the search for devices came to on each node, kept for the next pod that asks for the same.

use std::cell::RefCell;

use foldhash::HashMap;
use saihai_objects::DeviceToleration;

use super::super::prelude::*;
use super::capacity::Amounts;
use super::looks::{Lens, Looks};
use super::requests::{Alternative, Constraint, UnallocatedClaim};
use crate::recent::Recent;

/// All that the search reads of a pod's claims: by claim, request and alternative.
#[derive(PartialEq, Eq, Hash)]
struct SearchKey(Vec<Vec<Vec<RequestKey>>>);

#[derive(PartialEq, Eq, Hash)]
struct RequestKey {
    selectors: Vec<u64>,
    count: Option<usize>,
    admin_access: bool,
    constraints: Vec<Constraint>,
    tolerations: Vec<DeviceToleration>,
    capacity: Amounts,
}

impl SearchKey {
    fn of(claims: &[UnallocatedClaim]) -> Self {
        let request_key = |alternative: &Alternative| RequestKey {
            selectors: alternative.selectors.iter().map(|selector| selector.serial).collect(),
            count: alternative.count,
            admin_access: alternative.admin_access,
            constraints: alternative.constraints.clone(),
            tolerations: alternative.tolerations.clone(),
            capacity: alternative.capacity.clone(),
        };
        let claim_key = |claim: &UnallocatedClaim| {
            claim.requests.iter().map(|request| request.iter().map(request_key).collect()).collect()
        };
        Self(claims.iter().map(claim_key).collect())
    }
}

/// A node in none of the sets has not been searched since it or its devices changed.
#[derive(Default)]
struct NodeOutcomes {
    met: NodeSet,
    unmet: NodeSet,
    /// A short search gave up, or ended in an error.
    undecided: NodeSet,
}

#[derive(Default)]
pub struct OutcomeCache {
    outcomes: RefCell<Recent<SearchKey, NodeOutcomes, 64>>,
    looks: RefCell<Recent<Lens, Looks, 16>>,
}

impl OutcomeCache {
    /// The nodes on which the claims can't be met, or `None` if some node is undecided. `search` is asked about one
    /// node of each look among those that are not known.
    pub fn unmet(
        &self,
        claims: &[UnallocatedClaim],
        cluster: &Cluster,
        search: impl Fn(NodeId) -> Option<bool>,
    ) -> Option<NodeSet> {
        let (mut all_outcomes, mut all_looks) = (self.outcomes.borrow_mut(), self.looks.borrow_mut());
        let NodeOutcomes { met, unmet, undecided } =
            all_outcomes.get_or_insert_mut(SearchKey::of(claims), NodeOutcomes::default);
        if !undecided.is_empty() {
            return None;
        }
        let lens = Lens::of(claims);
        let looks = all_looks.get_or_insert_mut(lens.clone(), Looks::default);
        let mut by_look = HashMap::default();
        for node in cluster.all_nodes().difference(met).difference(unmet).iter() {
            match by_look.entry(looks.of(node, &lens, cluster)).or_insert_with(|| search(node)) {
                Some(true) => met.insert(node),
                Some(false) => unmet.insert(node),
                None => {
                    undecided.insert(node);
                    return None;
                }
            }
        }
        Some(unmet.clone())
    }

    /// What `search` says of each node. It is asked about one node of each look.
    pub fn of_each<T: Copy>(
        &self,
        claims: &[UnallocatedClaim],
        nodes: impl Iterator<Item = NodeId>,
        cluster: &Cluster,
        search: impl Fn(NodeId) -> T,
    ) -> Vec<T> {
        let (lens, mut all_looks, mut by_look) = (Lens::of(claims), self.looks.borrow_mut(), HashMap::default());
        let looks = all_looks.get_or_insert_mut(lens.clone(), Looks::default);
        nodes.map(|node| *by_look.entry(looks.of(node, &lens, cluster)).or_insert_with(|| search(node))).collect()
    }

    pub fn forget(&mut self, node: NodeId) {
        for (_, NodeOutcomes { met, unmet, undecided }) in self.outcomes.get_mut().iter_mut() {
            [met, unmet, undecided].into_iter().for_each(|set| set.remove(node));
        }
        self.looks.get_mut().iter_mut().for_each(|(_, looks)| looks.forget(node));
    }

    pub fn forget_all(&mut self) {
        self.outcomes.get_mut().clear();
        self.looks.get_mut().clear();
    }
}
