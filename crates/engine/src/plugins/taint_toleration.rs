//! TaintToleration: keeps pods off nodes whose taints they don't tolerate, or for PreferNoSchedule steers them away.
//!
//! Must equal `tainttoleration/taint_toleration.go`.

mod named;
mod outline;

use saihai_objects::{Effect, Taint, Toleration};

use self::named::NamesFirstTaint;
pub(super) use self::outline::outline_of_tolerations;
use super::prelude::*;

pub const REGISTRATION: Registration = Registration::upstream(
    "TaintToleration",
    &[Point::Filter, Point::PreScore, Point::Score],
    plain::<TaintToleration>,
)
.with_default_weight(3);

const UNTOLERATED: &str = "node(s) had untolerated taint(s)";

#[derive(Default)]
struct TaintToleration;

/// Those that count: `Gt` and `Lt` match nothing while their gate is off.
pub(super) fn tolerations_of(pod: &Pod, cluster: &Cluster) -> impl Iterator<Item = Toleration> {
    let may_compare = cluster.features().has(Gate::TaintTolerationComparisonOperators);
    pod.spec.tolerations.iter().filter(move |toleration| may_compare || !toleration.compares_numbers()).cloned()
}

pub(super) fn untolerated_hard_taints<'a>(
    node: &'a Node,
    tolerations: &'a [Toleration],
) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| taint.effect.is_hard() && !taint.is_tolerated_by(tolerations))
}

#[derive(PartialEq, Eq, Hash)]
struct ToleratesHardTaints(Vec<Toleration>);

impl Measure for ToleratesHardTaints {
    fn of(&self, node: &Node) -> u32 {
        untolerated_hard_taints(node, &self.0).next().is_none().into()
    }

    fn outline(&self, cluster: &mut Cluster) -> Option<Outline> {
        outline_of_tolerations(&self.0, cluster)
    }
}

/// The PreferNoSchedule taints that are not tolerated.
#[derive(PartialEq, Eq, Hash)]
struct UntoleratedSoftTaints(Vec<Toleration>);

impl Measure for UntoleratedSoftTaints {
    fn of(&self, node: &Node) -> u32 {
        let soft = node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.filter(|taint| !taint.is_tolerated_by(&self.0)).count() as u32
    }

    fn outline(&self, cluster: &mut Cluster) -> Option<Outline> {
        outline_of_tolerations(&self.0, cluster)
    }
}

impl Plugin for TaintToleration {
    fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        let untainted = cluster.column(ToleratesHardTaints(Vec::new()));
        if cluster.is_uniform(untainted, 1) {
            return Ok(());
        }
        let tolerations = Vec::from_iter(tolerations_of(&pod.pod, cluster));
        if cluster.features().release < Release::V1_34 {
            rules.filter(NamesFirstTaint::new(tolerations, cluster));
        } else {
            rules.test_nodes(cluster, ToleratesHardTaints(tolerations.clone()), UNTOLERATED, move |node| {
                Cause::Taints(untolerated_hard_taints(node, &tolerations).cloned().collect())
            });
        }
        Ok(())
    }

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        let mut column = cluster.column(UntoleratedSoftTaints(Vec::new()));
        if !cluster.is_uniform(column, 0) {
            let relevant = |t: &Toleration| matches!(t.effect, Effect::Any | Effect::PreferNoSchedule);
            let tolerations = tolerations_of(&pod.pod, cluster).filter(relevant).collect();
            column = cluster.column(UntoleratedSoftTaints(tolerations));
        }
        rules.score(FewestTaints(ColumnReader::of(column)));
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE
    }

    fn may_help(&self, pod: &Pod, change: &Change<'_>, cluster: &Cluster) -> bool {
        let tolerates = ToleratesHardTaints(tolerations_of(pod, cluster).collect());
        change.node_starts_to(|node| tolerates.of(node) == 1)
    }
}

struct FewestTaints(ColumnReader);

impl Scorer for FewestTaints {
    fn reads(&self) -> Reads<'_> {
        self.0.reads()
    }

    fn score(&self, cluster: &Cluster, groups: &[Group], scores: &mut [i64]) {
        self.0.fill(cluster, groups, scores);
        scale_to_highest(scores);
        scores.iter_mut().for_each(|score| *score = MAX_SCORE - *score);
    }
}

#[cfg(test)]
mod tests;
