//! `saihai snapshot`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::atomic_file;
use crate::input::SourceArgs;
use crate::output::{Format, OutputArgs, warn};
use crate::progress::Progress;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai snapshot --output-file cluster.json
  saihai snapshot -f support-bundle/ -o yaml > cluster.yaml")]
pub struct Snapshot {
    #[command(flatten)]
    output: OutputArgs,
    /// Write to this file, which is replaced only by a whole snapshot; without -o, a name in .yaml or .yml gets YAML
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
}

impl Snapshot {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        let started = saihai_runtime::wall_time();
        let (mut dump, items) = self.source.dump_and_snapshot()?;
        // Files don't tell when they were read from their cluster, unless they are a snapshot themselves.
        dump.taken_at = dump.taken_at.or(self.source.reads_cluster().then_some(started));
        dump.warnings.iter().for_each(warn);
        ensure!(!items.is_empty(), "the input has no objects that scheduling reads, so there is nothing to save");

        let file = self.output_file.filter(|path| path.as_os_str() != "-");
        let extension = file.as_ref().and_then(|path| path.extension()?.to_str());
        ensure!(
            extension != Some("gz"),
            "a snapshot is not compressed; leave out --output-file and pipe it through gzip"
        );
        if self.output.output == Format::Text {
            self.output.output = if matches!(extension, Some("yaml" | "yml")) { Format::Yaml } else { Format::Json };
        }
        let progress = if file.is_some() { Progress::stepwise() } else { Progress::beside_stdout() };
        progress.count_to(items.len(), "Writing the snapshot");
        let list = saihai_manifests::Snapshot { items: &items, dump: &dump, progress: &progress.counter() };
        match file {
            Some(path) => atomic_file::write(&path, |out| self.output.write(out, &list, |_| Ok(())))
                .with_context(|| format!("cannot write {}", path.display()))?,
            None => self.output.print(&list, |_| Ok(()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
