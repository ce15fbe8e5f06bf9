//! Which release's rules apply, and what the later ones write.

use saihai_testbed::{Client, ControlPlane, node, pod, pod_path, priority_class, wait_for};
use serde_json::{Value, json};

use crate::support::{Output, Scheduler, saihai_on, saihai_with_input};

const DEVICE_CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": Value::from_iter(items)}).to_string()
}

fn explain(cluster: &str, flags: &[&str]) -> Output {
    saihai_with_input(&[&["explain", "-f", "-", "-o", "json"], flags].concat(), cluster).success()
}

fn device_object(kind: &str, name: &str, spec: Value) -> Value {
    let namespace = (kind == "ResourceClaim").then_some("default");
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// The node `n1`, whose devices answer to `nvidia.com/gpu`.
fn node_with(devices: Value) -> [Value; 3] {
    let pool = json!({"name": "n1", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "gpu.example.com", "nodeName": "n1", "pool": pool, "devices": devices});
    let class = device_object("DeviceClass", "gpu", json!({"extendedResourceName": "nvidia.com/gpu"}));
    [node("n1").build(), class, device_object("ResourceSlice", "n1", slice)]
}

fn claiming_pod(name: &str) -> [Value; 2] {
    let wanted = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}});
    let pod = pod(name).push("spec.resourceClaims", json!({"name": "gpu", "resourceClaimName": name}));
    [device_object("ResourceClaim", name, wanted), pod.build()]
}

fn wait_for_event(api: &Client, pod: &str, ending: &str) {
    wait_for(ending, || {
        let messages =
            Vec::from_iter(api.events_of(pod).iter().map(|event| event["message"].as_str().unwrap().to_owned()));
        messages.iter().any(|message| message.ends_with(ending)).then_some(()).ok_or_else(|| messages.join("\n"))
    });
}

#[test]
fn offline_the_release_is_the_flag_then_the_newest_kubelet_then_1_34() {
    let release = |kubelets: &[&str], flags: &[&str]| {
        let node_of =
            |version: &&str| node(&format!("n{}", &version[3..5])).set("status.nodeInfo.kubeletVersion", *version);
        let nodes = kubelets.iter().map(node_of).chain([node("plain")]).map(|node| node.build());
        let output = explain(&list(nodes), flags);
        (output.json()["emulatedVersion"].as_str().unwrap().to_owned(), output.stderr.matches("warning").count())
    };
    assert_eq!(release(&[], &[]), ("1.34".into(), 0));
    assert_eq!(release(&["v1.36.1-eks-113cf36", "v1.35.4"], &[]), ("1.36".into(), 0));
    assert_eq!(release(&["v1.36.1"], &["--emulated-version=1.33"]), ("1.33".into(), 0));
    assert_eq!(release(&["v1.41.0"], &[]), ("1.37".into(), 1));
    assert_eq!(release(&["v1.29.0"], &[]), ("1.32".into(), 1));
}

#[test]
fn compare_version_lists_the_pods_that_an_upgrade_places_or_strands() {
    let asks_the_old_way = pod("training").resource("nvidia.com/gpu", "1").build();
    let needs_a_new_kubelet = pod("agent").set("spec.hostNetwork", true).set("spec.hostUsers", false).build();
    let cluster = list(node_with(json!([{"name": "g0"}])).into_iter().chain([asks_the_old_way, needs_a_new_kubelet]));
    let report =
        saihai_with_input(&["simulate", "-f", "-", "--compare-version=1.37", "-o", "json"], &cluster).success().json();
    let changes = report["upgrade"]["pods"].as_array().unwrap().iter();
    let changes = Value::from_iter(changes.map(|pod| json!([pod["name"], pod["node"], pod["comparedNode"]])));
    assert_eq!(changes, json!([["agent", "n1", null], ["training", null, "n1"]]));
}

