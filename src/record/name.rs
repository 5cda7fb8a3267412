//! The names of kernels, copies and fills.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::text;

/// An operation's readable name and the identity of its code. Cheap to clone, hash and compare.
#[derive(Clone, Debug)]
pub(crate) struct Name(Storage);

/// Each begins with the hash.
#[derive(Clone, Debug)]
enum Storage {
    Lasting(u32, &'static Parts),
    Counted(u32, Arc<Parts>),
}

#[derive(Clone, Debug)]
struct Parts {
    code_id: Option<u64>,
    text: Box<str>,
    registers: Option<Registers>,
    is_collective: bool,
}

/// The registers that a kernel's code is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Registers {
    pub(crate) vector: u32,
    /// `None` where the source does not tell them from the vector registers.
    pub(crate) accumulation: Option<u32>,
    pub(crate) scalar: u32,
}

impl Name {
    /// Template-heavy kernels have names of many kilobytes; longer ones than this are cut.
    const MAX_BYTES: usize = 16 * 1024;
    /// Of all [lasting](Self::lasting) names together.
    const MAX_LASTING_BYTES: usize = 1024 * 1024;

    pub(crate) fn new(name: &str) -> Self {
        Self::of_parts(text::cut(name, Self::MAX_BYTES), None, None)
    }

    /// The name of a kernel's symbol, demangled and without the descriptor's `.kd`.
    pub(crate) fn of_symbol(symbol: &[u8]) -> Self {
        Self::new(&text::kernel_name(&String::from_utf8_lossy(symbol)))
    }

    /// The same text for the code that has this hash, so that it differs from other code's name.
    pub(crate) fn with_code_id(&self, code_id: u64) -> Self {
        Self::of_parts(self.as_str(), Some(code_id), self.registers())
    }

    /// An equal name that also carries the code's registers.
    pub(crate) fn with_registers(&self, registers: Registers) -> Self {
        Self::of_parts(self.as_str(), self.code_id(), Some(registers))
    }

    fn of_parts(text: &str, code_id: Option<u64>, registers: Option<Registers>) -> Self {
        let hash = FxBuildHasher.hash_one((text, code_id)) as u32;
        let is_collective = is_collective(text);
        let parts = Parts { code_id, text: text.into(), registers, is_collective };
        Self(Storage::Counted(hash, Arc::new(parts)))
    }

    /// The same name, never freed if there is room for that, so that its clones change no shared
    /// count. It suits a name that a live source gives to every operation.
    pub(crate) fn lasting(self) -> Self {
        static SPARE_BYTES: AtomicUsize = AtomicUsize::new(Name::MAX_LASTING_BYTES);
        let take = |spare: usize| spare.checked_sub(size_of::<Parts>() + self.as_str().len());
        match (SPARE_BYTES.fetch_update(Relaxed, Relaxed, take), self.0) {
            (Ok(_), Storage::Counted(hash, parts)) => {
                Self(Storage::Lasting(hash, Box::leak(Arc::unwrap_or_clone(parts).into())))
            }
            (_, storage) => Self(storage),
        }
    }

    #[inline(always)]
    pub(crate) fn short_hash(&self) -> u32 {
        let (Storage::Lasting(hash, _) | Storage::Counted(hash, _)) = self.0;
        hash
    }

    #[inline(always)]
    fn parts(&self) -> &Parts {
        match &self.0 {
            Storage::Lasting(_, parts) => parts,
            Storage::Counted(_, parts) => parts,
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.parts().text
    }

    pub(crate) fn code_id(&self) -> Option<u64> {
        self.parts().code_id
    }

    pub(crate) fn registers(&self) -> Option<Registers> {
        self.parts().registers
    }

    /// Whether it is a kernel that communicates between GPUs.
    pub(crate) fn is_collective(&self) -> bool {
        self.parts().is_collective
    }
}

/// RCCL's, MSCCL's and vLLM's kernels. Arguments do not count: a kernel may only take their types.
fn is_collective(name: &str) -> bool {
    let function = name.replace("(anonymous namespace)", "").to_ascii_lowercase();
    let function = function.split(['(', '<']).next().unwrap_or_default();
    function.split([' ', ':']).any(|word| {
        ["nccl", "rccl", "msccl", "cross_device_reduce"].iter().any(|it| word.starts_with(it))
    })
}

impl PartialEq for Name {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        #[cold]
        fn has_same_parts(ours: &Parts, theirs: &Parts) -> bool {
            (ours.code_id, &ours.text) == (theirs.code_id, &theirs.text)
        }
        self.short_hash() == other.short_hash()
            && (std::ptr::eq(self.parts(), other.parts())
                || has_same_parts(self.parts(), other.parts()))
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.short_hash());
    }
}

/// Demangles each symbol once, in bounded memory.
#[derive(Default)]
pub(crate) struct Names(FxHashMap<Box<[u8]>, Name>);

impl Names {
    const MAX: usize = 16 * 1024;

    pub(crate) fn of_symbol(&mut self, symbol: &[u8]) -> Name {
        if let Some(name) = self.0.get(symbol) {
            return name.clone();
        }
        if self.0.len() == Self::MAX {
            self.0.clear();
        }
        let name = Name::of_symbol(symbol);
        self.0.insert(symbol.into(), name.clone());
        name
    }
}
