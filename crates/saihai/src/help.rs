//! The first page of `--help`, with the commands grouped by the reader's job. clap lists them under one heading only.

use std::fmt::Write;

const GROUPS: [(&str, &[&str]); 5] = [
    ("Find out what is wrong", &["explain", "audit", "ui"]),
    ("Ask whether a change is safe", &["simulate", "check", "drain", "resilience", "capacity"]),
    ("Spend less", &["cost", "rightsize", "optimize"]),
    ("Run in a cluster", &["run", "advisor", "fleet"]),
    ("Set up", &["snapshot", "config", "crds", "completions"]),
];

const FIRST_STEPS: &str = "A question reads your current kube context, or the files given with -f, and changes nothing.
Start with `saihai explain` or `saihai ui`. `saihai help COMMAND` has a command's flags and examples.";

pub fn grouped(definition: clap::Command) -> clap::Command {
    let styles = definition.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut page = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        _ = writeln!(page, "\n{heading}{title}:{heading:#}");
        for command in names.iter().filter_map(|name| definition.find_subcommand(name)) {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            _ = writeln!(page, "  {literal}{:<13}{literal:#}{about}", command.get_name());
        }
    }
    _ = writeln!(page, "\n{heading}Options:{heading:#}\n{{options}}\n\n{FIRST_STEPS}");
    definition.help_template(page)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use crate::Cli;

    #[test]
    fn each_command_is_in_one_group() {
        let page = super::grouped(Cli::command()).render_help().to_string();
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            assert_eq!(page.matches(&format!("\n  {} ", command.get_name())).count(), 1, "{}", command.get_name());
        }
    }

    #[test]
    fn every_command_and_flag_has_a_text() {
        fn without_text(command: &clap::Command) -> Vec<String> {
            let flags = command.get_arguments().filter(|flag| flag.get_help().is_none() && !flag.is_hide_set());
            let own = flags.map(|flag| format!("{command} {}", flag.get_id()));
            let itself = command.get_about().is_none().then(|| command.to_string());
            own.chain(itself).chain(command.get_subcommands().flat_map(without_text)).collect()
        }
        assert_eq!(without_text(&Cli::command()), [] as [String; 0]);
    }
}