/// A 1.36 cluster with two GPUs behind `nvidia.com/gpu`. The stored pod `training` holds one, by the last object.
fn one_of_two_gpus_in_use() -> Vec<Value> {
    let [mut node, class, slice] = node_with(json!([{"name": "g0"}, {"name": "g1"}]));
    node["status"]["nodeInfo"] = json!({"kubeletVersion": "v1.36.1"});
    let owner = json!({"kind": "ReplicaSet", "name": "training", "uid": "set", "controller": true});
    let running = pod("training").resource("nvidia.com/gpu", "1").on("n1").set("metadata.uid", "pod");
    let running = running.set("metadata.ownerReferences", json!([owner])).set("status.phase", "Running");
    let mut claim = device_object("ResourceClaim", "made-up", json!({}));
    claim["metadata"]["uid"] = json!("claim");
    claim["metadata"]["annotations"] = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    claim["metadata"]["ownerReferences"] =
        json!([{"kind": "Pod", "name": "training", "uid": "pod", "controller": true}]);
    let held = json!({"request": "r", "driver": "gpu.example.com", "pool": "n1", "device": "g0"});
    claim["status"] =
        json!({"allocation": {"devices": {"results": [held]}}, "reservedFor": [{"name": "training", "uid": "pod"}]});
    vec![node, class, slice, running.build(), claim]
}

#[test]
fn gpus_behind_an_extended_resource_count_in_every_answer() {
    let objects = one_of_two_gpus_in_use();
    let ask = |arguments: &[&str], objects: &[Value]| {
        saihai_with_input(&[arguments, &["-f", "-", "-o", "json"]].concat(), &list(objects.to_vec()))
    };
    assert_eq!(ask(&["audit"], &objects).json()["pools"]["(no pool)"]["idle"]["gpu"], 1.0);
    let lines = ask(&["cost"], &objects).json()["lines"].take();
    assert_eq!([&lines[0]["gpus"], &lines[1]["gpus"]], [1.0, 1.0]);
    assert!(lines[0]["perHour"].as_f64() > lines[1]["perHour"].as_f64().map(|idle| idle / 2.0), "{lines}");
    assert_eq!(ask(&["capacity", "training"], &objects).json()["workloads"][0]["replicas"], 1);
    let running = ask(&["explain", "training"], &objects).json();
    assert_eq!(running["pods"][0]["nodes"][0]["feasible"], true, "{running}");
    let without_claims = ask(&["capacity", "training", "--check"], &objects[..4]).expect_code(1);
    assert!(without_claims.stderr.contains("their devices are taken to be free"));
    ask(&["simulate", "--afresh", "--check"], &objects).success();
    ask(&["simulate", "--afresh", "--check", "--compare-version=1.35"], &objects).expect_code(1);
}

#[test]
fn check_does_not_pass_on_rules_that_may_not_be_the_clusters() {
    let rule = device_object("DeviceTaintRule", "bad", json!({"taint": {"key": "bad", "effect": "NoExecute"}}));
    let wanting = pod("training").resource("nvidia.com/gpu", "1").build();
    let tainted = list(node_with(json!([{"name": "g0"}])).into_iter().chain([rule, wanting]));
    let plain = list([node("n1").build(), pod("web").build()]);
    let idle = list([node("n1").build()]);
    let check = |cluster: &str, flags: &[&str]| {
        saihai_with_input(&[&["simulate", "--check", "--emulated-version=1.36", "-f", "-"], flags].concat(), cluster)
    };
    for (cluster, flag, cause) in [
        (&tainted, "--seed=0", "--feature-gates DRADeviceTaintRules=true"),
        (&plain, "--feature-gates=DRANodeAllocatableResources=true", "is not honoured"),
        (&plain, "--feature-gates=DRADeviceTaint=true", "is not known"),
        (&idle, "--compare-version=1.37", "none was compared"),
    ] {
        let doubted = check(cluster, &[flag]).expect_code(1).stderr;
        assert!(doubted.contains(cause), "{doubted}");
        check(cluster, &[flag, "--accept-gaps"]).success();
    }
    check(&tainted, &["--feature-gates=DRADeviceTaintRules=false"]).success();
    check(&tainted, &["--feature-gates=DRADeviceTaintRules=true", "--accept-gaps"]).expect_code(1);
    let too_early = check(&plain, &["--feature-gates=VolumeLimitScaling=true", "--compare-version=1.34"]);
    assert!(too_early.expect_code(1).stderr.contains("no cluster of 1.34 has it"));
}

