//! The DaemonSet controller.
//!
//! Must equal `pkg/controller/daemon/{daemon_controller,update}.go`.

use std::collections::{BTreeMap, VecDeque};

use saihai_manifests::{Strategy, Workload};
use saihai_objects::{Key, Node, Text};

use super::controller::{Controller, resolve};
use super::members::Member;
use crate::World;

/// The nodes that do not yet have one ready pod of the wanted template, so that a turn need not look at the others.
#[derive(Clone, Default)]
pub struct Survey {
    /// How many nodes are to have a pod.
    wanted: usize,
    /// Those that have no pod at all.
    unserved: VecDeque<Text>,
    /// Those whose old pod waits for its turn, with that pod.
    outdated: VecDeque<(Text, Text)>,
    /// Those that would get no new pod because of a taint, and have a ready old one, with that pod.
    unsuited: Vec<(Text, Text)>,
    in_flux: BTreeMap<Text, NodePods>,
    /// How many have only a deleted pod that does not go. They get no other, and stay unavailable.
    stranded: usize,
}

#[derive(Clone, Default)]
struct NodePods {
    old: Option<Text>,
    new: Option<Text>,
}

/// The node that the pod is on, or is made for.
fn home(member: &Member) -> Option<&Text> {
    let required = member.pod.spec.affinity.node_affinity.required.as_ref();
    member.node.as_ref().or_else(|| required?.terms.first()?.match_fields.first()?.values.first())
}

impl Controller {
    pub(super) fn note_node_added(&mut self, node: &Node) {
        if let (Some(survey), Some(set)) = (&mut self.survey, &self.workload)
            && set.runs_on(node)
        {
            survey.wanted += 1;
            survey.unserved.push_back(node.meta.name.clone());
        }
    }

    pub(super) fn note_node_removed(&mut self, node: &Node) {
        let name = &node.meta.name;
        if let (Some(survey), Some(set)) = (&mut self.survey, &self.workload) {
            survey.wanted = survey.wanted.saturating_sub(usize::from(set.runs_on(node)));
            survey.unserved.retain(|other| other != name);
            survey.outdated.retain(|(other, _)| other != name);
            survey.unsuited.retain(|(other, _)| other != name);
            survey.in_flux.remove(name);
        }
    }

    pub(super) fn sync_daemon_set(&mut self, set: &Workload, world: &mut World) {
        let mut survey = self.survey.take().unwrap_or_else(|| self.survey_nodes(set, world));
        while self.serve_nodes(&mut survey, set, world) && self.replace_some(&mut survey, set, world) {}
        self.survey = Some(survey);
    }

    /// Also takes the pods from the nodes that no longer suit it.
    fn survey_nodes(&mut self, set: &Workload, world: &mut World) -> Survey {
        let is_unwanted = |member: &Member| match home(member).and_then(|name| world.cluster().node_named(name)) {
            Some(info) => set.is_changed && !set.stays_on(&info.node),
            // A pod on a node that the input lacks may well be running.
            None => member.node.is_none() && world.cluster().node_count() > 0,
        };
        let unwanted = self.members.iter().filter(|(_, member)| is_unwanted(member));
        for name in Vec::from_iter(unwanted.map(|(name, _)| name.clone())) {
            self.delete(&name, world);
        }

        let mut by_node: foldhash::HashMap<&Text, NodePods> = Default::default();
        for (name, member) in self.members.iter() {
            let Some(node) = home(member) else { continue };
            let pods = by_node.entry(node).or_default();
            let slot = if member.revision == self.wanted_revision { &mut pods.new } else { &mut pods.old };
            *slot = Some(name.clone());
        }
        let mut survey = Survey::default();
        let stranded: foldhash::HashSet<&Text> = self.stranded(world).map(|pod| &pod.node_name).collect();
        for (_, info) in world.cluster().nodes() {
            let (node, is_wanted) = (info.name().clone(), set.runs_on(&info.node));
            survey.wanted += usize::from(is_wanted);
            match by_node.remove(&node) {
                None if stranded.contains(&node) => survey.stranded += 1,
                None if is_wanted => survey.unserved.push_back(node),
                None => {}
                Some(NodePods { old: None, new }) if self.is_ready(&new) => {}
                // An old pod that is not ready is replaced whatever the limit.
                Some(NodePods { old: Some(old), new: None }) if self.members[&old].is_ready => match is_wanted {
                    true => survey.outdated.push_back((node, old)),
                    false => survey.unsuited.push((node, old)),
                },
                Some(pods) => _ = survey.in_flux.insert(node, pods),
            }
        }
        survey
    }

