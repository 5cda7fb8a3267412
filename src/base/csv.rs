//! Reads rocprofv3's CSV files, also after a spreadsheet has saved them.

use csv::{ReaderBuilder, StringRecord};

use super::error::Error;
use super::text::cut;

/// Leaves room for a title, or for Excel's `sep=;`.
const MAX_ROWS_ABOVE_HEADER: usize = 20;

/// One field of a row. It is empty if the file has no such column.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    column: &'a str,
    pub(crate) text: &'a str,
}

impl Cell<'_> {
    pub(crate) fn number(self) -> Result<u64, Error> {
        whole_number(self.text).ok_or_else(|| {
            Error::invalid(format!(
                "{} is {:?}, not a whole number; save the column as plain digits",
                self.column,
                cut(self.text, 40)
            ))
        })
    }
}

/// Passes each row's cells to `take`, in the order of `columns`. The first `required` of these must
/// be in the header. Their names match whatever their case, spaces and punctuation.
pub(crate) fn read<const N: usize>(
    text: &str,
    columns: [&str; N],
    required: usize,
    mut take: impl FnMut([Cell<'_>; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    let found = [b',', b';', b'\t', b'|'].into_iter().find_map(|delimiter| {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true);
        let mut rows = reader.from_reader(text.as_bytes()).into_records();
        let header =
            rows.by_ref().take(MAX_ROWS_ABOVE_HEADER + 1).flatten().find(|row| {
                columns.iter().take(required).all(|name| position(row, name).is_some())
            })?;
        Some((header, rows))
    });
    let (header, rows) = found.ok_or_else(|| {
        Error::invalid(format!("no header row with {}", columns[..required].join(", ")))
    })?;
    let is_repeated = |name: &&&str| header.iter().filter(|it| is_named(it, name)).count() > 1;
    if let Some(name) = columns.iter().find(is_repeated) {
        return Err(Error::invalid(format!("more than one column is named {name}")));
    }
    let places = columns.map(|name| position(&header, name));
    for row in rows {
        let row = row.map_err(|error| Error::invalid(error.to_string()))?;
        if row.iter().all(|field| field.trim().is_empty()) || row == header {
            continue;
        }
        let cells = std::array::from_fn(|index| Cell {
            column: columns[index],
            text: places[index].and_then(|place| row.get(place)).unwrap_or_default().trim(),
        });
        let taken = if places.iter().take(required).flatten().any(|&place| place >= row.len()) {
            Err(Error::invalid("the row is cut short"))
        } else if row.iter().skip(header.len()).any(|field| !field.trim().is_empty()) {
            Err(Error::invalid("the row has more fields than the header"))
        } else {
            take(cells)
        };
        taken.map_err(|error| error.about(format!("line {}", line_of(&row, text))))?;
    }
    Ok(())
}

/// The row's line number. That of the `csv` crate is wrong after a CRLF or an empty line.
fn line_of(row: &StringRecord, text: &str) -> usize {
    let start = row.position().map_or(0, |position| position.byte() as usize);
    let (before, after) = text.as_bytes().split_at_checked(start).unwrap_or_default();
    let breaks = after.iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
    let line_end = if text.contains('\n') { b'\n' } else { b'\r' };
    before.iter().chain(breaks).filter(|&&byte| byte == line_end).count() + 1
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
    use super::whole_number;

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
