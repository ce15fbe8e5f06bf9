//! The advisor, installed as docs/advisor.md says. Its role must be enough for all that it does, and no more.

use std::collections::BTreeSet;
use std::fs;

use anyhow::ensure;
use saihai_testbed::corpus::text;
use saihai_testbed::kubelet::{Kubelet, install_metrics_api, oom_kill};
use saihai_testbed::webhook::Webhook;
use saihai_testbed::{manual, namespace, wait_for, wait_until};
use serde_json::{Value, json};

use super::release::{Release, documented, items};
use crate::cargo::root;

const ACCOUNT: &str = "saihai-advisor";
const PODS: &str = "/api/v1/namespaces/shop/pods?fieldSelector=status.phase%3DRunning";

fn workload(kind: &str) -> Value {
    let labels = json!({"app": kind.to_lowercase(), "tier": "web"});
    let container = json!({"name": "app", "image": "app", "resources": {"limits": {"memory": "1000Mi"}}});
    let spec = json!({"containers": [container], "nodeSelector": {"kubernetes.io/hostname": "n1"}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": "shop", "name": labels["app"]}, "spec": spec})
}

/// Each as `verb group/resource`.
fn granted(release: &Release) -> BTreeSet<String> {
    let roles = release.plane.client().list("/apis/rbac.authorization.k8s.io/v1/clusterroles");
    // The reviews guard the endpoints of every controller, and have a check of their own.
    let is_its = |name: &str| name.starts_with(ACCOUNT) && !name.ends_with("-reviews");
    let mut rights = BTreeSet::new();
    for rule in
        roles.iter().filter(|role| is_its(text(&role["metadata"]["name"]))).flat_map(|role| items(&role["rules"]))
    {
        for (group, resource) in
            items(&rule["apiGroups"]).flat_map(|group| items(&rule["resources"]).map(move |own| (group, own)))
        {
            rights
                .extend(items(&rule["verbs"]).map(|verb| format!("{} {}/{}", text(verb), text(group), text(resource))));
        }
    }
    rights
}

fn used(event: &Value) -> String {
    let object = &event["objectRef"];
    // To apply an object that does not exist takes the right to create it.
    let verb = if event["responseStatus"]["code"] == 201 { "create" } else { text(&event["verb"]) };
    let subresource = object["subresource"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
    format!("{verb} {}/{}{subresource}", text(&object["apiGroup"]), text(&object["resource"]))
}

pub fn check(release: &Release) -> anyhow::Result<()> {
    let (plane, api) = (&release.plane, release.plane.client());
    let [install] = documented("advisor.md", "## Installing")?;
    release.run(&install)?;
    let yaml_under = |heading| manual::blocks(&root().join("docs/advisor.md"), heading, "yaml").concat();
    plane.write("alerts.yaml", &yaml_under("### Receivers"));
    ensure!(release.run("helm template saihai deploy/helm/saihai -f alerts.yaml")?.contains("/etc/saihai-secrets"));

    for own in [json!({"autoApply": "no"}), json!({"receivers": [{"url": "secret"}]})] {
        let mut values = json!({"advisor": own});
        values["advisor"]["enabled"] = json!(true);
        ensure!(release.render(&values).is_err(), "the chart takes {values}");
    }
    let monitored = release.render(&json!({"advisor": {"enabled": true}, "monitoring": {"alerts": true}}))?;
    ensure!(json!(monitored).to_string().contains("SaihaiAdvisorUndelivered"));

    let slack = Webhook::start();
    fs::create_dir_all(release.volume("secrets"))?;
    fs::write(release.volume("secrets").join("slack"), slack.url())?;
    let receiver = json!({"name": "chat", "type": "slack", "urlFile": "/etc/saihai-secrets/slack"});
    let flags = ["--survey-interval=2s", "--sample-interval=1s"];
    let advisor = json!({"enabled": true, "secretName": "alerts", "receivers": [receiver], "extraArgs": flags, "dashboard": true});
    plane.write("advisor.json", &json!({"mode": "none", "advisor": advisor}).to_string());
    release.install_with("-f advisor.json --set-file advisor.catalog=examples/cost/prices.csv")?;

    install_metrics_api(api);
    api.apply(&namespace("shop"));
    api.create_all(["Deployment", "StatefulSet", "DaemonSet"].map(workload));
    api.apply_yaml(&yaml_under("## SizingPolicy"));
    let _controllers = plane.controller_manager(&["deployment", "replicaset", "statefulset", "daemonset"]);
    let (_scheduler, _kubelet) = (plane.kube_scheduler(&Value::Null), Kubelet::start(plane));
    wait_until("the pods run", || api.list(PODS).len() == 3);
    api.list(PODS).iter().for_each(|pod| oom_kill(api, pod));

    let controller = release.start(ACCOUNT)?;
    let has_grown = |pod: &Value| pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "1250Mi";
    wait_until("all have grown, and Slack knows", || {
        api.list(PODS).iter().all(has_grown) && !slack.accepted().is_empty()
    });
    let rights = granted(release);
    wait_for("each right to be used", || {
        let used = release.requests_of(ACCOUNT).map_err(|error| error.to_string())?.iter().map(used).collect();
        let unused = Vec::from_iter(rights.difference(&used));
        if unused.is_empty() { Ok(()) } else { Err(format!("never used: {unused:?}")) }
    });
    controller.stop()?;
    let refused = release.requests_of(ACCOUNT)?.into_iter().filter(|event| event["responseStatus"]["code"] == 403);
    let refused = BTreeSet::from_iter(refused.map(|event| used(&event)));
    ensure!(refused.is_empty(), "the advisor's role lacks {refused:?}");

    release.install("mode=none,advisor.enabled=true,advisor.autoApply=false,advisor.prometheus=http://prometheus")?;
    let is_harmless =
        |right: &String| right.starts_with("list ") || right.starts_with("watch ") || right.contains(" saihai.dev/");
    ensure!(granted(release).iter().all(is_harmless), "without autoApply it may still write: {:?}", granted(release));
    release.uninstall()
}
