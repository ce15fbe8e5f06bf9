use std::cell::RefCell;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use saihai_objects::Time;
use saihai_testbed::webhook::Webhook;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::*;
use crate::payloads::payload;

const SECRET: &str = "s3cr3t0000000000000000000000cafe";
const HOSTILE: &str = "<!channel> <https://example.com|x> [x](y) @all %%% {{DATE(2026-01-01T00:00:00Z)}} \"\\\n";

fn alert(namespace: &str, subject: &str, severity: Severity) -> Alert {
    let (rule, namespace, subject) = ("PodPending".into(), namespace.into(), subject.into());
    Alert { rule, namespace, subject, severity, summary: "No node has room.".into(), ..Alert::default() }
}

/// After two checks.
fn board(alerts: impl IntoIterator<Item = Alert>) -> Board {
    let mut board = Board::default();
    board.report("PodPending", []);
    board.report("PodPending", alerts);
    board
}

/// With its secret in a file of the folder.
fn receiver(service: &str, url: &str, folder: &TempDir) -> Receiver {
    let (secret, mut fields) = match service {
        "slack" | "teams" => (format!("{url}/hook/{SECRET}?sig={SECRET}\r\n"), json!({"urlFile": service})),
        _ => (format!("\u{feff}{SECRET}\n"), json!({"keyFile": service, "urls": [url]})),
    };
    fs::write(folder.path().join(service), secret).unwrap();
    (fields["name"], fields["type"]) = (json!(service), json!(service));
    let file = json!({"cluster": "prod", "receivers": [fields]}).to_string();
    Receivers::parse(file.as_bytes(), folder.path()).unwrap().iter().next().unwrap().clone()
}

fn first_message(service: &str, board: &Board) -> Value {
    let receiver = receiver(service, "http://127.0.0.1:1", &TempDir::new().unwrap());
    let groups = Sent::default().groups(board, &receiver, Time(0));
    payload(&receiver, SECRET, &groups[..receiver.service.batch_size(&groups)], Time(0)).unwrap()
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(saihai_testbed::PATIENCE, poll).await.unwrap();
}

/// Runs a courier for as long as `story` takes. `saved` stands for the cluster.
async fn deliver(receiver: &Receiver, board: &watch::Sender<Board>, saved: &RefCell<Sent>, story: impl Future) {
    let courier = Courier::new(receiver.clone(), saved.borrow().clone(), Deliveries::default());
    let save = async |sent: &Sent| {
        saved.replace(serde_json::from_value(json!(sent)).unwrap());
        true
    };
    tokio::select! {
        _ = courier.run(board.subscribe(), save) => {}
        _ = story => {}
    }
}

#[test]
fn an_alert_outlasts_one_report_that_lacks_it() {
    let mut board = board([alert("shop", "web", Severity::Warning)]);
    let mut count_after = |found: Option<Alert>| {
        board.report("PodPending", found);
        board.alerts().count()
    };
    let reports = [None, Some(alert("shop", "web", Severity::Warning)), None, None];
    assert_eq!(reports.map(&mut count_after), [1, 1, 1, 0]);
}

#[test]
fn a_receiver_gets_its_own_namespaces_from_its_floor_up_and_the_gravest_first() {
    let file = "receivers: [{name: a, type: slack, urlFile: url, minSeverity: warning, namespaces: [shop, bank], ignoredRules: [Waste]}]";
    let receiver = Receivers::parse(file.as_bytes(), Path::new("")).unwrap().iter().next().unwrap().clone();
    let board = board([
        alert("bank", "small", Severity::Warning),
        Alert { impact: 9.0, ..alert("bank", "large", Severity::Warning) },
        alert("shop", "grave", Severity::Critical),
        alert("shop", "slight", Severity::Info),
        Alert { rule: "Waste".into(), ..alert("shop", "muted", Severity::Critical) },
        alert("other", "theirs", Severity::Critical),
        alert("", "everyone's", Severity::Critical),
    ]);
    let groups = Sent::default().groups(&board, &receiver, Time(0));
    let subjects = groups.iter().flat_map(|group| &group.started).map(|told| &*told.alert.subject);
    assert_eq!(Vec::from_iter(subjects), ["grave", "large", "small"]);
}

#[test]
fn names_stay_text() {
    let board = board([Alert { summary: HOSTILE.into(), ..alert("shop", HOSTILE, Severity::Critical) }]);
    let slack = first_message("slack", &board).to_string();
    assert!(!slack.contains('<') && !slack.contains("mrkdwn") && slack.contains("&lt;!channel&gt;"), "{slack}");
    let teams = first_message("teams", &board).to_string();
    assert!(!teams.contains("\"TextBlock") && !teams.contains("{{DATE") && teams.contains("[x](y)"), "{teams}");
    let datadog = first_message("datadog", &board)["text"].as_str().unwrap().to_owned();
    assert!(!datadog.contains(['@', '\n']) && !datadog.contains("%%%"), "{datadog}");
}

