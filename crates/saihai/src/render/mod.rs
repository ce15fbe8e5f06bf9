//! Reports for people. Their wording and layout may change; programs should read the JSON.

pub mod audit;
pub mod capacity;
pub mod check;
pub mod cost;
pub mod drain;
pub mod explain;
mod groups;
pub mod optimize;
pub mod plan;
pub mod resilience;
pub mod rightsize;
pub mod simulate;
pub mod trend;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use saihai_analysis::audit::Severity;
use saihai_analysis::{Preamble, counted};
use saihai_objects::{Text, Time};
use saihai_runtime::wall_time;
use unicode_width::UnicodeWidthStr;

use crate::output::printable;

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default().bold();
pub const PLAIN: Style = Style::new();

/// Lists stop after this many rows, so that an answer fits on a screen.
pub const MAX_ROWS: usize = 20;

/// Writes text that may come from users: only the styles given here reach the terminal.
pub struct Page<'a> {
    out: &'a mut dyn Write,
    /// Whether lists are shown whole.
    pub is_wide: bool,
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, is_wide: false }
    }

    pub fn wide(self, is_wide: bool) -> Self {
        Self { is_wide, ..self }
    }

    /// How many items of a list to show.
    pub fn at_most(&self, usually: usize) -> usize {
        if self.is_wide { usize::MAX } else { usually }
    }

    /// Ends a list of which `count` items are left out.
    pub fn more(&mut self, count: usize) -> io::Result<()> {
        if count == 0 { Ok(()) } else { self.line(FAINT, format!("  and {count} more; --wide shows them all")) }
    }

    pub fn line(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        self.lead(style, text, "")
    }

    /// A line whose start stands out. A line break at either end gives a blank line; any other is spelt out.
    pub fn lead(&mut self, style: Style, start: impl Display, rest: impl Display) -> io::Result<()> {
        let (mut start, mut rest) = (start.to_string(), rest.to_string());
        if start.starts_with('\n') {
            start.remove(0);
            writeln!(self.out)?;
        }
        let end = if rest.is_empty() { &mut start } else { &mut rest };
        let blank_line = if end.ends_with('\n') { end.split_off(end.len() - 1) } else { String::new() };
        writeln!(self.out, "{style}{}{style:#}{}{blank_line}", printable(&start), printable(&rest))
    }

    pub fn heading(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.out)?;
        self.line(STRONG, text)
    }

    /// Aligned columns; those that hold only numbers to the right. An empty `header` is left out.
    pub fn table(
        &mut self,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
        most: usize,
    ) -> io::Result<()> {
        let mut rows = rows.into_iter();
        let clean = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect::<Vec<_>>();
        let shown: Vec<Vec<String>> = rows.by_ref().take(self.at_most(most)).map(clean).collect();
        let header: Vec<String> = header.iter().map(|&title| title.into()).collect();
        let column_count = shown.iter().chain([&header]).map(Vec::len).max().unwrap_or(0);
        let columns: Vec<Column> = (0..column_count).map(|index| Column::fitting(&header, &shown, index)).collect();
        let aligned = |row: &[String]| {
            let cells: Vec<String> = columns.iter().zip(row).map(|(column, cell)| column.pad(cell)).collect();
            format!("  {}", cells.join("  ").trim_end())
        };
        if !header.is_empty() {
            self.line(FAINT, aligned(&header))?;
        }
        for row in &shown {
            self.line(PLAIN, aligned(row))?;
        }
        // Counting would make the cells of every row that is left out.
        let left_out = match rows.size_hint() {
            (least, Some(most)) if least == most => least,
            _ => rows.count(),
        };
        self.more(left_out)
    }
}

struct Column {
    /// In the terminal's cells, of which a letter may take none, one or two.
    width: usize,
    is_numeric: bool,
}

impl Column {
    fn fitting(header: &[String], rows: &[Vec<String>], index: usize) -> Self {
        let cells = || rows.iter().filter_map(|row| row.get(index));
        Self {
            width: cells().chain(header.get(index)).map(|cell| cell.width()).max().unwrap_or(0),
            is_numeric: cells().all(|cell| cell.trim_end_matches('%').parse::<f64>().is_ok()),
        }
    }

    fn pad(&self, cell: &str) -> String {
        let padding = " ".repeat(self.width.saturating_sub(cell.width()));
        if self.is_numeric { format!("{padding}{cell}") } else { format!("{cell}{padding}") }
    }
}

/// A table's row, from things that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

/// The last line of an answer: what it rests on.
pub fn rules(page: &mut Page<'_>, preamble: &Preamble) -> io::Result<()> {
    page.line(FAINT, format!("\n{}", basis(preamble)))
}

fn basis(preamble: &Preamble) -> String {
    let age = |taken: Time| match usize::try_from(wall_time().0.saturating_sub(taken.0) / 60) {
        Ok(minutes) => format!(", from a snapshot taken {} ago, at {taken}", span(minutes)),
        Err(_) => format!(", from a snapshot dated {taken}, which is in the future"),
    };
    let snapshot = preamble.snapshot_taken_at.map(age).unwrap_or_default();
    format!("By the rules of Kubernetes {}{snapshot}.", preamble.emulated_version)
}

fn span(minutes: usize) -> String {
    match minutes {
        0..120 => counted(minutes, "minute"),
        120..2880 => counted(minutes / 60, "hour"),
        _ => counted(minutes / 1440, "day"),
    }
}

/// Each with how often it occurs, as in `a, b ×2`.
pub fn tallied<'a>(names: impl Iterator<Item = &'a Text>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_insert(0) += 1);
    let with_count =
        |(name, count): (&Text, usize)| if count > 1 { format!("{name} ×{count}") } else { name.to_string() };
    counts.into_iter().map(with_count).collect()
}

pub fn style_of(severity: Severity) -> Style {
    match severity {
        Severity::Error => BAD,
        Severity::Warning => NOTABLE,
        Severity::Info => STRONG,
    }
}

/// Ends an answer that looks good, but may not be.
pub fn gaps(page: &mut Page<'_>, gaps: &[saihai_analysis::Warning]) -> io::Result<()> {
    page.line(NOTABLE, "\nThis is no all-clear, since the answer may be wrong for what it leaves out:")?;
    gaps.iter().take(page.at_most(MAX_ROWS)).try_for_each(|gap| page.line(PLAIN, format!("  {gap}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_width_of_their_letters() {
        let mut out = Vec::new();
        Page::new(&mut out).table(&[], [row!["東京", 5], row!["e\u{301}", 10], row!["abc", "7%"]], MAX_ROWS).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "  東京   5\n  e\u{301}     10\n  abc   7%\n");
    }
}
