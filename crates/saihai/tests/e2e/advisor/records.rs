use std::collections::BTreeMap;
use std::fs;

use saihai_economy::history::DAY;
use saihai_economy::trend::{Account, Day, Figures};
use saihai_history::records::{Record, Topic};
use saihai_testbed::kubelet::{install_metrics_api, report_usage};
use saihai_testbed::{parse_yaml, webhook};

use super::*;

const RECORDS: &str = "/apis/saihai.dev/v1alpha1/advisorrecords";

/// `web` has had 2 pods until ten days ago, and 4 since, and yesterday `batch` had 40.
fn fill_ledger(api: &Client, today: i64) {
    for ago in (1..30).chain([100]) {
        let line = |name: &str, pods: f64| {
            let account = Account {
                namespace: "shop".into(),
                kind: "Deployment".into(),
                name: name.into(),
                pool: "(no pool)".into(),
            };
            (account, Figures { pods, cost: 0.036 * pods, worth: 0.036 * pods, ..Figures::default() })
        };
        let mut accounts = BTreeMap::from([line("web", if ago > 10 { 2.0 } else { 4.0 })]);
        accounts.extend((ago == 1).then(|| line("batch", 40.0)));
        let mut content = Day::default();
        content.add(&accounts);
        api.create(&Record { day: Some(today - ago), part: "".into(), content }.object(Topic::Cost).unwrap());
    }
}

#[test]
fn samples_of_metrics_server_outlive_a_kill_9_and_rightsize_reads_them() {
    let shop = Shop::open(&[workload("Deployment", "web", 1)]);
    saihai_on(&shop.plane, &["rightsize", "--from-advisor"]).refused_with("the advisor has kept no usage");
    shop.policy("web", json!({}));
    let advisor = shop.advisor(&[]);
    shop.api().wait_until(&format!("{POLICIES}/web"), "it says what it lacks", |policy| {
        policy["status"]["message"].as_str().is_some_and(|message| message.contains("no metrics-server"))
    });
    install_metrics_api(shop.api());
    let used = || {
        let output = saihai_on(&shop.plane, &["rightsize", "-o", "json"]);
        if output.code == Some(0) { output.json()["containers"][0]["used"].take() } else { Value::Null }
    };
    report_usage(shop.api(), &shop.pods("web")[0], "120000000n", "921600Ki");
    wait_until("the sample is kept", || used() == json!({"cpuMillis": 120, "memoryBytes": 900 << 20}));

    advisor.kill();
    report_usage(shop.api(), &shop.pods("web")[0], "2", "100Mi");
    let _advisor = shop.advisor(&[]);
    wait_until("both samples are kept", || used()["cpuMillis"].as_i64() > Some(1900));
    assert_eq!(used()["memoryBytes"], 900 << 20);
    shop.wait_for_state("web", "Recommended", "app cpu 1 → ");
}

