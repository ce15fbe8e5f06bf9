//! What is wrong with the input, and where.

use std::fmt;

/// More problems than this are only counted.
const MAX_SHOWN: usize = 50;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    pub file: String,
    /// From 1; 0 if it has none.
    pub line: usize,
    /// Such as `Pod default/web`.
    pub object: String,
    pub field: String,
    pub message: String,
    /// Whether something is left out or guessed because of it.
    pub is_gap: bool,
}

impl Problem {
    pub fn at(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self { file: file.into(), line, message: message.into(), ..Self::default() }
    }

    /// The file, with the line if it has one.
    pub(crate) fn place(&self) -> String {
        if self.line == 0 { self.file.clone() } else { format!("{}:{}", self.file, self.line) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.place(), &self.object, &self.field].into_iter().filter(|part| !part.is_empty()) {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// Why a text can't be read as YAML or JSON.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    /// From 1. `None` if the stream failed, and not its text.
    pub line: Option<usize>,
    pub message: String,
}

impl ReadError {
    pub(crate) fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }

    pub fn in_file(self, file: &str) -> Problem {
        Problem::at(file, self.line.unwrap_or(0), self.message)
    }
}

impl From<std::io::Error> for ReadError {
    fn from(error: std::io::Error) -> Self {
        Self { line: None, message: format!("cannot read it: {error}") }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The line breaks are ours alone, so that the input can't pose as a further problem.
        let on_one_line = |problem: &Problem| problem.to_string().replace('\n', "\\n");
        if let [only] = &self.0[..] {
            return f.write_str(&on_one_line(only));
        }
        write!(f, "{} problems in the input", self.0.len())?;
        self.0.iter().take(MAX_SHOWN).try_for_each(|problem| write!(f, "\n  {}", on_one_line(problem)))?;
        match self.0.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

impl std::error::Error for Problems {}

/// What is wrong with one object, as pairs of field and message.
#[derive(Default)]
pub(crate) struct Findings {
    pub errors: Vec<(String, String)>,
    pub warnings: Vec<(String, String)>,
    /// Warnings about what is left out or guessed.
    pub gaps: Vec<(String, String)>,
    /// Warnings about fields that are misspelt or misplaced.
    pub ignored: Vec<(String, String)>,
}

impl Findings {
    pub fn error(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.errors.push((field.into(), message.into()));
    }

    pub fn gap(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.gaps.push((field.into(), message.into()));
    }

    pub fn ignore(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.ignored.push((field.into(), message.into()));
    }

    pub fn warn(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.warnings.push((field.into(), message.into()));
    }
}
