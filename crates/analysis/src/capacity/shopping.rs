//! Which nodes it takes to place the pods that wait. Each is added only if it lets one more pod be placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use saihai_engine::gangs::GangId;
use saihai_engine::{NodeId, Signature};
use saihai_objects::{Node, Pod, Resources, Text};
use serde::Serialize;

use super::Shelf;
use crate::World;
use crate::gangs::Goal;
use crate::new_nodes::{NodeModel, is_open_to};
use crate::placing::is_tied_to_node;
use crate::usage::pool_of;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Purchase {
    pub pool: Text,
    pub zone: Option<Text>,
    /// The node that they are copies of.
    pub like: Text,
    pub count: usize,
    /// In dollars, for all of them. It is left to whoever has prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_month: Option<f64>,
}

impl Purchase {
    fn of(model: &NodeModel, count: usize) -> Self {
        let node = &model.template.node;
        Self { pool: pool_of(node), zone: node.zone().cloned(), like: node.meta.name.clone(), count, per_month: None }
    }
}

/// Alike pods that wait. If the first does not fit, none does.
struct Line {
    pods: VecDeque<Arc<Pod>>,
    priority: i32,
    requests: Resources,
    /// Whether they need room on the new node, as long as no pod leaves any of the others.
    needs_new_node: bool,
}

#[derive(Default)]
struct Lines {
    /// In the order in which they are served.
    lines: Vec<Line>,
    /// They wait for a node of their own, which no other helps.
    daemons: Vec<Arc<Pod>>,
    /// They are served last, each as a whole.
    gangs: BTreeMap<GangId, Vec<Arc<Pod>>>,
    /// How many pods had been removed when the first node was added.
    removals_before: usize,
}

impl Lines {
    fn pod_count(&self) -> usize {
        self.lines.iter().map(|line| line.pods.len()).sum()
    }

    /// A quick look, which spares the engine the nodes that are plainly of no use.
    fn may_want(&self, node: &Node) -> bool {
        self.lines.iter().filter_map(|line| line.pods.front()).any(|pod| is_open_to(node, pod))
    }
}

impl World {
    /// To be called in a rehearsal, once the pending pods have been tried. Those that no node helps stay pending.
    pub(crate) fn shop(&mut self, Shelf(pools): &Shelf, but_not_in: Option<&Text>) -> Vec<Purchase> {
        let mut lines = Lines { removals_before: self.plane.removals, ..Lines::default() };
        self.line_up(&mut lines);
        let (all, progress) = (lines.pod_count(), std::mem::replace(&mut self.progress, Box::new(|_, _| {})));
        let mut counts = Vec::from_iter(pools.iter().map(|pool| vec![0; pool.len()]));
        // A pod that is placed may be what one of an earlier pool waited for, so the pools have turns until none is of use.
        let mut pools_in_vain = 0;
        for place in (0..pools.len()).cycle() {
            let (pool, counts) = (&pools[place], &mut counts[place]);
            // The zones take turns, since pods that are spread need them to grow together.
            let (mut zones_in_vain, before) = (0, counts.clone());
            for zone in (0..pool.len()).cycle() {
                let (model, node) = (&pool[zone], &pool[zone].template.node);
                let is_open = but_not_in.is_none_or(|closed| node.zone() != Some(closed)) && lines.may_want(node);
                if is_open && self.add_and_fill(model, counts[zone] + 1, &mut lines) {
                    (counts[zone], zones_in_vain) = (counts[zone] + 1, 0);
                    progress(all.saturating_sub(lines.pod_count()), all);
                } else if zones_in_vain + 1 == pool.len() {
                    break;
                } else {
                    zones_in_vain += 1;
                }
            }
            pools_in_vain = if *counts == before { pools_in_vain + 1 } else { 1 };
            if pools_in_vain == pools.len() {
                break;
            }
        }
        let purchases = pools.iter().flatten().zip(counts.concat()).map(|(model, count)| Purchase::of(model, count));
        let mut purchases = Vec::from_iter(purchases);
        let is_open = |model: &&NodeModel| but_not_in.is_none_or(|closed| model.template.node.zone() != Some(closed));
        let of_gangs =
            self.shop_for_gangs(lines.gangs, &Vec::from_iter(pools.iter().flatten().filter(is_open)), &mut purchases);
        self.progress = progress;

        self.pending =
            lines.lines.into_iter().flat_map(|line| line.pods).chain(lines.daemons).chain(of_gangs).collect();
        self.pending = Vec::from_iter(self.pending.iter().filter(|pod| self.is_still_waiting(pod)).cloned());
        self.pending.sort_by_cached_key(|pod| Reverse((pod.spec.requests().cpu, pod.spec.requests().memory)));
        purchases.retain(|purchase| purchase.count > 0);
        purchases
    }

