//! Tables of numbers as spreadsheets, scripts and people save them.
//!
//! Comments and empty rows may stand anywhere, and rows without a number (a title, a header) before
//! the data. Anything else that is not a number is an error, as is a number that could be read in two ways.

mod cell;
mod rows;

use std::io::{self, Write};
use std::ops::Range;

use tegula_ir::scalar::Elem;
use tegula_ir::tensor::Tensor;

pub use self::cell::parse_scalar;
use self::rows::{Row, Table, shown};
use crate::convert::{push, text};
use crate::{Error, Result, Wanted};

const IF_DECIMAL_COMMAS: &str = "; if the commas are decimal marks, save the file with points";

pub fn decode(file: &str, wanted: &Wanted, notes: &mut Vec<String>) -> Result<Tensor> {
    let table = Table::new(file);
    let mut marks = Marks { is_comma_usual: table.delimiter == b';', ..Marks::default() };
    let (mut heading, mut first, mut columns) = (None::<Row>, None::<Row>, 0..0);
    let (mut bytes, mut rows) = (Vec::new(), 0);
    table.rows(|row| {
        if first.is_none() {
            // Right under a header, such a row is more likely the first of the data than a second heading.
            let follows = |above: &Row| above.line + 1 == row.line && above.filled() == row.filled();
            let is_annotated = heading.as_ref().is_some_and(follows) && row.cells().all(cell::is_annotated);
            if row.is_heading() && !is_annotated {
                heading = Some(row.clone());
                return Ok(());
            }
            columns = used_columns(first.insert(row.clone()), heading.as_ref())?;
        }
        rows += 1;
        marks.see(row).and_then(|()| read_row(row, &columns, wanted, &mut bytes))
    })?;
    let skipped = heading.as_ref().map_or(0, |last| last.line);
    match (heading, first) {
        (None, None) => notes.push("the file is empty".to_owned()),
        (Some(last), None) => {
            return Err(Error::data(format!(
                "no row holds a number; line {} is {}",
                last.line,
                last.shown()
            )));
        }
        (Some(last), Some(_)) => {
            let role = if last.filled().len() == columns.len() { "header" } else { "title" };
            notes.push(format!("took line {}, {}, as a {role}", last.line, last.shown()));
        }
        (None, Some(first)) => {
            let counts = first.cells().zip(0..).all(|(cell, at): (_, u32)| cell == at.to_string());
            notes.extend((counts && marks.used.is_some()).then(|| {
                let remedy = "if it is the header that pandas adds, save with header=False";
                format!("took line {}, {}, as data; {remedy}", first.line, first.shown())
            }));
        }
    }
    marks.doubt.filter(|_| !marks.is_settled).map_or(Ok(()), Err)?;
    if let Some(line) = (columns.len() == 1).then(|| table.quoted_nothing(skipped)).flatten() {
        return Err(Error::data(format!("line {line}: expected {}, found an empty cell", wanted.elem)));
    }
    let shape = match (wanted.shape.as_slice(), rows, columns.len()) {
        ([], 1, 1) => vec![],
        ([_], 0 | 1, length) | ([_], length, 1) => vec![length],
        ([_, columns], 0, _) => vec![0, columns.unwrap_or(0)],
        ([_, _], rows, columns) => vec![rows, columns],
        (shape, rows, columns) => {
            let commas = shape.len() < 2 && columns == 2 && table.delimiter == b',';
            let (expected, hint) = (wanted.type_name(), if commas { IF_DECIMAL_COMMAS } else { "" });
            return Err(Error::data(format!(
                "expected {expected}, found {rows} rows of {columns} columns{hint}"
            )));
        }
    };
    Ok(Tensor { elem: wanted.elem, shape, bytes })
}

/// Checks that the numbers have one decimal mark, and that it cannot be a separator of thousands.
#[derive(Default)]
struct Marks {
    /// Decimal commas go with semicolons, and points with every other delimiter.
    is_comma_usual: bool,
    used: Option<char>,
    /// Whether some number's mark could only be a decimal one.
    is_settled: bool,
    /// The error about the first number that could be read in two ways.
    doubt: Option<Error>,
}

impl Marks {
    fn see(&mut self, row: &Row) -> Result<()> {
        for (column, cell) in row.cells().enumerate() {
            for mark in cell.chars().filter(|&c| c == ',' || c == '.') {
                let error = |message: &str| row.error(column, format!("{} {message}", shown(cell)));
                if *self.used.get_or_insert(mark) != mark && cell::is_value(cell) {
                    return Err(error(
                        "shows that the file has both points and commas in its numbers; save it with one \
                         decimal mark and no separator of thousands",
                    ));
                }
                self.is_settled |= (mark == ',') == self.is_comma_usual || !cell::may_group(cell, mark);
                if !self.is_settled && self.doubt.is_none() {
                    self.doubt = Some(error(
                        "could be a decimal or a number of thousands; save the file with commas between \
                         cells, decimal points, and no separator of thousands",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// The columns of the table. `heading` is the last row before the data.
fn used_columns(first: &Row, heading: Option<&Row>) -> Result<Range<usize>> {
    let data = first.filled();
    let Some(header) = heading.filter(|heading| heading.width() == first.width()) else { return Ok(data) };
    let named = header.filled();
    if named.start == data.start + 1 && named.end == data.end {
        let message =
            "this column has no name, like an index that pandas adds; save with index=False, or name it";
        return Err(header.error(data.start, message));
    }
    Ok(data.start.min(named.start)..data.end.max(named.end))
}

fn read_row(row: &Row, columns: &Range<usize>, wanted: &Wanted, bytes: &mut Vec<u8>) -> Result<()> {
    let elem = wanted.elem;
    let ragged = |column| {
        let commas = wanted.shape.len() < 2 && row.width() + columns.len() == 3;
        let hint = if commas { IF_DECIMAL_COMMAS } else { "" };
        row.error(column, format!("expected {} values in this row, as in the first{hint}", columns.len()))
    };
    if row.width() < columns.end {
        return Err(ragged(row.width()));
    }
    for (column, cell) in row.cells().enumerate() {
        match (columns.contains(&column), cell.is_empty()) {
            (false, true) => {}
            (false, false) => return Err(ragged(column)),
            (true, true) => return Err(row.error(column, format!("expected {elem}, found an empty cell"))),
            (true, false) => {
                let unfit = || row.error(column, format!("expected {elem}, found {}", shown(cell)));
                push(bytes, cell::parse(cell, elem).ok_or_else(unfit)?);
            }
        }
    }
    Ok(())
}

/// A matrix is written row by row, and a vector as one column.
pub fn encode(tensor: &Tensor, delimiter: char, to: &mut dyn Write) -> io::Result<()> {
    let columns = tensor.shape.get(1).copied().unwrap_or(1);
    tensor.iter().enumerate().try_for_each(|(at, value)| {
        // Numeric readers, NumPy's among them, take 0 and 1 but not `true`.
        let cell = if value.elem == Elem::Bool { value.bits.to_string() } else { text(value) };
        write!(to, "{cell}{}", if (at + 1) % columns == 0 { '\n' } else { delimiter })
    })
}
