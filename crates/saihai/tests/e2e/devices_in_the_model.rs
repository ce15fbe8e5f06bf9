//! What the questions make of devices and local storage once pods have them.

use saihai_testbed::{node, pod};
use serde_json::{Value, json};

use crate::support::{Output, saihai_with_input};

fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"]) = (json!(api_version), json!(kind));
    rest["metadata"] = json!({"name": name, "uid": name});
    rest
}

fn device_object(kind: &str, name: &str, spec: Value) -> Value {
    object("resource.k8s.io/v1", kind, name, json!({"spec": spec}))
}

fn wish_for(count: usize) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]}})
}

fn template_for(count: usize) -> Value {
    device_object("ResourceClaimTemplate", "gpu", json!({"spec": wish_for(count)}))
}

fn taint_rule(effect: &str) -> Value {
    device_object(
        "DeviceTaintRule",
        "broken",
        json!({"deviceSelector": {"pool": "rack"}, "taint": {"key": "broken", "effect": effect}}),
    )
}

/// Two nodes that share so many GPUs. A ReplicaSet's one pod runs on `n1`, and has the first by the last object.
fn one_gpu_in_use(gpus: usize) -> Vec<Value> {
    let pool = json!({"name": "rack", "generation": 1, "resourceSliceCount": 1});
    let devices = Value::from_iter((0..gpus).map(|number| json!({"name": format!("g{number}")})));
    let slice = json!({"driver": "gpu.example.com", "allNodes": true, "pool": pool, "devices": devices});
    let wanting = pod("web-a").label("app", "web");
    let wanting = wanting.push("spec.resourceClaims", json!({"name": "gpu", "resourceClaimTemplateName": "gpu"}));
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": wanting.clone().build()["spec"]});
    let set = json!({"spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": template}});
    let owner = |kind: &str, name: &str| json!([{"kind": kind, "name": name, "uid": name, "controller": true}]);
    let status = json!({
        "phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
        "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "web-a-gpu"}],
    });
    let running =
        wanting.on("n1").set("metadata.uid", "web-a").set("metadata.ownerReferences", owner("ReplicaSet", "web"));
    let running =
        running.set("spec.tolerations", json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9}]));
    let mut claim = device_object("ResourceClaim", "web-a-gpu", wish_for(1));
    claim["metadata"]["ownerReferences"] = owner("Pod", "web-a");
    let held = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "rack", "device": "g0"});
    claim["status"] = json!({
        "allocation": {"devices": {"results": [held]}}, "reservedFor": [{"resource": "pods", "name": "web-a", "uid": "web-a"}],
    });
    vec![
        node("n1").build(),
        node("n2").build(),
        device_object("DeviceClass", "gpu", json!({})),
        device_object("ResourceSlice", "rack", slice),
        template_for(1),
        object("apps/v1", "ReplicaSet", "web", set),
        running.set("status", status).build(),
        claim,
    ]
}

fn ask(arguments: &[&str], objects: &[&[Value]]) -> Output {
    let flags = ["--emulated-version=1.37", "-f", "-", "-o", "json"];
    saihai_with_input(&[arguments, &flags].concat(), &json!(objects.concat()).to_string())
}

#[test]
fn a_taint_on_a_device_evicts_its_pod_unless_a_toleration_names_the_effect() {
    let evictions = |effect: &str, toleration: Value| {
        let mut cluster = one_gpu_in_use(2);
        cluster.last_mut().unwrap()["status"]["allocation"]["devices"]["results"][0]["tolerations"] =
            json!([toleration]);
        let report = ask(&["simulate"], &[&cluster, &[taint_rule(effect)]]).success().json();
        assert_eq!(report["summary"]["pending"], report["summary"]["evicted"]);
        Value::from_iter(report["evicted"].as_array().unwrap().iter().map(|own| own["afterSeconds"].clone()))
    };
    assert_eq!(evictions("NoSchedule", json!({"key": "other"})), json!([]));
    assert_eq!(evictions("NoExecute", json!({"key": "broken"})), json!([0]));
    assert_eq!(evictions("NoExecute", json!({"key": "broken", "effect": "NoExecute"})), json!([]));
    assert_eq!(
        evictions("NoExecute", json!({"key": "broken", "effect": "NoExecute", "tolerationSeconds": 30})),
        json!([30])
    );
}

#[test]
fn neither_a_rule_without_a_selector_nor_an_outdated_slice_evicts() {
    let (cluster, mut rule) = (one_gpu_in_use(2), taint_rule("NoExecute"));
    rule["spec"]["deviceSelector"].take();
    let slice_of = |generation: i64| {
        let mut slice = device_object("ResourceSlice", "other", cluster[3]["spec"].clone());
        slice["spec"]["devices"][0]["taints"] = json!([rule["spec"]["taint"]]);
        slice["spec"]["pool"]["generation"] = json!(generation);
        slice
    };
    let evicted = |more: Value| ask(&["simulate"], &[&cluster, &[more]]).json()["summary"]["evicted"].take();
    assert_eq!([rule.clone(), slice_of(0), slice_of(2)].map(evicted), [0, 0, 1]);
}

#[test]
fn a_pod_on_a_node_that_is_down_keeps_its_device() {
    let pending = |flag, gpus| ask(&["simulate", flag], &[&one_gpu_in_use(gpus)]).json()["summary"]["pending"].take();
    assert_eq!([pending("--fail=n1", 1), pending("--fail=n1", 2), pending("--remove-nodes=n1", 1)], [1, 0, 0]);
}

