//! Each node has 4 CPUs.

use saihai_testbed::{node, pod};
use serde_json::{Value, json};

use crate::simulate::Simulation;
use crate::testing::{nodes, policy, running, template, workload, world, world_with};
use crate::{WhatIf, WorkloadProgress};

/// How the only workload ends, as `updated/old/pending verdict`.
fn ending(simulation: &Simulation) -> String {
    let [WorkloadProgress { updated, old, pending, complete, stuck, .. }] = &simulation.workloads[..] else {
        panic!("one workload is expected: {:?}", simulation.workloads);
    };
    assert_eq!(simulation.has_problem(), *stuck);
    let verdict = match (complete, stuck) {
        (true, _) => "complete",
        (false, true) => "stuck",
        (false, false) => "held",
    };
    format!("{updated}/{old}/{pending} {verdict}")
}

/// Two pods of 3 CPUs fill two nodes, and their template is changed to `cpu`.
fn roll_out(kind: &str, cpu: &str, spec: &Value) -> String {
    let mut spec = spec.clone();
    if kind != "DaemonSet" {
        spec["replicas"] = 2.into();
    }
    let [before, after] = ["3", cpu].map(|cpu| workload(kind, &template("web", cpu), spec.clone()));
    ending(&world(&[nodes(&["a", "b"]), running(&before, &["a", "b"]), vec![after]].concat()).simulate(None))
}

/// On two empty nodes.
fn simulate(objects: &[Value]) -> Simulation {
    world(&[&nodes(&["a", "b"]), objects].concat()).simulate(None)
}

fn gaps(simulation: &Simulation) -> String {
    saihai_engine::join(&simulation.preamble.gaps)
}

#[test]
fn a_deployment_rolls_out_as_far_as_its_strategy_makes_room() {
    let rolling = |surge: u8, unavailable: u8| json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}});
    let recreate = json!({"strategy": {"type": "Recreate"}});
    for (cpu, spec, expected) in [
        ("1", json!({}), "2/0/0 complete"),
        ("2", json!({}), "0/2/1 stuck"),
        ("2", rolling(0, 1), "2/0/0 complete"),
        ("40", rolling(0, 1), "0/1/1 stuck"),
        ("40", rolling(2, 0), "0/2/2 stuck"),
        ("2", recreate.clone(), "2/0/0 complete"),
        ("40", recreate, "0/0/2 stuck"),
        ("40", json!({"paused": true}), "0/2/0 held"),
    ] {
        assert_eq!(roll_out("Deployment", cpu, &spec), expected, "{cpu} CPUs with {spec}");
    }
}

#[test]
fn a_stateful_set_replaces_one_pod_at_a_time_from_the_last() {
    for (cpu, strategy, expected) in [
        ("4", json!({}), "2/0/0 complete"),
        ("40", json!({}), "0/1/1 stuck"),
        ("4", json!({"rollingUpdate": {"partition": 1}}), "1/1/0 held"),
        ("40", json!({"type": "OnDelete"}), "0/2/0 held"),
    ] {
        assert_eq!(roll_out("StatefulSet", cpu, &json!({"updateStrategy": strategy})), expected, "{cpu}, {strategy}");
    }
}

#[test]
fn a_daemon_set_that_surges_needs_room_for_two_pods_on_a_node() {
    let surging = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    for (cpu, strategy, expected) in [
        ("4", json!({}), "2/0/0 complete"),
        ("40", json!({}), "0/1/1 stuck"),
        ("1", surging.clone(), "2/0/0 complete"),
        ("2", surging, "0/2/1 stuck"),
        ("40", json!({"type": "OnDelete"}), "0/2/0 held"),
    ] {
        assert_eq!(roll_out("DaemonSet", cpu, &json!({"updateStrategy": strategy})), expected, "{cpu}, {strategy}");
    }
}

#[test]
fn rollouts_and_deployment_configs_follow_their_own_strategies() {
    for (kind, cpu, strategy, expected) in [
        ("Rollout", "2", json!({"canary": {"maxSurge": 0, "maxUnavailable": 1}}), "2/0/0 complete"),
        ("Rollout", "1", json!({"blueGreen": {"activeService": "web"}}), "2/0/0 complete"),
        ("Rollout", "2", json!({"blueGreen": {"activeService": "web"}}), "0/2/2 stuck"),
        ("DeploymentConfig", "2", json!({"type": "Rolling"}), "0/2/1 stuck"),
        ("DeploymentConfig", "2", json!({"type": "Recreate"}), "2/0/0 complete"),
    ] {
        assert_eq!(roll_out(kind, cpu, &json!({"strategy": strategy})), expected, "{kind} of {cpu} with {strategy}");
    }
}

