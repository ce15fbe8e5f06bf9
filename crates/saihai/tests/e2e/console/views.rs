//! A user's jobs, done by keyboard: find a thing, see why, follow a link, try a change.

use saihai_testbed::workloads::workload;

use super::*;

#[test]
fn a_pending_pod_leads_to_its_cause_a_node_and_a_drain() {
    let mut visit = Visit::start(&["-f", "examples/shop"]);
    visit.inspect("1 pod: Insufficient cpu", "attention-shop");
    visit.press("main [href='#/pod/default/report']").inspect("lower the cpu request to 3500m", "pending");
    assert_eq!(visit.browser.evaluate("document.title"), "default/report · saihai");
    assert!(visit.run_its_command().contains("lower the cpu request to 3500m"));
    visit.press("li [href='#/node/b2']").inspect("500m", "node");
    visit.press("main td a").inspect("Best nodes", "running");
    visit.back().see("Labels");
    visit.press("main [href*='action=drain']").inspect("It affects", "drain");
    assert!(visit.run_its_command().contains("b2"));

    visit.set("Change", "scale").set("target", "deployment/web").set("count", "500");
    assert!(visit.press("main form button").inspect("Harmful", "scale").contains("is stuck"));
    assert!(visit.run_its_command().contains("Pending"));
    visit.set("Change", "fail").set("target", "nowhere").press("main form button").see("Error: ");
    visit.press("nav [href='#/cluster']").inspect("Group by", "nodes");
    visit.press("nav [href='#/pods']").inspect("All pods", "pods");
}

#[test]
fn waste_leads_to_a_workloads_use_and_to_the_plan() {
    let files = "-f examples/cost/cluster.yaml --catalog examples/cost/prices.csv --usage examples/cost/usage.csv";
    let mut visit = Visit::start(&Vec::from_iter(files.split(' ')));
    visit.inspect("Too large", "attention-cost");
    visit.press("section:last-of-type [href^='#/workload/']").inspect("Recommended", "workload");
    assert!(visit.count("path.measured[d^=M]").as_u64() >= Some(2));
    visit.press("nav [href='#/workloads']").inspect("Pods on nodes", "workloads");
    visit.press("nav [href='#/cost']").inspect("It saves $3,533 a month (67%)", "cost");
    visit.see(&format!("saihai optimize {files}"));
}

#[test]
fn gangs_and_cards_show_who_waits_and_who_holds() {
    let cards = json!([
        {"id": "GPU-0", "count": 10, "devmem": 16384, "devcore": 100, "type": "T4", "health": true},
        {"id": "GPU-1", "index": 1, "count": 10, "devmem": 16384, "devcore": 100, "type": "T4", "health": false}
    ]);
    let (mut shared, mut holder) = (node("shared").build(), pod("holder").cpu("5m").memory("4Mi").on("shared").build());
    shared["metadata"]["annotations"] = json!({"hami.io/node-nvidia-register": cards.to_string()});
    holder["metadata"]["annotations"] = json!({"hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,4096,30:;"});
    let file = file_of([shared, holder]);
    let mut visit = Visit::start(&["-f", "examples/gangs", "-f", file.path().to_str().unwrap()]);
    visit.press("nav [href='#/pods']").inspect("1 gang", "gangs");
    visit.press("[href='#/group/default/train']").inspect("move 3 pods off a3, a4", "gang");
    assert!(visit.run_its_command().contains("move 3 pods off a3, a4"));
    visit.go("attention").see("It has 1 unhealthy card");
    let text = visit.go("node/shared").inspect("Unhealthy", "cards");
    for wanted in ["4 GiB taken", "12 GiB left", "70% left", "none on offer", "default/holder", "5m", "4 MiB"] {
        assert!(text.contains(wanted), "{wanted}: {text}");
    }
}