#[test]
fn a_replacement_asks_for_what_the_template_says_now() {
    let cluster = one_gpu_in_use(2);
    ask(&["drain", "n1", "--check"], &[&cluster]).success();
    ask(&["drain", "n1", "--check"], &[&cluster, &[template_for(3)]]).expect_code(1);
    // Only a list of all templates shows that one has gone.
    let mut renamed = cluster;
    renamed[4]["metadata"]["name"] = json!("other");
    let is_safe = |is_listed: bool| {
        let list =
            json!({"kind": "List", "saihai.dev/snapshot": {"version": 2, "listed": is_listed}, "items": renamed});
        saihai_with_input(&["drain", "n1", "-f", "-", "-o", "json"], &list.to_string()).json()["drains"][0]["safe"]
            .take()
    };
    assert_eq!([is_safe(true), is_safe(false)], [false, true]);
}

#[test]
fn check_sees_what_a_change_to_devices_does_to_running_pods() {
    let folder = tempfile::tempdir().unwrap();
    let baseline = folder.path().join("cluster.json");
    std::fs::write(&baseline, json!(one_gpu_in_use(2)).to_string()).unwrap();
    let rules = |mut change: Value| {
        change["metadata"]["uid"].take();
        let findings =
            ask(&["check", "--baseline", baseline.to_str().unwrap()], &[&[change]]).json()["findings"].take();
        Value::from_iter(findings.as_array().unwrap().iter().map(|finding| finding["rule"].clone()))
    };
    assert_eq!(rules(template_for(1)), json!([]));
    assert_eq!(rules(template_for(3)), json!(["node-undrainable"]));
    assert_eq!(rules(taint_rule("NoSchedule")), json!(["node-undrainable"]));
    assert_eq!(rules(taint_rule("NoExecute"))[0], "rollout-stuck");
}

#[test]
fn every_quota_on_claims_is_a_gap() {
    for name in ["count/resourceclaims.resource.k8s.io", "gpu.deviceclass.resource.k8s.io/devices"] {
        let quota = [object("v1", "ResourceQuota", "team", json!({"spec": {"hard": {name: "1"}}}))];
        for question in [["simulate", "--scale=replicaset/web=2"], ["capacity", "replicaset/web"]] {
            let gaps = ask(&question, &[&one_gpu_in_use(2), &quota]).json()["gaps"].to_string();
            assert!(gaps.contains("limits claims"), "{name} {question:?}: {gaps}");
        }
    }
}

#[test]
fn local_storage_is_used_up_given_back_and_brought_by_a_new_node() {
    let storage = |kind, name, rest| object("storage.k8s.io/v1", kind, name, rest);
    let reach = json!({"matchLabels": {"kubernetes.io/hostname": "n1"}});
    let claim = json!({"spec": {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "80Gi"}}}});
    let scratch = pod("db").push("spec.volumes", json!({"name": "data", "ephemeral": {"volumeClaimTemplate": claim}}));
    let template = json!({"metadata": {"labels": {"app": "db"}}, "spec": scratch.build()["spec"]});
    let spec = json!({"replicas": 5, "selector": {"matchLabels": {"app": "db"}}, "template": template});
    let cluster = [
        node("n1").build(),
        storage("CSIDriver", "lvm", json!({"spec": {"storageCapacity": true}})),
        storage("StorageClass", "local", json!({"provisioner": "lvm", "volumeBindingMode": "WaitForFirstConsumer"})),
        storage(
            "CSIStorageCapacity",
            "n1",
            json!({"storageClassName": "local", "nodeTopology": reach, "capacity": "200Gi", "maximumVolumeSize": "200Gi"}),
        ),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "db"}, "spec": spec}),
    ];
    let placed =
        |flags: &[&str]| ask(&[&["simulate"], flags].concat(), &[&cluster]).json()["summary"]["scheduled"].take();
    assert_eq!([placed(&[]), placed(&["--add-nodes=1", "--like=n1"])], [2, 4]);
    let needed = ask(&["capacity", "--like=n1"], &[&cluster]).json()["nodesNeeded"].take();
    assert_eq!((&needed["count"], &needed["stillPending"]), (&json!(2), &json!([])));

    let mut old = scratch_pod_that_runs(&cluster[4]["spec"]["template"]["spec"], &claim);
    old.push(cluster[4].clone());
    let pending = |objects: &[Value]| ask(&["simulate"], &[&cluster[..4], objects]).json()["summary"]["pending"].take();
    assert_eq!(pending(&old), 3);
    old[0]["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    assert_eq!(pending(&old), 2);
    let mut retaining = cluster[2].clone();
    retaining["reclaimPolicy"] = json!("Retain");
    assert_eq!(pending(&[&old[..], &[retaining]].concat()), 3);

    let mut greedy = cluster[4].clone();
    let volume = |name| json!({"name": name, "ephemeral": {"volumeClaimTemplate": claim}});
    greedy["spec"]["template"]["spec"]["volumes"] = json!(["a", "b", "c"].map(volume));
    assert!(ask(&["simulate"], &[&cluster[..4], &[greedy]]).json()["gaps"].to_string().contains("but not together"));
}

/// With its claim, whose volume is being made.
fn scratch_pod_that_runs(spec: &Value, claim: &Value) -> Vec<Value> {
    let mut claim = object("v1", "PersistentVolumeClaim", "old-data", claim.clone());
    claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/selected-node": "n1"});
    vec![pod("old").set("spec", spec.clone()).on("n1").set("metadata.uid", "old").build(), claim]
}
