//! Runs every `console` block in the READMEs and the manual, and holds the output to what the block shows.
//!
//! After a change that is meant, `UPDATE_EXAMPLES=1 cargo xtask test examples` rewrites the blocks.

use std::fs;
use std::path::PathBuf;

use crate::support::{repository, saihai};

fn rerun(text: &str) -> String {
    let (mut fresh, mut in_block) = (String::new(), false);
    for line in text.lines() {
        in_block = in_block && line != "```";
        if let Some(command) = line.strip_prefix("$ saihai ").filter(|_| in_block) {
            let output = saihai(&command.split(' ').collect::<Vec<_>>());
            // Only a gate is shown failing.
            let is_failed_gate = command.starts_with("check ") && output.code == Some(1);
            let output = if is_failed_gate { output } else { output.success() };
            fresh += &format!("{line}\n{}{}", output.stderr, output.stdout);
        } else if !in_block {
            fresh += &format!("{line}\n");
            in_block = line == "```console";
        }
    }
    fresh
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(repository().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let manual = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let manual = manual.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    folders.chain([repository()]).map(|folder| folder.join("README.md")).chain(manual)
}

#[test]
fn the_examples_print_what_their_pages_show() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let has_example = text.contains("```console\n$ saihai ");
        assert!(has_example || !page.ends_with("README.md"), "{} has no example", page.display());
        if std::env::var_os("UPDATE_EXAMPLES").is_some() {
            fs::write(&page, rerun(&text)).unwrap();
        } else {
            let fresh = rerun(&text);
            assert!(fresh == text, "{} would now read:\n{fresh}", page.display());
        }
    }
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words.chars().filter(|&own| own.is_alphanumeric() || " -_".contains(own)).collect::<String>().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
