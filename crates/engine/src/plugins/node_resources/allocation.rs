//! Scores a node by how full it would be.
//!
//! Must equal `noderesources/{resource_allocation,least_allocated,most_allocated,requested_to_capacity_ratio}.go`.

use super::super::prelude::*;
use super::devices::{ScoresResources, add_scorer};
use super::shape::{ScoreShape, ShapePoint};
use super::{ResourceWeight, ScoredResource, with_defaults};
use crate::cluster::NodeInfo;
use crate::kernels::{self, Curve};
use crate::node_set::BLOCK;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct StrategyArgs {
    r#type: StrategyType,
    #[serde(default)]
    resources: Vec<ResourceWeight>,
    requested_to_capacity_ratio: Option<ShapeArgs>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum StrategyType {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ShapeArgs {
    shape: Vec<ShapePoint>,
}

pub struct Strategy {
    kind: StrategyType,
    pub(super) resources: Vec<ResourceWeight>,
    /// For RequestedToCapacityRatio.
    shape: ScoreShape,
}

impl Strategy {
    /// `path` is where the arguments stand, for errors.
    pub fn new(args: StrategyArgs, path: &str) -> Result<Arc<Self>, ArgumentError> {
        let resources = with_defaults(args.resources);
        for (index, resource) in resources.iter().enumerate() {
            let field = format!("{path}.resources[{index}].weight");
            require((1..=100).contains(&resource.weight), field, "must be from 1 to 100")?;
        }
        let field = format!("{path}.requestedToCapacityRatio.shape");
        let has_shape = args.requested_to_capacity_ratio.is_some();
        let shape = args.requested_to_capacity_ratio.unwrap_or_default().shape;
        let needs_shape = has_shape || args.r#type == StrategyType::RequestedToCapacityRatio;
        require(!(needs_shape && shape.is_empty()), &field, "needs at least one point")?;
        Ok(Arc::new(Self { kind: args.r#type, resources, shape: ScoreShape::new(&shape, &field)? }))
    }

    pub fn add_scorer(self: &Arc<Self>, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) {
        let resources = ScoredResource::all(&self.resources, &pod.shape.scored_requests, cluster);
        add_scorer(Allocation { strategy: self.clone(), resources }, cluster, rules);
    }

    fn curve(&self) -> Curve<'_> {
        match self.kind {
            StrategyType::LeastAllocated => Curve::Falling,
            StrategyType::MostAllocated => Curve::Rising,
            StrategyType::RequestedToCapacityRatio => Curve::Table(&self.shape.0),
        }
    }
}

struct Allocation {
    strategy: Arc<Strategy>,
    resources: SmallVec<[ScoredResource; 2]>,
}

fn percent(part: i64, whole: i64) -> i64 {
    part.checked_mul(100).map_or_else(|| (i128::from(part) * 100 / i128::from(whole)) as i64, |part| part / whole)
}

impl ScoresResources for Allocation {
    fn resources(&self) -> &[ScoredResource] {
        &self.resources
    }

    fn score_with(&self, node: &NodeInfo, devices: impl Fn(&Text) -> Option<(i64, i64)>) -> i64 {
        let (curve, mut sum, mut weights) = (self.strategy.curve(), 0, 0);
        for resource in &self.resources {
            let name = &resource.name;
            let (size, used) =
                devices(name).unwrap_or_else(|| (node.node.allocatable.get(name), node.non_zero_requested(name)));
            let taken = used.saturating_add(resource.amount).min(size);
            let score = match curve {
                _ if size == 0 => continue,
                Curve::Falling => percent(size - taken, size),
                Curve::Rising => percent(taken, size),
                Curve::Table(table) => match table[percent(taken, size) as usize] {
                    0 => continue,
                    score => score,
                },
            };
            sum += score * resource.weight;
            weights += resource.weight;
        }
        match curve {
            _ if weights == 0 => 0,
            Curve::Table(_) => (sum as f64 / weights as f64).round() as i64,
            _ => sum / weights,
        }
    }
}

impl NodeScorer for Allocation {
    fn score(&self, node: &NodeInfo) -> i64 {
        self.score_with(node, |_| None)
    }

    fn sweep(&self, cluster: &Cluster, weight: i64, ranks: &mut [[i64; BLOCK]]) -> bool {
        let inputs: SmallVec<[_; 4]> = self.resources.iter().map(|resource| resource.kernel_input(cluster)).collect();
        kernels::add_allocation_scores(&inputs, self.strategy.curve(), weight, ranks);
        true
    }

    fn sweep_ceilings(&self, cluster: &Cluster, weight: i32, ranks: &mut [[i32; BLOCK]]) -> bool {
        let [a, b] = &self.resources[..] else { return false };
        kernels::ceilings::add_allocation(
            &[a.kernel_input(cluster), b.kernel_input(cluster)],
            self.strategy.curve(),
            weight,
            ranks,
        )
    }
}