#[test]
fn a_replication_controller_leaves_its_pods_when_its_template_changes() {
    assert_eq!(roll_out("ReplicationController", "40", &json!({})), "0/2/0 held");
}

#[test]
fn a_manifest_without_replicas_keeps_the_stored_number() {
    let stored = running(&workload("Deployment", &template("web", "1"), json!({"replicas": 3})), &["a", "a", "b"]);
    let manifest = workload("Deployment", &template("web", "500m"), json!({}));
    assert_eq!(ending(&simulate(&[stored, vec![manifest]].concat())), "3/0/0 complete");
}

#[test]
fn workloads_become_the_pods_that_they_lack() {
    let new_pods =
        |objects: &[Value]| -> Vec<String> { simulate(objects).pods.iter().map(|pod| pod.name.to_string()).collect() };
    let of_kind = |kind: &str, spec: Value| workload(kind, &template("w", "1"), spec);

    assert_eq!(new_pods(&running(&of_kind("Deployment", json!({"replicas": 3})), &["a"])), ["w-1", "w-2"]);
    assert_eq!(new_pods(&[of_kind("StatefulSet", json!({"replicas": 2, "ordinals": {"start": 4}}))]), ["w-4", "w-5"]);
    assert_eq!(new_pods(&[of_kind("Job", json!({"parallelism": 5, "completions": 2}))]), ["w-0", "w-1"]);
    assert_eq!(new_pods(&[of_kind("DaemonSet", json!({}))]), ["w-a", "w-b"]);
    // A bare pod lacks the hash that a Deployment's ReplicaSet selects by.
    let bare = pod("bare").label("app", "w").on("a").build();
    assert_eq!(new_pods(&[bare.clone(), of_kind("Deployment", json!({}))]), ["w-0"]);
    assert_eq!(new_pods(&[bare, of_kind("ReplicaSet", json!({}))]), [""; 0]);
}

#[test]
fn an_ordered_stateful_set_makes_no_pod_after_one_that_waits() {
    let with_policy = |policy: &str| {
        let spec = json!({"replicas": 5, "podManagementPolicy": policy});
        ending(&simulate(&[workload("StatefulSet", &template("db", "3"), spec)]))
    };
    assert_eq!(with_policy("OrderedReady"), "2/0/1 stuck");
    assert_eq!(with_policy("Parallel"), "2/0/3 stuck");
}

#[test]
fn an_autoscaler_raises_the_replicas_to_its_minimum() {
    let target = json!({"kind": "Deployment", "name": "web"});
    let autoscaler =
        policy("HorizontalPodAutoscaler", json!({"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 9}));
    let web = workload("Deployment", &template("web", "3"), json!({}));
    assert_eq!(ending(&simulate(&[web, autoscaler])), "2/0/1 stuck");
}

#[test]
fn a_pod_that_admission_refuses_is_never_made() {
    let web = workload("Deployment", &template("web", "1"), json!({"replicas": 3}));
    let at_most = json!({"limits": [{"type": "Container", "max": {"cpu": "500m"}}]});
    for (limit, expected, reason) in [
        (policy("ResourceQuota", json!({"hard": {"requests.cpu": "2"}})), "2/0/0 stuck", "exceeded quota: limit"),
        (policy("ResourceQuota", json!({"hard": {"limits.cpu": "9"}})), "0/0/0 stuck", "must specify limits.cpu"),
        (policy("LimitRange", at_most), "0/0/0 stuck", "cpu"),
    ] {
        let simulation = simulate(&[web.clone(), limit]);
        assert_eq!(ending(&simulation), expected);
        assert!(simulation.refused[0].message.contains(reason), "{:?}", simulation.refused);
    }
}

#[test]
fn a_quota_without_room_for_the_surge_stops_a_rollout() {
    let with_pods = |pods: u8| {
        let [before, after] = ["1", "500m"].map(|cpu| workload("Deployment", &template("web", cpu), json!({})));
        let quota = policy("ResourceQuota", json!({"hard": {"pods": pods}}));
        ending(&simulate(&[running(&before, &["a"]), vec![after, quota]].concat()))
    };
    assert_eq!(with_pods(1), "0/1/0 stuck");
    assert_eq!(with_pods(2), "1/0/0 complete");
}

#[test]
fn a_quota_on_what_is_not_counted_is_a_gap_once_the_change_meets_it() {
    let gaps_under = |hard: Value, manifest: &Value| {
        gaps(&simulate(&[manifest.clone(), policy("ResourceQuota", json!({"hard": hard}))]))
    };
    let web = workload("Deployment", &template("web", "1"), json!({}));
    assert_eq!(gaps_under(json!({"count/deployments.apps": 1, "persistentvolumeclaims": 0}), &web), "");
    assert!(gaps_under(json!({"count/deployments.apps": 0}), &web).contains("no room for each new Deployment"));
    assert!(gaps_under(json!({"count/replicasets.apps": 0}), &web).contains("no room for each new ReplicaSet"));

    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claims = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}]});
    let db = workload("StatefulSet", &template("db", "1"), claims);
    assert!(gaps_under(json!({"persistentvolumeclaims": 0}), &db).contains("limits claims"));
}

