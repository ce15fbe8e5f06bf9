//! VolumeBinding's filter, and what it reserves on the chosen node.

use std::time::Duration;

use saihai_objects::{ClaimRef, NodeSelector, PersistentVolume, PersistentVolumeClaim, SELECTED_NODE};

use super::writes::{BindVolumes, Binding};
use crate::Reservation;
use crate::plugins::prelude::*;
use crate::plugins::volumes::matching::UnboundClaim;
use crate::plugins::volumes::{is_within, reach_of};

const NODE_AFFINITY_CONFLICT: Reason = 0;
const NO_VOLUME: Reason = 1;
const NO_CAPACITY: Reason = 2;
const VOLUME_GONE: Reason = 3;

#[derive(PartialEq, Eq, Hash)]
struct MatchesVolumeAffinity(NodeSelector);

impl Measure for MatchesVolumeAffinity {
    fn of(&self, node: &Node) -> u32 {
        is_within(&self.0, &node.meta.labels).into()
    }

    fn outline(&self, cluster: &mut Cluster) -> Option<Outline> {
        let mut nodes = NodeSet::default();
        reach_of(&self.0).iter().for_each(|reach| nodes.unite(&cluster.nodes_labelled(reach.requirements())));
        Some(nodes.into())
    }
}

pub struct BoundClaim {
    claim: Key,
    /// The nodes that reach its volume, and why. `None` if the volume is gone.
    pub reach: Option<(ColumnId, NodeSelector)>,
}

impl BoundClaim {
    /// `None` if every node reaches the volume.
    pub fn new(claim: &PersistentVolumeClaim, cluster: &mut Cluster) -> Option<Self> {
        let reach = match cluster.named::<PersistentVolume>(&claim.spec.volume_name) {
            Some(volume) => Some(volume.spec.node_affinity.required.clone()?),
            None => None,
        };
        Some(Self {
            claim: claim.meta.key(),
            reach: reach.map(|reach| (cluster.column(MatchesVolumeAffinity(reach.clone())), reach)),
        })
    }
}

pub struct HasVolumes {
    pub bound: Vec<BoundClaim>,
    /// Those that have a node already, then from the smallest up.
    pub unbound: Vec<UnboundClaim>,
    pub facets: Vec<Facet>,
    pub timeout: Duration,
    pub release: Release,
}

/// For each delayed claim the volume that it takes, or `None` if one is to be made.
type Choices<'a> = SmallVec<[Option<&'a Arc<PersistentVolume>>; 4]>;

impl HasVolumes {
    fn unreachable(&self, node: &NodeView<'_>) -> Option<&BoundClaim> {
        self.bound.iter().find(|bound| bound.reach.as_ref().is_none_or(|(column, _)| node.value(*column) == 0))
    }

    pub fn choose(&self, node: &Node) -> Result<Choices<'_>, (Reason, &UnboundClaim)> {
        if let Some(elsewhere) =
            self.unbound.iter().find(|d| d.selected_node().is_some_and(|name| *name != node.meta.name))
        {
            return Err((NO_VOLUME, elsewhere));
        }
        let mut choices = Choices::new();
        for unbound in &self.unbound {
            let is_taken =
                |volume: &PersistentVolume| choices.iter().flatten().any(|v| v.meta.name == volume.meta.name);
            match unbound.volume_on(node, is_taken) {
                None if !unbound.can_provision_on(node) => return Err((NO_VOLUME, unbound)),
                None if !unbound.has_capacity_on(node) => return Err((NO_CAPACITY, unbound)),
                choice => choices.push(choice),
            }
        }
        Ok(choices)
    }
}

