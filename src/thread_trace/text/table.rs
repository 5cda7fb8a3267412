//! The table of instructions that rocprofv3 writes beside its traces.

use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::lookup::{InstructionText, Line};
use crate::base::text::decode;
use crate::base::{Error, csv};
use crate::thread_trace::file;
use crate::thread_trace::record::Address;

const MIN_INSTRUCTION_BYTES: u32 = 4;
const MAX_INSTRUCTION_BYTES: u32 = 20;

/// The instructions in one of rocprofv3's `stats_*.csv` or `code.json` files. It needs no ROCm.
///
/// ```
/// use tracing_roctx::thread_trace::{Address, CodeTable, InstructionText};
///
/// let table = CodeTable::parse(b"CodeObj,Vaddr,Instruction\n2,5888,s_endpgm\n")?;
/// let line = table.instruction(Address { code_object: 2, address: 5888 });
/// assert_eq!(line.unwrap().text, "s_endpgm");
/// # Ok::<(), tracing_roctx::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeTable {
    lines: FxHashMap<Address, Line<'static>>,
    kernels: FxHashMap<Address, String>,
    /// How many executions rocprofv3 counted.
    pub(crate) hits: u64,
}

impl CodeTable {
    /// Reads either kind of file.
    ///
    /// # Errors
    /// If it cannot be read, or is no such table. The error names the file and the line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let is_json = path.as_ref().extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        file::read(path.as_ref(), |bytes| Self::parse_as(&bytes, is_json))
    }

    /// Takes the content of either kind of file.
    ///
    /// # Errors
    /// If it is no such table.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Self::parse_as(bytes, false)
    }

    /// Unless it `is_json` by its name, the content tells the kind.
    fn parse_as(bytes: &[u8], is_json: bool) -> Result<Self, Error> {
        let mut table = Self { lines: Default::default(), kernels: Default::default(), hits: 0 };
        let text = decode(bytes);
        if is_json || text.trim_start().starts_with('{') {
            table.add_json(&text)?;
        } else {
            table.add_csv(&text)?;
        }
        table.set_sizes();
        Ok(table)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn add_csv(&mut self, text: &str) -> Result<(), Error> {
        let columns = ["CodeObj", "Vaddr", "Instruction", "Source", "Hitcount"];
        csv::read(text, columns, 3, |[id, address, text, source, hits]| {
            let at = Address { code_object: id.number()?, address: address.number()? };
            // A bad count may be taken as 0: the sum only serves as a lower bound for the traces.
            self.add(at, text.text, source.text, hits.number().unwrap_or(0))
        })
    }

    fn add_json(&mut self, text: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Code {
            /// Null if no instruction was traced, but never absent.
            #[serde(deserialize_with = "Option::deserialize")]
            code: Option<Vec<Vec<Value>>>,
        }
        let Code { code } = serde_json::from_str(text)
            .map_err(|error| Error::invalid(format!("not rocprofv3's code.json: {error}")))?;
        for (row, number) in code.iter().flatten().zip(1u64..) {
            let mut add = || {
                let [text, _, _, source, id, address, hits, ..] = &row[..] else { return None };
                let at = Address { code_object: id.as_u64()?, address: address.as_u64()? };
                Some(self.add(at, text.as_str()?.trim(), source.as_str()?, hits.as_u64()?))
            };
            let added = add().unwrap_or_else(|| Err(Error::invalid("not an instruction's row")));
            added.map_err(|error| error.about(format!("row {number}")))?;
        }
        Ok(())
    }

    fn add(&mut self, at: Address, text: &str, source: &str, hits: u64) -> Result<(), Error> {
        // A row such as `; _Z5scalePf` names the kernel that starts at its address.
        if let Some(symbol) = text.strip_prefix(';') {
            self.kernels.insert(at, symbol.trim().to_owned());
            return Ok(());
        }
        // Skipping the row would make the instruction before it seem longer, and shift later ones.
        if text.is_empty() {
            return Err(Error::invalid("the instruction is empty"));
        }
        let line = self.lines.entry(at).or_insert_with(|| {
            self.hits = self.hits.saturating_add(hits);
            let source = (!source.is_empty()).then(|| source.to_owned().into());
            Line { source, ..Line::new(text.to_owned(), MIN_INSTRUCTION_BYTES) }
        });
        if line.text != text {
            return Err(Error::invalid(format!("a second, different instruction at {at}")));
        }
        Ok(())
    }

    /// The table has no sizes: an instruction reaches to the next one.
    fn set_sizes(&mut self) {
        let mut lines: Vec<_> = self.lines.iter_mut().collect();
        lines.sort_unstable_by_key(|(at, _)| **at);
        let mut next: Option<Address> = None;
        for (at, line) in lines.into_iter().rev() {
            if let Some(next) = next.filter(|next| next.code_object == at.code_object)
                && let Ok(size @ ..=MAX_INSTRUCTION_BYTES) = (next.address - at.address).try_into()
            {
                line.size = size;
            }
            next = Some(*at);
        }
    }
}

impl InstructionText for CodeTable {
    fn instruction(&self, at: Address) -> Option<Line<'_>> {
        let Line { text, size, source } = self.lines.get(&at)?;
        Some(Line { source: source.as_deref().map(Into::into), ..Line::new(&**text, *size) })
    }

    fn kernel_symbol(&self, entry: Address) -> Option<String> {
        self.kernels.get(&entry).cloned()
    }
}
