//! The release `saihai` on a control plane, and a stand-in for the kubelet that would run it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, anyhow, ensure};
use saihai_testbed::{ControlPlane, Process, free_port, https_get, manual, namespace, node, parse_yaml, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cargo::{self, root};

pub const NAMESPACE: &str = "saihai";
pub const IMAGE: &str = "example.com/saihai";

pub struct Release {
    pub plane: ControlPlane,
    binary: PathBuf,
    audit: TempDir,
}

/// A Deployment's container, running here.
pub struct Container {
    pub process: Process,
    pub port: u16,
}

/// The commands under a heading in `docs`, which must come in `BLOCKS` blocks, so that none goes untested.
pub fn documented<const BLOCKS: usize>(page: &str, heading: &str) -> anyhow::Result<[String; BLOCKS]> {
    let blocks = manual::shell_blocks(&root().join("docs").join(page), heading);
    blocks.try_into().map_err(|_| anyhow!("expected {BLOCKS} blocks of commands under {heading:?} in {page}"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Release {
    /// A cluster of two nodes, with nothing installed yet.
    pub fn prepare() -> anyhow::Result<Self> {
        let binary = cargo::debug_binary()?;
        let audit = TempDir::new()?;
        let rule = json!({"level": "Metadata", "userGroups": [format!("system:serviceaccounts:{NAMESPACE}")]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
        fs::write(audit.path().join("policy.json"), policy.to_string())?;
        let plane = ControlPlane::options()
            .flag("--feature-gates=ImageVolume=true")
            .flag(&format!("--audit-policy-file={}/policy.json", audit.path().display()))
            .flag(&format!("--audit-log-path={}/log", audit.path().display()))
            .try_start()?;
        for folder in ["deploy", "examples"] {
            symlink(root().join(folder), plane.folder().join(folder))?;
        }
        // Under this label the API server refuses any pod that is not locked down.
        let mut restricted = namespace(NAMESPACE);
        restricted["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        plane.client().create_all([restricted, node("n1").build(), node("n2").build()]);
        Ok(Self { plane, binary, audit })
    }

    pub fn run(&self, script: &str) -> anyhow::Result<String> {
        cargo::output(manual::shell(&self.plane, script).env("IMAGE", IMAGE))
    }

    /// `values` is as for `--set`.
    pub fn install(&self, values: &str) -> anyhow::Result<()> {
        self.install_with(&format!("--set {values}"))
    }

    pub fn install_with(&self, flags: &str) -> anyhow::Result<()> {
        self.run(&format!("helm upgrade --install saihai deploy/helm/saihai -n saihai --reset-values {flags}"))
            .map(drop)
    }

    pub fn uninstall(&self) -> anyhow::Result<()> {
        self.run("helm uninstall saihai -n saihai").map(drop)
    }

    /// The objects that the chart makes of these values.
    pub fn render(&self, values: &Value) -> anyhow::Result<Vec<Value>> {
        self.plane.write("values.json", &values.to_string());
        Ok(parse_yaml(&self.run("helm template saihai deploy/helm/saihai -n saihai -f values.json")?))
    }

    pub fn pod_template(&self, deployment: &str) -> Value {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{deployment}");
        self.plane.client().get(&path)["spec"]["template"].take()
    }

    pub fn disruption_budget(&self, deployment: &str) -> Option<Value> {
        self.plane.client().find(&format!("/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/{deployment}"))
    }

    /// Whether a service account of the release may do what a SubjectAccessReview's `resourceAttributes` describe.
    pub fn is_allowed(&self, account: &str, attributes: &Value) -> bool {
        let user = format!("system:serviceaccount:{NAMESPACE}:{account}");
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        let answer = self.plane.client().post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
        answer["status"]["allowed"] == true
    }

    /// The API server's audit events for a service account of the release.
    pub fn requests_of(&self, account: &str) -> anyhow::Result<Vec<Value>> {
        let log = fs::read_to_string(self.audit.path().join("log"))?;
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let user = format!("system:serviceaccount:{NAMESPACE}:{account}");
        Ok(events.filter(|event| event["user"]["username"] == user).collect())
    }

    /// The folder that stands for a volume.
    pub fn volume(&self, name: &str) -> PathBuf {
        self.plane.folder().join("volumes").join(name)
    }

    /// Runs a Deployment's container, if the API server admits its pod, and waits until it is ready.
    pub fn start(&self, deployment: &str) -> anyhow::Result<Container> {
        let api = self.plane.client();
        let spec = self.pod_template(deployment)["spec"].take();
        let pod = json!({"metadata": {"name": "probe"}, "spec": spec});
        api.post(&format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"), &pod);

        let container = &spec["containers"][0];
        let config = api.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{deployment}"));
        fs::create_dir_all(self.volume("config"))?;
        for (name, text) in config["data"].as_object().into_iter().flatten() {
            fs::write(self.volume("config").join(name), self.with_local_paths(text, container))?;
        }
        let account = spec["serviceAccountName"].as_str().context("no service account")?;
        let kubeconfig = self.plane.service_account_kubeconfig(NAMESPACE, account);
        let port = free_port();
        let mut command = Command::new(&self.binary);
        command.args(items(&container["args"]).map(|argument| self.with_local_paths(argument, container)));
        for flag in ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"] {
            command.arg(format!("--{flag}={}", kubeconfig.display()));
        }
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
        // A provider's command acts as the service account too.
        let process = Process::spawn(deployment, command.env("KUBECONFIG", &kubeconfig));
        wait_until("it to be ready", || {
            process.assert_running();
            https_get(port, "/readyz", None).is_ok_and(|response| response.is_success())
        });
        Ok(Container { process, port })
    }

    /// Points the paths below the container's mounts at the folders that stand for their volumes.
    fn with_local_paths(&self, text: &Value, container: &Value) -> String {
        let mut text = text.as_str().unwrap_or_default().to_owned();
        for mount in items(&container["volumeMounts"]) {
            let [name, path] = ["name", "mountPath"].map(|field| mount[field].as_str().unwrap_or_default());
            text = text.replace(&format!("{path}/"), &format!("{}/", self.volume(name).display()));
        }
        text
    }
}

impl Container {
    /// Fails unless it stops cleanly, and was never refused anything.
    pub fn stop(self) -> anyhow::Result<()> {
        let has_stopped_cleanly = self.process.terminate().success();
        let log = self.process.log();
        ensure!(has_stopped_cleanly && !log.contains("forbidden"), "{log}");
        Ok(())
    }
}
