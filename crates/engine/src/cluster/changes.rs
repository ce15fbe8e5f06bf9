//! Every way in which the cluster changes. Each change is recorded in the journal while a checkpoint is open.

use std::sync::Arc;

use saihai_objects::{Key, Kind, Node, Object, Pod};

use super::journal::Undo;
use super::store::{Entry, ReservedVersion};
use super::{Cluster, Direction, Resident, position_of};
use crate::NodeId;

impl Cluster {
    /// Adds or replaces an object, and returns what it was. A pod that is unbound or finished holds no place here.
    pub fn apply(&mut self, object: impl Into<Object>) -> Option<Object> {
        let object = object.into();
        let key = object.meta().key();
        match object {
            Object::Node(node) => self.replace_node(key, Some(node)).map(Object::from),
            Object::Pod(pod) => {
                let holds_a_place = pod.is_bound() && !pod.is_finished();
                self.replace_pod(key, holds_a_place.then_some(pod)).map(Object::from)
            }
            stored => {
                let kind = stored.kind();
                let mut reserved = self.store.get(kind, &key).map(|entry| entry.reserved.clone()).unwrap_or_default();
                // What was reserved of a deleted object says nothing of a new one under its name.
                // One that was only planned has no uid yet.
                reserved.retain(|version| ["", &stored.meta().uid].contains(&version.object.meta().uid.as_str()));
                self.replace_entry(kind, key, Some(Entry { stored, is_planned: false, reserved }))
            }
        }
    }

