//! The answer of `optimize`.

use std::collections::{BTreeMap, BTreeSet};

use saihai_analysis::Preamble;
use saihai_analysis::usage::{Amounts, Usage};
use saihai_manifests::NodePool;
use saihai_objects::{InclusionPolicy, Pod, Text, WhenUnsatisfiable};
use serde::Serialize;
use serde_json::{Value, json};

use super::Survive;
use super::groups::is_about_zones;
use super::inventory::CurrentNode;
use super::problem::Problem;
use super::search::Solution;
use crate::prices::{INSTANCE_TYPE, Price, PriceSource, is_spot, pool_of, type_of};
use crate::sizing::Sizing;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Optimization {
    #[serde(flatten)]
    pub preamble: Preamble,
    pub current: Fleet,
    pub plan: Fleet,
    /// Negative if it costs more to be safe than today's nodes do.
    pub saving: Price,
    pub steps: Vec<Step>,
    /// No plan in which each pool holds its own pods costs less, whatever it survives.
    pub lower_bound: Price,
    pub gap_percent: f64,
    pub pools: Vec<Pool>,
    pub kept: Vec<Exception>,
    /// The pods that have no node today, and that no new node would take.
    pub left_out: Vec<Exception>,
    pub proof: ProofSummary,
    /// How many of today's nodes have their price from each source.
    pub price_sources: BTreeMap<PriceSource, usize>,
    /// What the plan takes for granted.
    pub assumptions: Vec<String>,
    /// `None` if the requests were kept.
    pub sizing: Option<Sizing>,
}

