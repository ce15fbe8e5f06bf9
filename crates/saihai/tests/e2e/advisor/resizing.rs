use std::time::Duration;

use saihai_testbed::kubelet::{REFUSAL_LABEL, oom_kill, path_of};
use saihai_testbed::webhook::Webhook;
use saihai_testbed::{Fault, Requests, manual, stays_true};

use super::*;

const LONG: u32 = 3600;

fn field_of_each(objects: &[Value], field: &str) -> Vec<Value> {
    objects.iter().map(|object| object["metadata"][field].clone()).collect()
}

impl Shop {
    fn canary(&self, name: &str) -> Value {
        let is_smaller = |pod: &Value| pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "750Mi";
        self.pods(name).into_iter().find(is_smaller).unwrap()
    }
}

#[test]
fn a_workload_shrinks_in_place_and_one_without_a_policy_is_untouched() {
    let shop = Shop::open(&["web", "advised", "other"].map(|name| workload("Deployment", name, 2)));
    let prometheus = history(&["web", "advised", "other"]).serve(&[]).unwrap();
    wait_until("the statuses are final", || {
        ["advised", "other"].iter().all(|name| shop.deployment(name)["status"]["availableReplicas"] == 2)
    });
    let versions = || {
        let objects = ["advised", "other"].map(|name| [shop.pods(name), vec![shop.deployment(name)]].concat());
        field_of_each(&objects.concat(), "resourceVersion")
    };
    let (untouched, uids, template) =
        (versions(), field_of_each(&shop.pods("web"), "uid"), shop.deployment("web")["spec"].take());
    shop.policy("web", json!({"mode": "InPlace"}));
    shop.policy("advised", json!({}));
    let advisor = shop.advisor(&["--prometheus", &prometheus.url()]);

    shop.wait_for_state("web", "HeldBack", "app cpu 750m → 103m, app memory 750Mi → 316Mi waits, since it rests until");
    assert_eq!((shop.mib("web"), field_of_each(&shop.pods("web"), "uid")), (vec![750, 750], uids));
    assert_eq!(shop.deployment("web")["spec"], template);
    let stages =
        ["Canary", "Spreading"].map(|stage| advisor.metric("saihai_advisor_stages_total", &[("stage", stage)]));
    assert_eq!(stages, [1.0, 1.0]);
    let advised = shop.wait_for_state("advised", "Recommended", "app cpu 1 → 103m");
    assert_eq!(advised["workloads"][0]["recommended"]["app"]["limits"], json!({"memory": "316Mi"}));
    let table = Output::of(&mut manual::shell(&shop.plane, "kubectl -n shop get sizingpolicy web")).success().stdout;
    let words = Vec::from_iter(table.split_whitespace());
    assert_eq!(
        words[..16].join(" "),
        "NAME MODE SELECTED RECOMMENDED CHANGING RESIZED HELD MESSAGE AGE web InPlace 1 1 0 1 1"
    );

    // A new pod comes with the template's size.
    shop.api().delete(&path_of(&shop.pods("web")[0]));
    shop.wait_for_mib("web", &[750, 750]);
    assert_eq!(versions(), untouched);

    assert!(advisor.terminate().success());
    let undone = saihai_on(&shop.plane, &["advisor", "undo", "-n", "shop", "deploy/web"]).success().stdout;
    assert!(undone.contains("app memory 750Mi → 1000Mi"), "{undone}");
    assert_eq!(shop.mib("web"), [1000, 1000]);
    saihai_on(&shop.plane, &["advisor", "undo", "shop/deploy/other"]).refused_with("not one that the advisor gave it");
    saihai_on(&shop.plane, &["advisor", "resume", "shop/deploy/web"]).success();
    saihai_on(&shop.plane, &["advisor", "resume", "shop/deploy/web"]).refused_with("it is not on hold");
}

