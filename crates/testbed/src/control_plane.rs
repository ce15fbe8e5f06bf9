//! A real etcd and kube-apiserver on loopback, with RBAC on and no kubelets.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::rand::SystemRandom;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binaries::{self, Binaries};
use crate::client::Client;
use crate::https::{Endpoint, lock};
use crate::pki::{Authority, new_key};
use crate::ports::free_port;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::slots::Slot;
use crate::wait::{PATIENCE, poll};

/// The users that have a token. The last two have only the roles that Kubernetes gives them.
pub const ADMIN: &str = "admin";
pub const SCHEDULER: &str = "system:kube-scheduler";
pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";

/// Another process may take a port between our choosing and our binding it.
const START_ATTEMPTS: usize = 4;

/// Each of these leaves objects unusable or undeletable until a controller or a kubelet acts.
const ADMISSION_THAT_NEEDS_CONTROLLERS: [&str; 3] =
    ["ServiceAccount", "TaintNodesByCondition", "StorageObjectInUseProtection"];

/// What the API server creates just after it starts, and tests take for granted.
const BOOTSTRAP_PATHS: [&str; 4] = [
    "/readyz",
    "/api/v1/namespaces/default",
    "/api/v1/namespaces/kube-system",
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
];

#[derive(Clone, Default)]
pub struct Options {
    version: Option<String>,
    flags: Vec<String>,
    admission_plugins: Vec<String>,
}

impl Options {
    /// A full version, such as [`binaries::OLDER`].
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.to_owned());
        self
    }

    /// A further flag for kube-apiserver.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    /// Turns on an admission plugin, also one that the testbed turns off by default.
    pub fn admission_plugin(mut self, name: &str) -> Self {
        self.admission_plugins.push(name.to_owned());
        self
    }

    #[track_caller]
    pub fn start(self) -> ControlPlane {
        self.try_start().unwrap_or_else(|error| panic!("can't start a control plane: {error:#}"))
    }

    pub fn try_start(self) -> Result<ControlPlane> {
        let binaries = binaries::get(self.version.as_deref().unwrap_or(binaries::CURRENT))?;
        let mut attempt = 1;
        loop {
            match ControlPlane::launch(self.clone(), binaries.clone()) {
                Err(error) if attempt < START_ATTEMPTS && error.to_string().contains("address already in use") => {
                    attempt += 1;
                }
                outcome => return outcome,
            }
        }
    }
}

pub struct ControlPlane {
    options: Options,
    binaries: Binaries,
    port: u16,
    etcd_url: String,
    authority: Authority,
    secret: String,
    client: Client,
    files_written: AtomicUsize,
    // Fields drop in order: the processes end before their folder goes, and the slot is freed last.
    api_server: Mutex<Option<Process>>,
    etcd: Process,
    folder: TempDir,
    _slot: Slot,
}

impl ControlPlane {
    #[track_caller]
    pub fn start() -> Self {
        Self::options().start()
    }

    pub fn options() -> Options {
        Options::default()
    }

