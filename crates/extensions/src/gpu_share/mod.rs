//! GPUShare: fractions of a GPU, accounted card by card.

mod assignment;
mod cards;
mod chooser;
mod fragmentation;
mod holdings;
mod ledger;
mod links;
mod node_lock;
mod requests;
mod rules;
mod wishes;

use saihai_engine::plugins::prelude::*;

pub use self::cards::{Card, Usage, card_count};
use self::chooser::CardChooser;
use self::ledger::Ledger;
pub use self::requests::SHARES;
pub use self::requests::{GPU, thousandths_of_cards};
use self::requests::{UNADVERTISED_RESOURCES, share_requests};
use self::wishes::Wishes;

pub const NAME: &str = "GPUShare";

pub const REGISTRATION: Registration = Registration {
    // It takes HAMi's lock on the node.
    patches: &[Kind::Node],
    // It labels pods for HAMi's vGPUmonitor.
    optional_patches: &[Kind::Pod],
    checks_resources: &UNADVERTISED_RESOURCES,
    ..Registration::new(
        NAME,
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score, Point::Reserve, Point::PreBind],
        from_arguments::<GpuShare>,
    )
};

const COMPUTE_QOS: &str = "alibabacloud.com/compute-qos";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GpuShare {
    strategy: Strategy,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Strategy {
    #[default]
    LeastFragmentation,
    #[serde(alias = "binpack")]
    Binpack,
    #[serde(alias = "spread")]
    Spread,
}

/// A node's shared cards, each with the part of it that is taken, from 0 to 1. Empty if it shares none.
pub fn cards_of(cluster: &mut Cluster, node: NodeId) -> Vec<(Card, f64)> {
    cluster.index_mut::<Ledger>();
    let Some(shared) = cluster.index::<Ledger>().cards_of(node) else { return Vec::new() };
    let used = shared.usage(&cluster.view(node), None);
    let cards = shared.inventory.cards.iter().enumerate();
    cards.map(|(place, card)| (card.clone(), used.as_ref().map_or(1.0, |used| used[place].share_of(card)))).collect()
}

/// One shared card, for people.
pub struct CardInUse {
    pub card: Card,
    pub used: Usage,
    /// Whether its memory is counted in MiB, and not in percent.
    pub has_memory_in_mib: bool,
    /// The pods that name it, each with what it holds. A pod that floats between cards is in `used` only.
    pub holders: Vec<(Key, Usage)>,
}

pub fn cards_in_use(cluster: &mut Cluster, node: NodeId) -> Vec<CardInUse> {
    cluster.index_mut::<Ledger>();
    let Some(shared) = cluster.index::<Ledger>().cards_of(node) else { return Vec::new() };
    let used = shared.usage(&cluster.view(node), None);
    let describe = |(place, card): (usize, &Card)| CardInUse {
        card: card.clone(),
        used: used.as_ref().map_or(Usage::all_of(card), |used| used[place]),
        has_memory_in_mib: shared.inventory.convention == cards::Convention::Hami,
        holders: Vec::new(),
    };
    let mut cards = Vec::from_iter(shared.inventory.cards.iter().enumerate().map(describe));
    for pod in cluster.node(node).pods() {
        let mut held = vec![Usage::default(); cards.len()];
        holdings::count(&shared.holdings(pod).unwrap_or_default(), &mut held, 1);
        for (card, held) in cards.iter_mut().zip(held).filter(|(_, held)| *held != Usage::default()) {
            card.holders.push((pod.meta.key(), held));
        }
    }
    cards
}

fn is_best_effort_share(pod: &Pod) -> bool {
    pod.meta.labels.get(COMPUTE_QOS).is_some_and(|qos| qos == "best-effort") && wants_gpu(pod)
}

fn wants_gpu(pod: &Pod) -> bool {
    share_requests(pod).next().is_some()
}

fn wants_or_holds_gpu(pod: &Pod) -> bool {
    wants_gpu(pod) || holdings::annotation_of(pod).is_some()
}

fn unresolvable(problem: impl std::error::Error) -> PreFilterFailure {
    PreFilterFailure::Unresolvable(problem.to_string())
}

impl Plugin for GpuShare {
    fn sign(&self, pod: &Pod, _: &Cluster, signature: &mut Signature) {
        signature.add_text(pod.meta.labels.get(COMPUTE_QOS));
        if wants_gpu(pod) {
            for key in wishes::ANNOTATIONS {
                signature.add_text(pod.meta.annotations.get(key));
            }
        }
    }

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        requests::check(pod).map_err(unresolvable)?;
        if wants_gpu(&pod.pod) {
            let wishes = Wishes::of(&pod.pod).map_err(unresolvable)?;
            rules.yielding = (!is_best_effort_share(&pod.pod)).then_some(is_best_effort_share);
            rules.filter(CardChooser::new(self.strategy, pod, wishes, cluster));
        }
        Ok(())
    }

    /// A pod without GPU is scored too, since its CPU and memory can strand cards.
    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        let can_strand = self.strategy == Strategy::LeastFragmentation && !cluster.index_mut::<Ledger>().mix.is_empty();
        if wants_gpu(&pod.pod) {
            // The filter has refused the wishes that can't be read.
            let wishes = Wishes::of(&pod.pod).unwrap_or_default();
            rules.score(CardChooser::new(self.strategy, pod, wishes, cluster));
        } else if can_strand {
            rules.score(CardChooser::new(self.strategy, pod, Wishes::default(), cluster));
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE | Changes::ROOM
    }

    fn may_help(&self, _: &Pod, change: &Change<'_>, _: &Cluster) -> bool {
        matches!(change, Change::Node(..)) || change.is_of_pod_that(wants_or_holds_gpu)
    }
}

#[cfg(test)]
mod tests;
