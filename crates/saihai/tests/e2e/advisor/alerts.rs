use std::net::TcpListener;

use saihai_testbed::alertmanager::Alertmanager;
use saihai_testbed::kubelet::{UNTENDED_LABEL, oom_kill};
use saihai_testbed::pod;
use saihai_testbed::webhook::Webhook;

use super::*;

const SECRET: &str = "T000/B000/s3cr3t";

#[test]
fn alerts_reach_alertmanager_and_slack_once_and_end_whatever_a_silent_receiver_does() {
    let mut tolerant = workload("Deployment", "old", 0);
    tolerant["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let shop = Shop::open(&[workload("Deployment", "web", 6), tolerant.clone()]);
    let prometheus = history(&["web"]).serve(&[]).unwrap();
    let (alertmanager, slack, silent) =
        (Alertmanager::start().unwrap(), Webhook::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    slack.answer_once(500, "", SECRET);
    slack.answer_once(429, "retry-after: 1\r\n", SECRET);
    shop.plane.write("slack-url", &format!("{}/services/{SECRET}\n", slack.url()));
    shop.plane.write("teams-url", &format!("http://{}/flow?sig={SECRET}", silent.local_addr().unwrap()));
    let receivers = json!({"cluster": "prod", "receivers": [
        {"name": "silent", "type": "teams", "urlFile": "teams-url"},
        {"name": "chat", "type": "slack", "urlFile": "slack-url", "minSeverity": "critical", "namespaces": ["shop"]},
        {"name": "central", "type": "alertmanager", "minSeverity": "info", "urls": [format!("http://127.0.0.1:{}", alertmanager.port)]},
    ]});
    let receivers = shop.plane.write("receivers.json", &receivers.to_string());
    let receivers = format!("--receivers={}", receivers.display());
    let start = || shop.advisor(&["--prometheus", &prometheus.url(), &receivers, "--pending-after=1s", "-v=6"]);
    let firing = |name: &str| {
        Vec::from_iter(alertmanager.alerts().unwrap().into_iter().filter(|alert| alert["labels"]["alertname"] == name))
    };
    let wait_for_alert =
        |name: &str| wait_for(name, || firing(name).pop().ok_or_else(|| format!("{:?}", alertmanager.alerts())));
    let told = |text: &str| slack.accepted().iter().filter(|message| message.to_string().contains(text)).count();

    let advisor = start();
    let waste = wait_for_alert("SaihaiWaste");
    assert_eq!(waste["annotations"]["summary"], "It requests $137 a month more than it uses.");
    assert!(wait_for_alert("SaihaiZoneLossWouldNotFit")["annotations"]["summary"].as_str().unwrap().contains("2 pods"));
    let budget = json!({"minAvailable": "100%", "selector": {"matchLabels": {"app": "web"}}});
    let metadata = json!({"namespace": "shop", "name": "web"});
    shop.api().create(
        &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}),
    );
    tolerant["metadata"]["name"] = json!("new");
    shop.api().create(&tolerant);
    let stuck = shop.api().create(&pod("shop/huge").cpu("3"));
    oom_kill(shop.api(), &shop.pods("web")[0]);

    let pending = wait_for_alert("SaihaiPodPending");
    let labels = json!({"alertname": "SaihaiPodPending", "cluster": "prod", "namespace": "shop", "severity": "critical", "subject": "Pod shop/huge"});
    assert_eq!(pending["labels"], labels);
    assert!(pending["annotations"]["description"].as_str().unwrap().contains("add "), "{pending}");
    assert_eq!(wait_for_alert("SaihaiDrainWouldStick")["labels"]["subject"], "Deployment shop/web");
    let is_audited =
        |name: &str| firing("SaihaiAuditFinding").iter().any(|alert| alert["labels"].to_string().contains(name));
    wait_until("the new findings are sent", || is_audited("shop/new") && is_audited("shop/web"));
    let pulling = shop.api().create(&pod("shop/pulling").on("n1").label(UNTENDED_LABEL, "true"));
    let waiting = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    shop.api().patch_status(&shop.api().path_of(&pulling), &json!({"containerStatuses": [waiting]}));
    assert!(
        wait_for_alert("SaihaiPodNotStarting")["annotations"]["summary"]
            .as_str()
            .unwrap()
            .ends_with("ImagePullBackOff")
    );
    assert!(!is_audited("shop/old"));
    wait_until("Slack has both", || told("shop/huge") == 1 && told("was OOM-killed") == 1);

    // What has been sent is saved just after the receiver has taken it.
    let surveys = advisor.metric("saihai_advisor_last_survey_timestamp_seconds", &[]);
    wait_until("time passes", || advisor.metric("saihai_advisor_last_survey_timestamp_seconds", &[]) > surveys + 2.0);
    advisor.kill();
    assert!(advisor.log().contains("status 429") && !advisor.log().contains("s3cr3t"), "{}", advisor.log());
    let advisor = start();
    wait_until("it has found the pod again", || {
        advisor.metric("saihai_advisor_alerts", &[("rule", "PodPending")]) == 1.0
    });
    shop.api().delete(&shop.api().path_of(&stuck));
    wait_until("both hear of the end", || {
        firing("SaihaiPodPending").is_empty() && told("Resolved: Pod shop/huge") == 1
    });
    assert_eq!([told("shop/huge"), told("was OOM-killed"), told("Waste")], [2, 1, 0]);

    saihai(&["advisor", "test-alert", &receivers, "central"]).success();
    saihai(&["advisor", "test-alert", &receivers]).refused_with("name one of the receivers: silent, chat, central");
    drop(advisor);
    slack.answer_once(403, "", "invalid_token");
    let refused = saihai(&["advisor", "test-alert", &receivers, "chat"]).expect_code(1).stdout;
    assert_eq!(refused, "chat did not take the alert: it refuses with status 403 (invalid_token)\n");
    slack.answer_once(200, "", "ok");
    slack.answer_once(500, "", "");
    let left_open = saihai(&["advisor", "test-alert", &receivers, "chat"]).expect_code(1).stdout;
    assert!(left_open.starts_with("chat took the alert but not its end"), "{left_open}");
}

#[test]
fn a_quota_with_no_room_for_the_surge_is_told_of_before_the_rollout() {
    let metadata = json!({"namespace": "shop", "name": "team"});
    let shop = Shop::open(&[workload("Deployment", "web", 1)]);
    shop.api().create(
        &json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"cpu": "1500m"}}}),
    );
    let advisor = shop.advisor(&[]);
    wait_until("the alert", || advisor.metric("saihai_advisor_alerts", &[("rule", "RolloutWouldStick")]) == 1.0);
}
