//! A short stand-in for a value that is only ever compared.

use std::hash::{DefaultHasher, Hash, Hasher};

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
