use saihai_testbed::pod;
use serde_json::{Value, json};

use super::{Outage, Scope};
use crate::testing::{deployment, running, spread_over_zones, template, workload, world, world_with, zoned_nodes};
use crate::{Halt, Warning, WhatIf};

fn outages(nodes: &[&str], objects: &[Value], scope: Scope) -> Vec<Outage> {
    world(&[&zoned_nodes(nodes), objects].concat()).resilience(Some(scope), None).unwrap().outages
}

/// Each outage's name with each workload's ready pods before, during and after it.
fn harm(outages: &[Outage]) -> Vec<(&str, [usize; 3])> {
    let each = outages.iter().flat_map(|outage| outage.workloads.iter().map(move |harm| (outage, harm)));
    each.map(|(outage, own)| (outage.name.as_str(), [own.ready_before, own.ready_during, own.ready_after])).collect()
}

fn message(outages: &[Outage]) -> &str {
    outages[0].workloads[0].message.as_deref().unwrap()
}

#[test]
fn a_zone_that_is_down_still_counts_for_spreading_and_one_that_is_removed_does_not() {
    let web = deployment(&spread_over_zones(template("web", "100m")), &["a1", "a1", "b1", "b1", "c1", "c1"]);
    let objects = [zoned_nodes(&["a1", "b1", "c1"]), web].concat();
    let pending = |what_if: WhatIf| world_with(&objects, &what_if).simulate(None).summary.pending;
    assert_eq!(pending(WhatIf { remove_nodes: vec!["a1".parse().unwrap()], ..WhatIf::default() }), 0);
    assert_eq!(pending(WhatIf { fail: vec!["a1".parse().unwrap()], ..WhatIf::default() }), 2);
    let report = world(&objects).resilience(Some(Scope::Zone), None).unwrap();
    let mend = report.outages[0].mend.as_ref().unwrap();
    assert_eq!((report.outages.len(), mend.add.len(), mend.still_pending), (3, 0, 2));
}

#[test]
fn a_workload_that_keeps_a_replica_and_recovers_is_not_listed() {
    let [pair, single] = [&["a1", "b1"][..], &["a1"]].map(|nodes| deployment(&template("web", "1"), nodes));
    assert_eq!(harm(&outages(&["a1", "b1"], &pair, Scope::Node)), []);
    assert_eq!(harm(&outages(&["a1", "b1"], &single, Scope::Node)), [("a1", [1, 0, 1])]);
}

#[test]
fn the_nodes_that_mend_a_zone_are_in_the_others() {
    let found = outages(&["a1", "b1"], &deployment(&template("web", "3"), &["a1", "b1"]), Scope::Zone);
    let mend = found[0].mend.as_ref().unwrap();
    assert_eq!((found[0].pending, &*mend.add[0].like, mend.add[0].count, mend.still_pending), (1, "b1", 1, 0));
}

#[test]
fn a_pod_that_waited_before_needs_a_node_too() {
    let objects = [deployment(&template("web", "3"), &["a1", "b1"]), vec![pod("waiting").cpu("3").build()]].concat();
    assert_eq!(outages(&["a1", "b1"], &objects, Scope::Zone)[0].mend.as_ref().unwrap().add[0].count, 2);
}

#[test]
fn what_stays_stuck_says_why() {
    let stateful = running(&workload("StatefulSet", &template("db", "1"), json!({"replicas": 1})), &["a1"]);
    let patient = deployment(&template("web", "1").tolerate("node.kubernetes.io/unreachable"), &["a1"]);
    let job = json!({"podReplacementPolicy": "Failed"});
    let mounted =
        template("web", "1").push("spec.volumes", json!({"name": "v", "persistentVolumeClaim": {"claimName": "data"}}));
    let in_a = json!({"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}]});
    let disk = json!([
        {"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [in_a]}}}},
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
         "spec": {"volumeName": "disk", "accessModes": ["ReadWriteOnce"]}},
    ]);
    let apart =
        json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "topology.kubernetes.io/zone"}]);
    let apart =
        template("web", "1").set("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution", apart);
    let cases = [
        (stateful[1..].to_vec(), "the old db-0 is deleted, but its node is not ready"),
        (stateful, "the old db-0 is deleted, but its node is not ready"),
        (patient, "web-0 is never evicted from a1"),
        (running(&workload("Job", &template("etl", "1"), job), &["a1"]), "the old etl-0 is deleted"),
        ([deployment(&mounted, &["a1"]), vec![disk]].concat(), "the disk of its claim data stays attached to a1"),
        (deployment(&apart, &["a1"]), "anti-affinity"),
        (vec![pod("bare").on("a1").build()], "nothing would make it again"),
    ];
    for (objects, why) in cases {
        let found = outages(&["a1", "a2"], &objects, Scope::Node);
        assert_eq!(harm(&found), [("a1", [1, 0, 0])], "{why}");
        assert!(message(&found).contains(why), "{}", message(&found));
    }
}

#[test]
fn no_pod_is_evicted_from_most_of_a_small_zone_or_from_a_whole_cluster() {
    let objects = [zoned_nodes(&["a1", "a2", "a3", "a4", "b1"]), deployment(&template("web", "1"), &["a1"])].concat();
    let fail = |nodes: &[&str]| {
        let fail = nodes.iter().map(|node| node.parse().unwrap()).collect();
        let simulation = world_with(&objects, &WhatIf { fail, ..WhatIf::default() }).simulate(None);
        let mut warnings = simulation.preamble.warnings.iter();
        let halt =
            warnings.find_map(|own| if let Warning::EvictionsHalted(halt) = own { Some(halt.clone()) } else { None });
        (simulation.evicted.len(), simulation.has_problem(), halt)
    };
    assert_eq!(fail(&["a1", "a2"]), (1, false, None));
    assert_eq!(fail(&["a1", "a2", "a3"]), (0, true, Some(Halt::InZone { zone: "a".into(), down: 3, all: 4 })));
    assert_eq!(fail(&["a1", "a2", "a3", "a4"]), (1, false, None));
    assert_eq!(fail(&["a1", "a2", "a3", "a4", "b1"]), (0, true, Some(Halt::Everywhere)));
}
