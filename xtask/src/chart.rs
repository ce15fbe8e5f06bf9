//! Applies the Helm chart to a real API server, and runs the binary as the chart would, under its service account.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use saihai_testbed::{
    ADMIN, ControlPlane, Process, free_port, https_get, namespace, node, parse_yaml, pod, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::cargo::{self, root};

const NAMESPACE: &str = "saihai";

fn helm(plane: &ControlPlane, arguments: &[&str]) -> anyhow::Result<String> {
    cargo::output(
        Command::new("helm")
            .current_dir(root())
            .env("KUBECONFIG", plane.kubeconfig(ADMIN))
            .args(arguments)
            .args(["--namespace", NAMESPACE]),
    )
}

fn install(plane: &ControlPlane, values: &str) -> anyhow::Result<()> {
    helm(plane, &["upgrade", "--install", "saihai", "deploy/helm/saihai", "--reset-values", "--set", values]).map(drop)
}

/// Runs a Deployment's container here, and waits until it is ready.
fn start(plane: &ControlPlane, binary: &Path, deployment: &str) -> anyhow::Result<(Process, u16)> {
    let api = plane.client();
    let spec =
        &api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{deployment}"))["spec"]["template"]["spec"];
    let kubeconfig =
        plane.service_account_kubeconfig(NAMESPACE, spec["serviceAccountName"].as_str().context("no service account")?);
    let files = api.find(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{deployment}")).unwrap_or_default();
    let config = plane.write("config.yaml", files["data"]["config.yaml"].as_str().unwrap_or_default());
    let arguments = spec["containers"][0]["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let (mut command, port) = (Command::new(binary), free_port());
    command.args(arguments.map(|argument| argument.replace("/etc/saihai/config.yaml", &config.to_string_lossy())));
    command.args(
        ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"]
            .map(|flag| format!("--{flag}={}", kubeconfig.display())),
    );
    let process =
        Process::spawn(deployment, command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]));
    wait_until("it to be ready", || {
        process.is_running() && https_get(port, "/readyz", None).is_ok_and(|response| response.is_success())
    });
    Ok((process, port))
}

pub fn check() -> anyhow::Result<()> {
    let (binary, plane) = (cargo::debug_binary()?, ControlPlane::options().try_start()?);
    let api = plane.client();
    helm(&plane, &["lint", "--strict", "deploy/helm/saihai"])?;
    let monitored = parse_yaml(&helm(
        &plane,
        &["template", "deploy/helm/saihai", "--set", "monitoring.serviceMonitor=true,monitoring.alerts=true"],
    )?);
    ensure!(
        ["ServiceMonitor", "PrometheusRule"].iter().all(|kind| monitored.iter().any(|object| object["kind"] == *kind))
    );
    // Under this label the API server refuses any pod that is not locked down.
    let mut restricted = namespace(NAMESPACE);
    restricted["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    api.create_all([restricted, node("n1").build(), node("n2").build()]);

    install(&plane, "mode=shadow")?;
    let template = &api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/saihai"))["spec"]["template"];
    api.post(
        &format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"),
        &json!({"metadata": {"name": "probe"}, "spec": template["spec"]}),
    );
    let (shadow, _) = start(&plane, &binary, "saihai")?;
    api.create(&pod("watched").cpu("1"));
    let binding = json!({"metadata": {"name": "watched"}, "target": {"name": "n1"}});
    let as_shadow = api.with_token(&plane.service_account_token(NAMESPACE, "saihai"));
    ensure!(
        as_shadow.request("POST", "/api/v1/namespaces/default/pods/watched/binding", Some(&binding)).status == 403,
        "the shadow may bind"
    );
    api.bind("watched", "n1");
    ensure!(shadow.terminate().success() && !shadow.log().contains("forbidden"), "{}", shadow.log());

    install(
        &plane,
        "mode=scheduler,rbac.gpuShare=true,rbac.resourcePolicy=true,gpuHpnPolicy.enabled=true,gpuHpnPolicy.action=Deny",
    )?;
    let (scheduler, port) = start(&plane, &binary, "saihai")?;
    api.create_all([
        pod("packed").cpu("1").scheduler("saihai-bin-packing").build(),
        pod("large").cpu("9").scheduler("saihai").build(),
    ]);
    ensure!(api.wait_bound("packed") == "n1" && api.wait_unschedulable("large").contains("Insufficient cpu"));
    wait_until("the event", || !api.events_of("packed").is_empty());
    ensure!(
        https_get(port, "/metrics", Some(&plane.token(ADMIN)))?.is_success()
            && https_get(port, "/metrics", None)?.status == 403
    );
    ensure!(scheduler.terminate().success() && !scheduler.log().contains("forbidden"), "{}", scheduler.log());
    gpu_hpn_policy(&plane)?;

    helm(&plane, &["uninstall", "saihai"])?;
    ensure!(
        api.find("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/resourcepolicies.saihai.dev").is_some(),
        "uninstalling removed a definition"
    );
    println!("the chart works");
    Ok(())
}

fn gpu_hpn_policy(plane: &ControlPlane) -> anyhow::Result<()> {
    let api = plane.client();
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "user"}]);
    api.create(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "user"}, "roleRef": role, "subjects": subjects}));
    api.apply(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "user", "namespace": "default"}}),
    );
    let user = api.with_token(&plane.service_account_token("default", "user"));
    let is_admitted = |object: &Value| {
        user.request("POST", &format!("{}?dryRun=All", api.collection_of(object)), Some(object)).is_success()
    };
    let (hpn, reserved) = (
        pod("hpn").label("alibabacloud.com/compute-class", "gpu-hpn"),
        node("r").label("alibabacloud.com/node-type", "reserved"),
    );
    let allowed = [
        hpn.clone().build(),
        pod("plain").scheduler("mine").build(),
        reserved.clone().label("custom.k8s.io/a", "b").build(),
        node("plain").label("a", "b").build(),
    ];
    let custom = [
        hpn.scheduler("mine").build(),
        reserved.clone().label("team", "a").build(),
        reserved.taint("team", "a", "NoSchedule").build(),
    ];
    let settle = |are_custom_admitted: bool| {
        wait_for("the policy to take effect", || {
            let wrong = allowed
                .iter()
                .find(|object| !is_admitted(object))
                .or(custom.iter().find(|object| is_admitted(object) != are_custom_admitted));
            wrong.map_or(Ok(()), |object| Err(object.to_string()))
        })
    };
    settle(false);
    install(
        plane,
        "mode=scheduler,gpuHpnPolicy.enabled=true,gpuHpnPolicy.action=Deny,gpuHpnPolicy.enableCustomSchedulers=true",
    )?;
    settle(true);
    Ok(())
}