#[test]
fn the_ledger_gives_trends_metrics_and_a_budgets_verdict() {
    let shop = Shop::open(&[workload("Deployment", "web", 4)]);
    saihai_on(&shop.plane, &["cost", "--since", "30d"]).refused_with("no records of its cost");
    let today = unix_now() / DAY;
    fill_ledger(shop.api(), today);
    shop.policy("web", json!({"monthlyBudget": 80}));
    let advisor = shop.advisor(&[]);
    let policy = shop.api().wait_until(&format!("{POLICIES}/web"), "it is over budget", |policy| {
        policy["status"]["conditions"][1]["reason"] == "OverBudget"
    });
    assert_eq!(policy["status"]["forecast"], 104);
    wait_until("the old day is gone", || {
        shop.api().list(&format!("{RECORDS}?labelSelector=saihai.dev/topic%3Dcost")).len() >= 30
    });
    assert!(shop.api().list(&format!("{RECORDS}?labelSelector=saihai.dev/day%3D{}", today - 100)).is_empty());
    assert_eq!(
        ["OverBudget", "CostAnomaly"].map(|rule| advisor.metric("saihai_advisor_alerts", &[("rule", rule)])),
        [1.0, 1.0]
    );
    let price = saihai_on(&shop.plane, &["cost", "-o", "json"]).success().json()["total"]["perHour"].as_f64().unwrap();
    for by in ["namespace", "workload", "pool"] {
        assert!(
            (advisor.metric(&format!("saihai_advisor_{by}_cost_dollars_per_hour"), &[]) - price).abs() < 1e-5,
            "{by}"
        );
    }

    let trend = saihai_on(&shop.plane, &["cost", "--since", "30d", "--by", "workload", "-n", "shop", "-o", "json"])
        .success()
        .json();
    assert_eq!(
        (&trend["lines"][0]["name"], &trend["lines"][0]["cost"][0]),
        (&json!("Deployment shop/web"), &json!(1.73))
    );
    assert_eq!(
        (&trend["movers"][1]["name"], &trend["movers"][1]["replicas"]),
        (&json!("Deployment shop/web"), &json!(1.73))
    );
    let text = saihai_on(&shop.plane, &["cost", "--since", "30d", "--by", "workload"]).success().stdout;
    assert!(text.contains("▅▅███") && text.contains("The next 30 days: $"), "{text}");
    saihai_on(&shop.plane, &["cost", "--since", "30d", "-f", "x"]).refused_with("cannot be used with");
    the_dashboards_queries_have_answers(&advisor);
    let kubeconfig = shop.plane.kubeconfig(ADMIN);
    let mut visit = crate::console::Visit::start(&["--kubeconfig", kubeconfig.to_str().unwrap()]);
    assert!(visit.go("cost").inspect("The next 30 days: $", "trend").contains("Deployment shop/web"));

    shop.api()
        .patch(&format!("{RECORDS}/cost-{}", saihai_objects::Time((today - 5) * DAY).date()), &json!({"format": 2}));
    saihai_on(&shop.plane, &["cost", "--since", "30d"]).refused_with("has format 2");
}

/// A real Prometheus scrapes what the advisor serves.
fn the_dashboards_queries_have_answers(advisor: &Scheduler) {
    wait_until("there is a plan for the nodes", || advisor.get("/metrics").body.contains("node_plan_saving"));
    let (exporter, mut past) = (webhook::Webhook::start(), history(&["web"]));
    exporter.serve(advisor.get("/metrics").body);
    past.scraped_port = Some(exporter.port);
    let prometheus = past.serve(&[]).unwrap();
    let dashboard: Value =
        serde_json::from_slice(&fs::read(repository().join("deploy/helm/saihai/dashboards/advisor.json")).unwrap())
            .unwrap();
    let queries = Vec::from_iter(
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap()),
    );
    assert!(queries.len() > 10);
    for query in queries {
        let query = query["expr"].as_str().unwrap().replace("$namespace", ".*");
        wait_for(&query, || {
            let answer =
                webhook::get(prometheus.port, &format!("/api/v1/query?query={}", saihai_client::escape(&query)))
                    .unwrap();
            if answer.contains(r#""value":["#) { Ok(()) } else { Err(answer) }
        });
    }
}

/// These were written by the first release of each format, and every later one must read them.
#[test]
fn what_the_first_advisor_stored_is_still_read() {
    let shop = Shop::open(&[workload("Deployment", "web", 1)]);
    let stored = parse_yaml(include_str!("../../fixtures/first-advisor/stored.json")).remove(0);
    shop.api().create_all(stored["records"].as_array().unwrap().iter().cloned());
    let at = format!("--at={}", stored["at"].as_str().unwrap());
    let sizing = saihai_on(&shop.plane, &["rightsize", "--from-advisor", &at, "-o", "json"]).success().json();
    assert_eq!(sizing["containers"][0]["used"], json!({"cpuMillis": 120, "memoryBytes": 900 << 20}));
    let trend = saihai_on(&shop.plane, &["cost", "--since=1d", &at, "-o", "json"]).success().json();
    assert_eq!(trend["total"]["cost"], json!([9.32]));

    let uid = shop.deployment("web")["metadata"]["uid"].take();
    let mut journal: Value = serde_json::from_str(stored["journal"].as_str().unwrap()).unwrap();
    journal["uid"] = uid;
    let annotations = json!({"metadata": {"annotations": {"saihai.dev/sizing": journal.to_string()}}});
    shop.api().patch("/apis/apps/v1/namespaces/shop/deployments/web", &annotations);
    let undone = saihai_on(&shop.plane, &["advisor", "undo", "shop/deployment/web"]).success().stdout;
    assert!(undone.contains("app memory 1250Mi → 1000Mi"), "{undone}");
}
