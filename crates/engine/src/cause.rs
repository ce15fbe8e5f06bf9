//! The specifics of a rejection, which kube-scheduler keeps to itself.

use std::fmt;
use std::sync::Arc;

use saihai_objects::{Key, Port, Taint, Text, format_amount};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Cordoned,
    Taints(Vec<Taint>),
    /// What the node lacks of the pod's node selector or required node affinity, and the labels it has instead.
    Labels {
        wanted: String,
        found: String,
    },
    MissingLabel(Text),
    Full {
        max_pods: i64,
    },
    Short {
        resource: Text,
        requested: i64,
        free: i64,
        allocatable: i64,
    },
    PortTaken {
        port: Port,
        holder: Key,
    },
    Skew {
        key: Text,
        max_skew: i64,
        counts: Arc<str>,
    },
    /// No pod that a required affinity asks for is in the node's domain.
    NoCompanion {
        selector: String,
        key: Text,
    },
    /// `by_pod` if the rule is the other pod's.
    Repelled {
        pod: Key,
        key: Text,
        by_pod: bool,
    },
    Claim {
        claim: Key,
        problem: String,
    },
    /// No GPU has room for the share. This much is free of each healthy one.
    NoCard {
        free_percent: Vec<u8>,
        unhealthy: usize,
    },
    Other(String),
}

impl Cause {
    /// The cause without what differs from node to node, to group nodes by.
    pub fn gist(&self) -> String {
        match self {
            Self::Cordoned => "cordoned".into(),
            Self::Taints(_) => format!("untolerated taint {self}"),
            Self::Labels { wanted, .. } => format!("does not match {wanted}"),
            Self::Full { .. } => "holds as many pods as it takes".into(),
            Self::Short { resource, requested, allocatable, .. } => {
                let amount = format_amount(resource, *requested);
                match *allocatable {
                    0 => format!("has no {resource}"),
                    size if size < *requested => format!("too small for {amount} {resource}, even empty"),
                    _ => format!("less than {amount} {resource} free"),
                }
            }
            Self::PortTaken { port, .. } => format!("host port {}/{} is taken", port.host_port, port.protocol()),
            Self::Repelled { key, by_pod: false, .. } => format!("the pod's anti-affinity on {key}"),
            Self::Repelled { key, by_pod: true, .. } => format!("another pod's anti-affinity on {key}"),
            Self::NoCard { free_percent, .. } if free_percent.is_empty() => self.to_string(),
            Self::NoCard { .. } => "no GPU has room for the share".into(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned => f.write_str("the node is cordoned"),
            Self::Taints(taints) => f.write_str(&join(taints)),
            Self::Labels { wanted, found } => write!(f, "needs {wanted}; has {found}"),
            Self::MissingLabel(key) => write!(f, "has no label {key}"),
            Self::Full { max_pods } => write!(f, "already holds its {max_pods} pods"),
            Self::Short { resource, requested, free, allocatable } => {
                let amount = |amount: i64| format_amount(resource, amount);
                let (short, free) = (amount(requested.saturating_sub(*free)), amount((*free).max(0)));
                write!(
                    f,
                    "{short} {resource} short: needs {}, {free} of {} free",
                    amount(*requested),
                    amount(*allocatable)
                )
            }
            Self::PortTaken { port, holder } => write!(f, "{holder} holds port {}/{}", port.host_port, port.protocol()),
            Self::Skew { key, max_skew, counts } => write!(f, "would exceed maxSkew {max_skew} on {key} ({counts})"),
            Self::NoCompanion { selector, key } => write!(f, "no pod with {selector} in the same {key}"),
            Self::Repelled { pod, key, by_pod: false } => write!(f, "must not share a {key} with {pod}"),
            Self::Repelled { pod, key, by_pod: true } => write!(f, "{pod} keeps it out of its {key}"),
            Self::Claim { claim, problem } => write!(f, "claim {claim}: {problem}"),
            Self::NoCard { free_percent, .. } if free_percent.is_empty() => f.write_str("its GPUs are unhealthy"),
            Self::NoCard { free_percent, unhealthy } => {
                write!(f, "its GPUs have {} free", join(free_percent.iter().map(|p| format!("{p}%"))))?;
                match unhealthy {
                    0 => Ok(()),
                    1 => f.write_str(", and one more is unhealthy"),
                    _ => write!(f, ", and {unhealthy} more are unhealthy"),
                }
            }
            Self::Other(text) => f.write_str(text),
        }
    }
}

/// The items, with commas between.
pub fn join<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
