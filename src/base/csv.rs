//! Reads rocprofv3's CSV files, also after a spreadsheet has saved them.

use std::io::{self, BufReader, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};

use super::error::Error;
use super::text::cut;

/// Leaves room for a title, or for Excel's `sep=;`.
const MAX_ROWS_ABOVE_HEADER: usize = 20;

/// A quote that is never closed would otherwise make one row of the rest of the file.
const MAX_ROW_BYTES: u64 = 4 << 20;

const BUFFER_BYTES: usize = 64 * 1024;

/// One field of a row. It is empty if the file has no such column.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    column: &'a &'a str,
    pub(crate) text: &'a str,
    /// Spreadsheets that write decimal commas separate fields by semicolons.
    has_decimal_comma: bool,
    /// The file ends in this row, with no line break.
    #[cfg_attr(not(feature = "rocprof"), allow(dead_code, reason = "only times show a cut"))]
    pub(crate) may_be_cut: bool,
}

impl Cell<'_> {
    #[inline(always)]
    pub(crate) fn number(self) -> Result<u64, Error> {
        // Nearly every number is plain, and 19 digits cannot overflow.
        let add = |number: u64, byte: u8| {
            byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'))
        };
        let plain = (1..=19).contains(&self.text.len()).then(|| self.text.bytes().try_fold(0, add));
        let number = plain.flatten().or_else(|| whole_number(self.text));
        number.ok_or_else(|| self.is_not("a whole number"))
    }

    #[cfg_attr(not(feature = "rocprof"), allow(dead_code, reason = "only counters have fractions"))]
    pub(crate) fn decimal(self) -> Result<f64, Error> {
        let plain = || {
            let (whole, fraction) = self.text.rsplit_once(['.', ','])?;
            // `1,291` alone may be a thousand and more.
            let is_grouped = whole.contains(|c: char| !c.is_ascii_digit() && c != '-');
            let is_mark = self.has_decimal_comma || (is_grouped && self.text.contains('.'));
            let is_only_mark = !whole.contains(self.text.get(whole.len()..=whole.len())?);
            let whole = whole.replace(['.', ',', ' ', '\u{a0}', '\u{202f}'], "");
            (is_mark && is_only_mark).then(|| format!("{whole}.{fraction}"))
        };
        let number = self.text.parse().ok().or_else(|| plain()?.parse().ok());
        number.ok_or_else(|| self.is_not("a number"))
    }

    #[cold]
    pub(crate) fn is_not(self, expected: &str) -> Error {
        let (column, text) = (self.column, cut(self.text, 40));
        let remedy = match text.contains("E+") || text.contains("e+") {
            true => ". A spreadsheet has rounded it: use the original file, or",
            false => ";",
        };
        Error::invalid(format!(
            "{column} is {text:?}, not {expected}{remedy} save the column as plain digits"
        ))
    }
}

/// The columns to read. Their names match whatever their case, spaces and punctuation.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a, const N: usize> {
    pub(crate) names: [&'a str; N],
    /// This many of the first names must be in the header.
    pub(crate) required: usize,
    /// The first column's quotes may be unescaped, so that a comma after one seems to end the field.
    pub(crate) is_first_unescaped: bool,
}