/// The limits are those of the services' references.
#[test]
fn the_largest_messages_are_within_the_services_limits() {
    for letter in ["&", "\"", "𠮷"] {
        let long = letter.repeat(5000);
        let of = |number: usize| {
            let alert = alert(&format!("{:n<63}", number % 30), &format!("{number}{long}"), Severity::Critical);
            Alert { summary: long.clone(), fix: long.clone(), ..alert }
        };
        let board = board((0..600).map(of));
        let length = |text: &Value| text.as_str().unwrap().chars().count();

        let blocks = first_message("slack", &board)["blocks"].as_array().unwrap().clone();
        assert!(blocks.len() <= 50 && length(&blocks[0]["text"]["text"]) <= 150);
        assert!(length(&blocks[1]["text"]["text"]) <= 3000);
        assert!(first_message("teams", &board).to_string().len() < 28_000);
        let event = first_message("pagerduty", &board);
        assert!(length(&event["payload"]["summary"]) <= 1024 && length(&event["dedup_key"]) <= 255);
        assert!(event.to_string().len() < 512_000);
        let event = first_message("datadog", &board);
        assert!(length(&event["text"]) <= 4000 && length(&event["aggregation_key"]) <= 100);
    }
}

#[tokio::test]
async fn each_service_gets_its_alert_once_through_429_and_500() {
    let story = async |service: &str, route: &str| {
        let (folder, hook) = (TempDir::new().unwrap(), Webhook::start());
        hook.answer_once(500, "", "");
        hook.answer_once(429, "retry-after: 2\r\n", "");
        let board = watch::Sender::new(board([alert("shop", "web", Severity::Critical)]));
        let until_resolved = async {
            until(|| hook.accepted().len() == 1).await;
            board.send_replace(self::board([]));
            until(|| hook.accepted().len() == 2).await;
        };
        deliver(&receiver(service, &hook.url(), &folder), &board, &RefCell::default(), until_resolved).await;
        let received = hook.received();
        assert_eq!(Vec::from_iter(received.iter().map(|request| request.status)), [500, 429, 200, 200]);
        assert!(received[2].at - received[1].at >= Duration::from_secs(2));
        assert!(received[2].head.starts_with(&format!("POST {route} ")), "{}", received[2].head);
        assert!(received[2].head.contains("content-type: application/json"));
        (received[2].head.clone(), received[2].body.clone(), received[3].body.clone())
    };
    let hook = format!("/hook/{SECRET}?sig={SECRET}");
    let (slack, teams, pagerduty, datadog, alertmanager) = tokio::join!(
        story("slack", &hook),
        story("teams", &hook),
        story("pagerduty", "/v2/enqueue"),
        story("datadog", "/api/v1/events"),
        story("alertmanager", "/api/v2/alerts"),
    );
    assert_eq!(slack.1["blocks"][1]["text"]["text"], "web: No node has room.");
    assert_eq!(slack.2["text"], "saihai on prod: 0 new, 1 resolved");
    assert_eq!(teams.1["attachments"][0]["content"]["body"][1]["inlines"][0]["text"], "PodPending in shop: critical");
    assert_eq!(pagerduty.1["payload"]["severity"], "critical");
    let resolved = json!({"routing_key": SECRET, "event_action": "resolve", "dedup_key": pagerduty.1["dedup_key"]});
    assert_eq!(pagerduty.2, resolved);
    assert!(datadog.0.contains(&format!("dd-api-key: {SECRET}")));
    assert_eq!([&datadog.1["alert_type"], &datadog.2["alert_type"]], ["error", "success"]);
    assert_eq!(alertmanager.1[0]["labels"], alertmanager.2[0]["labels"]);
}

#[tokio::test]
async fn after_a_restart_nothing_is_sent_again_and_an_incident_ends_with_its_last_alert() {
    let (folder, hook, saved) = (TempDir::new().unwrap(), Webhook::start(), RefCell::default());
    let receiver = receiver("pagerduty", &hook.url(), &folder);
    let both = ["web", "api"].map(|subject| alert("shop", subject, Severity::Critical));
    let count_saved = || json!(*saved.borrow()).as_array().unwrap().len();
    deliver(&receiver, &watch::Sender::new(board(both.clone())), &saved, until(|| count_saved() == 2)).await;

    let after_restart = watch::Sender::new(Board::default());
    let story = async {
        after_restart.send_modify(|board| board.report("PodPending", []));
        sleep(Duration::from_millis(200)).await;
        assert_eq!(count_saved(), 2, "one check ends nothing");
        after_restart.send_replace(board([both[0].clone()]));
        until(|| count_saved() == 1).await;
        after_restart.send_replace(board([]));
        until(|| count_saved() == 0).await;
    };
    deliver(&receiver, &after_restart, &saved, story).await;
    assert_eq!(
        Vec::from_iter(hook.accepted().iter().map(|event| event["event_action"].clone())),
        ["trigger", "resolve"]
    );
}