    fn is_ready(&self, pod: &Option<Text>) -> bool {
        pod.as_ref().and_then(|name| self.members.get(name)).is_some_and(|member| member.is_ready)
    }

    /// Gives each node that has no pod one. Returns whether none was refused.
    fn serve_nodes(&mut self, survey: &mut Survey, set: &Workload, world: &mut World) -> bool {
        while let Some(node) = survey.unserved.front().cloned() {
            let Some(new) = self.create_on(&node, set, world) else { return false };
            survey.unserved.pop_front();
            survey.in_flux.insert(node, NodePods { old: None, new: Some(new) });
        }
        true
    }

    /// Returns the pod's name, unless it was refused.
    fn create_on(&mut self, node: &Text, set: &Workload, world: &mut World) -> Option<Text> {
        let mut key = Key::new(set.meta.namespace.clone(), format!("{}-{node}", set.meta.name));
        while self.members.contains_key(&key.name) || world.cluster().placed_pod(&key).is_some() {
            key.name = format!("{}-new", key.name).into();
        }
        self.submit(self.wanted_revision, set.blueprint.daemon(key.name.clone(), node), world).then_some(key.name)
    }

    /// A surge promises that no fewer pods are ready than are wanted, so one stays for each node that has no ready pod.
    fn leave_unsuited_nodes(&mut self, survey: &mut Survey, world: &mut World) {
        let lacking = survey.unserved.len() + survey.in_flux.values().filter(|pods| !self.is_ready(&pods.old)).count();
        for (_, old) in survey.unsuited.drain(lacking.min(survey.unsuited.len())..) {
            self.delete(&old, world);
        }
    }

    /// Returns whether there may be more to do at once.
    fn replace_some(&mut self, survey: &mut Survey, set: &Workload, world: &mut World) -> bool {
        let Strategy::Rolling(rollout) = &set.strategy else { return false };
        let surge = resolve(&rollout.max_surge, survey.wanted, true);
        for (node, mut pods) in std::mem::take(&mut survey.in_flux) {
            let is_wanted = world.cluster().node_named(&node).is_some_and(|info| set.runs_on(&info.node));
            if let Some(old) = pods.old.take_if(|_| surge == 0 || !is_wanted || self.is_ready(&pods.new)) {
                self.delete(&old, world);
            }
            if pods.old.is_some() && pods.new.is_none() && is_wanted {
                pods.new = self.create_on(&node, set, world);
            }
            match pods {
                NodePods { old: None, new: None } if world.is_dead(&node) => survey.stranded += 1,
                NodePods { old: None, new: None } if is_wanted => survey.unserved.push_back(node),
                NodePods { new: None, .. } if !is_wanted => {}
                NodePods { old: None, .. } if self.is_ready(&pods.new) => {}
                pods => _ = survey.in_flux.insert(node, pods),
            }
        }

        if surge == 0 {
            survey.outdated.extend(survey.unsuited.drain(..));
        } else {
            self.leave_unsuited_nodes(survey, world);
        }
        let (limit, used) = match surge {
            0 => (
                resolve(&rollout.max_unavailable, survey.wanted, true).max(1),
                survey.in_flux.len() + survey.unserved.len() + survey.stranded,
            ),
            _ => (surge, survey.in_flux.values().filter(|pods| pods.old.is_some()).count()),
        };
        let turns = limit.saturating_sub(used).min(survey.outdated.len());
        let starting = survey.outdated.drain(..turns).map(|(node, old)| (node, NodePods { old: Some(old), new: None }));
        survey.in_flux.extend(starting);
        turns > 0 || !survey.unserved.is_empty()
    }
}
