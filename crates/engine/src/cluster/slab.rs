//! Values with small numbers for names.

use std::ops::{Index, IndexMut};

/// A vector whose freed places are used again, so that its size follows the most it held at once.
pub(crate) struct Slab<T> {
    slots: Vec<Option<T>>,
    free: Vec<usize>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// One more than the highest number ever given out.
    pub fn bound(&self) -> usize {
        self.slots.len()
    }

    pub fn insert(&mut self, value: T) -> usize {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[id] = Some(value);
        id
    }

    pub fn remove(&mut self, id: usize) -> T {
        self.free.push(id);
        self.slots[id].take().expect("ids are dropped with their values")
    }

    pub fn get(&self, id: usize) -> Option<&T> {
        self.slots.get(id)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.slots.iter().enumerate().filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }
}

impl<T> Index<usize> for Slab<T> {
    type Output = T;

    fn index(&self, id: usize) -> &T {
        self.slots[id].as_ref().expect("ids are dropped with their values")
    }
}

impl<T> IndexMut<usize> for Slab<T> {
    fn index_mut(&mut self, id: usize) -> &mut T {
        self.slots[id].as_mut().expect("ids are dropped with their values")
    }
}
