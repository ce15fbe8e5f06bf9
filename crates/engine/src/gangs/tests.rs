//! Each dialect's rules, on nodes of 4 CPUs.

use std::sync::Arc;

use saihai_objects::{Decoder, Kind, Object, Pod, Resource};
use saihai_testbed::gangs::{Dialect::*, Group, OF_THE_PLUGIN, RACK, hyper_node, queue};
use saihai_testbed::{PodBuilder, node, pod};
use serde_json::{Value, json};

use super::dialects::SucceededPod;
use super::*;
use crate::{Cluster, Decision, Features, Gate, Profile, ProfileSpec, Registry, Release, Remedy, Scheduler, join};

struct Rig {
    scheduler: Scheduler,
    pending: Vec<Arc<Pod>>,
}

/// Each is in the rack of its first letter.
fn nodes(names: &str) -> Vec<Value> {
    names.split(' ').map(|name| node(name).label(RACK, &name[..1]).build()).collect()
}

fn running(name: &str, cpu: &str, node: &str) -> Vec<Value> {
    vec![pod(name).cpu(cpu).on(node).build()]
}

fn whole_node(pod: PodBuilder) -> PodBuilder {
    pod.cpu("4")
}

fn urgent(pod: PodBuilder) -> PodBuilder {
    pod.cpu("4").set("spec.priority", 10)
}

fn in_one_rack(pod: PodBuilder) -> PodBuilder {
    pod.cpu("4").annotation(REQUIRED_TOPOLOGY, RACK)
}

/// The group's object, and a member on each of the nodes.
fn running_gang(group: &Group, nodes: &str) -> Vec<Value> {
    let members = nodes.split(' ').enumerate().map(|(number, node)| group.pod(number).cpu("4").on(node).build());
    group.object().into_iter().chain(members).collect()
}

impl Rig {
    fn new(parts: &[Vec<Value>]) -> Self {
        let features = Features::of(Release::V1_37)
            .with(Gate::GenericWorkload, true)
            .with(Gate::TopologyAwareWorkloadScheduling, true);
        let registry = Registry::upstream(features).with(&[REGISTRATION]);
        let mut spec = ProfileSpec::upstream_default(&registry);
        spec.enable(&REGISTRATION, 1);
        let mut rig = Self {
            scheduler: Scheduler::new([Profile::new(spec, &registry).unwrap()].into(), Cluster::new(7)),
            pending: Vec::new(),
        };
        for value in parts.concat() {
            let kinds = Kind::BUILT_IN.iter().chain(REGISTRATION.optional_watches);
            let kind = *kinds
                .into_iter()
                .find(|kind| value["kind"] == kind.name() && value["apiVersion"] == kind.api_version())
                .unwrap();
            match Decoder::default().decode_value(kind, value).unwrap() {
                Object::Pod(pod) if !pod.is_bound() => rig.pending.push(pod),
                object => drop(rig.scheduler.cluster.apply(object)),
            }
        }
        rig
    }

    fn decide(&mut self, name: &str) -> Result<GangDecision, NotTried> {
        let is_member = |pod: &&Arc<Pod>| GangId::of(pod).is_some_and(|id| id.key.name == name);
        let members = Vec::from_iter(self.pending.iter().filter(is_member).cloned());
        let before = self.scheduler.cluster.placed_pod_count();
        let decision = self.scheduler.decide_gang(&self.scheduler.gang_of(&members[0]).unwrap(), &members, true);
        assert_eq!((self.scheduler.cluster.placed_pod_count(), self.scheduler.take_mismatch()), (before, None));
        decision
    }

    /// The nodes that the gang `g` takes, or its victims, or why it gets neither.
    fn answer(&mut self) -> String {
        let sorted = |mut names: Vec<&saihai_objects::Text>| {
            names.sort();
            join(names)
        };
        match self.decide("g") {
            Err(why) => why.to_string(),
            Ok(GangDecision { clearance: Some(clearance), .. }) => {
                format!("preempts {}", sorted(clearance.victims.iter().map(|pod| &pod.meta.name).collect()))
            }
            Ok(GangDecision { shortfall: Some(shortfall), .. }) => shortfall.in_plain_words,
            Ok(GangDecision { seats, .. }) => sorted(seats.iter().map(|seat| &seat.placement.node).collect()),
        }
    }

