use std::time::Duration;

use serde_json::json;

use super::*;
use crate::{ADMIN, ControlPlane, SCHEDULER, node, node_path, pod};

const NODES: &str = "/api/v1/nodes";
/// Long enough for an event that is on its way to arrive.
const MOMENT: Duration = Duration::from_millis(300);

#[test]
fn every_fault_does_what_it_says() {
    let plane = ControlPlane::start();
    let proxy = plane.proxy();
    let (direct, proxied) = (plane.client(), proxy.client(&plane.token(ADMIN)));
    refusals_are_counted_and_not_forwarded(&proxy, direct, &proxied);
    requests_and_replies_are_lost_or_held(&proxy, direct, &proxied);
    watches_break(&proxy, direct, &proxied);
    objects_are_corrupted(&proxy, direct, &proxied);
    the_real_scheduler_works_through_it(&plane, &proxy);
}

fn refusals_are_counted_and_not_forwarded(proxy: &Proxy, direct: &Client, proxied: &Client) {
    let creations = Requests::method("POST", "/nodes");
    let busy = proxy.inject(creations.clone().after(1).times(1), Fault::TooManyRequests { retry_after_seconds: 3 });
    proxy.inject(creations.clone().after(1).times(1), Fault::Status(409));
    let answers = ["a", "b", "c", "d"].map(|name| proxied.request("POST", NODES, Some(&node(name))));
    assert_eq!(answers.each_ref().map(|answer| answer.status), [201, 429, 409, 201]);
    assert_eq!(answers[1].headers["retry-after"], "3");
    assert_eq!(answers[2].json()["reason"], "Conflict");
    assert_eq!((busy.hits(), direct.list(NODES).len()), (1, 2));
    let seen: Vec<_> = proxy.seen(&creations).iter().map(|record| (record.status.unwrap(), record.faulted)).collect();
    assert_eq!(seen, [(201, false), (429, true), (409, true), (201, false)]);
}

fn requests_and_replies_are_lost_or_held(proxy: &Proxy, direct: &Client, proxied: &Client) {
    let exists = |name| direct.find(&node_path(name)).is_some();
    for (name, fault, arrives) in [("e", Fault::LoseRequest, false), ("f", Fault::LoseReply, true)] {
        proxy.inject(Requests::writes("/nodes").times(1), fault);
        assert!(proxied.try_request("POST", NODES, Some(&node(name))).is_err());
        assert_eq!(exists(name), arrives);
    }
    for (name, fault, arrives) in [("g", Fault::Hold, false), ("h", Fault::HoldReply, true)] {
        let rule = proxy.inject(Requests::writes("/nodes"), fault);
        let proxied = proxied.clone();
        let sender = std::thread::spawn(move || proxied.create(&node(name)));
        rule.wait_hits(1);
        crate::wait_until("the request to be where it is held", || exists(name) == arrives);
        crate::stays_true("it is held", MOMENT, || exists(name) == arrives && !sender.is_finished());
        rule.lift();
        assert_eq!(sender.join().unwrap()["metadata"]["name"], name);
    }
    proxy.inject(Requests::lists("/nodes").times(1), Fault::Delay(MOMENT));
    let start = Instant::now();
    proxied.list(NODES);
    assert!(start.elapsed() >= MOMENT);
}

fn watches_break(proxy: &Proxy, direct: &Client, proxied: &Client) {
    let only_a = format!("{NODES}?fieldSelector=metadata.name%3Da");
    let open = || {
        let mut watch = proxied.watch(&only_a);
        assert_eq!(watch.next().unwrap()["type"], "ADDED");
        watch
    };
    let touch = |value: &str| direct.patch(&node_path("a"), &json!({ "metadata": { "labels": { "step": value } } }));

    let expired = open();
    proxy.break_watches("/nodes", Break::Expire);
    assert_eq!(expired.map(|event| event["object"]["code"].clone()).collect::<Vec<_>>(), [410]);
    proxy.inject(Requests::watches("/nodes").times(1), Fault::BreakWatch(Break::Close));
    assert_eq!(proxied.watch(&only_a).count(), 0);

    let mut silent = open();
    proxy.break_watches("/nodes", Break::Silence);
    let mut lagging = open();
    let lag = proxy.inject(Requests::watches("/nodes"), Fault::HoldEvents);
    touch("1");
    lag.wait_hits(1);
    assert_eq!(lagging.next_within(MOMENT), None);
    lag.lift();
    assert_eq!(lagging.next().unwrap()["object"]["metadata"]["labels"]["step"], "1");
    assert_eq!(silent.next_within(MOMENT), None);
}

fn objects_are_corrupted(proxy: &Proxy, direct: &Client, proxied: &Client) {
    let fault = Fault::Corrupt { name: "d".into(), pointer: "/spec/taints".into(), value: json!(7) };
    proxy.inject(Requests::any("/nodes"), fault);
    let corrupt = |client: &Client| client.list(NODES).iter().filter(|node| node["spec"]["taints"] == 7).count();
    assert_eq!((corrupt(proxied), corrupt(direct)), (1, 0));
    let event = proxied.watch(NODES).find(|event| event["object"]["metadata"]["name"] == "d").unwrap();
    assert_eq!(event["object"]["spec"]["taints"], 7);
    proxy.heal();
    assert_eq!(corrupt(proxied), 0);
}

/// It uses HTTP/2 and protobuf, and obeys `Retry-After`.
fn the_real_scheduler_works_through_it(plane: &ControlPlane, proxy: &Proxy) {
    proxy.inject(Requests::bindings().times(1), Fault::TooManyRequests { retry_after_seconds: 1 });
    let connection = json!({ "clientConnection": { "kubeconfig": plane.kubeconfig_via(proxy, SCHEDULER) } });
    let _scheduler = plane.kube_scheduler(&connection);
    proxy.wait_seen(&Requests::watches("/pods"), 1);
    plane.client().create(&pod("web"));
    plane.client().wait_bound("web");
    let bindings = proxy.seen(&Requests::binding_of("web"));
    assert!(bindings[1].at - bindings[0].at >= Duration::from_secs(1), "{bindings:?}");
}
