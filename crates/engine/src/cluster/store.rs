//! The objects other than nodes and pods, and the changes to them that reservations assume.

use std::collections::BTreeMap;

use foldhash::HashMap;
use saihai_objects::{Key, Kind, Object};

#[derive(Default)]
struct Entry {
    /// As the API server last showed it.
    stored: Option<Object>,
    /// As it will be once each pod's writes are done. The last is in effect.
    assumed: Vec<(Key, Object)>,
}

impl Entry {
    fn current(&self) -> Option<&Object> {
        self.stored.as_ref().map(|stored| self.assumed.last().map_or(stored, |(_, object)| object))
    }
}

/// What an object was before a change, and what it is after.
pub(super) type Transition = (Option<Object>, Option<Object>);

#[derive(Default)]
pub(super) struct Store(HashMap<Kind, BTreeMap<Key, Entry>>);

impl Store {
    pub fn current(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.0.get(&kind)?.get(key)?.current()
    }

    pub fn stored(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.0.get(&kind)?.get(key)?.stored.as_ref()
    }

    /// In the order of their keys, from `start` on.
    pub fn from(&self, kind: Kind, start: Key) -> impl Iterator<Item = &Object> {
        self.0.get(&kind).map(|entries| entries.range(start..)).into_iter().flatten().filter_map(|(_, e)| e.current())
    }

    pub fn set(&mut self, kind: Kind, key: Key, object: Option<Object>) -> Transition {
        self.edit(kind, key, |entry| {
            // What was assumed of a deleted object says nothing of a new one under its name.
            entry.assumed.retain(|(_, assumed)| object.as_ref().is_some_and(|o| o.meta().uid == assumed.meta().uid));
            entry.stored = object;
        })
    }

    pub fn assume(&mut self, pod: Key, object: Object) -> Transition {
        self.edit(object.kind(), object.meta().key(), |entry| entry.assumed.push((pod, object)))
    }

    pub fn release(&mut self, pod: &Key, kind: Kind, key: Key) -> Transition {
        self.edit(kind, key, |entry| entry.assumed.retain(|(owner, _)| owner != pod))
    }

    fn edit(&mut self, kind: Kind, key: Key, change: impl FnOnce(&mut Entry)) -> Transition {
        let entries = self.0.entry(kind).or_default();
        let entry = entries.entry(key.clone()).or_default();
        let before = entry.current().cloned();
        change(entry);
        let after = entry.current().cloned();
        if after.is_none() {
            entries.remove(&key);
        }
        (before, after)
    }
}
