//! The clone's parsed copy of the policy. Parsing a thousand principals takes as long as a fetch.

use super::Client;
use crate::error::Result;
use crate::policy::Policy;
use crate::statement::Digest;

impl Client {
    /// `text`, which has this digest, parsed. The copy only saves time: one that is stale, damaged or unwritable is no error.
    pub(super) fn parsed_policy(&self, digest: &Digest, text: &[u8]) -> Result<Policy> {
        let path = self.folder().join("policy.cache");
        let seal = |packed: &[u8]| format!("{} {digest} {}\n", env!("SOURCE_HASH"), Digest::of(packed));
        let kept = std::fs::read(&path).unwrap_or_default();
        let (first_line, packed) = kept.split_at(kept.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        if first_line == seal(packed).as_bytes()
            && let Some(policy) = Policy::unpack(packed.into())
        {
            return Ok(policy);
        }
        let policy = Policy::parse(text)?;
        let _ = std::fs::write(&path, [seal(policy.packed()).as_bytes(), policy.packed()].concat());
        Ok(policy)
    }
}