/// Passes each row's cells to `take`, in the order of `names`, of which the first `required` must be
/// in the header.
#[cfg(feature = "thread-trace")]
pub(crate) fn read<const N: usize>(
    text: &str,
    names: [&str; N],
    required: usize,
    take: impl FnMut([Cell<'_>; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    stream(|| Ok(text.as_bytes()), Columns { names, required, is_first_unescaped: false }, take)
}

/// Passes each row's cells to `take`, holding one row at a time. `open` gives the text from its start.
pub(crate) fn stream<R: Read, const N: usize>(
    open: impl Fn() -> io::Result<R>,
    Columns { names, required, is_first_unescaped }: Columns<'_, N>,
    mut take: impl FnMut([Cell<'_>; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    let Header { titles, delimiter, mut rows } = find_header(&open, &names[..required])?
        .ok_or_else(|| {
            Error::invalid(format!("no header row with {}", names[..required].join(", ")))
        })?;
    let is_repeated = |name: &&&str| titles.iter().filter(|it| is_named(it, name)).count() > 1;
    if let Some(name) = names.iter().find(is_repeated) {
        return Err(Error::invalid(format!("more than one column is named {name}")));
    }
    let places = names.map(|name| position(&titles, name));
    let shortest = places.iter().take(required).flatten().max().map_or(0, |last| last + 1);
    let unescaped = places.first().copied().flatten().filter(|_| is_first_unescaped);
    let present = Vec::from_iter((0..N).filter_map(|index| Some((index, places[index]?))));
    let has_decimal_comma = delimiter == b';';
    let empty_cells = names.each_ref().map(|column| Cell {
        column,
        text: "",
        has_decimal_comma,
        may_be_cut: false,
    });
    let mut take_row = |row: &StringRecord, may_be_cut: bool| {
        let is_header = row.as_slice() == titles.as_slice();
        if is_header || row.iter().all(|field| trimmed(field).is_empty()) {
            return Ok(());
        }
        if row.len() < shortest || (may_be_cut && row.len() < titles.len()) {
            return Err(Error::invalid("the row is cut short"));
        }
        let rejoined;
        let mut row = row;
        if (titles.len()..row.len()).any(|place| !row[place].trim().is_empty()) {
            rejoined = unescaped.and_then(|place| rejoin(row, place, row.len() - titles.len()));
            let too_long = || Error::invalid("the row has more fields than the header");
            row = rejoined.as_ref().ok_or_else(too_long)?;
        }
        let mut cells = empty_cells;
        for &(index, place) in &present {
            cells[index].text = trimmed(row.get(place).unwrap_or_default());
        }
        if may_be_cut {
            cells.iter_mut().for_each(|cell| cell.may_be_cut = true);
        }
        take(cells)
    };
    let mut bytes = ByteRecord::new();
    loop {
        let start = rows.position().byte();
        rows.get_mut().set_limit(MAX_ROW_BYTES + BUFFER_BYTES as u64);
        if !rows.read_byte_record(&mut bytes).map_err(|error| Error::failed(error.to_string()))? {
            return Ok(());
        }
        let row = StringRecord::from_byte_record_lossy(bytes);
        let taken = match rows.position().byte() - start > MAX_ROW_BYTES {
            true => Err(Error::invalid("the row is longer than the limit of 4 MiB")),
            // The end of the file, and not a line break, has ended this row.
            false => take_row(&row, rows.get_ref().get_ref().has_ended),
        };
        taken.map_err(|error| match open().and_then(|text| line_at(text, start)) {
            Ok(line) => error.about(format!("line {line}")),
            Err(_) => error,
        })?;
        bytes = row.into_byte_record();
    }
}

/// `str::trim`, which is slow, for the few fields that may need it.
#[inline(always)]
fn trimmed(field: &str) -> &str {
    match field.as_bytes() {
        [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => field,
        _ => field.trim(),
    }
}

/// Whether the text has a header row with all of `names`.
#[cfg(feature = "rocprof")]
pub(crate) fn has_columns(text: &str, names: &[&str]) -> bool {
    matches!(find_header(|| Ok(text.as_bytes()), names), Ok(Some(_)))
}

struct Header<R> {
    titles: StringRecord,
    delimiter: u8,
    /// Those below it.
    rows: Reader<io::Take<Watched<R>>>,
}

/// Notes when its text has ended.
struct Watched<R> {
    text: R,
    has_ended: bool,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text.read(buffer).inspect(|&count| self.has_ended = count == 0)
    }
}

fn find_header<R: Read>(
    open: impl Fn() -> io::Result<R>,
    names: &[&str],
) -> Result<Option<Header<R>>, Error> {
    for delimiter in [b',', b';', b'\t', b'|'] {
        let text = open().map_err(|error| Error::failed(error.to_string()))?;
        let mut reader = ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(BUFFER_BYTES);
        let mut rows = reader.from_reader(Watched { text, has_ended: false }.take(MAX_ROW_BYTES));
        let titles = (rows.records().take(MAX_ROWS_ABOVE_HEADER + 1).flatten())
            .find(|row| names.iter().all(|name| position(row, name).is_some()));
        if let Some(titles) = titles {
            return Ok(Some(Header { titles, delimiter, rows }));
        }
    }
    Ok(None)
}

/// Makes one field of the one at `place` and the `surplus` after it, if a stray quote has split them.
fn rejoin(row: &StringRecord, place: usize, surplus: usize) -> Option<StringRecord> {
    let text = Vec::from_iter(row.iter().skip(place).take(surplus + 1)).join(",");
    let (before, after) = (row.iter().take(place), row.iter().skip(place + surplus + 1));
    Some(before.chain([text.strip_suffix('"')?]).chain(after).collect())
}

/// The line of the row that follows byte `start`. That of the `csv` crate is wrong after a CRLF or
/// an empty line.
fn line_at(text: impl Read, start: u64) -> io::Result<u64> {
    let (mut feeds, mut returns) = (0, 0);
    for (at, byte) in (0..).zip(BufReader::new(text).bytes()) {
        match byte? {
            b'\n' => feeds += 1,
            b'\r' => returns += 1,
            _ if at >= start => break,
            _ => {}
        }
    }
    Ok(1 + if feeds > 0 { feeds } else { returns })
}

fn position(header: &StringRecord, name: &str) -> Option<usize> {
    header.iter().position(|title| is_named(title, name))
}

fn is_named(title: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
    }
    letters(title).eq(letters(name))
}

/// rocprofv3 writes no fractions in the columns that we read, so `5.888` can only be 5888 with its
/// digits grouped. `5.888E+3` is refused, as that form loses digits.
#[cold]
fn whole_number(text: &str) -> Option<u64> {
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let text = match text.rsplit_once(['.', ',']) {
        Some((whole, "0" | "00")) => whole,
        _ => text,
    };
    let mark = text.chars().find(|c| !c.is_ascii_digit());
    let Some(mark) = mark else { return text.parse().ok() };
    let (first, rest) = text.split_once(mark)?;
    let is_grouped = ",.' \u{a0}\u{202f}\u{2019}".contains(mark)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.split(mark).all(|group| group.len() == 3)
        // `12.000` may as well be 12, shown with three decimals.
        && !(matches!(mark, '.' | ',') && rest == "000");
    text.replace(mark, "").parse().ok().filter(|_| is_grouped)
}

#[cfg(test)]
mod tests {
    use super::{Cell, whole_number};

    #[test]
    fn fractions_are_read_only_where_they_have_one_meaning() {
        let read = |text, has_decimal_comma| {
            Cell { column: &"", text, has_decimal_comma, may_be_cut: false }.decimal().ok()
        };
        for text in ["1291.5", "1.2915e+03", "1,291.5", "1.291,5"] {
            assert_eq!([read(text, false), read(text, true)], [Some(1291.5); 2], "{text}");
        }
        assert_eq!([read("1,291", false), read("1,291", true)], [None, Some(1.291)]);
        assert_eq!([read("1,291,000", true), read("1.291.000", true)], [None; 2]);
    }

    #[test]
    fn numbers_are_read_only_where_they_have_one_meaning() {
        for text in ["5888", "5888.0", "5888,00", "5,888", "5.888", "5\u{a0}888", "5,888.00"] {
            assert_eq!(whole_number(text), Some(5888), "{text}");
        }
        assert_eq!(whole_number("1,000,000"), Some(1_000_000));
        for text in ["", "-1", "5.5", "58,88", "12.000", "0.125", "3.51844E+13", "5x888", "1,+23"] {
            assert_eq!(whole_number(text), None, "{text}");
        }
    }
}
