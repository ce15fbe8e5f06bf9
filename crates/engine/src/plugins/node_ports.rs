//! NodePorts: two pods on a node can't hold the same host port.
//!
//! Must equal `nodeports/node_ports.go`.

use foldhash::HashMap;
use saihai_objects::Port;

use super::prelude::*;
use crate::cluster::Shape;
use crate::node_set::NodeList;

pub const REGISTRATION: Registration = Registration::upstream("NodePorts", FILTERS, plain::<NodePorts>);

#[derive(Default)]
struct NodePorts;

/// By the number of a host port: each way in which it is held, and where.
#[derive(Default)]
struct HeldPorts(HashMap<i32, Vec<Holding>>);

struct Holding {
    port: Port,
    nodes: NodeList,
    /// For the nodes on which several pods hold it, how many do besides the first.
    repeats: HashMap<NodeId, usize>,
}

impl Index for HeldPorts {
    fn pod(&mut self, id: NodeId, _: &Node, resident: &Resident, direction: Direction) {
        for port in &resident.shape.host_ports {
            let holdings = self.0.entry(port.host_port).or_default();
            let place = holdings.iter().position(|holding| holding.port == *port).unwrap_or_else(|| {
                holdings.push(Holding { port: port.clone(), nodes: NodeList::default(), repeats: HashMap::default() });
                holdings.len() - 1
            });
            holdings[place].count(id, direction);
            holdings.retain(|holding| !holding.nodes.is_empty());
            if holdings.is_empty() {
                self.0.remove(&port.host_port);
            }
        }
    }
}

impl Holding {
    fn count(&mut self, node: NodeId, direction: Direction) {
        match (direction, self.repeats.remove(&node).unwrap_or(0)) {
            (Direction::Added, repeats) if self.nodes.contains(node) => _ = self.repeats.insert(node, repeats + 1),
            (Direction::Added, _) => self.nodes.insert(node),
            (Direction::Removed, 0) => self.nodes.remove(node),
            (Direction::Removed, repeats) => self.repeats.extend((repeats > 1).then_some((node, repeats - 1))),
        }
    }
}

impl Plugin for NodePorts {
    fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        if !pod.shape.host_ports.is_empty() {
            cluster.index_mut::<HeldPorts>();
            rules.filter(PortsAreFree(pod.shape.clone()));
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE | Changes::ROOM
    }

    fn may_help(&self, pod: &Pod, change: &Change<'_>, _: &Cluster) -> bool {
        let is_wanted = |held: &Port| pod.spec.host_ports().any(|port| held.clashes_with(port));
        matches!(change, Change::Node(None, _)) || change.is_of_pod_that(|other| other.spec.host_ports().any(is_wanted))
    }
}

struct PortsAreFree(Arc<Shape>);

impl PortsAreFree {
    fn conflict<'a>(&self, node: &NodeView<'a>) -> Option<(&Port, &'a Pod)> {
        node.residents().filter(|holder| !holder.shape.host_ports.is_empty()).find_map(|holder| {
            let is_held = |port: &&Port| holder.shape.host_ports.iter().any(|held| held.clashes_with(port));
            Some((self.0.host_ports.iter().find(is_held)?, &*holder.pod))
        })
    }
}

impl Filter for PortsAreFree {
    fn reads(&self) -> Reads<'_> {
        Reads::Node
    }

    fn check(&self, node: &NodeView<'_>) -> Verdict {
        pass_if(self.conflict(node).is_none(), 0, Code::Unschedulable)
    }

    fn failing(&self, cluster: &Cluster, _: bool) -> Option<Vec<NodeSet>> {
        let held = &cluster.index::<HeldPorts>().0;
        let clashes = self.0.host_ports.iter().flat_map(|port| {
            held.get(&port.host_port).into_iter().flatten().filter(|holding| holding.port.clashes_with(port))
        });
        Some(vec![clashes.map(|holding| &holding.nodes).collect()])
    }

    fn reason(&self, _: Reason) -> Cow<'static, str> {
        "node(s) didn't have free ports for the requested pod ports".into()
    }

    fn cause(&self, node: &NodeView<'_>, _: Reason) -> Cause {
        let (port, holder) =
            self.conflict(node).map(|(port, holder)| (port.clone(), holder.meta.key())).unwrap_or_default();
        Cause::PortTaken { port, holder }
    }
}

#[cfg(test)]
mod tests;
