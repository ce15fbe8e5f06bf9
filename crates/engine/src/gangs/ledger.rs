//! What each gang has on the nodes, and what has been promised to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use saihai_objects::{CustomStatus, Key, Kind, Meta, Node, Object, Pod, Resource, ResourceList, Resources, Text};

use super::dialects::{CoschedulingGroup, SucceededPod, VolcanoGroup};
use super::gang::{GangId, role_of};
use super::supply::{ByPriority, Supply, shift};
use crate::cluster::{Direction, Index, Resident};
use crate::{Cluster, NodeId};

/// The scheduler name that Volcano's own pods have.
pub(super) const VOLCANO: &str = "volcano";

pub(super) struct Member {
    pub node: NodeId,
    pub role: Option<Text>,
    priority: i32,
    owner: Option<Text>,
}

/// What a group's object says of the resources that it will need.
#[derive(Default)]
pub(super) struct Terms {
    pub min_resources: Resources,
    pub queue: Option<Text>,
    pub is_in_queue: bool,
    /// Whether its pods run side by side and end together, unlike a driver and the executors that come and go.
    ends_together: bool,
    succeeded: usize,
}

impl Terms {
    fn of(object: &Object) -> Self {
        let terms = |min_member: u32, min_resources: &ResourceList, status: &CustomStatus, queue| Self {
            min_resources: min_resources.into(),
            queue,
            is_in_queue: status.phase == "Inqueue",
            ends_together: min_member > 1,
            succeeded: status.succeeded as usize,
        };
        match (object.get::<VolcanoGroup>(), object.get::<CoschedulingGroup>()) {
            (Some(group), _) => {
                terms(group.spec.min_member, &group.spec.min_resources, &group.status, Some(group.spec.queue()))
            }
            (_, Some(group)) => terms(group.spec.min_member, &group.spec.min_resources, &group.status, None),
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
    /// How many of its pods have succeeded, by the uids of their controllers.
    succeeded: BTreeMap<Option<Text>, usize>,
    /// The priority at which its `minResources` are held although it has not started.
    pub held_early: Option<i32>,
}

impl Account {
    pub fn has_started(&self) -> bool {
        !self.members.is_empty()
    }

    /// How many members have run to their end. A group's name may serve one run after another, so only pods count whose
    /// controller has a pod that runs or is `pending`.
    pub fn seen_to_succeed(&self, pending: &[Arc<Pod>]) -> usize {
        let is_over = self.members.is_empty() && pending.is_empty();
        let is_current = |owner: &Option<Text>| {
            is_over
                || self.members.values().any(|own| own.owner == *owner)
                || pending.iter().any(|pod| owner_of(&pod.meta) == *owner)
        };
        self.succeeded.iter().filter(|(owner, _)| is_current(owner)).map(|(_, count)| count).sum()
    }

    /// The same, or what its status says if no such pod is known.
    pub fn succeeded(&self, pending: &[Arc<Pod>]) -> usize {
        // A question to a cluster does not list finished pods.
        let by_status = self.terms.as_ref().filter(|_| self.succeeded.is_empty() && self.has_started());
        by_status.map_or_else(|| self.seen_to_succeed(pending), |terms| terms.succeeded)
    }

    /// The part of its `minResources` that its pods don't use yet.
    pub fn unused(&self) -> Resources {
        let mut unused = Resources::default();
        // A job that is coming to its end won't grow again.
        if self.has_started() && self.terms.as_ref().is_some_and(|terms| terms.ends_together) && self.succeeded(&[]) > 0
        {
            return unused;
        }
        for (name, amount) in self.terms.iter().flat_map(|terms| terms.min_resources.iter()) {
            unused.set(name, amount.saturating_sub(self.used.get(name)).max(0));
        }
        unused
    }
}

fn owner_of(meta: &Meta) -> Option<Text> {
    meta.controller().map(|owner| owner.uid.clone())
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
    pub(super) supply: Supply,
    /// The unused `minResources` of the groups that have started, or have waited long.
    pub(super) held: ByPriority,
    queues: HashMap<Text, QueueUse>,
    /// How many members of gangs name Volcano as their scheduler.
    pub(super) pods_of_volcano: i64,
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

    /// Changes an account, and the sums that it is part of.
    fn edit(&mut self, id: GangId, change: impl FnOnce(&mut Account)) {
        let mut account = self.accounts.remove(&id).unwrap_or_default();
        self.post(&account, Direction::Removed);
        change(&mut account);
        self.post(&account, Direction::Added);
        if account.has_started()
            || account.terms.is_some()
            || !account.succeeded.is_empty()
            || account.used != Resources::default()
        {
            self.accounts.insert(id, account);
        }
    }

    fn post(&mut self, account: &Account, direction: Direction) {
        let Some(terms) = &account.terms else { return };
        let unused = account.unused();
        if let Some(priority) = account.members.values().next().map(|first| first.priority).or(account.held_early) {
            self.held.shift(priority, &unused, direction);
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
        &[VolcanoGroup::KIND, CoschedulingGroup::KIND, SucceededPod::KIND]
    }

    fn object(&mut self, object: &Object, direction: Direction) {
        if let Some(id) = GangId::of_object(object) {
            self.edit(id, |account| account.terms = (direction == Direction::Added).then(|| Terms::of(object)));
        } else if let Some(id) = GangId::of_meta(object.meta()) {
            self.edit(id, |account| {
                let count = account.succeeded.entry(owner_of(object.meta())).or_insert(0);
                *count = count.saturating_add_signed(direction.factor() as isize);
                account.succeeded.retain(|_, count| *count > 0);
            });
        }
    }

    fn node(&mut self, id: NodeId, node: &Node, direction: Direction) {
        self.supply.note_node(id, node, direction);
    }

    fn pod(&mut self, node: NodeId, _: &Node, resident: &Resident, direction: Direction) {
        let (pod, requests) = (&resident.pod, &resident.shape.footprint.requests);
        self.supply.note_pod(node, resident, direction);
        let Some(id) = GangId::of(pod) else { return };
        self.pods_of_volcano += direction.factor() * i64::from(pod.scheduler_name() == VOLCANO);
        self.edit(id, |account| {
            shift(&mut account.used, requests, direction);
            if direction == Direction::Removed {
                account.members.remove(&pod.meta.name);
            } else if !pod.meta.is_terminating() {
                let member =
                    Member { node, role: role_of(pod).cloned(), priority: pod.priority(), owner: owner_of(&pod.meta) };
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

    /// The part of the group's `minResources` that its pods don't use yet.
    pub fn unused_min_resources(&self, id: &GangId) -> Resources {
        self.ledger().and_then(|ledger| ledger.account(id)).map(Account::unused).unwrap_or_default()
    }

    /// Holds the `minResources` of a group that has not started, or with `None` stops. The journal does not record it.
    pub fn hold_min_resources(&mut self, id: &GangId, priority: Option<i32>) {
        self.index_mut::<Ledger>().edit(id.clone(), |account| account.held_early = priority);
    }

    /// The groups that have started, and for whose `minResources` the cluster has too little left.
    pub fn groups_short_of_min_resources(&self) -> BTreeSet<GangId> {
        let Some(ledger) = self.ledger().filter(|ledger| !ledger.held.is_empty()) else { return BTreeSet::new() };
        let is_short = |(id, account): &(&GangId, &Account)| {
            let unused = account.unused();
            let first = unused.iter().next().and_then(|_| self.placed_members(id).next());
            first.is_some_and(|pod| {
                let held = ledger.held.from(pod.priority());
                let totals = ledger.supply.totals(pod, [&held, &unused]);
                let is_lacking =
                    |name| held.get(name) > totals.allocatable.get(name).saturating_sub(totals.used.get(name));
                unused.iter().any(|(name, _)| is_lacking(name))
            })
        };
        ledger.accounts.iter().filter(is_short).map(|(id, _)| id.clone()).collect()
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
