//! GPUShare's filter and scorer, and what a pod reserves.

use foldhash::HashMap;
use saihai_engine::Reservation;
use saihai_engine::plugins::prelude::*;
use saihai_objects::is_label_value;

use super::cards::{CORDON, Card, Convention, Mode, Usage};
use super::chooser::CardChooser;
use super::fragmentation::Room;
use super::holdings::{self, ACS_ALLOCATED, HAMI_ALLOCATED};
use super::ledger::{Ledger, NodeCards};
use super::node_lock::LockNode;

/// An annotation for the device plugin, and a label for vGPUmonitor.
const ASSIGNED_NODE: &str = "hami.io/vgpu-node";

const NO_SHARED_CARDS: Reason = 0;
const NO_ROOM: Reason = 1;
const MIG_MODE: Reason = 2;
const UNKNOWN_MODE: Reason = 3;
const UNWANTED_CARDS: Reason = 4;
const CORDONED_CARDS: Reason = 5;
const ACROSS_NUMA_NODES: Reason = 6;

type CardTest<'a> = &'a dyn Fn(&Card) -> bool;

impl CardChooser {
    /// Why these cards would not do even if they were empty.
    fn lasting_obstacle(&self, cards: &[Card]) -> Option<Reason> {
        let needed = self.requests.iter().map(|request| request.share.cards).max()?;
        if cards.is_empty() {
            return Some(NO_SHARED_CARDS);
        }
        let mut left: SmallVec<[&Card; 8]> = cards.iter().collect();
        let tests: [(Reason, CardTest<'_>); 4] = [
            (MIG_MODE, &|card| card.mode != Mode::Mig),
            (UNKNOWN_MODE, &|card| card.mode.is_supported()),
            (UNWANTED_CARDS, &|card| self.wishes.allows(card)),
            (CORDONED_CARDS, &|card| !card.is_cordoned),
        ];
        for (reason, passes) in tests {
            left.retain(|card| passes(card));
            if left.len() < needed.min(cards.len()) {
                return Some(reason);
            }
        }
        let has_enough_beside =
            |card: &&Card| left.iter().filter(|other| other.numa_node == card.numa_node).count() >= needed;
        (self.wishes.needs_one_numa_node && !left.iter().any(has_enough_beside)).then_some(ACROSS_NUMA_NODES)
    }

    /// Adds what HAMi's device plugin and monitor expect of a pod that has these cards.
    fn reserve_for_hami(&self, written: &str, node: &Text, reservation: &mut Reservation) {
        let annotations = [
            (HAMI_ALLOCATED, written),
            ("hami.io/vgpu-devices-to-allocate", written),
            (ASSIGNED_NODE, node),
            ("hami.io/bind-phase", "allocating"),
        ];
        reservation.annotations.extend(annotations.map(|(key, value)| (key.into(), value.into())));
        reservation.timestamps.extend(["hami.io/vgpu-time", "hami.io/bind-time"]);
        // A node's name may be longer than a label's value.
        if is_label_value(node) {
            reservation.optional_labels.insert(ASSIGNED_NODE, node.clone());
        }
        reservation.preparations.push(Box::new(LockNode { node: node.clone(), pod: self.pod.pod.meta.key() }));
    }
}

impl Filter for CardChooser {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        let Some(shared) = self.shared_cards(node) else {
            // Whole cards on a node that shares none are NodeResourcesFit's business. There the kubelet picks them.
            let is_plain = self.requests.iter().all(|request| request.share.is_plain);
            let shares_none = node.cluster.index::<Ledger>().cards_of(node.id).is_none();
            return pass_if(
                is_plain && self.wishes.takes_any_cards() && shares_none,
                NO_SHARED_CARDS,
                Code::Unresolvable,
            );
        };
        if self.has_room(shared, node) {
            return Ok(());
        }
        match self.lasting_obstacle(&shared.inventory.cards) {
            Some(reason) => pass_if(false, reason, Code::Unresolvable),
            None => pass_if(false, NO_ROOM, Code::Unschedulable),
        }
    }

