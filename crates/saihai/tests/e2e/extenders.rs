//! One extender, one script, and both schedulers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use saihai_testbed::{Client, ControlPlane, node, pod, pod_path, priority_class};
use serde_json::{Value, json};

use crate::support::{Scheduler, saihai_on};

const MANAGED: &str = "example.com/widget";

/// Turns down n1, favours n3, lets pods be preempted on n2 alone, and binds with a mark.
fn answer(verb: &str, request: &Value, api: &Client) -> Value {
    let whole = request["Nodes"]["items"].as_array().into_iter().flatten();
    let names = || {
        request["NodeNames"].as_array().into_iter().flatten().chain(whole.clone().map(|node| &node["metadata"]["name"]))
    };
    match verb {
        "filter" => {
            assert_eq!(request["Pod"]["spec"]["containers"][0]["image"], "pause");
            let kept = whole.clone().filter(|node| node["metadata"]["name"] != "n1");
            let failed: Value = names().filter(|name| *name == "n1").map(|_| ("n1", "no widget here")).collect();
            json!({"nodes": {"items": Value::from_iter(kept.cloned())}, "nodenames": Value::from_iter(names().filter(|name| *name != "n1").cloned()), "failedAndUnresolvableNodes": failed})
        }
        "prioritize" => names().map(|name| json!({"host": name, "score": if name == "n3" { 10 } else { 0 }})).collect(),
        "preempt" => {
            let whole = request["NodeNameToVictims"]["n2"]["Pods"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|pod| json!({"UID": pod["metadata"]["uid"]}));
            let brief = request["NodeNameToMetaVictims"]["n2"]["Pods"].as_array().into_iter().flatten().cloned();
            json!({"NodeNameToMetaVictims": {"n2": {"Pods": Value::from_iter(whole.chain(brief))}}})
        }
        _ => {
            let name = request["PodName"].as_str().unwrap();
            api.patch(&pod_path(name), &json!({"metadata": {"labels": {"bound-by": "extender"}}}));
            api.bind(name, request["Node"].as_str().unwrap());
            json!({})
        }
    }
}

fn converse(stream: impl Read + Write, api: &Client) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head: Vec<String> =
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())?;
        let mut body = vec![0; length];
        stream.read_exact(&mut body).ok()?;
        let reply = answer(head[0].split([' ', '/']).nth(3)?, &serde_json::from_slice(&body).ok()?, api).to_string();
        stream
            .get_mut()
            .write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{reply}", reply.len()).as_bytes())
            .ok()?;
    }
}

/// Starts the extender, and returns its entry for a configuration. Over HTTPS it wants only the nodes' names.
fn extender(plane: &ControlPlane, is_secure: bool) -> Value {
    let (listener, identity, api) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), plane.authority().server(), plane.client().clone());
    let url = format!("http{}://{}/x", if is_secure { "s" } else { "" }, listener.local_addr().unwrap());
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let tls = rustls::ServerConfig::builder_with_provider(saihai_runtime::crypto())
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = Arc::new(
        tls.with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap())
            .unwrap(),
    );
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (api, connection) = (api.clone(), rustls::ServerConnection::new(tls.clone()).unwrap());
            std::thread::spawn(move || {
                if is_secure {
                    converse(rustls::StreamOwned::new(connection, stream), &api)
                } else {
                    converse(stream, &api)
                }
            });
        }
    });
    json!({
        "urlPrefix": url, "filterVerb": "filter", "prioritizeVerb": "prioritize", "preemptVerb": "preempt", "bindVerb": "bind", "weight": 5,
        "nodeCacheCapable": is_secure, "enableHTTPS": is_secure, "tlsConfig": {"caFile": plane.write("extender-ca.crt", plane.authority().certificate())},
        "managedResources": [{"name": MANAGED, "ignoredByScheduler": true}],
    })
}

/// Returns the message of the pod that the extender leaves no node.
fn play(api: &Client) -> String {
    let widget = |name: &str| pod(name).resource(MANAGED, "1");
    api.create(&widget("favoured"));
    assert_eq!(
        (api.wait_bound("favoured"), &api.pod("favoured")["metadata"]["labels"]["bound-by"]),
        ("n3".into(), &json!("extender"))
    );
    api.create(&widget("refused").node_selector("kubernetes.io/hostname", "n1"));
    let message = api.wait_unschedulable("refused");

    for (name, cpu) in [("n1", "4"), ("n2", "2"), ("n2", "1"), ("n3", "4")] {
        api.create(&pod(&format!("filler-{name}-{cpu}")).cpu(cpu).on(name));
    }
    // Once this is placed, the scheduler has seen the fillers.
    api.create(&pod("marker"));
    api.wait_bound("marker");
    api.create(&widget("urgent").cpu("4").priority_class("high"));
    assert_eq!(api.wait_bound("urgent"), "n2");
    assert!(api.request("DELETE", "/api/v1/namespaces/default/pods", None).is_success());
    message
}

#[test]
fn an_extender_has_the_same_effect_on_both_schedulers() {
    let plane = ControlPlane::start();
    let api = plane.client();
    api.create_all([node("n1").build(), node("n2").build(), node("n3").build(), priority_class("high", 10)]);
    for is_secure in [false, true] {
        let config = json!({"extenders": [extender(&plane, is_secure)]});
        let theirs = plane.kube_scheduler(&config);
        let expected = play(api);
        drop(theirs);
        let ours = Scheduler::with_config(&plane, &config, &[]);
        assert_eq!(play(api), expected);
        drop(ours);

        api.create(&pod("offline").resource(MANAGED, "1"));
        let path = plane.scheduler_config(&config);
        let answer =
            saihai_on(&plane, &["explain", "--config", path.to_str().unwrap(), "--call-extenders", "-o", "json"])
                .success()
                .json();
        assert_eq!(
            (&answer["pods"][0]["node"], &answer["pods"][0]["nodes"][0]["scores"]["Extender"]),
            (&json!("n3"), &json!(500))
        );
        api.delete(&pod_path("offline"));
    }
}

#[test]
fn a_silent_extender_holds_up_only_its_own_pods() {
    let (plane, silent) = (ControlPlane::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let api = plane.client();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let extender = json!({"urlPrefix": url, "filterVerb": "filter", "httpTimeout": "10m", "managedResources": [{"name": MANAGED, "ignoredByScheduler": true}]});
    api.create_all(
        (0..40).map(|index| pod(&format!("stuck-{index}")).resource(MANAGED, "1").build()).chain([node("n1").build()]),
    );
    let _scheduler = Scheduler::with_config(&plane, &json!({"extenders": [extender]}), &[]);
    api.create(&pod("plain"));
    assert_eq!((api.wait_bound("plain"), api.node_of("stuck-0")), ("n1".into(), None));
}
