//! Matrix Market files.
//!
//! The readers on crates.io each lack a common form: `sprs` has no arrays, and `nalgebra-sparse` reads
//! no pattern as numbers.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::Result;
use crate::matrix::{Entry, Matrix};

const BANNER: &str = "%%MatrixMarket matrix coordinate real general";

pub fn read(path: &Path) -> Result<Matrix> {
    let read = || {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        // The banner first, so that a huge file of another kind is not read to its end.
        file.by_ref().take(4096).read_to_end(&mut bytes)?;
        Header::parse(&decode(&bytes)?)?;
        file.read_to_end(&mut bytes)?;
        parse(&decode(&bytes)?)
    };
    read().map_err(|why| format!("{}: {why}", path.display()).into())
}

pub fn write_column(path: &Path, column: &[f64]) -> Result<()> {
    let values: String = column.iter().map(|value| format!("{value:e}\n")).collect();
    let text = format!("%%MatrixMarket matrix array real general\n{} 1\n{values}", column.len());
    fs::write(path, text).map_err(|why| format!("cannot write {}: {why}", path.display()).into())
}

/// Only comments hold more than ASCII, so bytes that are not UTF-8 do no harm.
fn decode(bytes: &[u8]) -> Result<String> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] => return Err("it is compressed; unpack it first".into()),
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    // DOS ends a file with Ctrl-Z.
    Ok(text.trim_end_matches('\x1A').replace("\r\n", "\n").replace('\r', "\n"))
}

struct Header {
    array: bool,
    pattern: bool,
    /// If one triangle is stored, the factor that gives the other.
    mirror: Option<f64>,
}

impl Header {
    fn parse(text: &str) -> Result<Self> {
        let banner = text.trim_start().lines().next().ok_or("the file is empty")?.to_lowercase();
        let words: Vec<_> = banner.trim_start_matches('%').split_whitespace().collect();
        let ["matrixmarket", "matrix", format, field, symmetry, ..] = words[..] else {
            return Err(format!("it does not begin with a Matrix Market banner, such as `{BANNER}`").into());
        };
        let array = match format {
            "coordinate" => false,
            "array" => true,
            _ => return Err(format!("the format is `{format}`, not coordinate or array").into()),
        };
        let pattern = match field {
            "real" | "double" | "integer" | "unsigned-integer" => false,
            "pattern" if array => return Err("an array cannot be a pattern".into()),
            "pattern" => true,
            _ => return Err(format!("the values are `{field}`; only real, integer and pattern work").into()),
        };
        let mirror = match symmetry {
            "general" => None,
            "symmetric" | "hermitian" => Some(1.0),
            "skew-symmetric" => Some(-1.0),
            _ => return Err(format!("`{symmetry}` is not general, symmetric or skew-symmetric").into()),
        };
        Ok(Self { array, pattern, mirror })
    }

    /// The rows, the columns and the number of entries that follow.
    fn size(&self, words: &[&str]) -> Result<[usize; 3]> {
        let (rows, columns, count) = match (self.array, words) {
            (true, [rows, columns]) => (whole(rows)?, whole(columns)?, None),
            (false, [rows, columns, count]) => (whole(rows)?, whole(columns)?, Some(whole(count)?)),
            (true, _) => return Err("expected the size, as `ROWS COLUMNS`".into()),
            (false, _) => return Err("expected the size, as `ROWS COLUMNS ENTRIES`".into()),
        };
        if rows == 0 || columns == 0 {
            return Err("the matrix has no rows or no columns".into());
        }
        let count = match self.mirror {
            Some(_) if rows != columns => return Err("a symmetric matrix has to be square".into()),
            Some(1.0) => count.unwrap_or(rows * (rows + 1) / 2),
            Some(_) => count.unwrap_or(rows * (rows - 1) / 2),
            None => count.unwrap_or(rows * columns),
        };
        // The solver's memory grows with the rows, which a file of a few bytes can claim at will.
        if rows.min(columns) > count.saturating_mul(2).max(1 << 20) {
            return Err(format!("{count} entries leave most of {rows} rows empty").into());
        }
        Ok([rows, columns, count])
    }

