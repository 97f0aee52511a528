//! Tables of numbers as spreadsheets, scripts and people save them.
//!
//! Comments and empty rows may stand anywhere, and rows without a number (a title, a header) before
//! the data. Anything else that is not a number is an error, as is a number that could be read in two ways.

use std::io::{self, Write};

use csv::{ReaderBuilder, StringRecord};
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::tensor::Tensor;

use super::Wanted;
use super::convert::{checked_int, checked_real, is_real, push, text};
use crate::{Error, Result};

/// What programs write for a missing value. Such a row is data, not a header or a comment.
const MISSING: [&str; 12] =
    ["na", "n/a", "null", "none", "-", "?", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"];

/// The element that `word` spells, with a point as the decimal mark.
pub fn parse_scalar(word: &str, elem: Elem) -> Option<Scalar> {
    if elem == Elem::F32 {
        // Rounding to `f64` first would round twice.
        let value: f32 = word.parse().ok()?;
        return (value.is_finite() || !word.contains(char::is_numeric)).then(|| Scalar::f32(value));
    }
    if is_real(elem) {
        let value =
            word.parse().ok().filter(|value: &f64| value.is_finite() || !word.contains(char::is_numeric));
        return checked_real(elem, value?);
    }
    let exact = |value: &f64| value.fract() == 0.0 && value.abs() < 2f64.powi(53);
    let whole = word.parse().ok().or_else(|| word.parse().ok().filter(exact).map(|value| value as i64));
    match (elem, whole) {
        (Elem::Bool, Some(whole @ (0 | 1))) => Some(Scalar::bool(whole == 1)),
        (Elem::Bool, _) => word.to_ascii_lowercase().parse().ok().map(Scalar::bool),
        _ => checked_int(elem, whole?),
    }
}

/// Whether a cell is meant as a value, even a malformed or missing one.
fn is_value(cell: &str) -> bool {
    let is = |word: &&str| cell.eq_ignore_ascii_case(word);
    cell.parse::<f64>().is_ok()
        || cell.contains(char::is_numeric)
            && !cell.contains(|c: char| c.is_alphabetic() && c != 'e' && c != 'E')
            && !cell.starts_with(['e', 'E'])
        || MISSING.iter().chain(&["true", "false"]).any(is)
}

/// Whether `mark` may be separating thousands, as in `1,234`.
fn may_group(cell: &str, mark: char) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    cell.trim_start_matches(['-', '+']).split_once(mark).is_some_and(|(before, after)| {
        (1..=3).contains(&before.len())
            && !before.starts_with('0')
            && after.len() == 3
            && digits(before)
            && digits(after)
    })
}

struct Row {
    line: usize,
    cells: StringRecord,
}

impl Row {
    fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim())
    }

    fn text(&self) -> String {
        self.cells().collect::<Vec<_>>().join(", ")
    }

    fn error(&self, column: usize, message: impl std::fmt::Display) -> Error {
        Error::data(format!("line {}, column {}: {message}", self.line, column + 1))
    }
}

struct Table {
    /// The file with its comments blanked and one kind of line end.
    text: String,
    delimiter: u8,
}

impl Table {
    fn new(file: &str) -> Table {
        let file = file.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let lines = || file.lines().map(without_comment);
        let is_data = |line: &&str| {
            line.split([',', ';', '\t', ' ', '"']).all(|cell| cell.is_empty() || is_value(cell))
        };
        let used =
            |delimiter: &u8| lines().filter(is_data).any(|line| line.trim().contains(char::from(*delimiter)));
        let declared = file.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
        let delimiter = declared.or_else(|| b";\t, ".iter().copied().find(used)).unwrap_or(b',');
        let mut text = String::with_capacity(file.len());
        for line in lines() {
            match delimiter {
                b' ' => text.push_str(&line.split_whitespace().collect::<Vec<_>>().join(" ")),
                _ => text.push_str(line),
            }
            text.push('\n');
        }
        Table { text, delimiter }
    }

    /// The rows that hold anything.
    fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        let mut builder = ReaderBuilder::new();
        let mut reader = builder
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .from_reader(self.text.as_bytes());
        let rows = std::iter::from_fn(move || {
            let mut cells = StringRecord::new();
            let more = reader.read_record(&mut cells).map_err(Error::data);
            // A record's own position is that of the empty lines before it.
            more.map(|more| more.then(|| Row { line: reader.position().line() as usize - 1, cells }))
                .transpose()
        });
        rows.filter(|row| !row.as_ref().is_ok_and(|row| row.cells().all(str::is_empty)))
    }

    /// Checks that the rows after the first `skip` use one decimal mark, and that it cannot be a
    /// separator of thousands. Semicolons are the convention that goes with decimal commas.
    fn check_decimal_mark(&self, skip: usize) -> Result<()> {
        let (mut mark, mut doubt, mut certain) = (None, None, false);
        for row in self.rows().skip(skip) {
            let row = row?;
            for (column, cell) in row.cells().enumerate().filter(|(_, cell)| is_value(cell)) {
                for found in cell.chars().filter(|&c| c == ',' || c == '.') {
                    if *mark.get_or_insert(found) != found {
                        let message = "the file has both points and commas in its numbers; save it with one \
                                       decimal mark and no separator of thousands";
                        return Err(row.error(column, format!("`{cell}`: {message}")));
                    }
                    if (found == ',') == (self.delimiter == b';') || !may_group(cell, found) {
                        certain = true;
                    } else if doubt.is_none() {
                        let message = "could be a decimal or a number of thousands; save the file with commas \
                                       between cells, decimal points, and no separator of thousands";
                        doubt = Some(row.error(column, format!("`{cell}` {message}")));
                    }
                }
            }
        }
        doubt.filter(|_| !certain).map_or(Ok(()), Err)
    }
}

