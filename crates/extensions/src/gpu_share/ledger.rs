//! Who holds how much of each card, rebuilt from the pods' annotations, and the mix of pods that there are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use saihai_engine::plugins::node_affinity::RequiredNodeAffinity;
use saihai_engine::plugins::prelude::*;

use super::assignment::{Assignment, Refinement};
use super::cards::{Inventory, Usage, Usages};
use super::holdings::{self, Holding};
use super::requests::{ShareRequest, container_requests, share_requests};
use super::wishes::{CardOrder, Wishes};

#[derive(Default)]
pub struct Ledger {
    nodes: HashMap<NodeId, NodeCards>,
    /// How many placed pods there are of each size.
    pub mix: BTreeMap<PodSize, Vec<PodCount>>,
}

pub struct NodeCards {
    pub inventory: Inventory,
    used: Usages,
    /// The pods that hold a share but name no card.
    floating_pods: usize,
}

/// What a pod that wants GPU needs of a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSize {
    /// That of its first container that has one. Those that last come before init containers.
    pub share: ShareRequest,
    pub cpu: i64,
    pub memory: i64,
}

impl PodSize {
    pub fn of(Resident { pod, shape, .. }: &Resident) -> Option<Self> {
        let first = container_requests(pod).min_by_key(|request| request.is_brief)?;
        Some(Self { share: first.share, cpu: shape.requests.cpu, memory: shape.requests.memory })
    }
}

/// The pods of one size that want the same nodes.
#[derive(Clone)]
pub struct PodCount {
    pub affinity: Option<RequiredNodeAffinity>,
    pub count: i64,
}

impl NodeCards {
    /// `None` if the pod floats.
    pub fn holdings(&self, pod: &Pod) -> Option<Vec<Holding>> {
        match holdings::annotation_of(pod).filter(|_| pod.is_bound() && !self.inventory.is_pool) {
            Some(annotation) => Some(holdings::read(annotation, pod, &self.inventory.cards)),
            None => share_requests(pod).all(|request| request.convention != self.inventory.convention).then(Vec::new),
        }
    }

    /// What is used of each card. Floating pods, with `extra`, are packed in, largest first; `None` if they don't fit.
    pub fn usage(&self, node: &NodeView<'_>, extra: Option<&Pod>) -> Option<Usages> {
        let mut used = self.used.clone();
        if self.floating_pods == 0 && !node.is_altered() && extra.is_none() {
            return Some(used);
        }
        for freed in node.removed.iter().filter_map(|gone| self.holdings(&gone.pod)) {
            holdings::count(&freed, &mut used, -1);
        }

        let cards = &self.inventory.cards;
        let residents = node.residents().map(|resident| &*resident.pod);
        let mut floating: Vec<&Pod> = residents.filter(|pod| self.holdings(pod).is_none()).chain(extra).collect();
        let millionths =
            |request: ShareRequest| cards.first().map(|card| (request.on(card).share_of(card) * 1e6) as i64);
        floating.sort_by_cached_key(|pod| Reverse(share_requests(pod).map(millionths).max()));
        for pod in floating {
            // A nominee will get the cards that it asks for. Whoever placed a running pod may not have read its wishes.
            let wishes = if pod.is_bound() { Wishes::default() } else { Wishes::of(pod).unwrap_or_default() };
            let assignment =
                Assignment { cards, wishes: &wishes, usual_order: CardOrder::Fullest, refinement: Refinement::None };
            let requests: Vec<_> = container_requests(pod).collect();
            holdings::count(&assignment.assign(&requests, &used)?, &mut used, 1);
        }
        Some(used)
    }
}

impl Ledger {
    /// `None` for a node that shares no card.
    pub fn cards_of(&self, node: NodeId) -> Option<&NodeCards> {
        self.nodes.get(&node)
    }

    fn count_in_mix(&mut self, resident: &Resident, direction: Direction) {
        let Some(size) = PodSize::of(resident) else { return };
        let affinity = RequiredNodeAffinity::of_pod(&resident.pod.spec);
        let counts = self.mix.entry(size).or_default();
        match counts.iter_mut().find(|known| known.affinity == affinity) {
            Some(known) => known.count += direction.factor(),
            None => counts.push(PodCount { affinity, count: 1 }),
        }
        counts.retain(|known| known.count != 0);
        if counts.is_empty() {
            self.mix.remove(&size);
        }
    }
}

impl Index for Ledger {
    fn node(&mut self, id: NodeId, node: &Node, direction: Direction) {
        self.nodes.remove(&id);
        if let Some(inventory) = Inventory::of(node).filter(|_| direction == Direction::Added) {
            let used = inventory.cards.iter().map(|_| Usage::default()).collect();
            self.nodes.insert(id, NodeCards { inventory, used, floating_pods: 0 });
        }
    }

    fn pod(&mut self, id: NodeId, _: &Node, resident: &Resident, direction: Direction) {
        let Some(cards) = self.nodes.get_mut(&id) else { return };
        match cards.holdings(&resident.pod) {
            Some(held) => holdings::count(&held, &mut cards.used, direction.factor()),
            None => cards.floating_pods = cards.floating_pods.saturating_add_signed(direction.factor() as isize),
        }
        self.count_in_mix(resident, direction);
    }
}
