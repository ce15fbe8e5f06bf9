//! `saihai config`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use saihai_config::Config;
use saihai_engine::{Point, Profile, join};
use serde_json::{Value, json};

use crate::input::RuleArgs;
use crate::output::{Format, OutputArgs, warn};
use crate::render::{GOOD, Page, row};

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Validate a configuration, and print the plugins and weights in effect
    Check(File),
    /// Print a Policy or Parameters file as a KubeSchedulerConfiguration
    Convert(File),
}

#[derive(clap::Args)]
pub struct File {
    /// A KubeSchedulerConfiguration, Policy or Parameters file
    file: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl ConfigCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (Self::Check(File { file, output, rules }) | Self::Convert(File { file, output, rules })) = &self;
        let mut config = Config::read(file, &saihai_extensions::registry(rules.features()))?;
        config.warnings.extend(rules.warnings());
        config.warnings.iter().for_each(warn);
        if matches!(self, Self::Convert(_)) {
            config
                .without_equivalent
                .iter()
                .for_each(|what| warn(format!("kube-scheduler has no equivalent of {what}")));
            let output = OutputArgs { output: if output.output == Format::Json { Format::Json } else { Format::Yaml } };
            output.print(&config.document, |_| Ok(()))?;
            return Ok(ExitCode::SUCCESS);
        }
        let extenders: Vec<&String> = config.extenders.iter().map(|extender| &extender.url_prefix).collect();
        let profiles: Vec<Value> = config.profiles.iter().map(describe).collect();
        let warnings: Vec<String> = config.warnings.iter().map(ToString::to_string).collect();
        let release = config.registry.features().release;
        output.print(
            &json!({"emulatedVersion": release, "warnings": warnings, "profiles": profiles, "extenders": extenders}),
            |out| {
                let mut page = Page::new(out);
                page.line(
                    GOOD,
                    format!("{} is a valid {:?} file for Kubernetes {release}.", file.display(), config.format),
                )?;
                for profile in config.profiles.iter() {
                    page.heading(format!("Profile {}", profile.name()))?;
                    let names = |point| join(profile.spec.at(point).iter().map(|plugin| plugin.name));
                    let weights = join(
                        profile
                            .spec
                            .at(Point::Score)
                            .iter()
                            .map(|plugin| format!("{} ×{}", plugin.name, plugin.weight)),
                    );
                    let rows = [
                        ("filter", names(Point::Filter)),
                        ("postFilter", names(Point::PostFilter)),
                        ("score", weights),
                    ];
                    page.table(&[], rows.map(|(point, plugins)| row![point, plugins]), usize::MAX)?;
                }
                extenders.iter().try_for_each(|url| page.heading(format!("Extender {url}")))
            },
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(Profile { spec, .. }: &Profile) -> Value {
    let names = |point| spec.at(point).iter().map(|plugin| plugin.name).collect::<Vec<_>>();
    let plugins: BTreeMap<&str, _> = Point::ALL.into_iter().map(|(point, name)| (name, names(point))).collect();
    let weights: BTreeMap<&str, i64> =
        spec.at(Point::Score).iter().map(|plugin| (plugin.name, plugin.weight)).collect();
    json!({"schedulerName": spec.name, "plugins": plugins, "weights": weights})
}
