//! Upgrade plans, outages and the gate for pull requests, on a cluster that the real controllers have filled.

use std::collections::BTreeMap;
use std::time::Duration;

use saihai_testbed::corpus::text;
use saihai_testbed::platform::{Platform, Pods, manifests};
use saihai_testbed::{node_path, wait_until};
use serde_json::{Value, json};

use crate::support::{saihai, saihai_on, saihai_with_input};

const ZONE: &str = "topology.kubernetes.io/zone=eu-1a";

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(text).collect()
}

fn add_node_like(platform: &Platform, model: &str) {
    let mut node = manifests::nodes().into_iter().find(|node| node["metadata"]["name"] == model).unwrap();
    node["metadata"]["name"] = json!(format!("{model}-next"));
    node["metadata"]["labels"]["kubernetes.io/hostname"] = node["metadata"]["name"].clone();
    platform.plane.client().create(&node);
}

#[test]
fn a_plan_is_carried_out_with_kubectl_drain_once_its_fix_is_applied() {
    let platform = Platform::start(300);
    let api = platform.plane.client();
    let plan = || {
        let arguments = ["drain", "--plan", "pool in (general,data)", "--max-unavailable=5", "-o", "json"];
        saihai_on(&platform.plane, &arguments).success().json()
    };
    let drain = |nodes: &[&str], timeout: &str| {
        let flags = ["drain", "--ignore-daemonsets", "--delete-emptydir-data", timeout];
        platform.kubectl(&[&flags, nodes].concat())
    };

    let blocked = plan();
    let [obstacle] = items(&blocked["obstacles"]) else { panic!("{blocked:#}") };
    assert_eq!(
        (text(&obstacle["object"]), &obstacle["blocksForEver"]),
        ("PodDisruptionBudget billing/ledger", &json!(true))
    );
    let stuck = names(&blocked["stuck"])[0];
    let refused =
        String::from_utf8(drain(&[stuck, "--pod-selector=app.kubernetes.io/name=ledger"], "--timeout=2s").stderr)
            .unwrap();
    assert!(refused.contains("would violate the pod's disruption budget"), "{refused}");
    platform.kubectl(&["uncordon", stuck]);
    let budget = "/apis/policy/v1/namespaces/billing/poddisruptionbudgets/ledger";
    api.patch(budget, &json!({"spec": {"minAvailable": null, "maxUnavailable": 1}}));
    api.wait_until(budget, "a disruption to allow", |budget| budget["status"]["disruptionsAllowed"] == 1);
    api.wait_until(&node_path(stuck), "no taint", |node| node["spec"]["taints"].is_null());

    let plan = plan();
    assert_eq!((&plan["complete"], &plan["surge"]), (&json!(true), &json!(1)), "{plan:#}");
    let mut drained = 0;
    for wave in items(&plan["waves"]) {
        names(&wave["replace"]).into_iter().for_each(|model| add_node_like(&platform, model));
        let outcome = drain(&names(&wave["drain"]), "--timeout=150s");
        assert!(outcome.status.success(), "{wave}: {}", String::from_utf8_lossy(&outcome.stderr));
        // The nodes are still cordoned, so every pod has found room elsewhere.
        platform.wait_until_whole();
        for node in names(&wave["drain"]) {
            let verb: &[&str] =
                if names(&wave["remove"]).contains(&node) { &["delete", "node"] } else { &["uncordon"] };
            assert!(platform.kubectl(&[verb, &[node]].concat()).status.success());
            drained += 1;
        }
    }
    assert_eq!((drained, api.list("/api/v1/nodes").len()), (18, manifests::nodes().len()));
}

#[test]
fn an_outage_ends_as_the_node_lifecycle_controller_ends_it() {
    let platform = Platform::start(1);
    let api = platform.plane.client();
    let (before, snapshot) = (platform.census(), saihai_on(&platform.plane, &["snapshot"]).success().stdout);
    let ask = |arguments: &[&str]| {
        saihai_with_input(&[arguments, &["-f", "-", "-o", "json"]].concat(), &snapshot).success().json()
    };
    let nodes_of = |selector: &str| {
        let nodes = api.list(&format!("/api/v1/nodes?labelSelector={}", selector.replace(' ', "+")));
        Vec::from_iter(nodes.iter().map(|node| text(&node["metadata"]["name"]).to_owned()))
    };
    let evicts = |node: &String| api.get(&node_path(node))["spec"]["taints"].to_string().contains("NoExecute");

    // Seven or eight of the zone's ten nodes look like a network fault, and their pods are left where they are.
    let [seven, eight] = ["system,data,gpu", "system,data"].map(|pools| format!("{ZONE},pool notin ({pools})"));
    for most in [&seven, &eight] {
        assert_eq!(ask(&["simulate", "--fail", most])["evicted"], json!([]));
    }
    platform.kubelets.silence(&nodes_of(&seven));
    platform.controllers.wait_for_log("PartialDisruption");
    // The controller may taint the first seven before it has counted them, so only the eighth can show that it stops.
    let eighth = nodes_of(&format!("{ZONE},pool=gpu"));
    platform.kubelets.silence(&eighth);
    api.wait_until(&node_path(&eighth[0]), "its silence to be noticed", |node| {
        node["spec"]["taints"].to_string().contains("unreachable")
    });
    // It queues a node for tainting in the round after that, and a round takes five seconds.
    std::thread::sleep(Duration::from_secs(6));
    assert!(!evicts(&eighth[0]));

    platform.kubelets.silence(&nodes_of(ZONE));
    wait_until("every node of the zone to evict", || nodes_of(ZONE).iter().all(evicts));
    let real = platform.wait_for_rest(|workload, pods| {
        workload["kind"] == "StatefulSet" || workload["spec"]["replicas"] == pods.ready + pods.unschedulable
    });

    let outage = ask(&["resilience", "--each=zone"])["outages"][0].take();
    let (mut predicted, count) = (before, |number: &Value| number.as_u64().unwrap() as usize);
    for harm in items(&outage["workloads"]) {
        let pods = Pods { ready: count(&harm["readyAfter"]), unschedulable: count(&harm["pending"]), other: 0 };
        predicted.insert(format!("{}/{}", text(&harm["namespace"]), text(&harm["name"])), pods);
    }
    assert_eq!(predicted, real);
    let pending: usize = real.values().map(|pods| pods.unschedulable).sum();
    assert_eq!(ask(&["simulate", "--fail", ZONE])["summary"]["pending"], pending);
    assert!(count(&ask(&["simulate", "--remove-nodes", ZONE])["summary"]["pending"]) < pending);
    assert!(ask(&["audit"])["snapshotTakenAt"].is_string());
}

