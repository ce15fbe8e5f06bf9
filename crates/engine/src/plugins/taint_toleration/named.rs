//! The filter as it was up to Kubernetes 1.33, whose reason names the first taint that is not tolerated.

use std::cell::RefCell;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use saihai_objects::Toleration;

use super::super::prelude::*;
use super::{UNTOLERATED, untolerated_hard_taints};

/// A filter has 64 reasons at most. The last is for all further taints, and names none.
const MAX_NAMED: usize = 63;

/// A digest of the first untolerated taint, or 0 if there is none.
#[derive(PartialEq, Eq, Hash)]
struct FirstTaint(Vec<Toleration>);

impl Measure for FirstTaint {
    fn of(&self, node: &Node) -> u32 {
        let first = untolerated_hard_taints(node, &self.0).next();
        first.map_or(0, |taint| FixedState::default().hash_one((&taint.key, &taint.value)) as u32 | 1)
    }
}

pub struct NamesFirstTaint {
    tolerations: Vec<Toleration>,
    first_taint: ColumnReader,
    /// By reason, the digest and the words.
    reasons: RefCell<Vec<(u32, String)>>,
}

impl NamesFirstTaint {
    pub fn new(tolerations: Vec<Toleration>, cluster: &mut Cluster) -> Self {
        let first_taint = ColumnReader::of(cluster.column(FirstTaint(tolerations.clone())));
        Self { tolerations, first_taint, reasons: RefCell::default() }
    }
}

impl Filter for NamesFirstTaint {
    fn reads(&self) -> Reads<'_> {
        self.first_taint.reads()
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        let Some(taint) = untolerated_hard_taints(node.node(), &self.tolerations).next() else { return Ok(()) };
        let (digest, mut reasons) = (node.value(self.first_taint.column), self.reasons.borrow_mut());
        let reason = reasons.iter().position(|(known, _)| *known == digest).unwrap_or(reasons.len());
        if reason == reasons.len() && reason < MAX_NAMED {
            reasons.push((digest, format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value)));
        }
        Err(Rejection::new(reason as Reason, Code::Unresolvable))
    }

    fn is_node_test(&self) -> bool {
        true
    }

    fn reason(&self, reason: Reason) -> Cow<'static, str> {
        self.reasons.borrow().get(reason as usize).map_or(UNTOLERATED.into(), |(_, words)| words.clone().into())
    }

    fn cause(&self, node: &NodeView<'_>, _: Reason) -> Cause {
        Cause::Taints(untolerated_hard_taints(node.node(), &self.tolerations).cloned().collect())
    }
}