    /// Returns what it was.
    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        match kind {
            Kind::Node => self.replace_node(key.clone(), None).map(Object::from),
            Kind::Pod => self.replace_pod(key.clone(), None).map(Object::from),
            _ => self.replace_entry(kind, key.clone(), None),
        }
    }

    /// Lets `object` stand in for the stored one, until `owner` releases it.
    pub fn reserve(&mut self, owner: &Key, object: Object) {
        let (kind, key) = (object.kind(), object.meta().key());
        let is_planned = kind == Kind::ResourceClaim && object.meta().uid.is_empty();
        let planned = || is_planned.then(|| Entry { stored: object.clone(), is_planned, reserved: Vec::new() });
        if let Some(mut entry) = self.store.get(kind, &key).cloned().or_else(planned) {
            entry.reserved.push(ReservedVersion { owner: owner.clone(), object });
            self.replace_entry(kind, key, Some(entry));
        }
    }

    pub fn release(&mut self, owner: &Key, object: &Object) {
        let (kind, key) = (object.kind(), object.meta().key());
        if let Some(mut entry) = self.store.get(kind, &key).cloned() {
            entry.reserved.retain(|version| version.owner != *owner);
            self.replace_entry(kind, key, Some(entry).filter(|entry| !(entry.is_planned && entry.reserved.is_empty())));
        }
    }

    /// Returns the object that was stored.
    pub(super) fn replace_entry(&mut self, kind: Kind, key: Key, entry: Option<Entry>) -> Option<Object> {
        let after = entry.as_ref().map(|entry| entry.current().clone());
        let before = self.store.replace(kind, key.clone(), entry);
        for index in self.indexes.iter_mut().filter(|index| index.kinds().contains(&kind)) {
            before.iter().for_each(|entry| index.object(entry.current(), Direction::Removed));
            after.iter().for_each(|object| index.object(object, Direction::Added));
        }
        self.record(|| Undo::Stored(kind, key, before.clone()));
        before.filter(|entry| !entry.is_planned).map(|entry| entry.stored)
    }

    pub(super) fn replace_node(&mut self, key: Key, node: Option<Arc<Node>>) -> Option<Arc<Node>> {
        let before = match node {
            Some(node) => self.set_node(node),
            None => self.remove_node(&key),
        };
        self.record(|| Undo::Node(key, before.clone()));
        before
    }

    pub(super) fn replace_pod(&mut self, key: Key, pod: Option<Arc<Pod>>) -> Option<Arc<Pod>> {
        let before = match pod {
            Some(pod) => self.set_pod(&key, pod),
            None => self.remove_pod(&key),
        };
        self.record(|| Undo::Pod(key, before.clone()));
        before
    }

    fn set_node(&mut self, node: Arc<Node>) -> Option<Arc<Node>> {
        let Some(id) = self.nodes.id(&node.meta.name) else {
            let residents = self.pods_on_unknown_nodes.remove(&node.meta.name).unwrap_or_default();
            let id = self.nodes.insert(node, self.seed);
            self.nodes[id].residents = residents;
            self.nodes[id].recount();
            self.attach(id);
            return None;
        };
        if self.nodes[id].node.schedules_like(&node) {
            return Some(std::mem::replace(&mut self.nodes[id].node, node));
        }
        self.detach(id);
        let before = std::mem::replace(&mut self.nodes[id].node, node);
        self.attach(id);
        Some(before)
    }

    fn remove_node(&mut self, key: &Key) -> Option<Arc<Node>> {
        let id = self.nodes.id(&key.name)?;
        let nominees: Vec<Key> = self.nodes[id].nominees.iter().map(|nominee| nominee.pod.meta.key()).collect();
        for nominee in &nominees {
            self.withdraw_nomination(nominee);
        }
        self.detach(id);
        let info = self.nodes.remove(id);
        if !info.residents.is_empty() {
            self.pods_on_unknown_nodes.insert(key.name.clone(), info.residents);
        }
        Some(info.node)
    }

    /// Enters a node and its pods in every cache.
    pub(super) fn attach(&mut self, id: NodeId) {
        let node = &self.nodes[id].node;
        self.columns.add_node(id, node);
        self.census.add_node(id, node);
        self.indexes.iter_mut().for_each(|index| index.node(id, node, Direction::Added));
        (0..self.nodes[id].residents.len()).for_each(|position| self.count(id, position, Direction::Added));
        self.node_epoch += 1;
        self.refresh(id);
    }

    fn detach(&mut self, id: NodeId) {
        (0..self.nodes[id].residents.len()).for_each(|position| self.count(id, position, Direction::Removed));
        self.indexes.iter_mut().for_each(|index| index.node(id, &self.nodes[id].node, Direction::Removed));
        self.census.remove_node(id);
        self.columns.remove_node(id);
        self.node_epoch += 1;
    }

    fn count(&mut self, id: NodeId, position: usize, direction: Direction) {
        let info = &self.nodes[id];
        let resident = &info.residents[position];
        self.census.count(resident, id, direction.factor() as i32, &self.nodes, &self.columns);
        self.indexes.iter_mut().for_each(|index| index.pod(id, &info.node, resident, direction));
        let peers = self.priorities.entry(resident.priority()).or_insert(0);
        *peers = peers.saturating_add_signed(direction.factor() as isize);
        if *peers == 0 {
            self.priorities.remove(&resident.priority());
        }
    }

    fn refresh(&mut self, id: NodeId) {
        self.nodes.refresh(id);
        self.gauges.update(id, &self.nodes);
    }

    fn set_pod(&mut self, key: &Key, pod: Arc<Pod>) -> Option<Arc<Pod>> {
        if self.node_of_pod.get(key) == Some(&pod.node_name)
            && let Some(id) = self.nodes.id(&pod.node_name)
            && let Some(position) = position_of(key, &self.nodes[id].residents)
            && self.nodes[id].residents[position].pod.counts_like(&pod)
        {
            let resident = &mut self.nodes[id].residents[position];
            let before = std::mem::replace(resident, Resident::new(pod, resident.shape.clone()));
            if before.importance != resident.importance {
                self.nodes.log(id);
            }
            return Some(before.pod);
        }
        let before = self.remove_pod(key);
        self.withdraw_nomination(key);
        let resident = self.shapes.resident(pod, self.features);
        let node_name = resident.pod.node_name.clone();
        match self.nodes.id(&node_name) {
            Some(id) => self.add_resident(id, resident),
            None => self.pods_on_unknown_nodes.entry(node_name.clone()).or_default().push(resident),
        }
        self.node_of_pod.insert(key.clone(), node_name);
        before
    }

    fn add_resident(&mut self, id: NodeId, resident: Resident) {
        let info = &mut self.nodes[id];
        info.used.add(&resident.shape.footprint);
        info.residents.push(resident);
        self.count(id, self.nodes[id].residents.len() - 1, Direction::Added);
        self.refresh(id);
    }

    fn remove_pod(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let node_name = self.node_of_pod.remove(key)?;
        let Some(id) = self.nodes.id(&node_name) else {
            let pods_on_unknown_nodes = self.pods_on_unknown_nodes.get_mut(&node_name)?;
            let resident = pods_on_unknown_nodes.remove(position_of(key, pods_on_unknown_nodes)?);
            if pods_on_unknown_nodes.is_empty() {
                self.pods_on_unknown_nodes.remove(&node_name);
            }
            return Some(resident.pod);
        };
        let position = position_of(key, &self.nodes[id].residents)?;
        self.count(id, position, Direction::Removed);
        let info = &mut self.nodes[id];
        let resident = info.residents.remove(position);
        if !info.used.subtract(&resident.shape.footprint) {
            info.recount();
        }
        self.refresh(id);
        Some(resident.pod)
    }

    /// Holds room on a node for a pod that is not bound yet, against pods of its priority or lower.
    pub fn nominate(&mut self, pod: Arc<Pod>, node: NodeId) {
        let key = pod.meta.key();
        self.withdraw_nomination(&key);
        let nominee = self.shapes.resident(pod, self.features);
        self.nodes[node].nominees.push(nominee);
        self.nodes.with_nominees.insert(node);
        self.nodes.log(node);
        self.record(|| Undo::Nomination(key.clone(), None));
        self.nominations.insert(key, node);
    }

    /// Returns the pod, as if it were on the node where it held room.
    pub fn withdraw_nomination(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let id = self.nominations.remove(key)?;
        let nominees = &mut self.nodes[id].nominees;
        let nominee = nominees.remove(position_of(key, nominees)?);
        let has_more = !nominees.is_empty();
        self.nodes.with_nominees.set(id, has_more);
        self.nodes.log(id);
        self.record(|| Undo::Nomination(key.clone(), Some((nominee.pod.clone(), id))));
        Some(Arc::new(nominee.pod.on_node(self.nodes[id].name().clone())))
    }
}
