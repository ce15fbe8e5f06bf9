//! "No harm" must be true.

use super::*;

const CLUSTER: &str = "
{apiVersion: v1, kind: ResourceQuota, metadata: {name: few, namespace: shop}, spec: {hard: {pods: 3}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {nodeSelector: {pool: web}, containers: [{name: app, image: app}]}
";

#[test]
fn harm_counts_in_other_namespaces_on_dead_nodes_and_to_what_is_stuck_already() {
    let nodes = [node("n1").build(), node("n2").build(), node("n3").label("pool", "web").build(), node("n4").build()];
    let mut patient = pod("patient").on("n2").build();
    patient["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let objects = file_of(nodes.into_iter().chain([pod("bare").on("n1").build(), patient]));
    let mut manifests = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    manifests.write_all(CLUSTER.as_bytes()).unwrap();
    let files = [objects.path(), manifests.path()].map(|path| path.to_str().unwrap());
    let mut visit = Visit::start(&["-f", files[0], "-f", files[1], "-n", "shop"]);
    for (change, verdict, detail) in [
        ("fail&target=n1", "Harmful", "default/bare"),
        ("fail&target=n2", "Harmful", "it stays on the node"),
        ("fail&target=n3", "Harmful", "Deployment shop/web loses all its replicas"),
        ("scale&target=deployment/web&count=50", "Harmful", "is stuck"),
        ("scale&target=deployment/web&count=1", "No harm", "no longer wanted"),
        ("fail&target=n4", "No harm", "It affects 0 pods"),
    ] {
        assert!(visit.go(&format!("what-if?action={change}")).see(detail).contains(verdict), "{change}");
    }
}

#[test]
fn no_all_clear_while_a_workload_is_down_or_kubernetes_calls_it_stuck() {
    let owned_by = |kind: &str| json!([{"kind": kind, "name": "api", "uid": kind, "controller": true}]);
    let replica = |name: &str, node: &str, is_ready: &str| {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": is_ready}]});
        let stored = pod(name).label("app", "api").on(node).set("metadata.uid", name).set("status", status);
        stored.set("metadata.ownerReferences", owned_by("ReplicaSet")).build()
    };
    let template = json!({"metadata": {"labels": {"app": "api"}}, "spec": pod("api").build()["spec"]});
    let stored = |kind: &str| {
        let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "api"}}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "api", "uid": kind}, "spec": spec})
    };
    let (mut deployment, mut set) = (stored("Deployment"), stored("ReplicaSet"));
    set["metadata"]["ownerReferences"] = owned_by("Deployment");
    let mut stalled = stored("Deployment");
    stalled["metadata"] = json!({"name": "late", "namespace": "other", "uid": "late"});
    stalled["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "other"});
    stalled["status"] = json!({"conditions": [{"type": "Progressing", "status": "False"}]});
    deployment["status"] = json!({"conditions": [{"type": "Progressing", "status": "True"}]});
    let nodes = [node("n1").build(), node("n2").build(), node("n3").label("pool", "other").build()];
    let pods = [replica("api-a", "n1", "True"), replica("api-b", "n2", "False")];
    let objects = file_of(nodes.into_iter().chain([deployment, set, stalled]).chain(pods));
    let mut visit = Visit::start(&["-f", objects.path().to_str().unwrap()]);
    visit.see("Kubernetes sees no progress, although");
    visit.go("pods").see("Yet to be made");
    assert!(visit.go("what-if?action=fail&target=n1").see("default/api loses all its replicas").contains("Harmful"));
    assert!(visit.go("what-if?action=drain&target=n1").see("has no replica that runs").contains("Brief outage"));
}
