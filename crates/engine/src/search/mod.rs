//! Finds the feasible nodes and the best of each kind, doing as little as the rules allow.
//!
//! The first pod of a kind gets a [`sieve`] and a [`sweep`] over all nodes. Once alike pods keep coming they get a
//! [`ranking`], which looks only at the nodes that changed. Both give the very same answer.

mod diagnosis;
mod ranking;
mod sieve;
mod sweep;

pub(crate) use diagnosis::Diagnosis;
pub(crate) use ranking::Rankings;
pub(crate) use sieve::{diagnose, feasible};
use smallvec::SmallVec;
pub(crate) use sweep::Sweep;

use crate::Reads;
use crate::cluster::Facet;

type Facets = SmallVec<[Facet; 8]>;

/// All the facets that the rules read, each once; `None` if one of them reads more than facets.
pub(crate) fn facets<'a>(rules: impl Iterator<Item = Reads<'a>>) -> Option<Facets> {
    let mut all = Facets::new();
    for reads in rules {
        let Reads::Facets(facets) = reads else { return None };
        for facet in facets {
            if !all.contains(facet) {
                all.push(*facet);
            }
        }
    }
    Some(all)
}