    /// Where the values of an array go: column by column, through the stored triangle.
    fn places(&self, rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize)> {
        let first = |column| self.mirror.map_or(0, |factor| column + usize::from(factor < 0.0));
        (0..columns).flat_map(move |column| (first(column)..rows).map(move |row| (row, column)))
    }

    fn entry(&self, words: &[&str], rows: usize, columns: usize) -> Result<Entry> {
        let (row, column, value) = match (self.pattern, words) {
            (true, [row, column]) => (row, column, 1.0),
            (false, [row, column, value]) => (row, column, real(value)?),
            (true, _) => return Err("expected `ROW COLUMN`, since this is a pattern".into()),
            (false, _) => return Err("expected `ROW COLUMN VALUE`".into()),
        };
        let (row, column) = (whole(row)?, whole(column)?);
        if !(1..=rows).contains(&row) || !(1..=columns).contains(&column) {
            return Err(format!("({row}, {column}) is outside (1, 1) to ({rows}, {columns})").into());
        }
        if self.mirror == Some(-1.0) && row == column && value != 0.0 {
            return Err("a skew-symmetric matrix has only zeros on its diagonal".into());
        }
        Ok((row - 1, column - 1, value))
    }
}

fn whole(word: &str) -> Result<usize> {
    let number: u32 = word.parse().map_err(|_| format!("`{word:.40}` is not a whole number below 2³²"))?;
    Ok(number as usize)
}

fn real(word: &str) -> Result<f64> {
    // Fortran writes 1.0D+00.
    let number = word.parse::<f64>().or_else(|_| word.replace(['d', 'D'], "e").parse()).ok();
    Ok(number.filter(|x| x.is_finite()).ok_or_else(|| format!("`{word:.40}` is not a finite number"))?)
}

fn parse(text: &str) -> Result<Matrix> {
    let header = Header::parse(text)?;
    let mut lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
        .skip(1)
        .map(|(number, line)| (number, line.split('%').take(1).flat_map(str::split_whitespace).collect()))
        .filter(|(_, words): &(usize, Vec<_>)| !words.is_empty());

    let (number, words) = lines.next().ok_or("the file ends before the matrix's size")?;
    let [rows, columns, count] = header.size(&words).map_err(|why| format!("line {number}: {why}"))?;

    let (mut entries, mut places) = (Vec::new(), header.places(rows, columns));
    for (number, words) in lines {
        let mut add = || -> Result<()> {
            let extra = || format!("there are more entries than the {count} that the size gives");
            if header.array {
                for word in &words {
                    let (row, column) = places.next().ok_or_else(extra)?;
                    entries.push((row, column, real(word)?));
                }
            } else if entries.len() < count {
                entries.push(header.entry(&words, rows, columns)?);
            } else {
                return Err(extra().into());
            }
            Ok(())
        };
        add().map_err(|why| format!("line {number}: {why}"))?;
    }
    if entries.len() < count {
        return Err(format!("the file ends after {} of its {count} entries", entries.len()).into());
    }
    let stored = Matrix::new(rows, columns, entries);
    match header.mirror {
        Some(factor) => mirrored(&stored, factor),
        None => Ok(stored),
    }
}

/// Either triangle may hold an entry. If both do, it is not clear whether they should add up.
fn mirrored(stored: &Matrix, factor: f64) -> Result<Matrix> {
    let mut entries = stored.entries().to_vec();
    for &(row, column, value) in stored.entries().iter().filter(|entry| entry.0 != entry.1) {
        if stored.at(column, row) != 0.0 {
            let (i, j) = (row + 1, column + 1);
            return Err(
                format!("it has both ({i}, {j}) and ({j}, {i}), so its banner should say general").into()
            );
        }
        entries.push((column, row, factor * value));
    }
    Ok(Matrix::new(stored.rows, stored.columns, entries))
}