impl Filter for HasVolumes {
    fn reads(&self) -> Reads<'_> {
        if self.unbound.is_empty() { Reads::Facets(&self.facets) } else { Reads::Anything }
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        let of_bound = self
            .unreachable(node)
            .map(|bound| if bound.reach.is_some() { NODE_AFFINITY_CONFLICT } else { VOLUME_GONE });
        let of_unbound = self.choose(node.node()).err().map(|(reason, _)| reason);
        let mut verdict = Ok(());
        of_bound
            .into_iter()
            .chain(of_unbound)
            .for_each(|reason| Rejection::add(&mut verdict, reason, Code::Unresolvable));
        verdict
    }

    fn failing(&self, cluster: &Cluster, _: bool) -> Option<Vec<NodeSet>> {
        let all = Some(cluster.all_nodes()).filter(|_| !self.unbound.is_empty())?;
        let out_of_reach = |bound: &BoundClaim| match bound.reach {
            Some((column, _)) => cluster.nodes_with(column, 0),
            None => all.clone(),
        };
        let mut sets = Vec::from_iter(self.bound.iter().map(out_of_reach));
        for (place, unbound) in self.unbound.iter().enumerate() {
            if let Some(name) = unbound.selected_node() {
                sets.push(all.difference(&cluster.node_id(name).into_iter().collect()));
            }
            let without_volume = all.difference(&unbound.nodes_with_volume(&self.unbound[..place])?);
            sets.push(without_volume.difference(&unbound.provisionable));
            sets.extend(unbound.nodes_with_capacity().map(|roomy| without_volume.difference(&roomy)));
        }
        Some(sets)
    }

    fn reason(&self, reason: Reason) -> Cow<'static, str> {
        Cow::Borrowed(match reason {
            NODE_AFFINITY_CONFLICT if self.release < Release::V1_33 => "node(s) had volume node affinity conflict",
            NODE_AFFINITY_CONFLICT => "node(s) didn't match PersistentVolume's node affinity",
            NO_VOLUME => "node(s) didn't find available persistent volumes to bind",
            NO_CAPACITY => "node(s) did not have enough free storage",
            _ => "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
        })
    }

    fn cause(&self, node: &NodeView<'_>, reason: Reason) -> Cause {
        if let (Err((_, unbound)), NO_VOLUME | NO_CAPACITY) = (self.choose(node.node()), reason) {
            let class = &unbound.class.meta.name;
            let problem = match unbound.selected_node().filter(|name| *name != node.info.name()) {
                Some(name) => format!("its volume is being made for the node {name}"),
                None if reason == NO_CAPACITY => format!("the class {class} has too little capacity there"),
                None if unbound.has_provisioner() => format!("the class {class} can't make a volume there"),
                None => format!("no free volume of the class {class} there suits it"),
            };
            return Cause::Claim { claim: unbound.claim.meta.key(), problem };
        }
        let bound = self.unreachable(node);
        let reach = bound.and_then(|bound| bound.reach.as_ref());
        let problem =
            reach.map_or("its volume does not exist".into(), |(_, reach)| format!("its volume needs {reach}"));
        Cause::Claim { claim: bound.map(|bound| bound.claim.clone()).unwrap_or_default(), problem }
    }

    fn reserve(&self, node: &NodeView<'_>, reservation: &mut Reservation) {
        let mut bindings = Vec::new();
        for (UnboundClaim { claim, .. }, choice) in
            self.unbound.iter().zip(self.choose(node.node()).unwrap_or_default())
        {
            if let Some(volume) = choice {
                let mut taken = PersistentVolume::clone(volume);
                let Key { namespace, name } = claim.meta.key();
                taken.spec.claim_ref = Some(ClaimRef { namespace, name, uid: claim.meta.uid.clone() });
                reservation.objects.push(taken.into());
            } else {
                let mut annotated = PersistentVolumeClaim::clone(claim);
                annotated.meta.annotations.insert(SELECTED_NODE, node.info.name().clone());
                reservation.objects.push(annotated.into());
            }
            bindings.push(Binding { claim: claim.clone(), volume: choice.map(|volume| volume.meta.key()) });
        }
        if !bindings.is_empty() {
            let node = node.info.name().clone();
            reservation.preparations.push(Box::new(BindVolumes { node, bindings, timeout: self.timeout }));
        }
    }
}