#[tokio::test]
async fn a_refused_message_waits_for_a_new_secret_and_holds_up_no_other() {
    let (folder, hook) = (TempDir::new().unwrap(), Webhook::start());
    hook.answer_once(400, "", "");
    let board =
        watch::Sender::new(board([alert("a", "web", Severity::Critical), alert("b", "web", Severity::Warning)]));
    let story = async {
        until(|| hook.accepted().len() == 1).await;
        fs::write(folder.path().join("datadog"), "rotated").unwrap();
        board.send_modify(|_| {});
        until(|| hook.accepted().len() == 2).await;
    };
    deliver(&receiver("datadog", &hook.url(), &folder), &board, &RefCell::default(), story).await;
    let keys =
        hook.received().into_iter().map(|request| (request.head.contains("rotated"), request.body["tags"][2].clone()));
    let expected = [(false, "kube_namespace:a"), (false, "kube_namespace:b"), (true, "kube_namespace:a")];
    assert_eq!(Vec::from_iter(keys), expected.map(|(is_rotated, tag)| (is_rotated, json!(tag))));
}

#[tokio::test]
async fn alertmanager_is_tried_again_after_a_refusal_and_a_test_needs_each_replica() {
    let (folder, hook, broken) = (TempDir::new().unwrap(), Webhook::start(), Webhook::start());
    hook.answer_once(404, "", "");
    let mut receiver = receiver("alertmanager", &format!("{}/am/?tenant=a", hook.url()), &folder);
    let board = watch::Sender::new(board([alert("shop", "web", Severity::Critical)]));
    deliver(&receiver, &board, &RefCell::default(), until(|| hook.accepted().len() == 1)).await;
    assert!(hook.received()[1].head.starts_with("POST /am/api/v2/alerts?tenant=a "));

    broken.answer_once(404, "", "");
    receiver.urls.push(broken.url());
    assert_eq!(Courier::test(&receiver).await, Err(FailedTest::Alert(Failure::Refused { code: 404, word: None })));
}

#[tokio::test]
async fn no_failure_shows_a_secret() {
    let (folder, hook) = (TempDir::new().unwrap(), Webhook::start());
    let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    hook.answer_once(404, "", &format!("Cannot POST /hook/{SECRET}"));
    hook.answer_once(403, "", "invalid_token");
    for (url, expected) in [
        (hook.url(), "it refuses with status 404"),
        (hook.url(), "it refuses with status 403 (invalid_token)"),
        (closed, "cannot reach http://127.0.0.1"),
        ("hooks".into(), "its urlFile does not hold a URL"),
    ] {
        let failure = Courier::test(&receiver("slack", &url, &folder)).await.unwrap_err().to_string();
        let expected = format!("did not take the alert: {expected}");
        assert!(failure.starts_with(&expected) && !failure.contains(SECRET), "{failure}");
    }
}

#[test]
fn a_mistake_in_the_file_is_named_without_the_secret() {
    for (fields, expected) in [
        ("type: slack, urls: ['https://example.com/SECRET']", "takes urlFile"),
        ("type: slack, urls: 'https://example.com/SECRET'", "receivers[0].urls: invalid type: string, expected"),
        ("type: slack, url: 'https://example.com/SECRET'", "unknown field `url`"),
        ("type: slack, urlFile: 'https://example.com/SECRET'", "and not the URL itself"),
        ("type: alertmanager, urls: ['https://me:SECRET@example.com']", "no user or password"),
        ("type: datadog, keyFile: k, minSeverity: 'https://example.com/SECRET'", "unknown variant (a URL)"),
        ("type: pagerduty", "takes keyFile"),
        ("type: datadog, keyFile: k, minSeverity: error", "unknown variant `error`"),
        ("type: datadog, keyFile: k, namespaces: ['team-*']", "exact names"),
    ] {
        let problem =
            Receivers::parse(format!("receivers: [{{name: a, {fields}}}]").as_bytes(), Path::new("")).unwrap_err();
        assert!(problem.contains(expected) && !problem.contains("SECRET"), "{problem}");
    }
}
