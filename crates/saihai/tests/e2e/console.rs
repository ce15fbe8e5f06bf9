//! The web console in a real browser. With `SCREENSHOTS` set to a folder, each view is saved there.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use saihai_testbed::browser::Browser;
use saihai_testbed::workloads::workload;
use saihai_testbed::{ADMIN, ControlPlane, Process, node, pod};
use serde_json::{Value, json};

use crate::support::{command, saihai};

fn serve(args: &[&str]) -> (Process, String) {
    let process = Process::spawn("saihai ui", command().args(["ui", "--listen", "127.0.0.1:0"]).args(args));
    let url = process.wait_for_log("The console is at").rsplit(' ').next().unwrap().to_owned();
    (process, url)
}

fn file_of(objects: impl Iterator<Item = Value>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)});
    file.write_all(list.to_string().as_bytes()).unwrap();
    file
}

#[track_caller]
fn see(browser: &mut Browser, wanted: &str, name: &str) -> String {
    let text = browser.wait_for_text(wanted);
    assert!(!["undefined", "NaN", "[object", "null"].iter().any(|leak| text.contains(leak)), "{text}");
    assert_eq!(browser.problems, [] as [Value; 0]);
    if let Some(folder) = std::env::var_os("SCREENSHOTS") {
        browser.screenshot(&Path::new(&folder).join(format!("{name}.png")));
    }
    text
}

/// Visits every view by keyboard, and ends on Tune.
fn walk(browser: &mut Browser, url: &str, nodes: usize, prefix: &str) {
    browser.open(url);
    see(browser, "Group by", &format!("{prefix}-cluster"));
    assert_eq!(browser.evaluate("document.querySelectorAll('.tile').length"), nodes);
    for (selector, text, name) in [
        (".tile", "Labels", "node"),
        ("main td a", "Best nodes", "running"),
        ("nav [href='#/pods']", "pending pod", "pods"),
        (".columns a", "Proven fixes", "pending"),
        ("nav [href='#/audit']", "Idle capacity", "audit"),
        ("nav [href='#/tune']", "Nodes used", "tune"),
    ] {
        browser.press(selector);
        see(browser, text, &format!("{prefix}-{name}"));
    }
}

#[test]
fn the_tuned_configuration_gives_what_its_preview_showed() {
    let small = |index: usize| node(&format!("small-{index}")).cpu("2").zone(["zone-a", "zone-b", "zone-c"][index % 3]);
    let more = file_of((1..=6).map(|index| small(index).label("pool", "small").build()));
    let input = ["-f", "examples/shop", "-f", more.path().to_str().unwrap()];
    let ((_console, url), mut browser) = (serve(&input), Browser::start());
    walk(&mut browser, &url, 12, "small");
    browser.set("[name=Place]", "all");
    browser.set("[name=Strategy]", "MostAllocated");
    browser.set("[name=NodeResourcesFit]", "50");
    browser.set("[name=ImageLocality]", "0");
    browser.set("[name='Zone recommendation']", true);
    let text = see(&mut browser, "Nodes used", "small-tuned");
    let row = text.lines().find(|line| line.starts_with("Nodes used")).unwrap();
    let used: Vec<u64> = row.split('\t').filter_map(|cell| cell.parse().ok()).collect();
    assert!(used[1] < used[0], "packing uses fewer nodes: {row}");

    browser.press("[download]");
    let path = browser.wait_for_download("scheduler.yaml");
    let (file, path) = (std::fs::read_to_string(&path).unwrap(), path.to_str().unwrap());
    assert!(["MostAllocated", "weight: 50", "ZoneRecommendation"].iter().all(|part| file.contains(part)), "{file}");
    saihai(&["config", "check", path]).success();
    let simulation = saihai(&[&["simulate", "--afresh", "--config", path, "-o", "json"], &input[..]].concat()).json();
    assert_eq!(simulation["summary"]["nodesUsed"], used[1]);
}

#[test]
fn five_thousand_nodes_can_be_walked_in_the_dark() {
    let cluster = workload("mixed", 5000);
    let waiting = cluster.pending.take(500).chain([pod("huge").cpu("70").build()]);
    let file = file_of(cluster.setup.chain(cluster.running).chain(waiting));
    let ((_console, url), mut browser) = (serve(&["-f", file.path().to_str().unwrap()]), Browser::start());
    browser
        .call("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}));
    walk(&mut browser, &url, 5000, "large");
    browser.press("nav [href='#/cluster']");
    browser.wait_for_text("Group by");
    browser.set("[type=search]", "node-0004999");
    browser.wait_for_text("1 node,");
}

#[test]
fn markup_stays_text_and_only_our_page_with_its_token_is_answered() {
    let markup = "<img src=x onerror=alert(1)>";
    let mut marked = node("n1").label("note", markup).build();
    // Only a stored object gets past validation with such a label.
    marked["metadata"]["uid"] = json!("1");
    let file = file_of([marked].into_iter());
    let (_console, url) = serve(&["-f", file.path().to_str().unwrap(), "--allow-host", "console.example"]);
    let ((root, token), mut browser) = (url.split_once("#token=").unwrap(), Browser::start());
    let address = root.trim_start_matches("http://").trim_end_matches('/');
    let status = |headers: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "POST /api/nodes HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.contains("content-security-policy: default-src 'none'"));
        reply[9..12].to_owned()
    };
    let bearer = format!("Authorization: Bearer {token}");
    assert_eq!(status(&format!("Host: {address}\r\n{bearer}")), "200");
    assert_eq!(status(&format!("Host: {address}")), "401");
    assert_eq!(status(&format!("Host: other.example\r\n{bearer}")), "403");
    assert_eq!(status(&format!("Host: {address}\r\nOrigin: http://other.example\r\n{bearer}")), "403");

    browser.open(&url);
    browser.wait_for_text("1 node");
    assert_eq!(browser.evaluate("location.href"), root);
    for (link, text) in [("node/n1", markup), ("node/n2", "has no node \"n2\""), ("pods", "No pod is waiting")] {
        browser.open(&format!("{root}#/{link}"));
        browser.wait_for_text(text);
        assert_eq!(browser.evaluate("document.images.length"), 0);
    }
}

#[test]
fn a_live_cluster_is_read_again_on_request() {
    let plane = ControlPlane::start();
    let ((_console, url), mut browser) =
        (serve(&["--kubeconfig", plane.kubeconfig(ADMIN).to_str().unwrap()]), Browser::start());
    browser.open(&url);
    assert!(browser.wait_for_text(" ago").contains("The input has no nodes"));
    plane.client().create_all([node("late").build()]);
    browser.press("#freshness button");
    browser.wait_for_text("late");
}