#[test]
fn a_kill_throttling_and_a_refused_resize_are_rolled_back() {
    let names = ["killed", "throttled", "refused"];
    let mut workloads = names.map(|name| workload("Deployment", name, 2));
    workloads[2]["spec"]["template"]["metadata"]["labels"][REFUSAL_LABEL] = json!("Infeasible");
    let (shop, exporter, mut past) = (Shop::open(&workloads), Webhook::start(), history(&names));
    past.scraped_port = Some(exporter.port);
    let prometheus = past.serve(&[]).unwrap();
    let advisor = shop.advisor(&["--prometheus", &prometheus.url()]);
    names.into_iter().for_each(|name| shop.policy(name, json!({"mode": "InPlace", "quietPeriodSeconds": LONG})));

    shop.wait_for_state("killed", "Changing", "watching");
    assert_eq!(shop.mib("killed"), [750, 1000]);
    oom_kill(shop.api(), &shop.canary("killed"));
    shop.wait_for_state("killed", "OnHold", "was OOM-killed");
    shop.wait_for_state("refused", "OnHold", "is Infeasible: says the kubelet");

    shop.wait_for_state("throttled", "Changing", "watching");
    let labels =
        format!(r#"{{namespace="shop",pod={},container="app"}}"#, shop.canary("throttled")["metadata"]["name"]);
    let mut periods = 0;
    wait_until("the throttled pod is restored", || {
        periods += 100;
        let (all, throttled) = ("container_cpu_cfs_periods_total", "container_cpu_cfs_throttled_periods_total");
        exporter.serve(format!("{all}{labels} {}\n{throttled}{labels} {periods}\n", 2 * periods));
        shop.mib("throttled") == [1000, 1000]
    });
    shop.wait_for_state("throttled", "OnHold", "was throttled in");
    stays_true("all keep their sizes", Duration::from_secs(3), || {
        names.iter().all(|name| shop.mib(name) == [1000, 1000])
    });
    assert_eq!(advisor.metric("saihai_advisor_alerts", &[("rule", "ResizeRolledBack")]), 3.0);
}

#[test]
fn growth_outlives_a_rollout_undo_and_an_eviction_counts_though_its_pod_is_gone() {
    let shop = Shop::open(&[workload("Deployment", "web", 1), workload("StatefulSet", "db", 2)]);
    let prometheus = history(&["db"]).serve(&[]).unwrap();
    let _advisor = shop.advisor(&["--prometheus", &prometheus.url()]);
    let kubectl = |arguments: &str| {
        Output::of(&mut manual::shell(&shop.plane, &format!("kubectl -n shop {arguments}"))).success()
    };
    let wait_for_rollout = || kubectl("rollout status deployment/web --timeout=120s");
    kubectl("set image deployment/web app=next");
    wait_for_rollout();
    ["web", "db"]
        .into_iter()
        .for_each(|name| shop.policy(name, json!({"mode": "InPlace", "quietPeriodSeconds": LONG})));
    oom_kill(shop.api(), &shop.pods("web")[0]);
    shop.wait_for_mib("web", &[1250]);
    shop.wait_for_state("web", "HeldBack", "it was OOM-killed");
    kubectl("rollout undo deployment/web");
    wait_for_rollout();
    shop.wait_for_mib("web", &[1250]);

    shop.wait_for_state("db", "Changing", "watching db-1");
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": saihai_objects::Time(unix_now())});
    let evicted =
        json!({"phase": "Failed", "reason": "Evicted", "message": "low on resource: memory", "conditions": [ready]});
    shop.api().patch_status(&path_of(&shop.canary("db")), &evicted);
    shop.wait_for_state("db", "OnHold", "db-1 was evicted for lack of memory");
}

#[test]
fn a_kill_9_in_mid_change_loses_nothing_and_the_cap_holds_across_it() {
    let shop = Shop::open(&[workload("StatefulSet", "db", 4), workload("Deployment", "web", 1)]);
    let prometheus = history(&["db", "web"]).serve(&[]).unwrap();
    let proxy = shop.plane.proxy();
    let kubeconfig = shop.plane.kubeconfig_via(&proxy, ADMIN);
    let start = || {
        shop.advisor(&[
            "--prometheus",
            &prometheus.url(),
            "--max-changes=1",
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
        ])
    };
    let stage = || {
        let set = shop.api().get("/apis/apps/v1/namespaces/shop/statefulsets/db");
        let journal = set["metadata"]["annotations"]["saihai.dev/sizing"].as_str().map(serde_json::from_str::<Value>);
        journal.map_or(Value::Null, |journal| journal.unwrap()["resized"]["change"]["stage"].take())
    };

    // It dies with the journal written and the canary not yet resized, and then with half of the pods resized.
    // The first request of all is the dry run.
    shop.policy("db", json!({"mode": "InPlace"}));
    for (let_through, expected_stage, expected) in [(1, "Canary", [1000; 4]), (2, "Spreading", [750, 750, 1000, 1000])]
    {
        let rule = proxy.inject(Requests::writes("/resize").after(let_through), Fault::Status(500));
        let advisor = start();
        wait_until("the change is half done", || stage() == expected_stage && shop.mib("db") == expected);
        advisor.kill();
        rule.lift();
    }
    shop.policy("db", json!({"mode": "InPlace", "quietPeriodSeconds": LONG}));
    shop.policy("web", json!({"mode": "InPlace"}));
    let advisor = start();
    shop.wait_for_mib("db", &[750; 4]);
    shop.wait_for_state("web", "HeldBack", "too many changes are in flight");

    // Harm that is done while no advisor runs is still put down to the change.
    advisor.kill();
    oom_kill(shop.api(), &shop.pods("db")[0]);
    let _advisor = start();
    shop.wait_for_mib("db", &[1000; 4]);
    shop.wait_for_mib("web", &[750]);
}

#[test]
fn a_template_changes_unless_it_is_owned_or_its_rollout_would_stick_and_a_kill_grows_what_fits() {
    let mut workloads = ["web", "owned", "capped", "hungry"].map(|name| workload("Deployment", name, 1));
    workloads[1]["metadata"]["annotations"] =
        json!({"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/owned"});
    // Its new pod can't start beside the old one.
    let pod_spec = &mut workloads[2]["spec"]["template"]["spec"];
    pod_spec["nodeSelector"] = json!({"kubernetes.io/hostname": "n1"});
    pod_spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    let shop = Shop::open(&workloads);
    let prometheus = history(&["web", "owned", "capped"]).serve(&[]).unwrap();
    let _advisor = shop.advisor(&["--prometheus", &prometheus.url()]);
    let template_of = |name| shop.deployment(name)["spec"]["template"].take();
    let original = template_of("web");
    ["web", "owned", "capped"].into_iter().for_each(|name| shop.policy(name, json!({"mode": "Template"})));

    shop.wait_for_state("owned", "HeldBack", "Argo CD would undo a change to its template");
    shop.wait_for_state("capped", "HeldBack", "its rollout would stick");
    shop.wait_for_state("web", "HeldBack", "it rests until");
    assert_eq!(
        template_of("web")["spec"]["containers"][0]["resources"]["requests"],
        json!({"cpu": "750m", "memory": "750Mi"})
    );
    assert_eq!([shop.mib("web"), shop.mib("owned"), shop.mib("capped")], [[750], [1000], [1000]]);
    saihai_on(&shop.plane, &["advisor", "undo", "shop/deployment/web"]).success();
    assert_eq!(template_of("web"), original);

    // It has no history, and the window is shut, or will be within a minute.
    let window = json!({"start": "00:00", "end": "00:01", "days": ["Sun"]});
    shop.policy("hungry", json!({"mode": "InPlace", "maintenanceWindows": [window]}));
    let hungry = shop.pods("hungry").remove(0);
    let room =
        shop.api().create(&saihai_testbed::pod("hog").memory("15Gi").on(hungry["spec"]["nodeName"].as_str().unwrap()));
    oom_kill(shop.api(), &hungry);
    shop.wait_for_state("hungry", "HeldBack", "needs 250Mi more memory");
    shop.api().delete(&shop.api().path_of(&room));
    shop.wait_for_mib("hungry", &[1250]);
}
