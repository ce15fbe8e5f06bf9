//! VolumeBinding's score: how full the claims that waited for the pod would leave a node's storage.
//!
//! Must equal `volumebinding/scorer.go`.

use saihai_objects::Quantity;

use super::filter::HasVolumes;
use crate::plugins::node_resources::shape::ScoreShape;
use crate::plugins::prelude::*;

pub struct RoomiestStorage {
    pub needs: HasVolumes,
    pub shape: Arc<ScoreShape>,
}

struct ClassUse<'a> {
    class: &'a Text,
    requested: i128,
    capacity: i128,
}

impl RoomiestStorage {
    fn score_of(&self, node: &Node) -> i64 {
        let choices = self.needs.choose(node).unwrap_or_default();
        // If any claim takes a volume that exists, those that get a new one don't count.
        let takes_a_volume = choices.iter().any(Option::is_some);
        let bytes = |size: Quantity| i128::from(size.units());
        let mut uses: SmallVec<[ClassUse<'_>; 2]> = SmallVec::new();
        for (unbound, choice) in self.needs.unbound.iter().zip(choices) {
            let room = if takes_a_volume { choice.map(|volume| volume.size()) } else { unbound.capacity_on(node) };
            let Some(room) = room.map(bytes) else { continue };
            let (class, requested) = (&unbound.class.meta.name, bytes(unbound.size));
            match uses.iter_mut().find(|known| known.class == class) {
                Some(known) => {
                    known.requested += requested;
                    // New volumes of one class are cut from the same room.
                    known.capacity = if takes_a_volume { known.capacity + room } else { room };
                }
                None => uses.push(ClassUse { class, requested, capacity: room }),
            }
        }
        let percent = |used: &ClassUse<'_>| (used.requested * 100).checked_div(used.capacity).unwrap_or(100);
        let sum: i64 = uses.iter().map(|used| self.shape.0[percent(used).clamp(0, 100) as usize]).sum();
        (sum as f64 / uses.len().max(1) as f64).round() as i64
    }
}

impl Scorer for RoomiestStorage {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn score(&self, cluster: &Cluster, groups: &[Group], scores: &mut [i64]) {
        for (group, score) in groups.iter().zip(scores) {
            *score = self.score_of(&cluster.node(group.node).node);
        }
    }
}