const CHECK: [&str; 3] = ["check", "--baseline", "examples/platform/cluster.json.gz"];

#[test]
fn the_charts_that_made_a_snapshot_change_nothing_in_it() {
    let rendered = json!([manifests::workloads(), manifests::foundations()]).to_string();
    let verdict = saihai_with_input(&[&CHECK[..], &["-f", "-", "--fail-on=info", "-o", "json"]].concat(), &rendered)
        .success()
        .json();
    assert_eq!((&verdict["findings"], &verdict["pendingBefore"]), (&json!([]), &json!(3)));
    // The snapshot lacks their environment, and yet none is rolled out, unless that differs.
    let placed = |rendered: &str| {
        let arguments = ["simulate", "-f", CHECK[2], "-f", "-", "-o", "json"];
        saihai_with_input(&arguments, rendered).success().json()["summary"]["scheduled"].take()
    };
    assert_eq!(placed(&rendered), 0);
    assert_ne!(placed(&rendered.replace("LOG_LEVEL", "VERBOSITY")), 0);
}

#[test]
fn every_format_of_a_failed_check_names_the_file_and_the_line() {
    let in_format = |format: &str, flags: &[&str]| {
        saihai(&[&CHECK[..], &["-f", "examples/platform/pull-request", "-o", format], flags].concat())
    };
    let findings = in_format("json", &[]).expect_code(1).json()["findings"].take();
    let by_rule = BTreeMap::from_iter(items(&findings).iter().map(|finding| (text(&finding["rule"]), finding)));
    let misspelt = by_rule["field-ignored"];
    let (file, line) = (text(&misspelt["file"]), misspelt["line"].as_u64().unwrap() as usize);
    let source = std::fs::read_to_string(crate::support::repository().join(file)).unwrap();
    assert!(source.lines().nth(line - 1).unwrap().contains("topologySpreadConstraint:"));

    let sarif = in_format("sarif", &[]).expect_code(1).json()["runs"][0]["results"].take();
    let place = json!({"artifactLocation": {"uri": file}, "region": {"startLine": line}});
    assert!(items(&sarif).iter().any(|result| result["locations"][0]["physicalLocation"] == place), "{sarif}");
    assert!(in_format("markdown", &[]).expect_code(1).stdout.contains(&format!("| {file}:{line} |")));
    let junit = in_format("junit", &[]).expect_code(1).stdout;
    assert!(junit.contains(&format!(r#"file="{file}" line="{line}""#)), "{junit}");
    assert_eq!(
        (junit.matches("<failure").count(), items(&sarif).len()),
        (items(&findings).len(), items(&findings).len())
    );

    let errors = items(&findings).iter().filter(|finding| finding["severity"] == "error");
    let errors = format!("--disable={}", Vec::from_iter(errors.map(|finding| text(&finding["rule"]))).join(","));
    in_format("text", &[&errors]).expect_code(1);
    in_format("text", &[&errors, "--fail-on=error"]).success();
    in_format("text", &["--strict"]).refused_with("did you mean topologySpreadConstraints?");
}

#[test]
fn a_check_of_nothing_does_not_pass() {
    saihai_with_input(&[&CHECK[..], &["-f", "-"]].concat(), "").expect_code(1);
    saihai(&CHECK).refused_with("name the manifests");
    saihai(&["check", "--baseline", "examples/shop/workloads.yaml", "-f", "examples/shop"])
        .refused_with("has no nodes");
}

#[test]
fn audit_fails_on_the_severity_that_is_given() {
    let audit = |severity: &str| saihai(&["audit", "-f", CHECK[2], "--fail-on", severity]);
    let findings = audit("warning").expect_code(1).stdout;
    assert!(findings.contains("budget-allows-nothing") && findings.contains("selector-matches-no-node"), "{findings}");
    audit("error").success();
}
