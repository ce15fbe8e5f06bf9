//! Logs, on stderr.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LoggingArgs {
    /// How much to log: from 2 on, a line for each pod; from 4 on, the reasons for each decision
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u32,
    /// Whether to log lines of text or of JSON
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    logging_format: Format,
}

impl LoggingArgs {
    pub fn start(&self) {
        // Libraries stay quiet at any verbosity: their debug lines can hold headers, and so tokens.
        let our_level = match self.verbosity {
            0 | 1 => Level::INFO,
            2 | 3 => Level::DEBUG,
            _ => Level::TRACE,
        };
        let filter = Targets::new().with_default(Level::ERROR).with_target("saihai", our_level);
        let layer =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        let layer =
            if self.logging_format == Format::Json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
        // This fails only if logging has been started already.
        _ = tracing_subscriber::registry().with(layer.with_filter(filter)).try_init();
    }
}