#[derive(Debug, Serialize)]
pub struct Fleet {
    #[serde(flatten)]
    pub price: Price,
    pub nodes: Vec<Nodes>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Nodes {
    #[serde(flatten)]
    pub kind: NodeKind,
    pub count: usize,
    /// Of all of them.
    #[serde(flatten)]
    pub price: Price,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NodeKind {
    pub pool: Text,
    pub r#type: Text,
    pub zone: Option<Text>,
    pub spot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum StepKind {
    RemoveIdleNodes,
    RightSize,
    ChangeTypes,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub step: StepKind,
    /// The price once it is taken.
    #[serde(flatten)]
    pub price: Price,
    pub saving: Price,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: Text,
    pub nodes_now: usize,
    pub nodes_planned: usize,
    pub idle_now: Amounts,
    pub idle_planned: Amounts,
}

#[derive(Debug, Serialize)]
pub struct Exception {
    pub name: String,
    pub message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProofSummary {
    /// Those that were placed anew.
    pub pods: usize,
    /// How many of them stand for autoscalers' peaks.
    pub peak_replicas: usize,
    pub orders: usize,
    /// In any random order. With the largest first, none was.
    pub most_pending: usize,
    pub survive: Survive,
    pub losses: usize,
    /// The workloads that a loss leaves short, however many nodes there are.
    pub exposed: Vec<Exception>,
}

impl Fleet {
    fn of(nodes: impl Iterator<Item = (NodeKind, usize, f64)>) -> Self {
        let mut kinds = BTreeMap::<NodeKind, (usize, f64)>::new();
        for (kind, count, each) in nodes {
            let sums = kinds.entry(kind).or_default();
            *sums = (sums.0 + count, sums.1 + each * count as f64);
        }
        let price = Price::hourly(kinds.values().map(|(_, per_hour)| per_hour).sum());
        let line = |(kind, (count, per_hour))| Nodes { kind, count, price: Price::hourly(per_hour) };
        Self { price, nodes: kinds.into_iter().map(line).collect() }
    }

    pub(super) fn current(nodes: &[CurrentNode]) -> Self {
        Self::of(nodes.iter().map(as_it_is))
    }

    pub(super) fn planned(solution: &Solution<'_>) -> Self {
        let problem = &solution.problem;
        let kept = problem.exceptions.kept_nodes.keys().map(|&node| as_it_is(&problem.inventory.nodes[node]));
        let new = problem.groups.iter().zip(&solution.plan).flat_map(|(group, mix)| {
            mix.0.iter().map(|(&(zone, machine), &count)| {
                let (machine, zone) = (&group.machines[machine], group.zones[zone].name.clone());
                let kind =
                    NodeKind { pool: group.pool.clone(), r#type: machine.name.clone(), zone, spot: group.is_spot };
                (kind, count, machine.per_hour)
            })
        });
        Self::of(kept.chain(new))
    }
}

fn as_it_is(CurrentNode { node, per_hour, .. }: &CurrentNode) -> (NodeKind, usize, f64) {
    let kind = NodeKind { pool: pool_of(node), r#type: type_of(node), zone: node.zone().cloned(), spot: is_spot(node) };
    (kind, 1, *per_hour)
}

pub(super) fn pools(now: BTreeMap<Text, Usage>, planned: &BTreeMap<Text, Usage>) -> Vec<Pool> {
    let pool = |(name, now): (Text, Usage)| {
        let planned = planned.get(&name).cloned().unwrap_or_default();
        Pool {
            name,
            nodes_now: now.nodes,
            nodes_planned: planned.nodes,
            idle_now: now.idle,
            idle_planned: planned.idle,
        }
    };
    now.into_iter().map(pool).collect()
}

pub(super) fn kept(problem: &Problem<'_>) -> Vec<Exception> {
    let name = |node: usize| problem.inventory.nodes[node].node.meta.name.to_string();
    let kept = problem.exceptions.kept_nodes.iter();
    kept.map(|(&node, why)| Exception { name: name(node), message: why.clone() }).collect()
}

pub(super) fn left_out(problem: &Problem<'_>) -> Vec<Exception> {
    let name = |tenant: usize| problem.inventory.tenants[tenant].pod.meta.key().to_string();
    let left_out = problem.exceptions.left_out_tenants.iter();
    left_out.map(|(&tenant, why)| Exception { name: name(tenant), message: why.clone() }).collect()
}

/// Such a constraint goes on counting a zone whose nodes are down.
fn waits_for_a_lost_zone(pod: &Pod) -> bool {
    pod.spec.topology_spread_constraints.iter().any(|own| {
        is_about_zones(&own.topology_key)
            && own.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule
            && own.node_taints_policy != Some(InclusionPolicy::Honor)
    })
}

impl ProofSummary {
    pub(super) fn of(Solution { problem, proof, .. }: &Solution<'_>) -> Self {
        let (tenants, survive) = (&problem.inventory.tenants, problem.settings.survive);
        let mut exposed = BTreeMap::new();
        for tenant in tenants.iter().filter(|tenant| survive == Survive::Zone && waits_for_a_lost_zone(&tenant.pod)) {
            let message =
                "there is room for it, but its spread constraint counts a lost zone until the nodes are deleted";
            exposed.insert(&tenant.workload, message);
        }
        for &tenant in &proof.exposed {
            let why = match tenants[tenant].pod.spec.resource_claims.is_empty() {
                true => "a pod of it has nowhere else to go, even with more nodes",
                false => "a pod of it has device claims, so no room is planned for it; `saihai resilience` tries it",
            };
            exposed.insert(&tenants[tenant].workload, why);
        }
        let exception =
            |(name, message): (_, &str)| Exception { name: ToString::to_string(name), message: message.into() };
        Self {
            pods: problem.movers.len(),
            peak_replicas: problem.inventory.peak_replicas,
            orders: proof.orders,
            most_pending: proof.most_pending,
            survive,
            losses: proof.losses,
            exposed: exposed.into_iter().map(exception).collect(),
        }
    }
}

impl Optimization {
    /// For each pool, a Karpenter NodePool with only its requirements: those that it has, narrowed to the plan's types.
    pub fn node_pools(&self, existing: &[NodePool]) -> Vec<Value> {
        let node_pool = |nodes: &[Nodes]| {
            let name = &nodes.first()?.kind.pool;
            let types: BTreeSet<&Text> = nodes.iter().map(|own| &own.kind.r#type).collect();
            let zones: BTreeSet<&Text> = nodes.iter().filter_map(|own| own.kind.zone.as_ref()).collect();
            let capacity: BTreeSet<&str> =
                nodes.iter().map(|own| if own.kind.spot { "spot" } else { "on-demand" }).collect();
            let among = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
            let mut requirements = match existing.iter().find(|pool| pool.name == *name) {
                Some(pool) => pool.requirements.clone(),
                None if zones.is_empty() => vec![among("karpenter.sh/capacity-type", json!(capacity))],
                None => vec![
                    among("karpenter.sh/capacity-type", json!(capacity)),
                    among(saihai_objects::ZONE_LABEL, json!(zones)),
                ],
            };
            requirements.retain(|requirement| requirement["key"] != INSTANCE_TYPE);
            // A demand for many types to choose from could not be met any more.
            requirements.iter_mut().filter_map(Value::as_object_mut).for_each(|own| _ = own.remove("minValues"));
            requirements.push(among(INSTANCE_TYPE, json!(types)));
            let spec = json!({"template": {"spec": {"requirements": requirements}}});
            let manifest = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name.to_lowercase().replace('_', "-")}, "spec": spec});
            (!name.starts_with('(')).then_some(manifest)
        };
        self.plan.nodes.chunk_by(|a, b| a.kind.pool == b.kind.pool).filter_map(node_pool).collect()
    }
}
