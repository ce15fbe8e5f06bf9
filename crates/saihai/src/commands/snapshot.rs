//! `saihai snapshot`.

use std::process::ExitCode;

use serde_json::json;

use crate::input::SourceArgs;
use crate::output::{Format, OutputArgs, warn};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  saihai snapshot > cluster.json
  saihai snapshot -f support-bundle/ -o yaml > cluster.yaml")]
pub struct Snapshot {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Snapshot {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        let mut loader = self.source.loader(true)?;
        let items = loader.snapshot();
        loader.finish()?.warnings.iter().for_each(warn);
        if self.output.output == Format::Text {
            self.output.output = Format::Json;
        }
        self.output.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), |_| Ok(()))?;
        Ok(ExitCode::SUCCESS)
    }
}
