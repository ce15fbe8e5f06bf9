//! Reports for people. Their wording and layout may change; programs should read the JSON.

pub mod audit;
pub mod capacity;
pub mod drain;
pub mod explain;
pub mod simulate;

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::output::printable;

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default().bold();
pub const PLAIN: Style = Style::new();

/// Lists stop after this many rows, so that an answer fits on a screen.
const MAX_ROWS: usize = 20;

/// Writes text that may come from users: only the styles given here reach the terminal.
pub struct Page<'a>(pub &'a mut dyn Write);

impl Page<'_> {
    pub fn line(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        self.lead(style, text, "")
    }

    /// A line whose start stands out.
    pub fn lead(&mut self, style: Style, start: impl Display, rest: impl Display) -> io::Result<()> {
        writeln!(self.0, "{style}{}{style:#}{}", printable(&start.to_string()), printable(&rest.to_string()))
    }

    pub fn heading(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0)?;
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
        let clean = |row: Vec<String>| row.iter().map(|cell| printable(cell).replace('\n', " ")).collect::<Vec<_>>();
        let shown: Vec<Vec<String>> = rows.by_ref().take(most).map(clean).collect();
        let header: Vec<String> = header.iter().map(|&title| title.into()).collect();
        let cells = |column: usize| shown.iter().filter_map(move |row| row.get(column));
        let width =
            |column: usize| cells(column).chain(header.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0);
        let is_numeric = |column: usize| cells(column).all(|cell| cell.trim_end_matches('%').parse::<f64>().is_ok());
        let styled =
            (!header.is_empty()).then_some((FAINT, &header)).into_iter().chain(shown.iter().map(|row| (PLAIN, row)));
        for (style, row) in styled {
            let pad = |(column, cell)| {
                if is_numeric(column) {
                    format!("{cell:>0$}", width(column))
                } else {
                    format!("{cell:<0$}", width(column))
                }
            };
            self.line(
                style,
                format!("  {}", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end()),
            )?;
        }
        match rows.count() {
            0 => Ok(()),
            more => self.line(FAINT, format!("  and {more} more; -o json has them all")),
        }
    }
}

/// A table's row, from things that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;
