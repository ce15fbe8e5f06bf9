//! Tables that plugins keep for themselves.

use std::any::Any;

use saihai_objects::{Kind, Node, Object};

use super::{Cluster, Resident};
use crate::NodeId;

/// Whether an object enters the cluster or leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Added,
    Removed,
}

impl Direction {
    pub fn factor(self) -> i64 {
        if self == Self::Added { 1 } else { -1 }
    }
}

/// A table that is built when a plugin first asks for it, and told of every change from then on.
///
/// An update is a removal and an addition. A node's pods are added after it, and removed before it.
pub trait Index: Any + Send {
    /// The kinds that [`Self::object`] is told of.
    fn kinds(&self) -> &'static [Kind] {
        &[]
    }

    fn object(&mut self, _object: &Object, _sign: Direction) {}

    fn node(&mut self, _id: NodeId, _node: &Node, _sign: Direction) {}

    fn pod(&mut self, _id: NodeId, _node: &Node, _resident: &Resident, _sign: Direction) {}
}

impl Cluster {
    /// The index of type `T`, built now if this is its first use.
    pub fn index_mut<T: Index + Default>(&mut self) -> &mut T {
        let position = self.indexes.iter().position(|index| (&**index as &dyn Any).is::<T>()).unwrap_or_else(|| {
            let mut index = T::default();
            for &kind in index.kinds() {
                self.store.from(kind, Default::default()).for_each(|object| index.object(object, Direction::Added));
            }
            for (id, info) in self.nodes.iter() {
                index.node(id, &info.node, Direction::Added);
                info.residents.iter().for_each(|resident| index.pod(id, &info.node, resident, Direction::Added));
            }
            self.indexes.push(Box::new(index));
            self.indexes.len() - 1
        });
        (&mut *self.indexes[position] as &mut dyn Any).downcast_mut().expect("it was found by its type")
    }

    /// An index that the plugin has asked [`Self::index_mut`] for while preparing.
    pub fn index<T: Index>(&self) -> &T {
        self.find_index().expect("plugins build their indexes as they prepare")
    }

    pub(crate) fn find_index<T: Index>(&self) -> Option<&T> {
        self.indexes.iter().find_map(|index| (&**index as &dyn Any).downcast_ref())
    }
}
