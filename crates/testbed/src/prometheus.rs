//! A real Prometheus on loopback, filled with a history.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::binaries::{on_path, run};
use crate::{Process, debian, free_port, wait_until, webhook};

/// The folder with `prometheus` and `promtool`: one on `PATH`, or else Debian's package, unpacked into `~/.cache`.
/// conda-forge's build has no promtool.
pub fn programs() -> Result<PathBuf> {
    if let Some(folder) = on_path("promtool").and_then(|path| Some(path.parent()?.to_owned()))
        && folder.join("prometheus").is_file()
    {
        return Ok(folder);
    }
    Ok(debian::unpacked("prometheus")
        .context("can't get Prometheus; put prometheus and promtool on PATH")?
        .join("usr/bin"))
}

/// Series in the OpenMetrics format, for promtool to turn into blocks.
pub struct Backfill {
    folder: TempDir,
    text: BufWriter<File>,
    /// A loopback port whose `/metrics` is scraped every second.
    pub scraped_port: Option<u16>,
}

impl Backfill {
    pub fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        Ok(Self { text: BufWriter::new(File::create(folder.path().join("series"))?), folder, scraped_port: None })
    }

    /// `series` is a name with its labels. The samples are Unix seconds and values, in order.
    pub fn add(&mut self, series: &str, samples: impl IntoIterator<Item = (i64, f64)>) -> Result<()> {
        Ok(samples.into_iter().try_for_each(|(time, value)| writeln!(self.text, "{series} {value} {time}"))?)
    }

    /// Turns what has been added into blocks. A large history takes less memory if that is done now and then.
    pub fn flush(&mut self) -> Result<()> {
        writeln!(self.text, "# EOF")?;
        self.text.flush()?;
        let mut promtool = Command::new(programs()?.join("promtool"));
        let arguments = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h", "series", "data"];
        run(promtool.current_dir(&self.folder).args(arguments))?;
        self.text = BufWriter::new(File::create(self.folder.path().join("series"))?);
        Ok(())
    }

    pub fn serve(mut self, flags: &[&str]) -> Result<Prometheus> {
        self.flush()?;
        let job = |port| json!({"job_name": "live", "static_configs": [{"targets": [format!("127.0.0.1:{port}")]}]});
        let config =
            json!({"global": {"scrape_interval": "1s"}, "scrape_configs": Vec::from_iter(self.scraped_port.map(job))});
        fs::write(self.folder.path().join("prometheus.yml"), config.to_string())?;
        let port = free_port();
        let mut command = Command::new(programs()?.join("prometheus"));
        command.current_dir(&self.folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command
            .args(["--storage.tsdb.retention.time=50y", &format!("--web.listen-address=127.0.0.1:{port}")])
            .args(flags);
        let process = Process::try_spawn("prometheus", &mut command)?;
        wait_until("Prometheus is ready", || {
            process.assert_running();
            process.log().contains("Server is ready to receive web requests")
        });
        Ok(Prometheus { process, port, _folder: self.folder })
    }
}

pub struct Prometheus {
    pub process: Process,
    pub port: u16,
    _folder: TempDir,
}

impl Prometheus {
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// How many range queries it has answered with this status.
    pub fn queries_answered(&self, status: u16) -> Result<u64> {
        let page = webhook::get(self.port, "/metrics")?;
        let series = format!(r#"prometheus_http_requests_total{{code="{status}",handler="/api/v1/query_range"}} "#);
        Ok(page.lines().find_map(|line| line.strip_prefix(&series)).map_or(Ok(0), str::parse)?)
    }
}
