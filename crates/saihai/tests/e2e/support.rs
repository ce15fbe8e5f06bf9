//! Ways to run the binary: once and offline, or as the scheduler of a control plane.

use std::io::{Seek, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use saihai_testbed::{ADMIN, ControlPlane, Process, Response, free_port, https_get, wait_for};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_saihai");

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// The binary, run from the repository's root and cut off from the developer's own clusters.
pub fn command() -> Command {
    command_at(Path::new(BINARY))
}

/// [`command`] for a link to the binary.
pub fn command_at(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(repository()).env("HOME", "/nonexistent").env("NO_COLOR", "1");
    for variable in ["KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "HTTPS_PROXY", "https_proxy"] {
        command.env_remove(variable);
    }
    command
}

/// Runs `saihai ARGS…` to its end.
pub fn saihai(args: &[&str]) -> Output {
    Output::of(command().args(args))
}

/// Runs `saihai ARGS…` with `input` on stdin, for `-f -`.
pub fn saihai_with_input(args: &[&str], input: &str) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    file.rewind().unwrap();
    Output::of(command().args(args).stdin(file))
}

/// Runs `saihai ARGS…` with the control plane as the current kubeconfig context.
pub fn saihai_on(plane: &ControlPlane, args: &[&str]) -> Output {
    Output::of(command().args(args).env("KUBECONFIG", plane.kubeconfig(ADMIN)))
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n---- stdout ----\n{}\n---- stderr ----\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.expect_code(0)
    }

    /// Asserts exit status 2, with `text` in the message.
    #[track_caller]
    pub fn refused_with(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self.expect_code(2)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON ({error}):\n{}\n---- stderr ----\n{}", self.stdout, self.stderr),
        }
    }
}

/// A running `saihai run`, with its endpoints on a loopback port. Dereferences to the process.
pub struct Scheduler {
    process: Process,
    pub port: u16,
}

impl Scheduler {
    /// With the default profile, as `system:kube-scheduler`, electing no leader. Returns once it is ready.
    #[track_caller]
    pub fn start(plane: &ControlPlane) -> Self {
        Self::with_config(plane, &Value::Null, &[])
    }

    /// With these fields in its configuration (see [`ControlPlane::scheduler_config`]) and further flags. Returns
    /// once it is ready.
    #[track_caller]
    pub fn with_config(plane: &ControlPlane, fields: &Value, flags: &[&str]) -> Self {
        Self::spawn(command().arg("run").arg("--config").arg(plane.scheduler_config(fields)).args(flags)).ready()
    }

    /// With no configuration file, so leader election is on unless a flag says otherwise. Returns once it is ready.
    #[track_caller]
    pub fn with_kubeconfig(kubeconfig: &Path, flags: &[&str]) -> Self {
        Self::spawn(command().arg("run").arg("--kubeconfig").arg(kubeconfig).args(flags)).ready()
    }

    /// Adds the flags for a loopback port, with `/metrics` open to all unless `command` has its own list of open
    /// paths, and does not wait.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        const OPEN_PATHS: &str = "--authorization-always-allow-paths";
        if !command.get_args().any(|argument| argument.to_string_lossy().starts_with(OPEN_PATHS)) {
            command.arg(format!("{OPEN_PATHS}=/healthz,/livez,/readyz,/metrics"));
        }
        let port = free_port();
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
        Self { process: Process::spawn("saihai", command), port }
    }

    /// Waits for `/readyz`.
    #[track_caller]
    pub fn ready(self) -> Self {
        wait_for("saihai to be ready", || {
            self.assert_running();
            match https_get(self.port, "/readyz", None) {
                Ok(response) if response.is_success() => Ok(()),
                Ok(response) => Err(response.body),
                Err(error) => Err(format!("{error:#}")),
            }
        });
        self
    }

    /// An anonymous request to its endpoints.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        https_get(self.port, path, None).unwrap()
    }

    /// The sum of the matching samples on `/metrics`; zero if there are none yet.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.get("/metrics");
        assert!(page.is_success(), "/metrics: {} {}", page.status, page.body);
        page.metric(name, labels).unwrap_or(0.0)
    }
}

impl Deref for Scheduler {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
