//! NodeDeclaredFeatures: a node's kubelet must declare the features that the pod's spec implies.
//!
//! Must equal `nodedeclaredfeatures/nodedeclaredfeatures.go`.

use saihai_objects::PodSpec;

use super::prelude::*;

pub const REGISTRATION: Registration =
    Registration::upstream("NodeDeclaredFeatures", FILTERS, plain::<NodeDeclaredFeatures>);

struct Feature {
    name: &'static str,
    since: Release,
    is_implied_by: fn(&PodSpec) -> bool,
}

const FEATURES: [Feature; 3] = [
    Feature {
        name: "RestartAllContainersOnContainerExits",
        since: Release::V1_35,
        is_implied_by: |spec| {
            let mut rules = spec.all_containers().flat_map(|container| &container.restart_policy_rules);
            rules.any(|rule| rule.action == "RestartAllContainers")
        },
    },
    Feature {
        name: "UserNamespacesHostNetworkSupport",
        since: Release::V1_36,
        is_implied_by: |spec| spec.host_network && spec.host_users == Some(false),
    },
    Feature {
        name: "VolumeBindMountOptions",
        since: Release::V1_37,
        is_implied_by: |spec| spec.all_containers().any(|container| container.has_bind_mount_options),
    },
];

#[derive(Default)]
struct NodeDeclaredFeatures;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Declares(Vec<&'static str>);

impl Declares {
    fn needs_of(pod: &Pod, cluster: &Cluster) -> Self {
        let known = FEATURES.iter().filter(|feature| feature.since <= cluster.features().release);
        Self(known.filter(|feature| (feature.is_implied_by)(&pod.spec)).map(|feature| feature.name).collect())
    }

    fn missing_on(&self, node: &Node) -> impl Iterator<Item = &'static str> {
        self.0.iter().copied().filter(|needed| node.declared_features.iter().all(|declared| declared != needed))
    }
}

impl Measure for Declares {
    fn of(&self, node: &Node) -> u32 {
        self.missing_on(node).next().is_none().into()
    }
}

impl Plugin for NodeDeclaredFeatures {
    fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}

    fn pre_filter(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PreFilterFailure> {
        let needs = Declares::needs_of(&pod.pod, cluster);
        if !needs.0.is_empty() {
            rules.test_nodes(cluster, needs.clone(), "node(s) didn't match Pod's required features", move |node| {
                Cause::Other(format!("its kubelet does not declare {}", join(needs.missing_on(node))))
            });
        }
        Ok(())
    }

    fn wakes_on(&self) -> Changes {
        Changes::NODE
    }

    fn may_help(&self, pod: &Pod, change: &Change<'_>, cluster: &Cluster) -> bool {
        change.node_starts_to(|node| Declares::needs_of(pod, cluster).of(node) == 1)
    }
}

#[cfg(test)]
mod tests {
    use crate::Release;
    use crate::testing::{Scenario, ask};

    fn scenario(release: Release) -> Scenario {
        Scenario::of_release(release, "NodeDeclaredFeatures")
            .define("$ownUsers", "hostNetwork: true, hostUsers: false")
            .define("$declares", "status: {declaredFeatures: [UserNamespacesHostNetworkSupport]}")
            .define("$mountOptions", "containers: [{name: c, volumeMounts: [{name: v, bindMountOptions: [noexec]}]}]")
            .given("Node a, $declares; Node b")
    }

    #[test]
    fn a_node_must_declare_all_that_the_pod_implies() {
        let restarts_all = "initContainers: [{name: i, restartPolicyRules: [{action: RestartAllContainers}]}]";
        scenario(Release::V1_36).check(
            ask::fitting_nodes,
            &[
                ("nothing", "hostNetwork: true", "a b"),
                ("one", "$ownUsers", "a"),
                ("one of two", &format!("$ownUsers; {restarts_all}"), "none"),
                ("one of a later release", "$mountOptions", "a b"),
            ],
        );
        scenario(Release::V1_37).check(ask::fitting_nodes, &[("in its release", "$mountOptions", "none")]);
    }

    #[test]
    fn the_missing_feature_is_named_and_its_arrival_wakes_the_pod() {
        let scenario = scenario(Release::V1_36).given("delete Node a; $ownUsers");
        scenario.check(ask::causes, &[("b", "", "b: its kubelet does not declare UserNamespacesHostNetworkSupport")]);
        scenario.check_wakes(&[("declared", "Node b, $declares", true), ("a label", "Node b, labels: {x: z}", false)]);
    }
}
