//! Tells kernels apart by their machine code.

use rustc_hash::FxHashMap;

const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
const DYNAMIC_SYMBOLS: u64 = 11;
const FUNCTION: u8 = 2;

/// A hash of the name and machine code of each function that an ELF code object exports, by name.
///
/// It is the same in every run and at every load address. A kernel's symbol is that name and `.kd`.
pub(crate) fn code_ids(elf: &[u8]) -> FxHashMap<Box<[u8]>, u64> {
    let functions = functions(elf).into_iter().flatten();
    functions.map(|(name, code)| (name.into(), hash(hash(0, name), code))).collect()
}

/// The name and code of each function. Whatever lies outside the file is left out.
fn functions(elf: &[u8]) -> Option<impl Iterator<Item = (&[u8], &[u8])>> {
    elf.starts_with(b"\x7fELF\x02").then_some(())?;
    let sections = part(elf, number(elf, 40, 8)?, number(elf, 60, 2)? * SECTION_BYTES as u64)?;
    let section = move |index: u64| sections.chunks_exact(SECTION_BYTES).nth(index as usize);
    let contents = move |section| part(elf, number(section, 24, 8)?, number(section, 32, 8)?);
    let is_table = |section: &&[u8]| number(section, 4, 4) == Some(DYNAMIC_SYMBOLS);
    let table = sections.chunks_exact(SECTION_BYTES).find(is_table)?;
    let names = contents(section(number(table, 40, 4)?)?)?;
    let symbols = contents(table)?.chunks_exact(SYMBOL_BYTES);
    Some(symbols.filter(|symbol| symbol[4] & 0xf == FUNCTION).filter_map(move |symbol| {
        let name = names.get(number(symbol, 0, 4)? as usize..)?.split(|&byte| byte == 0).next()?;
        let home = section(number(symbol, 6, 2)?)?;
        let offset = number(symbol, 8, 8)?.checked_sub(number(home, 16, 8)?)?;
        let rest = contents(home)?.get(usize::try_from(offset).ok()?..)?;
        // Assembly kernels often state no size. Their name has to do.
        Some((name, part(rest, 0, number(symbol, 16, 8)?)?))
    }))
}

fn part(bytes: &[u8], start: u64, length: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(length).ok()?)
}

fn number(bytes: &[u8], at: u64, width: u64) -> Option<u64> {
    part(bytes, at, width).map(little_endian)
}

fn little_endian(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

/// Written out because saved reports hold the result, and no hasher at hand promises to stay as it is.
fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let words = bytes.chunks(8).map(little_endian).chain([bytes.len() as u64]);
    words.fold(seed, |hash, word| {
        let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 32
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A code object whose code section is at `address`, with a function `a` and a function `b`.
    fn elf(address: u64, a: &[u8], b: &[u8]) -> Vec<u8> {
        let symbol = |name: u64, start: usize, code: &[u8]| {
            [name | 0x12 << 32 | 2 << 48, address + start as u64, code.len() as u64]
        };
        let section = |kind: u64, address, offset, size: usize, link| {
            [kind << 32, 0, address, offset, size as u64, link, 0, 0]
        };
        let words = [
            &[0x02_46_4c_45_7f, 0, 0, 0, 0, 64, 0, 3 << 32][..],
            &section(DYNAMIC_SYMBOLS, 0, 256, 48, 1),
            &section(3, 0, 304, 4, 0),
            &section(1, address, 308, a.len() + b.len(), 0),
            &symbol(0, 0, a),
            &symbol(2, a.len(), b),
        ];
        let headers: Vec<u8> = words.concat().iter().flat_map(|word| word.to_le_bytes()).collect();
        [&headers[..], b"a\0b\0", a, b].concat()
    }

    #[test]
    fn an_id_follows_the_functions_own_code_and_nothing_else() {
        let ids = |elf: Vec<u8>| [b"a", b"b"].map(|name| code_ids(&elf)[&name[..]]);
        let [a, b] = ids(elf(0x1000, b"same code", b"same code"));
        let [changed_a, moved_b] = ids(elf(0x2000, b"same code\0", b"same code"));
        assert!(a != b && a != changed_a && b == moved_b);
    }

    #[test]
    fn a_damaged_code_object_gives_at_most_its_own_functions() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut elf = elf(0x1000, b"one", b"two");
            let at = random.usize(..elf.len());
            elf[at] = random.u8(..);
            elf.truncate(random.usize(200..500));
            assert!(code_ids(&elf).len() <= elf.len() / SYMBOL_BYTES);
        }
    }
}