    /// Returns the pods that still wait.
    fn shop_for_gangs(
        &mut self,
        gangs: BTreeMap<GangId, Vec<Arc<Pod>>>,
        shelf: &[&NodeModel],
        purchases: &mut Vec<Purchase>,
    ) -> Vec<Arc<Pod>> {
        let kind_of = |NodeModel { template, .. }: &NodeModel| (pool_of(&template.node), template.node.zone().cloned());
        let mut left = Vec::new();
        for (id, mut members) in gangs {
            members.retain(|pod| self.is_still_waiting(pod));
            // The shelf has one node for a whole pool and zone, which may stand in another rack.
            let in_domain = self.models_in_domain(&id, &members);
            let in_domain =
                Vec::from_iter(in_domain.iter().filter(|own| shelf.iter().any(|model| kind_of(model) == kind_of(own))));
            let grown = [&in_domain[..], shelf]
                .into_iter()
                .find_map(|models| Some((models, self.grow_for(&id, &members, models, Goal::AllMembers)?)));
            for (model, count) in grown.into_iter().flat_map(|(models, counts)| models.iter().zip(counts)) {
                match purchases.iter_mut().find(|known| known.like == model.template.node.meta.name) {
                    Some(known) => known.count += count,
                    None => purchases.push(Purchase::of(model, count)),
                }
            }
            self.pending.extend(members);
            self.settle(false);
            left.append(&mut self.pending);
        }
        left
    }

    /// Moves the pending pods into new lines.
    fn line_up(&mut self, Lines { lines, daemons, gangs, .. }: &mut Lines) {
        let mut places: HashMap<Signature, usize> = HashMap::default();
        for pod in std::mem::take(&mut self.pending) {
            if is_tied_to_node(&pod) {
                daemons.push(pod);
                continue;
            }
            if let Some(id) = self.gang_of(&pod) {
                gangs.entry(id).or_default().push(pod);
                continue;
            }
            let place = *places.entry(self.signature(&pod)).or_insert_with(|| {
                let attempt = self.plane.last_attempt(&pod.meta.key());
                // A nominee gives up the room that it holds once it is placed.
                let needs_new_node = attempt.is_some_and(|tried| tried.is_rejected_node_by_node)
                    && !self.cluster().has_nominees()
                    && self.scheduler.active_filters(&pod).iter().any(|filter| filter.plugin == "NodeResourcesFit");
                let (priority, requests) = (pod.priority(), pod.spec.requests());
                lines.push(Line { pods: VecDeque::new(), priority, requests, needs_new_node });
                lines.len() - 1
            });
            lines[place].pods.push_back(pod);
        }
        if !places.is_empty() {
            // The largest first, which packs each node tighter.
            lines.sort_by_key(|line| Reverse((line.priority, line.requests.cpu, line.requests.memory)));
        }
    }

    /// Returns whether the new node let a pod be placed that was waiting.
    fn add_and_fill(&mut self, model: &NodeModel, number: usize, lines: &mut Lines) -> bool {
        let name = self.add_node(model, number);
        // Its DaemonSet pods come first.
        self.settle(false);
        let its_daemons = std::mem::take(&mut self.pending);
        let Some(node) = self.cluster().node_id(&name) else { return false };
        let mut is_of_use = false;
        while self.serve(lines, node) {
            is_of_use = true;
            self.line_up(lines);
        }
        let removals = self.plane.removals;
        // A rehearsal for each node would copy the controllers each time, so one that is of no use is removed by hand.
        if is_of_use {
            lines.daemons.extend(its_daemons);
        } else {
            self.pending = its_daemons;
            self.take_away(node);
            lines.removals_before += self.plane.removals - removals;
        }
        is_of_use
    }

