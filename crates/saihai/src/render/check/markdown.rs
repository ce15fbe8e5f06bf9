//! For a comment on a pull request, or a job's summary.

use std::io::{self, Write};

use super::{Verdict, place, sentence};
use crate::output::printable;
use crate::render::basis;

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_FINDINGS: usize = 40;
const MAX_LETTERS: usize = 500;

/// No markup, link or mention survives.
fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for letter in
        printable(text).replace("www.", "www\u{200b}.").replace("://", ":\u{200b}//").chars().take(MAX_LETTERS)
    {
        match letter {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => escaped.extend(['\\', letter]),
            // Mentions are found after the escapes have been read.
            '@' | '#' => escaped.extend([letter, '\u{200b}']),
            _ => escaped.push(letter),
        }
    }
    escaped
}

pub fn write(out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
    writeln!(out, "### {} {}\n", if verdict.passed { "✅" } else { "❌" }, verdict.headline())?;
    if !verdict.findings.is_empty() {
        writeln!(out, "| | Rule | Where | What |\n|---|---|---|---|")?;
        for finding in verdict.findings.iter().take(MAX_FINDINGS) {
            let fix = finding.fix.as_deref().map(|fix| format!("<br>Fix: {}", plain(fix))).unwrap_or_default();
            let (severity, rule) = (finding.severity.name(), finding.rule);
            writeln!(
                out,
                "| {severity} | `{rule}` | {} | {}{fix} |",
                plain(&place(finding)),
                plain(&sentence(finding))
            )?;
        }
        writeln!(out)?;
    }
    let more = verdict.findings.len().checked_sub(MAX_FINDINGS + 1).map(|more| format!("And {} more.", more + 1));
    more.into_iter().chain(verdict.notes()).try_for_each(|note| writeln!(out, "{}\n", plain(&note)))?;
    writeln!(out, "{}", basis(&verdict.preamble))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text() {
        let escaped = super::plain("a|b\n<i>[x](https://y) @all");
        assert_eq!(escaped, "a\\|b\\\\n\\<i\\>\\[x\\](https:\u{200b}//y) @\u{200b}all");
    }
}
