//! What each gang has on the nodes, and what has been promised to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_objects::{CustomStatus, Key, Kind, Node, Object, Pod, Resource, ResourceList, Resources, Text};

use super::dialects::{CoschedulingGroup, VolcanoGroup};
use super::gang::{GangId, role_of};
use crate::cluster::{Direction, Index, Resident};
use crate::{Cluster, NodeId};

/// The scheduler name that Volcano's own pods have.
pub(super) const VOLCANO: &str = "volcano";

pub(super) struct Member {
    pub node: NodeId,
    pub role: Option<Text>,
    priority: i32,
}

/// What a group's object says of the resources that it will need.
#[derive(Default)]
pub(super) struct Terms {
    pub min_resources: Resources,
    pub queue: Option<Text>,
    pub is_in_queue: bool,
}

impl Terms {
    fn of(object: &Object) -> Self {
        let terms = |min_resources: &ResourceList, status: &CustomStatus, queue| {
            // A job that is coming to its end won't grow again.
            let is_ending = status.succeeded > 0 || matches!(&*status.phase, "Completed" | "Finished" | "Failed");
            let min_resources = if is_ending { Resources::default() } else { min_resources.into() };
            Self { min_resources, queue, is_in_queue: status.phase == "Inqueue" }
        };
        match (object.get::<VolcanoGroup>(), object.get::<CoschedulingGroup>()) {
            (Some(group), _) => terms(&group.spec.min_resources, &group.status, Some(group.spec.queue())),
            (_, Some(group)) => terms(&group.spec.min_resources, &group.status, None),
            _ => Self::default(),
        }
    }
}

#[derive(Default)]
pub(super) struct Account {
    /// By name. Those that are terminating are left out.
    pub members: BTreeMap<Text, Member>,
    /// What all its pods request, the terminating ones too.
    used: Resources,
    pub terms: Option<Terms>,
}

impl Account {
    pub fn has_started(&self) -> bool {
        !self.members.is_empty()
    }

    /// The part of its `minResources` that its pods don't use yet.
    pub fn unused(&self) -> Resources {
        let mut unused = Resources::default();
        for (name, amount) in self.terms.iter().flat_map(|terms| terms.min_resources.iter()) {
            unused.set(name, amount.saturating_sub(self.used.get(name)).max(0));
        }
        unused
    }
}

#[derive(Default)]
pub(super) struct QueueUse {
    pub used: Resources,
    /// To groups that have started, or are Inqueue.
    pub promised: Resources,
}

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: HashMap<GangId, Account>,
    pub(super) allocatable: Resources,
    /// By priority, what all pods request.
    used: BTreeMap<i32, Resources>,
    /// By priority, the unused `minResources` of the groups that have started.
    held: BTreeMap<i32, Resources>,
    queues: HashMap<Text, QueueUse>,
    /// How many members of gangs name Volcano as their scheduler.
    pub(super) pods_of_volcano: i64,
}

fn shift(total: &mut Resources, amount: &Resources, direction: Direction) {
    if direction == Direction::Added { total.add(amount) } else { total.subtract(amount) }
}

fn shift_at(totals: &mut BTreeMap<i32, Resources>, priority: i32, amount: &Resources, direction: Direction) {
    let total = totals.entry(priority).or_default();
    shift(total, amount, direction);
    if *total == Resources::default() {
        totals.remove(&priority);
    }
}

fn sum_from(totals: &BTreeMap<i32, Resources>, priority: i32) -> Resources {
    let mut sum = Resources::default();
    totals.range(priority..).for_each(|(_, total)| sum.add(total));
    sum
}

impl Ledger {
    pub(super) fn account(&self, id: &GangId) -> Option<&Account> {
        self.accounts.get(id)
    }

    pub(super) fn members(&self, id: &GangId) -> impl Iterator<Item = (&Text, &Member)> {
        self.account(id).into_iter().flat_map(|account| &account.members)
    }

    pub(super) fn queue(&self, name: &Text) -> Option<&QueueUse> {
        self.queues.get(name)
    }

    pub(super) fn holds_room(&self) -> bool {
        !self.held.is_empty()
    }

    /// What groups of this priority or a higher one have yet to use.
    pub(super) fn held_against(&self, priority: i32) -> Resources {
        sum_from(&self.held, priority)
    }

    /// What a pod of this priority can't get by preemption.
    pub(super) fn used_against(&self, priority: i32) -> Resources {
        sum_from(&self.used, priority)
    }

    /// Changes an account, and the sums that it is part of.
    fn edit(&mut self, id: GangId, change: impl FnOnce(&mut Account)) {
        let mut account = self.accounts.remove(&id).unwrap_or_default();
        self.post(&account, Direction::Removed);
        change(&mut account);
        self.post(&account, Direction::Added);
        if account.has_started() || account.terms.is_some() || account.used != Resources::default() {
            self.accounts.insert(id, account);
        }
    }

    fn post(&mut self, account: &Account, direction: Direction) {
        let Some(terms) = &account.terms else { return };
        let unused = account.unused();
        if let Some(first) = account.members.values().next() {
            shift_at(&mut self.held, first.priority, &unused, direction);
        }
        if let Some(name) = &terms.queue {
            let queue = self.queues.entry(name.clone()).or_default();
            shift(&mut queue.used, &account.used, direction);
            if account.has_started() || terms.is_in_queue {
                shift(&mut queue.promised, &unused, direction);
            }
        }
    }
}

impl Index for Ledger {
    fn kinds(&self) -> &'static [Kind] {
        &[VolcanoGroup::KIND, CoschedulingGroup::KIND]
    }

    fn object(&mut self, object: &Object, direction: Direction) {
        if let Some(id) = GangId::of_object(object) {
            self.edit(id, |account| account.terms = (direction == Direction::Added).then(|| Terms::of(object)));
        }
    }

    fn node(&mut self, _: NodeId, node: &Node, direction: Direction) {
        shift(&mut self.allocatable, &node.allocatable, direction);
    }

    fn pod(&mut self, node: NodeId, _: &Node, resident: &Resident, direction: Direction) {
        let (pod, requests) = (&resident.pod, &resident.shape.footprint.requests);
        shift_at(&mut self.used, resident.priority(), requests, direction);
        let Some(id) = GangId::of(pod) else { return };
        self.pods_of_volcano += direction.factor() * i64::from(pod.scheduler_name() == VOLCANO);
        self.edit(id, |account| {
            shift(&mut account.used, requests, direction);
            if direction == Direction::Removed {
                account.members.remove(&pod.meta.name);
            } else if !pod.meta.is_terminating() {
                let member = Member { node, role: role_of(pod).cloned(), priority: pod.priority() };
                account.members.insert(pod.meta.name.clone(), member);
            }
        });
    }
}

impl Cluster {
    /// `None` unless a profile knows gangs.
    pub(crate) fn ledger(&self) -> Option<&Ledger> {
        self.find_index()
    }

    /// How many of the gang's pods are on nodes, and not on their way out.
    pub fn placed_member_count(&self, id: &GangId) -> usize {
        self.ledger().and_then(|ledger| ledger.account(id)).map_or(0, |account| account.members.len())
    }

    /// Those pods, by name.
    pub fn placed_members(&self, id: &GangId) -> impl Iterator<Item = &Arc<Pod>> {
        let members = self.ledger().into_iter().flat_map(|ledger| ledger.members(id));
        members.filter_map(|(name, _)| self.placed_pod(&Key::new(id.key.namespace.clone(), name.clone())))
    }
}