    fn reason(&self, reason: Reason) -> Cow<'static, str> {
        Cow::Borrowed(match reason {
            NO_ROOM => "node(s) had no GPU with room for the pod's share",
            MIG_MODE => "node(s) had GPUs in MIG mode, which is not supported",
            UNKNOWN_MODE => "node(s) had GPUs in a mode that is not supported",
            UNWANTED_CARDS => "node(s) had too few GPUs of the type, UUID or mode that the pod asks for",
            CORDONED_CARDS => "node(s) had too few GPUs that are not cordoned",
            ACROSS_NUMA_NODES => "node(s) had too few GPUs on one NUMA node",
            _ => "node(s) had no GPU to share",
        })
    }

    fn cause(&self, node: &NodeView<'_>, reason: Reason) -> Cause {
        if let Some(shared) = self.shared_cards(node).filter(|_| reason == NO_ROOM) {
            let used = shared.usage(node, None).unwrap_or_default();
            let free_percent = |(card, usage): (&Card, Usage)| {
                let is_on_offer = card.is_open() && self.wishes.allows(card);
                if is_on_offer { (100.0 - 100.0 * usage.share_of(card)).round() as u8 } else { 0 }
            };
            let cards = &shared.inventory.cards;
            let healthy = cards.iter().zip(used).filter(|(card, _)| card.is_healthy);
            let unhealthy = cards.iter().filter(|card| !card.is_healthy).count();
            return Cause::NoCard { free_percent: healthy.map(free_percent).collect(), unhealthy };
        }
        Cause::Other(match reason {
            MIG_MODE => "its GPUs are in HAMi's mig mode, which is not supported".into(),
            UNKNOWN_MODE => "its GPUs are in a mode other than hami-core and mps, which is not supported".into(),
            UNWANTED_CARDS => "too few of its GPUs match the pod's gputype, gpuuuid and vgpu-mode annotations".into(),
            CORDONED_CARDS => format!("its annotation {CORDON} leaves too few GPUs"),
            ACROSS_NUMA_NODES => "too few of its GPUs are on one NUMA node, as nvidia.com/numa-bind asks".into(),
            _ => "shares no GPU in the way that the pod asks for".into(),
        })
    }

    fn reserve(&self, node: &NodeView<'_>, reservation: &mut Reservation) {
        let Some(shared) = self.shared_cards(node).filter(|shared| !shared.inventory.is_pool) else { return };
        let Some(held) = self.best_holdings(shared, node) else { return };
        let spec = &self.pod.pod.spec;
        let first_regular = spec.init_containers.len();
        let end = first_regular + spec.containers.len();
        let write = |slots| holdings::write(&held, slots, &shared.inventory.cards);
        match shared.inventory.convention {
            Convention::Acs => reservation.annotations.insert(ACS_ALLOCATED, write(first_regular..end)),
            Convention::Hami => self.reserve_for_hami(&write(0..end), node.info.name(), reservation),
        }
    }
}

/// All that a node's cost depends on.
#[derive(PartialEq, Eq, Hash)]
struct NodeState {
    room: Option<Room>,
    cards: SmallVec<[CardState; 8]>,
    /// In a share pool the cost depends on each pod there, so no other node is alike.
    pool: Option<NodeId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CardState {
    memory: u32,
    cores: u32,
    tenants: u32,
    is_open: bool,
    is_wanted: bool,
    /// Only if it matters to the pod.
    numa_node: Option<i64>,
    usage: Usage,
}

impl CardChooser {
    fn state_of(&self, shared: &NodeCards, node: &NodeView<'_>) -> Option<NodeState> {
        let mut cards = SmallVec::new();
        for (card, usage) in shared.inventory.cards.iter().zip(shared.usage(node, None)?) {
            cards.push(CardState {
                memory: card.memory,
                cores: card.cores,
                tenants: card.tenants,
                is_open: card.is_open(),
                is_wanted: self.wishes.allows(card),
                numa_node: self.wishes.minds_numa_nodes().then_some(card.numa_node),
                usage,
            });
        }
        cards.sort_unstable();
        Some(NodeState { room: self.room(node), cards, pool: shared.inventory.is_pool.then_some(node.id) })
    }
}

impl Scorer for CardChooser {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn score(&self, cluster: &Cluster, groups: &[Group], scores: &mut [i64]) {
        // Many nodes are in the same state, above all the empty ones.
        let mut known = HashMap::default();
        let mut cost = |group: &Group| {
            let node = cluster.view(group.node);
            let shared = self.shared_cards(&node)?;
            *known.entry(self.state_of(shared, &node)?).or_insert_with(|| self.cost(shared, &node))
        };
        let costs: Vec<f64> = groups.iter().map(|group| cost(group).unwrap_or(0.0)).collect();
        let least = costs.iter().copied().fold(f64::MAX, f64::min);
        let most = costs.iter().copied().fold(f64::MIN, f64::max);
        for (score, cost) in scores.iter_mut().zip(costs) {
            // Rounding down gives full marks to the very best alone.
            *score = (MAX_SCORE as f64 * (1.0 - (cost - least) / (most - least).max(1e-6)) + 1e-6) as i64;
        }
    }
}