#[test]
fn pods_that_compete_for_room_count_as_they_end_up_and_near_sizes_share_a_cause() {
    let rivals = (1..=5).map(|index| pod(&format!("rival-{index}")).cpu("1").build());
    let large = (1..=300).map(|index| pod(&format!("large-{index}")).cpu(&format!("{}m", 5000 + index)).build());
    let file = file_of(rivals.chain(large).chain([node("only").cpu("4").build()]));
    let mut visit = Visit::start(&["-f", file.path().to_str().unwrap()]);
    visit.see("301 pods: Insufficient cpu");
    visit.go("pods").see("Would be scheduled now");
    assert_eq!(visit.count("[href*='cause=']"), 2);
    visit.go("pod/default/rival-5").see("It would fit alone");
}

#[test]
fn the_first_page_tells_of_every_pod_that_waits_or_evicts_and_of_a_lost_node() {
    let mut lost = node("lost").build();
    lost["spec"]["taints"] = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    let mut pods = ["typo", "gated", "urgent"].map(|name| pod(name).cpu("3").build());
    pods[0]["spec"]["schedulerName"] = json!("defualt");
    pods[1]["spec"]["schedulingGates"] = json!([{"name": "example.com/wait"}]);
    (pods[2]["spec"]["priority"], pods[2]["metadata"]["uid"]) = (json!(1000), json!("stored"));
    let file =
        file_of([lost, node("n1").cpu("4").build(), pod("low").cpu("3").on("n1").build()].into_iter().chain(pods));
    let text = Visit::start(&["-f", file.path().to_str().unwrap()]).see("It is not ready");
    for wanted in ["another scheduler", "scheduling gates", "by evicting other pods"] {
        assert!(text.contains(wanted), "{wanted}: {text}");
    }
}

#[test]
fn the_first_page_gives_no_all_clear_when_something_was_left_out() {
    let file = file_of([node("n1").cpu("64").build(), pod("small").build()]);
    let cluster = ["-f", file.path().to_str().unwrap()];
    Visit::start(&cluster).see("Every pod has a node");
    let text = Visit::start(&[&cluster[..], &["-f", "examples/elastic/resource-policy.yaml"]].concat()).see("Waste");
    assert!(text.contains("Not sure") && !text.contains("Every pod has a node"), "{text}");
}

#[test]
fn a_finding_leads_to_its_object() {
    let mut visit = Visit::start(&["-f", "examples/platform/cluster.json.gz"]);
    visit.inspect("Audit", "attention");
    visit.press("nav [href='#/audit']").inspect("Idle capacity", "audit");
    visit.press("details[open] td [href^='#/workload/']").inspect("Use against requests", "workload-findings");
    visit.see("Fix: ");
}

#[test]
fn anything_is_found_among_five_thousand_nodes_and_back_returns_to_the_same_place() {
    let cluster = workload("mixed", 5000);
    let waiting = cluster.pending.take(500).chain([pod("huge").cpu("70").build()]);
    let file = file_of(cluster.setup.chain(cluster.running).chain(waiting));
    let mut visit = Visit::start(&["-f", file.path().to_str().unwrap()]);
    visit.browser.set("#search", "HUG");
    visit.press("#search").inspect("default/huge", "search");
    visit.press("main td a").see("Nearest misses");
    visit.press("nav [href='#/cluster']").see("Group by");
    assert_eq!(visit.count(".tile"), 5000);
    visit.set("Order", "fullest").inspect("5,000 nodes", "large");
    visit.set("find", "NODE-0004999").see("1 node,");
    visit.press(".tile").see("Labels");
    visit.back().see("1 node,");

    visit.press("nav [href='#/pods']").see("The first 50 of");
    visit.press("main button").see("The first 200 of");
    visit.browser.evaluate("document.querySelector('tr:nth-child(150) a').scrollIntoView()");
    let place = visit.browser.evaluate("scrollY");
    assert!(place.as_f64() > Some(2000.0));
    visit.press("tr:nth-child(150) a").see("Filters");
    visit.back().see("The first 200 of");
    assert_eq!(visit.browser.evaluate("scrollY"), place);
}
