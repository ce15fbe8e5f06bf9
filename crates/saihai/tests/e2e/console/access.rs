//! Who is answered, and what users' text can do.

use std::io::Read;
use std::net::TcpStream;

use super::*;

fn post(address: &str, route: &str, headers: &str, body: &Value) -> (u16, String) {
    let (mut stream, mut reply, body) = (TcpStream::connect(address).unwrap(), String::new(), body.to_string());
    let ending = format!("Content-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
    write!(stream, "POST /api/{route} HTTP/1.1\r\n{headers}\r\n{ending}").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("content-security-policy: default-src 'none'"));
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[test]
fn only_our_page_with_its_token_is_answered_and_scripts_get_what_they_always_did() {
    let mut visit = Visit::start(&["-f", "examples/shop", "--allow-host", "console.example"]);
    let url = visit.url.clone();
    let (root, token) = url.split_once("#token=").unwrap();
    let address = root.trim_start_matches("http://").trim_end_matches('/');
    let status = |headers: &str| post(address, "nodes", headers, &json!({})).0;
    let bearer = format!("Authorization: Bearer {token}");
    let allowed = format!("Host: {address}\r\n{bearer}");
    assert_eq!(status(&allowed), 200);
    assert_eq!(status(&format!("Host: {address}")), 401);
    assert_eq!(status(&format!("Host: other.example\r\n{bearer}")), 403);
    assert_eq!(status(&format!("{allowed}\r\nOrigin: http://other.example")), 403);
    assert_eq!(visit.browser.evaluate("location.href"), root);

    // A new tab has nothing of the first one's session.
    visit.browser.evaluate("sessionStorage.clear()");
    visit.browser.open(&format!("{root}?new-tab#/node/a1"));
    visit.see("Labels");
    visit.browser.evaluate("localStorage.clear()");
    visit.go("pods").browser.wait_for_text("a token is needed");
    visit.browser.evaluate(&format!("location.hash = '#token={token}'"));
    visit.browser.wait_for_text("What needs attention");

    let ask = |route, body| serde_json::from_str::<Value>(&post(address, route, &allowed, &body).1).unwrap();
    assert_eq!(ask("pending", json!({}))[0]["pods"], json!([["default", "report"]]));
    assert_eq!(ask("pod", json!({"namespace": "default", "name": "report"}))["nodes"], 6);
    assert!(ask("node", json!({"name": "a1"}))["pods"][0]["cpu"].is_number());
    let trial = json!({"controls": ask("controls", json!({}))[0], "afresh": false});
    assert_eq!(ask("tune", trial)["after"]["pending"], 1);
}

#[test]
fn markup_stays_text_in_every_view() {
    let markup = "<img src=x onerror=alert(1)>";
    let marked = node(markup).cpu("4").zone(markup).label("pool", markup).build();
    let mut objects = [marked, pod(markup).cpu("1").on(markup).build(), pod(&format!("{markup}2")).cpu("9").build()];
    // Only a stored object gets past validation with such names.
    objects.iter_mut().enumerate().for_each(|(uid, object)| object["metadata"]["uid"] = json!(uid.to_string()));
    let file = file_of(objects);
    let mut visit = Visit::start(&["-f", file.path().to_str().unwrap()]);
    let pages = [
        ("pods".into(), "All pods"),
        (format!("pod/default/{markup}2"), "Nearest misses"),
        ("cluster".into(), "Group by"),
        (format!("node/{markup}"), "Labels"),
        ("cost?by=pool".into(), "The plan"),
        ("what-if?action=add&count=1&target=<img>".into(), "Try it"),
        ("search?find=IMG".into(), "2 pods"),
        ("audit".into(), "Idle capacity"),
        ("tune".into(), "Nodes used"),
        (format!("workload/Job/default/{markup}"), "has no"),
        ("attention".into(), "Waste"),
    ];
    for (page, wanted) in pages {
        assert!(visit.go(&page).see(wanted).contains("<img"), "{page}");
    }
}