fn without_comment(line: &str) -> &str {
    let is_missing = |cell: &str| MISSING.iter().any(|word| cell.trim().eq_ignore_ascii_case(word));
    let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| {
        let unquoted = line[..at].matches('"').count().is_multiple_of(2);
        unquoted && !line[at..].split([',', ';', '\t']).next().is_some_and(is_missing)
    });
    &line[..comment.unwrap_or(line.len())]
}

pub fn decode(file: &str, wanted: &Wanted, notes: &mut Vec<String>) -> Result<Tensor> {
    if file.contains('\0') {
        return Err(Error::data("this is not UTF-8 text; save it as \"CSV UTF-8\""));
    }
    let table = Table::new(file);
    let headings: Vec<Row> =
        table.rows().map_while(|row| row.ok().filter(|row| !row.cells().any(is_value))).collect();
    table.check_decimal_mark(headings.len())?;

    let (mut bytes, mut rows, mut columns) = (Vec::new(), 0, 0..0);
    for row in table.rows().skip(headings.len()) {
        let row = row?;
        if rows == 0 {
            columns = used_columns(&row, headings.last())?;
            let skipped = |last: &Row| format!("took line {}, `{:.60}`, as a header", last.line, last.text());
            notes.extend(headings.last().map(skipped));
        }
        read_row(&row, &columns, wanted.elem, &mut bytes)?;
        rows += 1;
    }
    match headings.first() {
        _ if rows > 0 => {}
        Some(row) => {
            return Err(Error::data(format!(
                "no row holds a number; line {} is `{:.60}`",
                row.line,
                row.text()
            )));
        }
        None => notes.push("the file is empty".to_owned()),
    }
    // In a table of one column, this is how a missing value is told from an empty line.
    if let Some(at) = table.text.lines().position(|line| line == "\"\"").filter(|_| columns.len() == 1) {
        return Err(Error::data(format!("line {}: expected {}, found an empty cell", at + 1, wanted.elem)));
    }
    let shape = match (wanted.shape.as_slice(), rows, columns.len()) {
        ([], 1, 1) => vec![],
        ([_], 0 | 1, length) | ([_], length, 1) => vec![length],
        ([_, columns], 0, _) => vec![0, columns.unwrap_or(0)],
        ([_, _], rows, columns) => vec![rows, columns],
        (shape, rows, columns) => {
            let commas = shape.len() < 2 && columns == 2 && table.delimiter == b',';
            let hint =
                if commas { "; if the commas are decimal marks, save the file with points" } else { "" };
            let expected = wanted.type_name();
            return Err(Error::data(format!(
                "expected {expected}, found {rows} rows of {columns} columns{hint}"
            )));
        }
    };
    Ok(Tensor { elem: wanted.elem, shape, bytes })
}

/// The columns of the table, without the empty margins that spreadsheets add.
fn used_columns(first: &Row, header: Option<&Row>) -> Result<std::ops::Range<usize>> {
    let filled = |row: &Row| {
        let columns: Vec<usize> =
            row.cells().enumerate().filter(|(_, cell)| !cell.is_empty()).map(|(at, _)| at).collect();
        columns[0]..columns[columns.len() - 1] + 1
    };
    let data = filled(first);
    let Some(header) = header.filter(|header| header.cells.len() == first.cells.len()) else {
        return Ok(data);
    };
    let named = filled(header);
    if named.start == data.start + 1 && named.end == data.end {
        let message =
            "this column has no name, like an index that pandas adds; save with index=False, or name it";
        return Err(header.error(data.start, message));
    }
    Ok(data.start.min(named.start)..data.end.max(named.end))
}

fn read_row(row: &Row, columns: &std::ops::Range<usize>, elem: Elem, bytes: &mut Vec<u8>) -> Result<()> {
    let ragged =
        |column| row.error(column, format!("expected {} values in this row, as in the first", columns.len()));
    if row.cells.len() < columns.end {
        return Err(ragged(row.cells.len()));
    }
    for (column, cell) in row.cells().enumerate() {
        match (columns.contains(&column), cell.is_empty()) {
            (false, true) => {}
            (false, false) => return Err(ragged(column)),
            (true, true) => return Err(row.error(column, format!("expected {elem}, found an empty cell"))),
            (true, false) => {
                let respelled = || parse_scalar(&cell.replace(',', ".").replace('\u{2212}', "-"), elem);
                let value = parse_scalar(cell, elem).or_else(respelled);
                push(
                    bytes,
                    value.ok_or_else(|| row.error(column, format!("expected {elem}, found `{cell:.60}`")))?,
                );
            }
        }
    }
    Ok(())
}

/// A matrix is written row by row, and a vector as one column.
pub fn encode(tensor: &Tensor, to: &mut dyn Write) -> io::Result<()> {
    let columns = tensor.shape.get(1).copied().unwrap_or(1);
    tensor.iter().enumerate().try_for_each(|(at, value)| {
        // Numeric readers, NumPy's among them, take 0 and 1 but not `true`.
        let cell = if value.elem == Elem::Bool { value.bits.to_string() } else { text(value) };
        write!(to, "{cell}{}", if (at + 1) % columns == 0 { '\n' } else { ',' })
    })
}
