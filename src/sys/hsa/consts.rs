//! The numbers of AMD's headers. Each attribute carries the type that the runtime writes for it.

use std::marker::PhantomData;

/// A property, of type `T`, of the kind of object that `Of` stands for.
#[derive(Clone, Copy)]
pub(crate) struct Attribute<Of, T> {
    pub(super) id: u32,
    types: PhantomData<(Of, T)>,
}

#[derive(Clone, Copy)]
pub(crate) struct OfSystem;
#[derive(Clone, Copy)]
pub(crate) struct OfAgent;

pub(crate) type System<T> = Attribute<OfSystem, T>;
pub(crate) type AgentInfo<T> = Attribute<OfAgent, T>;
/// An attribute of an ISA, a memory pool or a symbol, whose handles only this folder has.
pub(crate) type Other<T> = Attribute<(), T>;

/// A name of up to 64 bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct ShortName([u8; 64]);

impl Default for ShortName {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl From<ShortName> for String {
    fn from(name: ShortName) -> Self {
        text_of(&name.0)
    }
}

pub(super) fn text_of(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().into()
}

/// Defines each constant beside its name in the headers, against which a test checks it.
macro_rules! constants {
    (
        attributes { $($attribute:ident: $kind:ty = $id:literal, $c_attribute:ident;)* }
        values { $($value:ident = $number:literal, $c_value:ident;)* }
    ) => {
        $(pub(crate) const $attribute: $kind = Attribute { id: $id, types: PhantomData };)*
        $(pub(crate) const $value: u32 = $number;)*

        #[cfg(all(test, target_os = "linux"))]
        pub(super) const IN_HEADERS: &[(&str, u32)] =
            &[$((stringify!($c_attribute), $id),)* $((stringify!($c_value), $number),)*];
    };
}

constants! {
    attributes {
        SYSTEM_VERSION_MAJOR: System<u16> = 0, HSA_SYSTEM_INFO_VERSION_MAJOR;
        SYSTEM_VERSION_MINOR: System<u16> = 1, HSA_SYSTEM_INFO_VERSION_MINOR;
        SYSTEM_TICKS: System<u64> = 2, HSA_SYSTEM_INFO_TIMESTAMP;
        SYSTEM_TICKS_PER_SECOND: System<u64> = 3, HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY;

        AGENT_NAME: AgentInfo<ShortName> = 0, HSA_AGENT_INFO_NAME;
        AGENT_WAVEFRONT_SIZE: AgentInfo<u32> = 6, HSA_AGENT_INFO_WAVEFRONT_SIZE;
        AGENT_DEVICE: AgentInfo<u32> = 17, HSA_AGENT_INFO_DEVICE;
        AGENT_CACHE_BYTES: AgentInfo<[u32; 4]> = 18, HSA_AGENT_INFO_CACHE_SIZE;
        AGENT_COMPUTE_UNITS: AgentInfo<u32> = 0xA002, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT;
        AGENT_DRIVER_NODE: AgentInfo<u32> = 0xA004, HSA_AMD_AGENT_INFO_DRIVER_NODE_ID;
        AGENT_BDF: AgentInfo<u32> = 0xA006, HSA_AMD_AGENT_INFO_BDFID;
        AGENT_PRODUCT: AgentInfo<ShortName> = 0xA009, HSA_AMD_AGENT_INFO_PRODUCT_NAME;
        AGENT_PCI_DOMAIN: AgentInfo<u32> = 0xA00F, HSA_AMD_AGENT_INFO_DOMAIN;
        AGENT_UUID: AgentInfo<ShortName> = 0xA011, HSA_AMD_AGENT_INFO_UUID;

        ISA_NAME_LENGTH: Other<u32> = 0, HSA_ISA_INFO_NAME_LENGTH;

        // Regions have the same numbers as pools.
        POOL_SEGMENT: Other<u32> = 0, HSA_AMD_MEMORY_POOL_INFO_SEGMENT;
        POOL_FLAGS: Other<u32> = 1, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS;
        POOL_BYTES: Other<usize> = 2, HSA_AMD_MEMORY_POOL_INFO_SIZE;
        POOL_ALLOCATES: Other<u8> = 5, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED;
        POOL_GRANULE: Other<usize> = 6, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE;

        SYMBOL_KIND: Other<u32> = 0, HSA_EXECUTABLE_SYMBOL_INFO_TYPE;
        SYMBOL_NAME_LENGTH: Other<u32> = 1, HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH;
        KERNEL_ARGUMENT_BYTES: Other<u32> = 11, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE;
        KERNEL_LDS_BYTES: Other<u32> = 13, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE;
        KERNEL_SCRATCH_BYTES: Other<u32> = 14, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE;
        KERNEL_OBJECT: Other<u64> = 22, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT;
    }
    values {
        SUCCESS = 0, HSA_STATUS_SUCCESS;
        ISA_NAME = 1, HSA_ISA_INFO_NAME;
        SYMBOL_NAME = 2, HSA_EXECUTABLE_SYMBOL_INFO_NAME;
        SYMBOL_IS_KERNEL = 1, HSA_SYMBOL_KIND_KERNEL;
        DEVICE_CPU = 0, HSA_DEVICE_TYPE_CPU;
        DEVICE_GPU = 1, HSA_DEVICE_TYPE_GPU;
        QUEUE_SINGLE_PRODUCER = 1, HSA_QUEUE_TYPE_SINGLE;
        CONDITION_BELOW = 2, HSA_SIGNAL_CONDITION_LT;
        WAIT_ASLEEP = 0, HSA_WAIT_STATE_BLOCKED;

        // Pools have the same numbers as regions.
        SEGMENT_GLOBAL = 0, HSA_REGION_SEGMENT_GLOBAL;
        SEGMENT_READ_ONLY = 1, HSA_REGION_SEGMENT_READONLY;
        SEGMENT_PRIVATE = 2, HSA_REGION_SEGMENT_PRIVATE;
        SEGMENT_GROUP = 3, HSA_REGION_SEGMENT_GROUP;
        FLAG_KERNARG = 1, HSA_REGION_GLOBAL_FLAG_KERNARG;
        FLAG_FINE_GRAINED = 2, HSA_REGION_GLOBAL_FLAG_FINE_GRAINED;
        FLAG_EXTENDED_FINE_GRAINED = 8, HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED;
    }
}