    /// Why the first pending pod, judged alone, gets no node.
    fn objection(&mut self) -> Option<String> {
        match self.scheduler.decide(&self.pending[0], None) {
            Decision::Unschedulable(failure) => Some(failure.message),
            _ => None,
        }
    }
}

fn answer(parts: &[Vec<Value>]) -> String {
    Rig::new(parts).answer()
}

#[test]
fn a_gang_gets_all_its_nodes_or_none_in_every_dialect() {
    for dialect in OF_THE_PLUGIN.into_iter().chain([Native]) {
        let gang = dialect.group("g", 3).whole(whole_node);
        assert_eq!(answer(&[nodes("a1 a2 b1"), gang.clone()]), "a1, a2, b1");
        assert_eq!(answer(&[nodes("a1 a2"), gang]), "it needs 3 of its pods, and there is room for 2");
    }
}

#[test]
fn a_gang_waits_for_its_object_and_its_pods_and_counts_those_that_run() {
    let group = Coscheduling.group("g", 3);
    let all = group.whole(whole_node);
    assert_eq!(answer(&[nodes("a1 a2 a3"), all[1..].to_vec()]), "waiting for the PodGroup default/g to be created");
    assert_eq!(
        answer(&[nodes("a1 a2 a3"), all[..3].to_vec()]),
        "the pod group default/g needs 3 pods, and has 2 that can be tried"
    );
    assert_eq!(answer(&[nodes("a1 a2 a3"), running_gang(&group, "a1 a2"), all[3..].to_vec()]), "a3");
}

#[test]
fn pods_of_the_same_run_that_have_succeeded_count_towards_the_minimum() {
    let of_job =
        |pod: PodBuilder, uid: &str| pod.push("metadata.ownerReferences", json!({"uid": uid, "controller": true}));
    for group in OF_THE_PLUGIN.map(|dialect| dialect.group("g", 3)) {
        let retry = |run: &str| {
            let mut rig =
                Rig::new(&[nodes("a1"), Vec::from_iter(group.object()), vec![of_job(group.pod(2), run).build()]]);
            for number in 0..2 {
                let pod = of_job(group.pod(number), "first run").build();
                rig.scheduler.cluster.apply(Decoder::default().decode_value(SucceededPod::KIND, pod).unwrap());
            }
            rig.answer()
        };
        assert_eq!(retry("first run"), "a1");
        assert_eq!(retry("second run"), "the pod group default/g needs 3 pods, and has 1 that can be tried");
    }
}

#[test]
fn if_the_plain_order_fails_the_hardest_member_goes_first() {
    let group = Volcano.group("g", 2);
    // The launcher would take the emptier node, which is the only one for the worker.
    let members = vec![group.object().unwrap(), group.pod(0).cpu("1").build(), group.pod(1).cpu("4").build()];
    assert_eq!(answer(&[nodes("a1 a2"), running("other", "3", "a2"), members]), "a1, a2");
}

#[test]
fn each_role_gets_its_minimum_before_another_gets_more() {
    let group = Volcano.group("g", 2).with("minTaskMember", json!({"worker": 1, "master": 1}));
    let member = |number, role, cpu| group.pod(number).annotation("volcano.sh/task-spec", role).cpu(cpu).build();
    let workers = vec![group.object().unwrap(), member(0, "worker", "4"), member(1, "worker", "4")];
    let seats = Rig::new(&[nodes("a1 a2"), workers.clone(), vec![member(2, "master", "4")]]).decide("g").unwrap().seats;
    assert_eq!(join(seats.iter().map(|seat| &seat.pod.meta.name)), "g-0, g-2");
    let too_large = answer(&[nodes("a1 a2"), workers.clone(), vec![member(2, "master", "5")]]);
    assert_eq!(too_large, "it needs 1 of its master pods, and there is room for 0");
    assert_eq!(
        answer(&[nodes("a1 a2"), workers]),
        "the pod group default/g needs 1 master pods, and has 0 that can be tried"
    );
}

