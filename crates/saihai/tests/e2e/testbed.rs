//! The testbed itself, held against the real Kubernetes programs, so that a failure elsewhere points at saihai.

use saihai_testbed::{ControlPlane, SCHEDULER, https_get, node, pod, pod_path, wait_until};
use serde_json::json;

const DEPLOYMENT: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec: {containers: [{name: main, image: pause}]}
";

#[test]
fn the_stock_control_plane_works_and_survives_a_restart() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.create_all([node("small").cpu("1"), node("large").cpu("4")]);
    let mut pods = api.watch("/api/v1/namespaces/default/pods");
    api.create(&pod("web").cpu("2"));
    api.create(&pod("huge").cpu("64"));
    let event = pods.next().unwrap();
    assert_eq!(event["object"]["metadata"]["name"], "web", "{event}");
    api.apply_yaml(DEPLOYMENT);

    let scheduler = plane.kube_scheduler(&json!({}));
    let controllers = plane.controller_manager(&["deployment", "replicaset"]);
    assert_eq!(api.wait_bound("web"), "large");
    assert!(api.wait_unschedulable("huge").contains("2 Insufficient cpu"));
    api.delete(&pod_path("huge"));
    wait_until("the Deployment's pods", || api.list("/api/v1/namespaces/shop/pods").len() == 2);
    api.wait_all_bound();
    drop((scheduler, controllers));

    let stranger = api.with_token(&plane.service_account_token("shop", "stranger"));
    assert_eq!(stranger.request("GET", "/api/v1/nodes", None).status, 403);
    assert_eq!(https_get(plane.port(), "/api/v1/nodes", Some(&plane.token(SCHEDULER))).unwrap().status, 200);

    plane.stop_api_server();
    assert!(api.try_request("GET", "/readyz", None).is_err());
    plane.restart_api_server();
    assert_eq!(api.node_of("web").as_deref(), Some("large"));
}
