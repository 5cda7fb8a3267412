//! Saves a code id as 16 hexadecimal digits. JavaScript and jq would round a number of 64 bits.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) fn serialize<S: Serializer>(id: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
    id.map(|id| format!("{id:016x}")).serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let id = Option::<String>::deserialize(from)?.map(|text| u64::from_str_radix(&text, 16));
    id.transpose().map_err(|_| D::Error::custom("a code_id is not 16 hexadecimal digits"))
}
