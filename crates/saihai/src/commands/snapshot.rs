//! `saihai snapshot`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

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
    /// Write to this file, which is replaced only by a whole snapshot; without -o, a name in .yaml or .yml gets YAML, and one in .gz is compressed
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
        let name = file.as_ref().map(|path| path.to_string_lossy().into_owned()).unwrap_or_default();
        let (plain_name, is_gzipped) = name.strip_suffix(".gz").map_or((&*name, false), |plain| (plain, true));
        if self.output.output == Format::Text {
            self.output.output =
                if plain_name.ends_with(".yaml") || plain_name.ends_with(".yml") { Format::Yaml } else { Format::Json };
        }
        let progress = if file.is_some() { Progress::stepwise() } else { Progress::beside_stdout() };
        progress.count_to(items.len(), "Writing the snapshot");
        let list = saihai_manifests::Snapshot { items: &items, dump: &dump, progress: &progress.counter() };
        let write = |out: &mut dyn Write| self.output.write(out, &list, |_| Ok(()));
        let write_gzipped = |out: &mut dyn Write| {
            let mut encoder = GzEncoder::new(out, Compression::fast());
            write(&mut encoder).and_then(|()| encoder.try_finish())
        };
        match file {
            Some(path) => atomic_file::write(&path, |out| if is_gzipped { write_gzipped(out) } else { write(out) })
                .with_context(|| format!("cannot write {}", path.display()))?,
            None => self.output.print(&list, |_| Ok(()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
