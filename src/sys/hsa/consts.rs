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
/// An attribute of any other object. These never leave `sys`.
pub(super) type Other<T> = Attribute<(), T>;

/// The two attributes of a name that has no fixed length.
#[derive(Clone, Copy)]
pub(super) struct LongName {
    pub(super) length: Other<u32>,
    pub(super) text: u32,
}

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
        super::text_of(&name.0)
    }
}

const fn attribute<Of, T>(id: u32) -> Attribute<Of, T> {
    Attribute { id, types: PhantomData }
}

pub(super) const SUCCESS: u32 = 0;

pub(crate) const SYSTEM_VERSION_MAJOR: System<u16> = attribute(0);

pub(crate) const AGENT_DEVICE: AgentInfo<u32> = attribute(17);
pub(crate) const AGENT_DRIVER_NODE: AgentInfo<u32> = attribute(0xA004);
pub(super) const AGENT_BDF: AgentInfo<u32> = attribute(0xA006);
pub(crate) const AGENT_PRODUCT: AgentInfo<ShortName> = attribute(0xA009);
pub(super) const AGENT_PCI_DOMAIN: AgentInfo<u32> = attribute(0xA00F);
pub(crate) const AGENT_UUID: AgentInfo<ShortName> = attribute(0xA011);

pub(crate) const DEVICE_GPU: u32 = 1;
