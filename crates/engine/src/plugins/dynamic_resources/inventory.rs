//! The devices that exist and those that are taken, with the caches that depend on them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use foldhash::HashMap;
use saihai_cel::Program;
use saihai_objects::{AllocatedDevice, DeviceTaintRule, Object, ResourceClaim, ResourceSlice};

use super::super::prelude::*;
use super::device::{CompiledSelector, Slice};
use super::extended::made_for;
use super::outcomes::OutcomeCache;

/// With this many compiled selectors, all are dropped, to be compiled again on demand.
const MAX_PROGRAMS: usize = 1024;

/// A driver and a pool's name.
pub type PoolId = (Text, Text);

/// The claims that have one device.
#[derive(Default, Hash)]
pub struct Holders {
    /// How many have all of it, and how many a share.
    pub of_whole: i64,
    pub of_shares: i64,
    /// What the shares come to, in billionths.
    pub consumed: BTreeMap<Text, i128>,
}

#[derive(Default)]
pub struct Inventory {
    /// By node name, then in the order of pool and name. Slices that several nodes can use are under no name.
    slices: HashMap<Text, BTreeMap<(PoolId, Text), Slice>>,
    pub holders: HashMap<PoolId, HashMap<Text, Holders>>,
    pub taint_rules: BTreeMap<Text, Arc<DeviceTaintRule>>,
    /// By pod, the claims that a scheduler made for its extended resources.
    pub extended_claims: HashMap<Key, Vec<Arc<ResourceClaim>>>,
    programs: HashMap<Text, Arc<CompiledSelector>>,
    serial: u64,
    /// All slices of each pool, whichever nodes see them.
    pub pools: HashMap<PoolId, Vec<Arc<ResourceSlice>>>,
    node_ids: HashMap<Text, NodeId>,
    pub outcomes: OutcomeCache,
}

impl Index for Inventory {
    fn kinds(&self) -> &'static [Kind] {
        &[Kind::ResourceSlice, Kind::ResourceClaim, Kind::DeviceTaintRule]
    }

    fn object(&mut self, object: &Object, direction: Direction) {
        match object {
            Object::ResourceSlice(slice) => self.count_slice(slice, direction),
            Object::ResourceClaim(claim) => {
                let results = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
                results.filter(|result| !result.admin_access).for_each(|result| self.count_holder(result, direction));
                made_for(claim).into_iter().for_each(|pod| self.count_extended_claim(pod, claim, direction));
            }
            Object::DeviceTaintRule(rule) => {
                self.taint_rules.remove(&rule.meta.name);
                self.taint_rules
                    .extend((direction == Direction::Added).then(|| (rule.meta.name.clone(), rule.clone())));
                self.outcomes.forget_all();
            }
            _ => {}
        }
    }

    fn node(&mut self, id: NodeId, node: &Node, direction: Direction) {
        self.outcomes.forget(id);
        match direction {
            Direction::Added => self.node_ids.insert(node.meta.name.clone(), id),
            Direction::Removed => self.node_ids.remove(&node.meta.name),
        };
    }
}

impl Inventory {
    fn count_slice(&mut self, slice: &Arc<ResourceSlice>, direction: Direction) {
        let (pool, node_name) = (pool_id(slice), &slice.spec.reach.node_name);
        let (here, siblings) =
            (self.slices.entry(node_name.clone()).or_default(), self.pools.entry(pool.clone()).or_default());
        let key = (pool.clone(), slice.meta.name.clone());
        if direction == Direction::Added {
            here.insert(key, Slice { object: slice.clone(), answers: RefCell::default() });
            siblings.push(slice.clone());
        } else {
            here.remove(&key);
            siblings.retain(|sibling| sibling.meta.name != slice.meta.name);
        }
        if here.is_empty() {
            self.slices.remove(node_name);
        }
        if siblings.is_empty() {
            self.pools.remove(&pool);
        }
        forget_at(node_name, &self.node_ids, &mut self.outcomes);
        self.forget_pool(&pool);
    }

    fn count_holder(&mut self, result: &AllocatedDevice, direction: Direction) {
        let id = (result.driver.clone(), result.pool.clone());
        let pool = self.holders.entry(id.clone()).or_default();
        let holders = pool.entry(result.device.clone()).or_default();
        let count = if result.share_id.is_some() { &mut holders.of_shares } else { &mut holders.of_whole };
        *count += direction.factor();
        for (name, amount) in &result.consumed_capacity {
            *holders.consumed.entry(name.clone()).or_insert(0) += amount.nanos() * i128::from(direction.factor());
        }
        if (holders.of_whole, holders.of_shares) == (0, 0) {
            pool.remove(&result.device);
        }
        if pool.is_empty() {
            self.holders.remove(&id);
        }
        self.forget_pool(&id);
    }

    fn count_extended_claim(&mut self, pod: Key, claim: &Arc<ResourceClaim>, direction: Direction) {
        let claims = self.extended_claims.entry(pod.clone()).or_default();
        claims.retain(|known| known.meta.name != claim.meta.name);
        claims.extend((direction == Direction::Added).then(|| claim.clone()));
        if claims.is_empty() {
            self.extended_claims.remove(&pod);
        }
    }

    fn forget_pool(&mut self, pool: &PoolId) {
        for slice in self.pools.get(pool).into_iter().flatten() {
            forget_at(&slice.spec.reach.node_name, &self.node_ids, &mut self.outcomes);
        }
    }
}

/// Drops the outcomes that rest on the slices under a node name.
fn forget_at(node_name: &Text, node_ids: &HashMap<Text, NodeId>, outcomes: &mut OutcomeCache) {
    if node_name.is_empty() {
        outcomes.forget_all();
    } else if let Some(&node) = node_ids.get(node_name) {
        outcomes.forget(node);
    }
}

fn pool_id(slice: &ResourceSlice) -> PoolId {
    (slice.spec.driver.clone(), slice.spec.pool.name.clone())
}

impl Inventory {
    pub fn compile(&mut self, source: &Text) -> Arc<CompiledSelector> {
        if self.programs.len() >= MAX_PROGRAMS {
            self.programs.clear();
        }
        self.serial += 1;
        let compile = || Program::compile(source, &["device"]).map_err(|error| format!("CEL compile error: {error}"));
        self.programs
            .entry(source.clone())
            .or_insert_with(|| Arc::new(CompiledSelector { serial: self.serial, program: compile() }))
            .clone()
    }

    /// The slices that the node can see, in the order of their pools and names.
    pub fn visible_slices(&self, node: &Node, features: Features) -> SmallVec<[(&PoolId, &Slice); 4]> {
        let is_visible = |ResourceSlice { spec, .. }: &ResourceSlice| {
            if spec.per_device_node_selection {
                features.has(Gate::DraPartitionableDevices)
                    && spec.devices.iter().any(|device| device.reach.includes(node))
            } else {
                spec.reach.includes(node)
            }
        };
        let own = self.slices.get(&node.meta.name).into_iter().flatten();
        let shared = self.slices.get("").into_iter().flatten().filter(|(_, slice)| is_visible(&slice.object));
        let mut slices: SmallVec<[_; 4]> = own.chain(shared).collect();
        slices.sort_by_key(|(key, _)| *key);
        slices.into_iter().map(|((pool, _), slice)| (pool, slice)).collect()
    }
}
