//! Cutting a table's text into rows of cells.

use std::fmt::Display;
use std::ops::Range;

use csv::{ReaderBuilder, StringRecord};

use super::cell::{is_failure, is_missing, is_number, is_value};
use crate::{Error, Result};

/// Of those that the data hold, the first is taken to separate the cells.
const DELIMITERS: [u8; 5] = *b";|\t, ";

#[derive(Clone, Default)]
pub struct Row {
    pub line: usize,
    cells: StringRecord,
}

impl Row {
    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.cells.iter().map(str::trim)
    }

    /// Whether it has words and no number.
    pub fn is_heading(&self) -> bool {
        !self.cells().any(is_number) && self.cells().any(|cell| !cell.is_empty() && !is_missing(cell))
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Its columns, without the empty margins that spreadsheets add.
    pub fn filled(&self) -> Range<usize> {
        let is_empty = |cell: &&str| cell.is_empty();
        self.cells().take_while(is_empty).count()
            ..self.width() - self.cells().rev().take_while(is_empty).count()
    }

    pub fn error(&self, column: usize, message: impl Display) -> Error {
        Error::data(format!("line {}, column {}: {message}", self.line, column + 1))
    }

    /// Its start, for a message.
    pub fn shown(&self) -> String {
        shown(&self.cells().take(30).collect::<Vec<_>>().join(", "))
    }
}

/// Some text in a message: quoted, short, and with any invisible character spelled out.
pub fn shown(text: &str) -> String {
    let spell = |c: char| if c.is_ascii_graphic() { c.into() } else { c.escape_debug().to_string() };
    format!("`{}`", text.chars().take(60).map(spell).collect::<String>())
}

pub struct Table {
    /// The file with its comments blanked and one kind of line end.
    text: String,
    pub delimiter: u8,
}

impl Table {
    pub fn new(file: &str) -> Table {
        let declared = file.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
        let (declared, file) = match declared.filter(|byte| DELIMITERS.contains(byte)) {
            Some(delimiter) => (Some(delimiter), &file["sep=;".len()..]),
            None => (None, file),
        };
        let lines = || file.lines().flat_map(|line| line.split('\r')).map(without_comment);
        let delimiter =
            declared.or_else(|| lines().filter_map(delimiter_rank).min().map(|at| DELIMITERS[at]));
        let (delimiter, mut text) = (delimiter.unwrap_or(b','), String::with_capacity(file.len() + 1));
        for line in lines() {
            match delimiter {
                b' ' => text.extend(line.split_ascii_whitespace().flat_map(|cell| [cell, " "])),
                _ => text.push_str(line),
            }
            text.push('\n');
        }
        Table { text, delimiter }
    }

    /// Visits the rows that hold anything.
    pub fn rows(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter);
        let (mut reader, mut row) = (builder.from_reader(self.text.as_bytes()), Row::default());
        while reader.read_record(&mut row.cells).map_err(Error::data)? {
            // A record's own position is that of the empty lines before it.
            row.line = reader.position().line() as usize - 1;
            if row.cells().any(|cell| !cell.is_empty()) {
                visit(&row)?;
            }
        }
        Ok(())
    }

    /// The first line after `skipped` that is `""`. In a table of one column, that tells a missing value from an empty line.
    pub fn quoted_nothing(&self, skipped: usize) -> Option<usize> {
        self.text.lines().skip(skipped).position(|line| line == "\"\"").map(|at| skipped + at + 1)
    }
}

/// The place in [`DELIMITERS`] of the first that a line of data holds.
fn delimiter_rank(line: &str) -> Option<usize> {
    let (line, is_break) =
        (line.trim(), |c| c == '"' || u8::try_from(c).is_ok_and(|c| DELIMITERS.contains(&c)));
    // A tab after a comma only lines the columns up.
    let holds = |&byte: &u8| line.as_bytes().contains(&byte) && !(byte == b'\t' && line.contains(",\t"));
    let is_data = || line.split(is_break).all(|cell| cell.trim().is_empty() || is_value(cell.trim()));
    DELIMITERS.iter().position(holds).filter(|_| is_data())
}

fn without_comment(line: &str) -> &str {
    let (mut start, mut is_quoted) = (0, false);
    for cell in line.split([',', ';', '\t', '|', ' ']) {
        for (at, byte) in cell.bytes().enumerate() {
            is_quoted ^= byte == b'"';
            if byte == b'#' && !is_quoted {
                if !is_failure(cell) {
                    return &line[..start + at];
                }
                break;
            }
        }
        start += cell.len() + 1;
    }
    line
}
