//! Each policy is parsed once, and kept in forms that load faster than TOML. They are only caches, so the name of each
//! changes with what it holds.

use std::cell::RefCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Record, Rows};
use crate::error::{Error, Result};
use crate::policy::{Policy, Protected, Roster, Rule};
use crate::statement::Digest;

/// `principals` is a blob.
#[derive(Clone, Serialize, Deserialize)]
struct Parsed {
    principals: Digest,
    rules: Vec<Rule>,
}

impl Record for Parsed {
    const KIND: &str = "policy-3";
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
    if let Some(parsed) = rows.get::<Parsed>(digest.as_str())? {
        let json = rows.blob(&parsed.principals)?;
        // They are parsed later, where no error can be told.
        if Digest::of(&json) != parsed.principals {
            return Err(Error::Unknown(format!("the ledger's blob {} is damaged", parsed.principals)));
        }
        let policy = Rc::new(Policy::new(Roster::unread(json), parsed.rules.clone()));
        LAST_READ.set(Some((digest.clone(), policy.clone())));
        return Ok(policy);
    }
    let policy = Policy::parse(&rows.blob(digest)?)?;
    let principals = rows.put_json_blob(&policy.principals)?;
    rows.put(digest.as_str(), Parsed { principals, rules: policy.rules.clone() });
    rows.put(digest.as_str(), policy.protected().clone());
    Ok(Rc::new(policy))
}

/// The refs that the policy with this digest protects. `None` until the policy has been parsed and saved.
pub fn protected(rows: &Rows, digest: &Digest) -> Result<Option<Rc<Protected>>> {
    rows.get(digest.as_str())
}