    /// Tries each line until a pod of it does not fit. Returns whether any did.
    fn serve(&mut self, Lines { lines, removals_before, .. }: &mut Lines, node: NodeId) -> bool {
        let (mut has_placed, mut newcomers) = (false, Vec::new());
        let is_worth_trying = |world: &Self, line: &Line| {
            !line.needs_new_node || world.plane.removals > *removals_before || world.has_room(node, line)
        };
        for line in lines.iter_mut() {
            while let Some(pod) = line.pods.front().filter(|_| is_worth_trying(self, line)) {
                if self.is_still_waiting(pod) {
                    self.pending.push(pod.clone());
                    self.settle(false);
                    newcomers.extend(self.pending.drain(..).filter(|other| !Arc::ptr_eq(other, pod)));
                    if self.is_still_waiting(pod) {
                        // One that is now held back by its spread may be let go by a pod on any node.
                        let attempt = self.plane.last_attempt(&pod.meta.key());
                        line.needs_new_node &= attempt.is_some_and(|tried| tried.is_rejected_node_by_node);
                        break;
                    }
                    has_placed = true;
                }
                line.pods.pop_front();
            }
        }
        lines.retain(|line| !line.pods.is_empty());
        self.pending = newcomers;
        has_placed
    }

    fn has_room(&self, node: NodeId, line: &Line) -> bool {
        let info = self.cluster().node(node);
        let (size, used) = (&info.node.allocatable, &info.used.requests);
        (info.residents.len() as i64) < info.node.max_pods
            && (line.requests.cpu == 0 || line.requests.cpu <= size.cpu - used.cpu)
            && (line.requests.memory == 0 || line.requests.memory <= size.memory - used.memory)
    }
}

#[cfg(test)]
mod tests {
    use saihai_testbed::{node, pod};
    use serde_json::json;

    use crate::testing::{running, spread_over_zones, template, workload, world};

    #[test]
    fn room_that_a_rollout_frees_on_an_old_node_counts() {
        let [before, after] = ["3", "3500m"].map(|cpu| workload("Deployment", &template("web", cpu), json!({})));
        let objects = [vec![node("a").build(), pod("waiting").cpu("2").build()], running(&before, &["a"]), vec![after]];
        let needed = world(&objects.concat()).capacity(&[], Some(&["a".into()]), 0).unwrap().nodes_needed.unwrap();
        assert_eq!((needed.count, needed.still_pending.len()), (1, 0));
    }

    #[test]
    fn each_pod_gets_nodes_of_its_own_pool_and_spread_pods_get_them_in_every_zone() {
        let of_pool = |pool: &str, zone: &str| node(&format!("{pool}-{zone}")).label("pool", pool).zone(zone).build();
        let web = spread_over_zones(template("web", "2").node_selector("pool", "general"));
        let objects = [
            of_pool("general", "a"),
            of_pool("general", "b"),
            of_pool("batch", "a"),
            of_pool("idle", "a"),
            workload("Deployment", &web, json!({"replicas": 12})),
            workload("Job", &template("etl", "3").node_selector("pool", "batch"), json!({"parallelism": 2})),
            pod("huge").cpu("40").build(),
        ];
        let list = world(&objects).capacity(&[], Some(&[]), 0).unwrap().shopping_list.unwrap();
        let bought = Vec::from_iter(list.add.iter().map(|own| (own.like.as_str(), own.count)));
        assert_eq!(bought, [("general-a", 2), ("general-b", 2), ("batch-a", 1)]);
        assert_eq!(Vec::from_iter(list.still_pending.iter().map(|pod| &pod.name)), ["huge"]);
    }

    #[test]
    fn a_node_that_is_of_no_use_leaves_no_trace() {
        let agent = workload("DaemonSet", &template("agent", "1"), json!({}));
        let objects = [node("a").build(), agent, pod("huge").cpu("40").build()];
        let needed = world(&objects).capacity(&[], Some(&["a".into()]), 0).unwrap().nodes_needed.unwrap();
        assert_eq!((needed.count, needed.still_pending.len()), (0, 1));
        assert!(needed.still_pending[0].message.as_ref().unwrap().starts_with("0/1 nodes"));
    }
}
