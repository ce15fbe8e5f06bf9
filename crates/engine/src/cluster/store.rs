//! The objects other than nodes and pods, and the versions of them that pods have reserved.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use saihai_objects::{Key, Kind, Object};

/// All that is known under one name.
#[derive(Clone)]
pub(super) struct Entry {
    /// As the API server last showed it.
    pub stored: Object,
    /// Whether it has shown none: the object is reserved, and has yet to be created.
    pub is_planned: bool,
    /// As it will be once each owner's writes are done. The last one is in effect.
    pub reserved: Vec<ReservedVersion>,
}

#[derive(Clone)]
pub(super) struct ReservedVersion {
    pub owner: Key,
    pub object: Object,
}

impl Entry {
    /// The object as the rules see it.
    pub fn current(&self) -> &Object {
        self.reserved.last().map_or(&self.stored, |version| &version.object)
    }
}

/// A clone shares each kind's table until one of the two changes it.
#[derive(Clone, Default)]
pub(super) struct Store(HashMap<Kind, Arc<BTreeMap<Key, Entry>>>);

impl Store {
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Entry> {
        self.0.get(&kind)?.get(key)
    }

    /// The current objects in the order of their keys, from `start` on.
    pub fn from(&self, kind: Kind, start: Key) -> impl Iterator<Item = &Object> {
        let entries = self.0.get(&kind).map(|entries| entries.range(start..));
        entries.into_iter().flatten().map(|(_, entry)| entry.current())
    }

    /// Returns the entry that was there.
    pub fn replace(&mut self, kind: Kind, key: Key, entry: Option<Entry>) -> Option<Entry> {
        let entries = Arc::make_mut(self.0.entry(kind).or_default());
        match entry {
            Some(entry) => entries.insert(key, entry),
            None => entries.remove(&key),
        }
    }
}
