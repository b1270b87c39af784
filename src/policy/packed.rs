//! A parsed policy as bytes, which load in a fraction of the time that its TOML takes. Only caches store them.

use std::rc::Rc;

use super::roster::Index;
use super::{Policy, Principal, Protected, Roster, Rule};

/// The bytes name no field, so this changes whenever a type in them does. A test holds the two together.
pub const PACKING: &str = "policy-4";

impl Policy {
    /// A policy that was just parsed is unpacked too, so that no cached one is judged by other code.
    pub(super) fn new(principals: &[Principal], rules: &[Rule]) -> Option<Self> {
        let (index, bytes) = Index::of(principals)?;
        Self::unpack([postcard::to_vec(&(rules, index)).ok()?, bytes].concat().into())
    }

    pub fn packed(&self) -> &Rc<[u8]> {
        &self.principals.packed
    }

    /// The caller must know that `packed` is undamaged: the principals in it are read later, where no error can be told.
    pub fn unpack(packed: Rc<[u8]>) -> Option<Self> {
        let ((rules, index), principals): ((Vec<Rule>, Index), _) = postcard::take_from_bytes(&packed).ok()?;
        let origin = packed.len() - principals.len();
        Some(Self { protected: Protected::by(&rules), principals: Roster::new(packed, origin, index), rules })
    }
}