#[test]
fn a_pod_with_claims_is_not_placed_without_its_devices_before_1_34() {
    let cluster = list(node_with(json!([{"name": "g0"}])).into_iter().chain(claiming_pod("training")));
    let check = |flags: &[&str]| {
        saihai_with_input(&[&["explain", "--check", "--emulated-version=1.33", "-f", "-"], flags].concat(), &cluster)
    };
    assert!(check(&[]).expect_code(1).stdout.contains("DynamicResourceAllocation"));
    check(&["--feature-gates=DynamicResourceAllocation=true"]).success();
    check(&["--feature-gates=DynamicResourceAllocation=false"]).success();
}

#[test]
fn a_new_node_gets_the_devices_that_name_its_model() {
    let [node, class, mut slice] =
        node_with(json!([{"name": "g0", "nodeName": "n1"}, {"name": "g1", "nodeName": "n2"}]));
    (slice["spec"]["nodeName"], slice["spec"]["perDeviceNodeSelection"]) = (Value::Null, json!(true));
    let pods = ["a", "b", "c"].map(|name| pod(name).resource("nvidia.com/gpu", "1").build());
    let arguments = ["capacity", "--like=n1", "--emulated-version=1.36", "-f", "-", "-o", "json"];
    let report = saihai_with_input(&arguments, &list([node, class, slice].into_iter().chain(pods))).json();
    assert_eq!((&report["nodesNeeded"]["count"], &report["nodesNeeded"]["stillPending"]), (&json!(2), &json!([])));
}

#[test]
fn a_gate_that_is_off_is_named_as_the_cause() {
    let comparing = pod("web").set("spec.tolerations", json!([{"key": "sla", "operator": "Gt", "value": "900"}]));
    let tainted = list([node("n1").taint("sla", "950", "NoSchedule").build(), comparing.build()]);
    let with_class = list(
        node_with(json!([{"name": "g0"}])).into_iter().chain([pod("web").resource("nvidia.com/gpu", "1").build()]),
    );
    for (command, cluster, gate) in [
        ("explain", &tainted, "TaintTolerationComparisonOperators"),
        ("audit", &tainted, "TaintTolerationComparisonOperators"),
        ("explain", &with_class, "DRAExtendedResource"),
    ] {
        let words = |flags: &[&str]| {
            saihai_with_input(&[&[command, "-f", "-", "--emulated-version=1.35"], flags].concat(), cluster)
                .success()
                .stdout
        };
        assert!(words(&[]).contains(&format!("the gate {gate}")), "{}", words(&[]));
        assert!(!words(&[&format!("--feature-gates={gate}=true")]).contains("the gate"));
    }
}

#[test]
fn the_rules_follow_an_upgrade_and_a_kind_that_it_brings() {
    let mut plane = ControlPlane::options().flag("--emulated-version=1.33").start();
    let tainted =
        node("tainted").taint("dedicated", "batch", "NoSchedule").set("status.nodeInfo.kubeletVersion", "v1.32.0");
    plane.client().create_all([tainted.build(), pod("web").build()]);
    // Kubernetes' own role for 1.33 lacks the rights to devices until the upgrade adds them.
    let scheduler = Scheduler::start(&plane);
    assert!(plane.client().wait_unschedulable("web").contains("untolerated taint {dedicated: batch}"));
    let snapshot = saihai_on(&plane, &["snapshot"]).success().stdout;
    assert_eq!(explain(&snapshot, &[]).json()["emulatedVersion"], "1.33");

    plane.restart_api_server_with(&[]);
    let api = plane.client();
    api.wait_until(&pod_path("web"), "the words of 1.34", |pod| {
        pod["status"]["conditions"][0]["message"].as_str().is_some_and(|words| words.contains("untolerated taint(s)"))
    });
    api.create_all(node_with(json!([{"name": "g0"}])).into_iter().chain(claiming_pod("training")));
    assert_eq!(api.wait_bound("training"), "n1");
    scheduler.assert_running();
}

