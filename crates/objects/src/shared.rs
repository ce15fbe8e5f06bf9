//! Immutable values that many objects hold in common.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use foldhash::quality::FixedState;
use serde::{Deserialize, Deserializer};

/// A reference-counted value that remembers its hash, which makes it a cheap key however large it is.
pub struct Shared<T>(Arc<(u64, T)>);

impl<T: Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new((FixedState::default().hash_one(&value), value)))
    }

    /// Changes this holder's copy alone.
    pub fn edit(&mut self, change: impl FnOnce(&mut T))
    where
        T: Clone,
    {
        let (hash, value) = Arc::make_mut(&mut self.0);
        change(value);
        *hash = FixedState::default().hash_one(&*value);
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.1
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl<T: Eq> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.0);
    }
}

impl<T: Hash + Default> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Hash> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<'de, T: Deserialize<'de> + Hash> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::new)
    }
}

/// Makes equal values one allocation. It holds at most twice as many as are in use elsewhere.
pub struct Interner<T> {
    values: foldhash::HashSet<Shared<T>>,
    sweep_at: usize,
}

/// Below this many values a sweep frees too little to be worth it.
const FIRST_SWEEP: usize = 256;

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: foldhash::HashSet::default(), sweep_at: FIRST_SWEEP }
    }
}

impl<T: Eq> Interner<T> {
    /// Points `value` at an equal one seen earlier, if there is one.
    pub fn share(&mut self, value: &mut Shared<T>) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|known| Arc::strong_count(&known.0) > 1);
            self.sweep_at = FIRST_SWEEP.max(2 * self.values.len());
            self.values.shrink_to(self.sweep_at);
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_share_and_unused_ones_are_dropped() {
        let mut interner = Interner::default();
        let mut kept = Shared::new(0);
        interner.share(&mut kept);
        for value in 1..10_000 {
            interner.share(&mut Shared::new(value));
        }
        let mut again = Shared::new(0);
        interner.share(&mut again);
        assert!(Arc::ptr_eq(&kept.0, &again.0));
        assert!(interner.values.len() <= FIRST_SWEEP);
    }

    #[test]
    fn an_edit_leaves_other_holders_alone() {
        let original = Shared::new(1);
        let mut copy = original.clone();
        copy.edit(|value| *value = 2);
        assert_eq!((*original, &copy), (1, &Shared::new(2)));
    }
}