#[test]
fn a_member_that_needs_a_later_one_beside_it_is_tried_again() {
    let group = Labels.group("g", 2);
    let term = json!([{"labelSelector": {"matchLabels": {"role": "server"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let follower = group.pod(0).set("spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution", term);
    assert_eq!(answer(&[nodes("a1"), vec![follower.build(), group.pod(1).label("role", "server").build()]]), "a1, a1");
}

#[test]
fn members_do_not_share_a_volume_and_a_failed_gang_gives_its_own_back() {
    let of_kind = |kind: &str, name: &str, mut object: Value| {
        let namespace = if kind == "PersistentVolumeClaim" { "default" } else { "" };
        let api_version = Kind::from_name(kind).unwrap().api_version();
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"] = json!({"name": name, "namespace": namespace, "uid": name});
        object
    };
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    let volume = json!({"status": {"phase": "Available"}, "spec": {"storageClassName": "local", "capacity": {"storage": "1Gi"}}});
    let claim = json!({"spec": {"storageClassName": "local", "resources": {"requests": {"storage": "1Gi"}}}});
    let mut objects = vec![of_kind("StorageClass", "local", class), of_kind("PersistentVolume", "only", volume)];
    let with_claim = |pod: PodBuilder, name: &str| {
        pod.push("spec.volumes", json!({"name": "data", "persistentVolumeClaim": {"claimName": name}}))
    };
    for (pod, name) in [(pod("lone"), "x"), (Labels.group("g", 2).pod(0), "y"), (Labels.group("g", 2).pod(1), "z")] {
        objects.extend([of_kind("PersistentVolumeClaim", name, claim.clone()), with_claim(pod, name).build()]);
    }
    let mut rig = Rig::new(&[nodes("a1"), objects]);
    assert_eq!(rig.answer(), "it needs 2 of its pods, and there is room for 1");
    assert_eq!(rig.objection(), None);
}

#[test]
fn the_fullest_rack_that_fits_is_taken() {
    let cluster = [nodes("a1 a2 a3 b1 b2 b3 c1 c2"), running("x", "1", "b1"), running("y", "4", "c1")].concat();
    let native = Native.group("g", 2).with("schedulingConstraints", json!({"topology": [{"key": RACK}]}));
    assert_eq!(answer(&[cluster.clone(), native.whole(whole_node)]), "b2, b3");
    assert_eq!(answer(&[cluster.clone(), Labels.group("g", 2).whole(in_one_rack)]), "b2, b3");
    let too_many = answer(&[cluster, Labels.group("g", 4).whole(in_one_rack)]);
    assert_eq!(too_many, "it needs 4 of its pods, and there is room for 3 in a, the most in any one example.com/rack");
}

#[test]
fn a_preferred_rack_is_given_up_but_that_of_the_members_which_run_is_not() {
    let preferring = |count| Labels.group("g", count).whole(|pod| pod.cpu("4").annotation(PREFERRED_TOPOLOGY, RACK));
    assert_eq!(answer(&[nodes("a1 b1 b2"), preferring(2)]), "b1, b2");
    assert_eq!(answer(&[nodes("a1 b1 b2"), preferring(3)]), "a1, b1, b2");
    let group = Labels.group("g", 2);
    let late = answer(&[nodes("a1 b1 b2"), running_gang(&group, "a1"), vec![in_one_rack(group.pod(1)).build()]]);
    assert_eq!(late, "it needs 1 more of its pods, and there is room for 0 in a, the most in any one example.com/rack");
}

#[test]
fn the_lowest_tier_of_hyper_nodes_that_fits_is_taken() {
    let tree = vec![
        hyper_node("leaf-a", 1, json!({"regexMatch": {"pattern": "^a"}})),
        hyper_node("leaf-b", 1, json!({"labelMatch": {"matchLabels": {RACK: "b"}}})),
        hyper_node("other", 1, json!({"exactMatch": {"name": "c1"}})),
        hyper_node("spine", 2, json!({"regexMatch": {"pattern": "^leaf-"}})),
    ];
    let rows = [
        (2, json!({"highestTierAllowed": 2}), "b1, b2"),
        (3, json!({"highestTierName": "tier-2"}), "a1, b1, b2"),
        (
            3,
            json!({"highestTierAllowed": 1}),
            "it needs 3 of its pods, and there is room for 2 in leaf-b, the most in any one HyperNode of tier 1 or lower",
        ),
        (4, json!({"mode": "soft"}), "a1, b1, b2, c1"),
        (2, json!({"highestTierName": "core"}), "no HyperNode has the tierName \"core\""),
    ];
    for (count, topology, expected) in rows {
        let gang = Volcano.group("g", count).with("networkTopology", topology).whole(whole_node);
        assert_eq!(answer(&[nodes("a1 b1 b2 c1"), tree.clone(), gang]), expected);
    }
}

#[test]
fn no_one_is_evicted_unless_the_whole_gang_then_fits() {
    // The totals would do, but on a2 only half a node comes free.
    let stays = vec![pod("stays").cpu("2").on("a2").set("spec.priority", 10).build()];
    let cluster =
        [nodes("a1 a2 a3"), running("x", "4", "a1"), running("y", "2", "a2"), stays, running("z", "1", "a3")].concat();
    assert_eq!(
        answer(&[cluster.clone(), Volcano.group("g", 3).whole(urgent)]),
        "it needs 3 of its pods, and there is room for 0"
    );
    assert_eq!(answer(&[cluster, Volcano.group("g", 2).whole(urgent)]), "preempts x, z");
}

#[test]
fn victims_are_chosen_with_affinity_and_racks_in_view() {
    let term = json!([{"labelSelector": {"matchLabels": {"app": "noisy"}}, "topologyKey": RACK}]);
    let shy = |pod| {
        urgent(pod).set("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution", term.clone())
    };
    let noisy = vec![
        pod("noisy").label("app", "noisy").on("a3").build(),
        pod("full").cpu("4").on("a3").set("spec.priority", 10).build(),
    ];
    assert_eq!(answer(&[nodes("a1 a2 a3"), noisy, Labels.group("g", 2).whole(shy)]), "preempts noisy");
    let cluster =
        [nodes("a1 a2 b1 b2"), running("x", "1", "a1"), running("y", "1", "a2"), running("z", "1", "b1")].concat();
    assert_eq!(answer(&[cluster, Labels.group("g", 2).whole(|pod| in_one_rack(urgent(pod)))]), "preempts z");
}

#[test]
fn a_victim_that_is_a_gang_goes_whole_or_not_at_all() {
    let whole = Native.group("old", 2).with("disruptionMode", json!({"all": {}}));
    for old in OF_THE_PLUGIN.map(|dialect| dialect.group("old", 2)).into_iter().chain([whole]) {
        let cluster = [nodes("a1 a2"), running_gang(&old, "a1 a2")].concat();
        assert_eq!(answer(&[cluster.clone(), Labels.group("g", 1).whole(urgent)]), "preempts old-0, old-1");
        let victims_of_a_lone_pod = |more: Vec<Value>| {
            let mut rig = Rig::new(&[cluster.clone(), more, vec![urgent(pod("lone")).build()]]);
            let Decision::Unschedulable(failure) = rig.scheduler.decide(&rig.pending[0], None) else {
                panic!("it fits")
            };
            let Remedy::Preempt(best) = failure.remedy else { return String::new() };
            join(best[0].victims.iter().map(|victim| &victim.meta.name))
        };
        assert_eq!(victims_of_a_lone_pod(Vec::new()), "old-0, old-1");
        assert_eq!(victims_of_a_lone_pod([nodes("a3"), running("single", "4", "a3")].concat()), "single");
    }
    let old = Labels.group("old", 2);
    let unequal = vec![old.pod(0).cpu("4").on("a1").build(), urgent(old.pod(1)).on("a2").build()];
    assert_eq!(
        answer(&[nodes("a1 a2"), unequal, Labels.group("g", 1).whole(urgent)]),
        "it needs 1 of its pods, and there is room for 0"
    );
}

#[test]
fn the_unused_min_resources_of_a_group_that_has_started_count_as_taken() {
    for dialect in [Volcano, Coscheduling] {
        let spark = |name| dialect.group(name, 1).with("minResources", json!({"cpu": "6"}));
        let started = [nodes("a1 a2"), spark("first").whole(|driver| driver.cpu("1").on("a1"))].concat();
        let objection = |objects: Vec<Value>| Rig::new(&[started.clone(), objects]).objection().unwrap_or_default();
        let second_driver = objection(spark("second").whole(|driver| driver.cpu("1")));
        assert!(second_driver.contains("minResources has 6 cpu, and the cluster has 2 left"), "{second_driver}");
        assert!(objection(vec![pod("plain").cpu("3").build()]).contains("free cpu is held for the minResources"));
        for fitting in [pod("plain").cpu("2"), urgent(pod("plain")), spark("first").pod(1).cpu("4")] {
            assert_eq!(objection(vec![fitting.build()]), "");
        }
    }
}

#[test]
fn a_group_takes_no_more_than_its_own_min_resources_from_what_is_held() {
    let [a, b] = [("a", json!({"cpu": 2, "memory": "8Gi"})), ("b", json!({"cpu": 5}))]
        .map(|(name, least)| Volcano.group(name, 1).with("minResources", least));
    let drivers = [nodes("a1 a2"), a.whole(|pod| pod.cpu("1").on("a1")), b.whole(|pod| pod.cpu("1").on("a1"))].concat();
    let is_refused = |cpu| Rig::new(&[drivers.clone(), vec![a.pod(1).cpu(cpu).build()]]).objection().is_some();
    assert_eq!(["2", "3"].map(is_refused), [false, true]);
}

#[test]
fn nodes_for_other_work_do_not_count_towards_min_resources() {
    let gpus = node("gpus").resource("nvidia.com/gpu", "8").taint("nvidia.com/gpu", "", "NoSchedule").build();
    let spot = node("spot").taint("spot", "", "NoSchedule").build();
    let cordoned = node("cordoned").set("spec.unschedulable", true).build();
    let with = |other: &Value, least| {
        answer(&[nodes("a1"), vec![other.clone()], Volcano.group("g", 1).with("minResources", least).whole(|pod| pod)])
    };
    for other in [&gpus, &cordoned] {
        assert_eq!(
            with(other, json!({"cpu": 6})),
            "the pod group's minResources has 6 cpu, and the cluster has 4 left"
        );
    }
    assert_eq!([with(&spot, json!({"cpu": 6})), with(&gpus, json!({"cpu": 6, "nvidia.com/gpu": 1}))], ["a1", "a1"]);
}

#[test]
fn a_queue_has_a_capability_and_may_be_closed() {
    let group = |name, count| Volcano.group(name, count).with("queue", json!("team"));
    let with = |queue: Value, count| {
        let mut rig = Rig::new(&[
            nodes("a1 a2 a3 a4"),
            running_gang(&group("old", 1), "a1"),
            vec![queue],
            group("g", count).whole(whole_node),
        ]);
        let last = rig.decide("g").unwrap().left.pop();
        last.map_or(
            String::new(),
            |(_, answer)| if let Decision::Unschedulable(own) = answer { own.message } else { "?".into() },
        )
    };
    assert_eq!(with(queue("team", json!({"cpu": 12}), "Open"), 2), "");
    assert!(
        with(queue("team", json!({"cpu": 12}), "Open"), 3)
            .contains("the queue team would exceed its capability of 12 cpu")
    );
    assert!(with(queue("team", json!({}), "Closed"), 1).contains("the queue team is closed"));
    assert!(with(queue("other", json!({}), "Open"), 1).contains("the queue team does not exist"));
}

#[test]
fn volcanos_groups_go_to_inqueue_without_pods_as_far_as_their_queue_allows() {
    let group = |name| Volcano.group(name, 2).with("minResources", json!({"cpu": 8})).object().unwrap();
    let phases = |more: Vec<Value>| {
        let mut rig = Rig::new(&[
            nodes("a1 a2"),
            vec![queue("default", json!({"cpu": 12}), "Open"), group("g"), group("h")],
            more,
        ]);
        let patches = rig.scheduler.group_statuses(|_| Backlog::default());
        join(
            patches
                .iter()
                .map(|patch| format!("{} {}", patch.key.name, patch.body["status"]["phase"].as_str().unwrap())),
        )
    };
    assert_eq!(phases(Vec::new()), "g Inqueue, h Pending");
    assert_eq!(phases(running_gang(&Volcano.group("h", 2), "a1 a2")), "g Pending, h Running");
    assert_eq!(phases(vec![Volcano.group("h", 2).pod(0).scheduler("volcano").on("a1").build()]), "");
}

#[test]
fn members_that_disagree_are_an_error() {
    let group = Native.group("g", 2);
    let with = |second: PodBuilder| {
        answer(&[nodes("a1"), vec![group.object().unwrap(), group.pod(0).build(), second.build()]])
    };
    assert!(
        with(group.pod(1).scheduler("other")).ends_with("schedulerName set, got: \"default-scheduler\" and \"other\"")
    );
    assert!(
        with(group.pod(1).set("spec.priority", 5))
            .ends_with("the same priority as the pod group's priority, got 5 and 0")
    );
    let twice = Volcano.group("g", 1).with("networkTopology", json!({})).whole(in_one_rack);
    assert!(answer(&[nodes("a1"), twice]).contains("both a hard networkTopology and"));
    let wrong = Labels.group("g", 1).pod(0).label("pod-group.scheduling.sigs.k8s.io/min-available", "many");
    assert!(answer(&[nodes("a1"), vec![wrong.build()]]).ends_with("of the pod g-0 must be a whole number"));
}
