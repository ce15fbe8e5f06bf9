//! Runs every `console` block in the READMEs and the manual, and holds the output to what the block shows.
//!
//! After a change that is meant, `UPDATE_EXAMPLES=1 cargo xtask test examples` rewrites the blocks.

use std::fs;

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

#[test]
fn the_examples_print_what_their_pages_show() {
    let folders = fs::read_dir(repository().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let manual = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let manual = manual.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    for page in folders.chain([repository()]).map(|folder| folder.join("README.md")).chain(manual) {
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
