//! Questions from a user who has one namespace.

use std::fs;

use saihai_testbed::{ControlPlane, namespace, node, pod, pod_path};
use serde_json::{Value, json};

use crate::support::{saihai, saihai_with_input};

const VERDICT: &str = "0/1 nodes are available: 1 Insufficient cpu.";

/// Lets the service account `team/dev` list `resources`, in one namespace or everywhere.
fn allow(plane: &ControlPlane, resources: &[&str], namespace: Option<&str>) {
    let api_version = "rbac.authorization.k8s.io/v1";
    let role = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let metadata = json!({"name": "dev", "namespace": namespace});
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}]);
    plane.client().create(&json!({"apiVersion": api_version, "kind": role, "metadata": metadata, "rules": rules}));
    plane.client().create(&json!({
        "apiVersion": api_version,
        "kind": format!("{role}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role, "name": "dev"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "team", "name": "dev"}],
    }));
    // The authorizer learns of roles through a watch.
    let user = plane.client().with_token(&plane.service_account_token("team", "dev"));
    let path = namespace.map_or("/api/v1/nodes".into(), |namespace| format!("/api/v1/namespaces/{namespace}/pods"));
    saihai_testbed::wait_for("the role to take effect", || {
        let response = user.request("GET", &path, None);
        if response.is_success() { Ok(()) } else { Err(response.body) }
    });
}

#[test]
fn one_namespace_is_enough_to_learn_why_its_pods_wait() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.create(&namespace("team"));
    api.create(&node("n").cpu("4"));
    api.create_all([
        pod("hog").cpu("4").on("n"),
        pod("team/judged").cpu("1"),
        pod("team/new"),
        pod("team/old").on("n"),
    ]);
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": VERDICT});
    api.patch_status(&pod_path("team/judged"), &json!({"conditions": [condition]}));
    allow(&plane, &["*"], Some("team"));
    let kubeconfig = plane.service_account_kubeconfig("team", "dev");
    let ask = |arguments: &str| {
        saihai(&arguments.split(' ').chain(["--kubeconfig", kubeconfig.to_str().unwrap()]).collect::<Vec<_>>())
    };

    ask("explain").refused_with("listing pods is forbidden, both across the cluster and in the namespace default");
    let shown = ask("explain -n team --check").expect_code(1);
    assert!(shown.stdout.contains(&format!("team/judged is Pending, and its scheduler says: {VERDICT}")), "{shown:?}");
    assert!(shown.stdout.contains("team/new is Pending, and no scheduler has said why"), "{shown:?}");
    assert!(shown.stderr.lines().count() <= 4 && shown.stderr.contains("only team is read"), "{shown:?}");
    let of_running = ask("explain -n team old").success().stdout;
    assert!(
        of_running.starts_with("team/old runs on n.\n\nBy the rules of Kubernetes 1.34.\n\nThis is no all-clear"),
        "{of_running}"
    );

    let mut with_namespace: Value = serde_json::from_slice(&fs::read(&kubeconfig).unwrap()).unwrap();
    with_namespace["contexts"][0]["context"]["namespace"] = json!("team");
    fs::write(&kubeconfig, with_namespace.to_string()).unwrap();
    let simulated = ask("simulate -o json").success().json();
    assert_eq!(simulated["pods"][0]["message"], VERDICT);
    assert_eq!(simulated["pods"][1]["outcome"], "unsupported");
    ask("capacity new").refused_with("listing nodes is forbidden");
    ask("drain n").refused_with("listing nodes is forbidden");

    // The node now looks free, since the pod that fills it is hidden.
    allow(&plane, &["nodes"], None);
    let judged = &ask("explain judged -o json").success().json()["pods"][0];
    assert_eq!((&judged["outcome"], &judged["message"]), (&json!("unschedulable"), &json!(VERDICT)));

    for format in ["json", "yaml"] {
        let snapshot = ask(&format!("snapshot -o {format}")).success().stdout;
        let later = saihai_with_input(&["explain", "-f", "-", "judged", "--check"], &snapshot).expect_code(1);
        assert!(later.stderr.contains("only team is read"), "{later:?}");
    }
}