#[test]
fn an_update_that_the_api_server_refuses_is_a_gap() {
    let gaps_of_change = |kind: &str, changed: &Value| {
        let stored = running(&workload(kind, &template("web", "1"), json!({})), &["a"]);
        gaps(&simulate(&[stored, vec![workload(kind, changed, json!({}))]].concat()))
    };
    assert_eq!(gaps_of_change("Deployment", &template("web", "2")), "");
    assert!(gaps_of_change("Deployment", &template("web", "1").label("tier", "front")).contains("spec.selector"));
    assert!(gaps_of_change("Job", &template("web", "2")).contains("unless the Job is deleted first"));
}

#[test]
fn a_new_node_runs_its_models_static_pods_and_lacks_its_passing_taints() {
    let model = node("a").taint("ToBeDeletedByClusterAutoscaler", "1", "NoSchedule").build();
    let mirror = pod("proxy-a").cpu("1").on("a").annotation("kubernetes.io/config.mirror", "hash");
    let web = workload("Deployment", &template("web", "1"), json!({"replicas": 4}));
    let what_if = WhatIf { add_nodes: vec![(1, "a".into())], ..WhatIf::default() };
    assert_eq!(ending(&world_with(&[model, mirror.build(), web], &what_if).simulate(None)), "3/0/1 stuck");
}

/// Three ready pods of 1 CPU on `a`, `b` and `c`, which `edit` may change, get a new template.
fn roll_out_after(kind: &str, spec: Value, edit: impl Fn(&mut [Value], &mut [Value])) -> String {
    let [before, after] = ["1", "2"].map(|cpu| workload(kind, &template("web", cpu), spec.clone()));
    let (mut nodes, mut stored) = (nodes(&["a", "b", "c"]), running(&before, &["a", "b", "c"]));
    edit(&mut nodes, &mut stored[1..]);
    ending(&world(&[nodes, stored, vec![after]].concat()).simulate(None))
}

#[test]
fn a_pod_on_a_dead_node_never_goes_and_holds_up_those_that_wait_for_it() {
    let kill_last_node = |nodes: &mut [Value], pods: &mut [Value]| {
        nodes[2]["status"]["conditions"][0]["status"] = "Unknown".into();
        nodes[2]["spec"]["taints"] = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
        pods[2]["status"]["conditions"][0]["status"] = "False".into();
    };
    for (kind, spec, expected) in [
        ("Deployment", json!({"replicas": 3}), "3/0/0 complete"),
        ("Deployment", json!({"replicas": 3, "strategy": {"type": "Recreate"}}), "0/0/0 stuck"),
        ("StatefulSet", json!({"replicas": 3, "podManagementPolicy": "Parallel"}), "0/2/0 stuck"),
        ("DaemonSet", json!({}), "0/2/0 stuck"),
        ("DaemonSet", json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}), "2/0/0 complete"),
    ] {
        assert_eq!(roll_out_after(kind, spec.clone(), kill_last_node), expected, "{kind} with {spec}");
    }
}

