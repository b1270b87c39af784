//! Each policy is parsed once, and kept in forms that load faster than TOML. They are only caches, so the name of each
//! changes with what it holds.

use std::cell::RefCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Record, Rows};
use crate::error::{Error, Result};
use crate::policy::{PACKING, Policy, Protected};
use crate::statement::Digest;

/// The blob of [`Policy::packed`].
#[derive(Clone, Serialize, Deserialize)]
struct Packed(Digest);

impl Record for Packed {
    const KIND: &str = PACKING;
    const SHARED: bool = true;
}
impl Record for Protected {
    const KIND: &str = "protected-1";
    const SHARED: bool = true;
}

/// The policy with this digest.
///
/// A hook opens the book again to publish, and reading a large policy is most of what that costs.
pub fn policy(rows: &Rows, digest: &Digest) -> Result<Rc<Policy>> {
    thread_local! {
        static LAST_READ: RefCell<Option<(Digest, Rc<Policy>)>> = const { RefCell::new(None) };
    }
    if let Some((_, policy)) = LAST_READ.with_borrow(|last| last.clone().filter(|(last, _)| last == digest)) {
        return Ok(policy);
    }
    if let Some(Packed(blob)) = rows.get(digest.as_str())?.as_deref() {
        let policy = Some(rows.blob(blob)?).filter(|packed| Digest::of(packed) == *blob).and_then(Policy::unpack);
        let policy = Rc::new(policy.ok_or_else(|| Error::Unknown(format!("the ledger's blob {blob} is damaged")))?);
        LAST_READ.set(Some((digest.clone(), policy.clone())));
        return Ok(policy);
    }
    let policy = Policy::parse(&rows.blob(digest)?)?;
    rows.put(digest.as_str(), Packed(rows.put_blob(policy.packed().clone())));
    rows.put(digest.as_str(), policy.protected().clone());
    Ok(Rc::new(policy))
}

/// The refs that the policy with this digest protects. `None` until the policy has been parsed and saved.
pub fn protected(rows: &Rows, digest: &Digest) -> Result<Option<Rc<Protected>>> {
    rows.get(digest.as_str())
}