    fn launch(options: Options, binaries: Binaries) -> Result<Self> {
        let slot = Slot::acquire();
        let folder = TempDir::with_prefix("saihai-testbed-")?;
        let [etcd_url, peer_url] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new(binaries.path("etcd"));
        etcd.current_dir(&folder).args(["--data-dir=etcd", "--unsafe-no-fsync"]).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        let etcd = Process::try_spawn("etcd", &mut etcd)?.quiet();

        let port = free_port();
        let authority = Authority::new("testbed");
        let random = ring::rand::generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| anyhow!("no random source"))?;
        let secret = format!("{:032x}", u128::from_le_bytes(random.expose()));
        let client = Client::new(Endpoint::trusting(port, authority.certificate())?, &token(&secret, ADMIN));
        let plane = Self {
            options,
            binaries,
            port,
            etcd_url,
            authority,
            secret,
            client,
            files_written: AtomicUsize::new(0),
            api_server: Mutex::new(None),
            etcd,
            folder,
            _slot: slot,
        };
        plane.write_credentials();
        plane.try_start_api_server()?;
        Ok(plane)
    }

    fn write_credentials(&self) {
        let serving = self.authority.server();
        let signing = new_key();
        let tokens = [(ADMIN, ",system:masters"), (SCHEDULER, ""), (CONTROLLER_MANAGER, "")]
            .map(|(user, groups)| format!("{},{user},{user}{groups}\n", self.token(user)));
        self.write("ca.crt", self.authority.certificate());
        self.write("front-proxy-ca.crt", Authority::new("front-proxy").certificate());
        self.write("apiserver.crt", &serving.certificate);
        self.write("apiserver.key", &serving.key);
        self.write("sa.key", &signing.serialize_pem());
        self.write("sa.pub", &signing.public_key_pem());
        self.write("tokens.csv", &tokens.concat());
    }

    fn api_server_command(&self) -> Command {
        let enabled = &self.options.admission_plugins;
        let mut disabled = ADMISSION_THAT_NEEDS_CONTROLLERS.to_vec();
        disabled.retain(|plugin| !enabled.iter().any(|name| name == plugin));
        let mut command = Command::new(self.binary("kube-apiserver"));
        command.current_dir(&self.folder).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            &format!("--enable-admission-plugins={}", enabled.join(",")),
            &format!("--disable-admission-plugins={}", disabled.join(",")),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--requestheader-client-ca-file=front-proxy-ca.crt",
            "--requestheader-username-headers=X-Remote-User",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
        ]);
        command.args(&self.options.flags);
        command
    }

    fn try_start_api_server(&self) -> Result<()> {
        let server = Process::try_spawn("kube-apiserver", &mut self.api_server_command())?.quiet();
        let ended = || [("etcd", &self.etcd), ("kube-apiserver", &server)].into_iter().find(|(_, p)| !p.is_running());
        let outcome = poll(PATIENCE, || if ended().is_some() { Ok(()) } else { self.check_ready() });
        if let Some((name, process)) = ended() {
            bail!("{name} ended:\n{}", process.log_tail());
        }
        outcome.map_err(|seen| anyhow!("kube-apiserver did not get ready: {seen}\n{}", server.log_tail()))?;
        *lock(&self.api_server) = Some(server);
        Ok(())
    }

    fn check_ready(&self) -> Result<(), String> {
        BOOTSTRAP_PATHS.iter().try_for_each(|path| match self.client.try_request("GET", path, None) {
            Ok(response) if response.is_success() => Ok(()),
            Ok(response) => Err(response.body),
            Err(error) => Err(format!("{error:#}")),
        })
    }

    /// Kills the API server. Its data stays in etcd.
    pub fn stop_api_server(&self) {
        lock(&self.api_server).take();
    }

    /// Kills the API server if it runs, starts it on the same port, and waits until it is ready.
    #[track_caller]
    pub fn restart_api_server(&self) {
        self.stop_api_server();
        if let Err(error) = self.try_start_api_server() {
            panic!("can't restart the API server: {error:#}");
        }
    }

    /// [`Self::restart_api_server`] with other flags in place of those of [`Options::flag`], as in an upgrade.
    #[track_caller]
    pub fn restart_api_server_with(&mut self, flags: &[&str]) {
        self.options.flags = flags.iter().map(|flag| flag.to_string()).collect();
        self.restart_api_server();
    }

    /// A client that may do anything.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Signed the API server's certificate, and is trusted by it for client certificates. Also in `ca.crt`.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// A folder that goes with the control plane.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file in [`Self::folder`].
    #[track_caller]
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder().join(name);
        fs::write(&path, content).expect("the temporary folder is writable");
        path
    }

    /// Never the same name twice, so that no file changes under a process that is reading it.
    fn write_new(&self, name: &str, content: &Value) -> PathBuf {
        self.write(&format!("{}-{name}", self.files_written.fetch_add(1, Ordering::Relaxed)), &content.to_string())
    }

    /// One of [`binaries::PROGRAMS`], in the control plane's version.
    pub fn binary(&self, name: &str) -> PathBuf {
        self.binaries.path(name)
    }

    /// The bearer token of [`ADMIN`], [`SCHEDULER`] or [`CONTROLLER_MANAGER`].
    #[track_caller]
    pub fn token(&self, user: &str) -> String {
        assert!([ADMIN, SCHEDULER, CONTROLLER_MANAGER].contains(&user), "{user} has no token: use a service account");
        token(&self.secret, user)
    }

    /// A new token of the service account, which is created if need be.
    #[track_caller]
    pub fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        if self.client.find(&format!("{accounts}/{name}")).is_none() {
            self.client.post(&accounts, &json!({ "metadata": { "name": name } }));
        }
        let issued = self.client.post(&format!("{accounts}/{name}/token"), &json!({ "spec": {} }));
        issued["status"]["token"].as_str().expect("a TokenRequest is answered with a token").to_owned()
    }

    /// For [`ADMIN`], [`SCHEDULER`] or [`CONTROLLER_MANAGER`].
    #[track_caller]
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.kubeconfig_with(&self.url(), &json!({ "token": self.token(user) }))
    }

    #[track_caller]
    pub fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        self.kubeconfig_with(&self.url(), &json!({ "token": self.service_account_token(namespace, name) }))
    }

    /// Starts a proxy in front of the API server, with no rules yet.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.port, &self.authority).expect("a proxy can listen on loopback")
    }

    /// [`Self::kubeconfig`], but through the proxy.
    #[track_caller]
    pub fn kubeconfig_via(&self, proxy: &Proxy, user: &str) -> PathBuf {
        self.kubeconfig_with(&proxy.url(), &json!({ "token": self.token(user) }))
    }

    /// A kubeconfig for `server` whose `user` entry is `credentials`.
    pub fn kubeconfig_with(&self, server: &str, credentials: &Value) -> PathBuf {
        let authority = BASE64_STANDARD.encode(self.authority.certificate());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "clusters": [{ "name": "testbed", "cluster": { "server": server, "certificate-authority-data": authority } }],
            "users": [{ "name": "testbed", "user": credentials }],
            "contexts": [{ "name": "testbed", "context": { "cluster": "testbed", "user": "testbed" } }],
        });
        self.write_new("kubeconfig", &kubeconfig)
    }

    /// Writes a KubeSchedulerConfiguration with the given fields. Unless they say otherwise, it connects as
    /// [`SCHEDULER`] and elects no leader.
    pub fn scheduler_config(&self, fields: &Value) -> PathBuf {
        let mut config = fields.clone();
        config["apiVersion"] = "kubescheduler.config.k8s.io/v1".into();
        config["kind"] = "KubeSchedulerConfiguration".into();
        if config["leaderElection"].is_null() {
            config["leaderElection"] = json!({ "leaderElect": false });
        }
        if config["clientConnection"]["kubeconfig"].is_null() {
            config["clientConnection"]["kubeconfig"] = json!(self.kubeconfig(SCHEDULER));
        }
        self.write_new("scheduler.json", &config)
    }

    /// Starts the real kube-scheduler on [`Self::scheduler_config`], serving no port.
    #[track_caller]
    pub fn kube_scheduler(&self, fields: &Value) -> Process {
        let mut command = Command::new(self.binary("kube-scheduler"));
        command.arg("--config").arg(self.scheduler_config(fields)).args(["--secure-port=0", "--v=2"]);
        Process::spawn("kube-scheduler", &mut command)
    }

    /// Starts the real kube-controller-manager with only these controllers, such as `deployment` and `replicaset`.
    #[track_caller]
    pub fn controller_manager(&self, controllers: &[&str]) -> Process {
        Process::spawn("kube-controller-manager", self.controller_manager_command(controllers).arg("--secure-port=0"))
    }

    /// The command of [`Self::controller_manager`], to which the caller must add where it serves.
    pub fn controller_manager_command(&self, controllers: &[&str]) -> Command {
        let mut command = Command::new(self.binary("kube-controller-manager"));
        command.current_dir(&self.folder).arg("--kubeconfig").arg(self.kubeconfig(ADMIN)).args([
            &format!("--controllers={}", controllers.join(",")),
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=200",
            "--flex-volume-plugin-dir=flex",
        ]);
        command
    }
}

fn token(secret: &str, user: &str) -> String {
    format!("{}-{secret}", user.replace(':', "-"))
}
