//! Scores an extended resource by a node's devices, where a DeviceClass provides it in place of a device plugin.

use super::super::dynamic_resources::BackedResource;
use super::super::prelude::*;
use super::ScoredResource;
use crate::cluster::NodeInfo;

pub(super) trait ScoresResources {
    fn resources(&self) -> &[ScoredResource];

    /// For a resource that devices provide on this node, `devices` gives how many there are and how many are in use.
    fn score_with(&self, node: &NodeInfo, devices: impl Fn(&Text) -> Option<(i64, i64)>) -> i64;
}

pub(super) fn add_scorer<S: ScoresResources + NodeScorer + 'static>(
    scorer: S,
    cluster: &mut Cluster,
    rules: &mut Rules,
) {
    let counts_devices = cluster.features().release >= Release::V1_35;
    let names = scorer.resources().iter().map(|resource| &resource.name).filter(|_| counts_devices);
    let backed = Vec::from_iter(names.filter_map(|name| BackedResource::new(name, cluster)));
    if backed.is_empty() { rules.score_each(scorer) } else { rules.score(CountingDevices { scorer, backed }) }
}

struct CountingDevices<S> {
    scorer: S,
    backed: Vec<BackedResource>,
}

impl<S: ScoresResources> Scorer for CountingDevices<S> {
    fn reads(&self) -> Reads<'_> {
        Reads::Anything
    }

    fn score(&self, cluster: &Cluster, groups: &[Group], scores: &mut [i64]) {
        for (group, score) in groups.iter().zip(scores) {
            let info = cluster.node(group.node);
            *score = self.scorer.score_with(info, |name| {
                let backed = self.backed.iter().find(|backed| backed.name == *name)?;
                (info.node.allocatable.get(name) == 0).then(|| backed.count_on(&info.node, cluster))
            });
        }
    }
}