#[test]
fn a_pod_is_nominated_while_its_device_attaches_and_gets_another_if_that_fails() {
    let gates = "--feature-gates=DRADeviceBindingConditions=true,DRAResourceClaimDeviceStatus=true";
    let plane = ControlPlane::options().flag(gates).start();
    let api = plane.client();
    let attached =
        |name: &str| json!({"name": name, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]});
    api.create_all(node_with(json!([attached("g0")])).into_iter().chain(claiming_pod("training")));
    let _scheduler = Scheduler::with_config(&plane, &Value::Null, &["--emulated-version=1.36"]);

    let claim = format!("{DEVICE_CLAIMS}/training");
    let report = |device: &str, kind: &str| {
        api.wait_until(&claim, device, |claim| {
            claim["status"]["allocation"]["devices"]["results"][0]["device"] == device
        });
        assert_eq!(api.node_of("training"), None);
        assert_eq!(api.pod("training")["status"]["nominatedNodeName"], "n1");
        api.patch("/apis/resource.k8s.io/v1/resourceslices/n1", &json!({"spec": {"devices": [attached("g1")]}}));
        let condition =
            json!({"type": kind, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let status = json!({"driver": "gpu.example.com", "pool": "n1", "device": device, "conditions": [condition]});
        api.patch_status(&claim, &json!({"devices": [status]}));
    };
    report("g0", "Broken");
    report("g1", "Attached");
    assert_eq!(api.wait_bound("training"), "n1");
    wait_for_event(api, "training", "waiting for binding conditions for device on node n1");
}

#[test]
fn a_victim_that_waits_for_its_volume_goes_back_to_the_queue() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.apply_yaml(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: slow}, provisioner: disk.example.com,
          volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: default},
 spec: {storageClassName: slow, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
    );
    let victim = pod("batch")
        .cpu("3")
        .push("spec.volumes", json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}));
    api.create_all([node("n1").cpu("4").build(), priority_class("high", 100), victim.build()]);
    let _scheduler = Scheduler::with_config(&plane, &Value::Null, &["--emulated-version=1.36"]);
    let is_steered = |claim: &Value| claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] == "n1";
    api.wait_until("/api/v1/namespaces/default/persistentvolumeclaims/data", "a node", is_steered);

    api.create(&pod("urgent").cpu("3").priority_class("high"));
    assert_eq!(api.wait_bound("urgent"), "n1");
    assert!(api.wait_unschedulable("batch").contains("Insufficient cpu"));
    assert!(api.pod("batch")["status"]["nominatedNodeName"].is_null());
    wait_for_event(api, "batch", "on node n1 (in kube-scheduler memory).");
}

#[test]
fn a_snapshot_keeps_what_the_later_rules_read_and_a_lifted_taint_wakes_the_pod() {
    let gates = "--feature-gates=DRADeviceTaints=true,DRAExtendedResource=true";
    let plane = ControlPlane::options().flag(gates).flag("--runtime-config=resource.k8s.io/v1alpha3=true").start();
    let api = plane.client();
    let rule = json!({
        "apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "metadata": {"name": "repair"},
        "spec": {"deviceSelector": {"device": "g1"}, "taint": {"key": "repair", "effect": "NoSchedule"}},
    });
    let devices = json!([{"name": "g0", "taints": [{"key": "hot", "effect": "NoExecute"}]}, {"name": "g1"}]);
    api.create_all(
        node_with(devices).into_iter().chain([rule.clone(), pod("training").resource("nvidia.com/gpu", "1").build()]),
    );
    let _scheduler = Scheduler::with_config(&plane, &Value::Null, &[gates]);
    let message = api.wait_unschedulable("training");
    assert!(message.contains("cannot allocate all claims"), "{message}");
    let snapshot = saihai_on(&plane, &["snapshot"]).success().stdout;
    assert_eq!(explain(&snapshot, &[gates]).json()["pods"][0]["message"], message);

    api.delete(&api.path_of(&rule));
    assert_eq!(api.wait_bound("training"), "n1");
    let claim = wait_for("the claim", || api.list(DEVICE_CLAIMS).pop().ok_or_else(String::new));
    assert_eq!(claim["status"]["allocation"]["devices"]["results"][0]["device"], "g1");
    assert_eq!(
        api.pod("training")["status"]["extendedResourceClaimStatus"]["resourceClaimName"],
        claim["metadata"]["name"]
    );
}
