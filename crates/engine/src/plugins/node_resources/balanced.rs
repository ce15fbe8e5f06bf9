//! NodeResourcesBalancedAllocation: prefers nodes whose resources would be equally full.
//!
//! Must equal `noderesources/balanced_allocation.go`.

use super::super::prelude::*;
use super::devices::{ScoresResources, add_scorer};
use super::{ResourceWeight, ScoredResource, with_defaults};
use crate::cluster::NodeInfo;
use crate::kernels;
use crate::node_set::BLOCK;

pub const REGISTRATION: Registration =
    Registration::upstream("NodeResourcesBalancedAllocation", &[Point::PreScore, Point::Score], build)
        .with_default_weight(1);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BalancedAllocation {
    resources: Vec<ResourceWeight>,
}

fn build(args: &Value, _: Features) -> Built {
    let resources = with_defaults(arguments::<BalancedAllocation>(args)?.resources);
    for (index, resource) in resources.iter().enumerate() {
        let is_new = resources[..index].iter().all(|earlier| earlier.name != resource.name);
        require(is_new, format!("resources[{index}].name"), "is listed twice")?;
        require(resource.weight == 1, format!("resources[{index}].weight"), "must be 1")?;
    }
    Ok(Box::new(BalancedAllocation { resources }))
}

impl Plugin for BalancedAllocation {
    fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        let resources = ScoredResource::all(&self.resources, &pod.shape.requests, cluster);
        let release = cluster.features().release;
        if release < Release::V1_33 || resources.iter().any(|resource| resource.amount != 0) {
            add_scorer(Balance { resources, scores_the_change: release >= Release::V1_36 }, cluster, rules);
        }
        Ok(())
    }
}

struct Balance {
    resources: SmallVec<[ScoredResource; 2]>,
    /// Whether the score is how much the pod improves the balance, and not the balance that it leaves.
    scores_the_change: bool,
}

/// The score for resources that are full to these shares.
fn balance(shares: impl Iterator<Item = f64>) -> i64 {
    let shares: SmallVec<[f64; 4]> = shares.collect();
    let deviation = match shares[..] {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let mean = shares.iter().sum::<f64>() / shares.len() as f64;
            (shares.iter().map(|share| (share - mean) * (share - mean)).sum::<f64>() / shares.len() as f64).sqrt()
        }
    };
    ((1.0 - deviation) * MAX_SCORE as f64) as i64
}

impl ScoresResources for Balance {
    fn resources(&self) -> &[ScoredResource] {
        &self.resources
    }

    fn score_with(&self, node: &NodeInfo, devices: impl Fn(&Text) -> Option<(i64, i64)>) -> i64 {
        let share = |ScoredResource { name, amount, .. }: &ScoredResource, has_pod: bool| {
            let (size, used) =
                devices(name).unwrap_or_else(|| (node.node.allocatable.get(name), node.used.requests.get(name)));
            let used = if has_pod { used.saturating_add(*amount) } else { used };
            (size != 0).then(|| (used as f64 / size as f64).min(1.0))
        };
        let balance = |has_pod| balance(self.resources.iter().filter_map(|resource| share(resource, has_pod)));
        if self.scores_the_change { 50 + (50 + balance(true) - balance(false)) / 2 } else { balance(true) }
    }
}

impl NodeScorer for Balance {
    fn score(&self, node: &NodeInfo) -> i64 {
        self.score_with(node, |_| None)
    }

    fn sweep(&self, cluster: &Cluster, weight: i64, ranks: &mut [[i64; BLOCK]]) -> bool {
        let [a, b] = &self.resources[..] else { return false };
        let pair = [a.kernel_input(cluster), b.kernel_input(cluster)];
        kernels::add_balance_scores(&pair, self.scores_the_change, weight, ranks);
        true
    }

    fn sweep_ceilings(&self, cluster: &Cluster, weight: i32, ranks: &mut [[i32; BLOCK]]) -> bool {
        let [a, b] = &self.resources[..] else { return false };
        let pair = [a.kernel_input(cluster), b.kernel_input(cluster)];
        if self.scores_the_change {
            kernels::ceilings::add_change_in_balance(&pair, weight, ranks);
        } else {
            kernels::ceilings::add_balance(&pair, weight, ranks);
        }
        true
    }
}

#[cfg(test)]
mod tests;