#[test]
fn a_stateful_set_waits_for_a_pod_that_cannot_start_or_cannot_go() {
    let with_last_pod = |path: [&str; 2], value: Value| {
        roll_out_after("StatefulSet", json!({"replicas": 3}), |_, pods| {
            if path[0] == "status" {
                pods[2]["status"] = json!({"phase": "Pending"});
            }
            pods[2][path[0]][path[1]] = value.clone();
        })
    };
    let waiting = |reason: &str| json!([{"state": {"waiting": {"reason": reason}}}]);
    assert_eq!(with_last_pod(["status", "containerStatuses"], waiting("ContainerCreating")), "3/0/0 complete");
    assert_eq!(with_last_pod(["status", "containerStatuses"], waiting("ImagePullBackOff")), "0/3/0 stuck");
    assert_eq!(with_last_pod(["metadata", "finalizers"], json!(["example.com/backup"])), "0/2/0 stuck");
}

#[test]
fn a_change_counts_before_its_stored_object_and_as_an_edited_copy_of_it() {
    let [before, after] = ["1", "40"].map(|cpu| workload("Deployment", &template("web", cpu), json!({})));
    let (stored, edited) = (running(&before, &["a"]), running(&after, &[]));
    assert_eq!(ending(&simulate(&[vec![after], stored.clone()].concat())), "0/1/1 stuck");
    assert_eq!(ending(&simulate(&[stored, edited].concat())), "0/1/1 stuck");
}

#[test]
fn a_daemon_set_does_not_see_its_namespaces_node_selector() {
    let with_annotation = |key: &str| {
        let metadata = json!({"name": "default", "annotations": {key: "kubernetes.io/hostname=a"}});
        let agent = workload("DaemonSet", &template("agent", "1"), json!({}));
        ending(&simulate(&[json!({"kind": "Namespace", "metadata": metadata}), agent]))
    };
    assert_eq!(with_annotation("scheduler.alpha.kubernetes.io/node-selector"), "1/0/1 stuck");
    assert_eq!(with_annotation("openshift.io/node-selector"), "1/0/0 complete");
}

#[test]
fn a_field_that_only_helm_would_remove_is_a_gap() {
    let gaps_if_managed_by = |manager: &str| {
        let mut before = workload("Deployment", &template("web", "1").tolerate("pool"), json!({}));
        before["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": manager});
        let after = workload("Deployment", &template("web", "1"), json!({}));
        gaps(&simulate(&[running(&before, &["a"]), vec![after]].concat()))
    };
    assert_eq!(gaps_if_managed_by("kustomize"), "");
    assert!(gaps_if_managed_by("Helm").contains("spec.template.spec.tolerations: is omitted"));
}

#[test]
fn a_surge_onto_another_node_with_the_same_disk_is_a_gap() {
    let gaps_with = |access_mode: &str| {
        let mut claim = policy("PersistentVolumeClaim", json!({"accessModes": [access_mode], "volumeName": "disk"}));
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        let volume = json!({"kind": "PersistentVolume", "metadata": {"name": "disk"}});
        let mount = json!({"name": "data", "persistentVolumeClaim": {"claimName": "limit"}});
        let [before, after] = ["3", "2"]
            .map(|cpu| workload("Deployment", &template("web", cpu).push("spec.volumes", mount.clone()), json!({})));
        gaps(&simulate(&[running(&before, &["a"]), vec![after, claim, volume]].concat()))
    };
    assert_eq!(gaps_with("ReadWriteMany"), "");
    assert!(gaps_with("ReadWriteOnce").contains("on two nodes use the ReadWriteOnce claim"));
}

#[test]
fn on_a_real_cluster_a_pinned_pod_is_new_and_no_namespace_hides_the_change() {
    let cluster = [node("a").set("metadata.uid", "a").build(), pod("old").on("a").set("metadata.uid", "old").build()];
    let with = |change: Value| world(&[&cluster[..], &[change]].concat());
    assert!(with(pod("big").cpu("40").on("a").build()).simulate(None).refused[0].message.contains("kubelet rejects"));

    let elsewhere = workload("Deployment", &template("web", "40").set("metadata.namespace", "shop"), json!({}));
    assert!(gaps(&with(elsewhere).simulate(Some("default"))).contains("Deployment shop/web"));
}

#[test]
fn a_taint_evicts_the_pods_that_were_there_and_not_those_that_tolerate_it_on_arrival() {
    let flaky = node("a").taint("node.kubernetes.io/not-ready", "", "NoExecute").build();
    let simulation = world(&[flaky, pod("old").on("a").build(), pod("new").build()]).simulate(None);
    assert_eq!(Vec::from_iter(simulation.evicted.iter().map(|evicted| evicted.name.as_str())), ["old"]);
    assert_eq!(simulation.pods[0].node.as_deref(), Some("a"));
}
