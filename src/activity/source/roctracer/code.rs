//! Tells apart kernels that share a symbol. A record has only the symbol, but its launch named a
//! function, and a function comes from a module whose machine code HIP was given.

use rustc_hash::FxHashMap;

use crate::record::Name;

/// Past this many functions or modules, those known so far are forgotten.
const MAX: usize = 64 * 1024;

/// The code id of each kernel in a module, by symbol.
pub(super) type ModuleIds = FxHashMap<Box<[u8]>, u64>;

#[derive(Default)]
pub(super) struct KernelNames {
    modules: FxHashMap<usize, ModuleIds>,
    symbols: FxHashMap<Box<[u8]>, Symbol>,
    count: usize,
}

struct Symbol {
    /// Without a code id.
    name: Name,
    /// For the first function on each device whose code was not seen.
    first_unseen: Name,
    functions: FxHashMap<usize, Function>,
}

struct Function {
    name: Name,
    /// The device that it first ran on, if its code was not seen: it is built into the program, or
    /// was loaded while tracing was off. Such functions are numbered in the order of their use.
    unseen_on: Option<u32>,
}

impl KernelNames {
    pub(super) fn set_module(&mut self, module: usize, ids: ModuleIds) {
        if self.modules.len() == MAX {
            self.modules.clear();
        }
        self.modules.remove(&module);
        if !ids.is_empty() {
            self.modules.insert(module, ids);
        }
    }

    pub(super) fn set_function(&mut self, function: usize, module: usize, symbol: &[u8]) {
        if let Some(&id) = self.modules.get(&module).and_then(|ids| ids.get(symbol)) {
            self.count += 1;
            let symbol = self.symbol(symbol);
            let name = symbol.name.with_code_id(id).lasting();
            symbol.functions.insert(function, Function { name, unseen_on: None });
        } else if let Some(symbol) = self.symbols.get_mut(symbol) {
            // An unloaded function may have had the same address.
            symbol.functions.retain(|&known, it| known != function || it.unseen_on.is_some());
        }
    }

    pub(super) fn of_function(&mut self, symbol: &[u8], function: usize, node: u32) -> Name {
        if let Some(known) = self.symbols.get(symbol).and_then(|it| it.functions.get(&function)) {
            return known.name.clone();
        }
        self.count += 1;
        let Symbol { name, functions, .. } = self.symbol(symbol);
        let number = functions.values().filter(|it| it.unseen_on == Some(node)).count();
        let name = name.with_code_id(unseen_id(symbol, number)).lasting();
        functions.insert(function, Function { name: name.clone(), unseen_on: Some(node) });
        name
    }

    /// For a kernel of a graph, which has these functions if any are given. If the symbol stands
    /// for more than one kernel, the error is its name without a code id.
    pub(super) fn of_symbol(&mut self, symbol: &[u8], in_graph: &[usize]) -> Result<Name, Name> {
        let Symbol { name, first_unseen, functions } = match self.symbols.get(symbol) {
            Some(known) => known,
            None => self.symbol(symbol),
        };
        if functions.is_empty() {
            return Ok(first_unseen.clone());
        }
        let of_graph = || one_name(in_graph.iter().filter_map(|it| functions.get(it)));
        one_name(functions.values()).or_else(of_graph).ok_or_else(|| name.clone())
    }

    /// The names of those of a graph's functions that have this symbol, in the graph's order.
    pub(super) fn in_order(&mut self, symbol: &[u8], in_graph: &[usize]) -> Vec<Name> {
        let functions = &self.symbol(symbol).functions;
        in_graph.iter().filter_map(|it| Some(functions.get(it)?.name.clone())).collect()
    }

    fn symbol(&mut self, symbol: &[u8]) -> &mut Symbol {
        if self.count + self.symbols.len() > MAX {
            (self.symbols, self.count) = Default::default();
        }
        self.symbols.entry(symbol.into()).or_insert_with(|| {
            let name = Name::of_symbol(symbol);
            let first_unseen = name.with_code_id(unseen_id(symbol, 0));
            Symbol { name, first_unseen, functions: FxHashMap::default() }
        })
    }
}

fn one_name<'a>(mut functions: impl Iterator<Item = &'a Function>) -> Option<Name> {
    let first = &functions.next()?.name;
    functions.all(|it| it.name == *first).then(|| first.clone())
}

/// FNV-1a, which is the same in every run.
fn unseen_id(symbol: &[u8], number: usize) -> u64 {
    let bytes = symbol.iter().copied().chain((number as u64).to_le_bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
