//! A copy of one collection, as far as the advisor reads it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;

use saihai_client::{Client, Event, Query, Reflector};
use saihai_objects::{Key, Text};
use serde::Deserialize;

/// Each with its resource version.
type Objects<T> = BTreeMap<Key, (u64, Rc<T>)>;
type Reader<T> = Box<dyn Fn(&[u8]) -> Option<T>>;

pub struct Cache<T> {
    objects: RefCell<Objects<T>>,
    /// The list under way, which takes the place of `objects` only once it is whole.
    listing: RefCell<Option<Objects<T>>>,
    read: Reader<T>,
}

fn identify(json: &[u8]) -> (Key, u64) {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Identity {
        namespace: Text,
        name: Text,
        resource_version: Text,
    }
    #[derive(Default, Deserialize)]
    struct Head {
        metadata: Identity,
    }
    let Head { metadata } = serde_json::from_slice(json).unwrap_or_default();
    (Key::new(metadata.namespace, metadata.name), metadata.resource_version.parse().unwrap_or(0))
}

impl<T> Cache<T> {
    pub fn new(read: impl Fn(&[u8]) -> Option<T> + 'static) -> Self {
        Self { objects: RefCell::default(), listing: RefCell::new(Some(Objects::new())), read: Box::new(read) }
    }

    pub fn is_synced(&self) -> bool {
        self.listing.borrow().is_none()
    }

    pub async fn follow(&self, client: &Client, query: Query) -> Infallible {
        Reflector::new(client, query).run(|event| self.handle(event)).await
    }

    fn handle(&self, event: Event<'_>) {
        let (mut objects, mut listing) = (self.objects.borrow_mut(), self.listing.borrow_mut());
        match event {
            Event::ListStarted => *listing = Some(Objects::new()),
            Event::ListFinished => *objects = listing.take().unwrap_or_default(),
            Event::Listed(json) | Event::Applied(json) => {
                let ((key, version), objects) = (identify(json), listing.as_mut().unwrap_or(&mut objects));
                match (self.read)(json) {
                    _ if objects.get(&key).is_some_and(|(known, _)| *known > version) => {}
                    Some(object) => _ = objects.insert(key, (version, Rc::new(object))),
                    None => _ = objects.remove(&key),
                }
            }
            Event::Deleted(json) => _ = objects.remove(&identify(json).0),
            Event::Failed(_) | Event::Resumed => {}
        }
    }

    /// Takes the reply to a write of ours, so that it counts before the watch has brought it.
    pub fn update(&self, key: &Key, resource_version: &str, object: T) {
        let version = resource_version.parse().unwrap_or(0);
        if let Some(known) = self.objects.borrow_mut().get_mut(key).filter(|(known, _)| *known < version) {
            *known = (version, Rc::new(object));
        }
    }

    pub fn get(&self, key: &Key) -> Option<Rc<T>> {
        self.objects.borrow().get(key).map(|(_, object)| Rc::clone(object))
    }

    pub fn all(&self) -> Vec<Rc<T>> {
        self.objects.borrow().values().map(|(_, object)| Rc::clone(object)).collect()
    }

    pub fn in_namespace(&self, namespace: &Text) -> Vec<Rc<T>> {
        let objects = self.objects.borrow();
        let from_first = objects.range(Key::new(namespace.clone(), "")..);
        from_first
            .take_while(|(key, _)| key.namespace == *namespace)
            .map(|(_, (_, object))| Rc::clone(object))
            .collect()
    }
}
