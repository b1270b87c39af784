//! The keys that a gate has had, each vouched for by the one before.

use serde::{Deserialize, Serialize};

use super::{KeyId, verify};

/// Apart from that of statements, so that neither kind of signature can pass for the other.
pub const SUCCESSION_NAMESPACE: &str = "countersign-gate-key";
/// Every checkpoint carries them all.
pub const MAX_SUCCESSIONS: usize = 256;

/// One change of the gate's key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Succession {
    pub old: KeyId,
    pub new: KeyId,
    /// `old`'s armoured SSHSIG over the fingerprint of `new`. `None`: `old` was lost.
    pub sig: Option<String>,
}

/// Oldest first. It is empty until the key first changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage(pub Vec<Succession>);

impl Succession {
    pub fn is_vouched(&self) -> bool {
        let signer = |sig: &String| verify(sig.as_bytes(), SUCCESSION_NAMESPACE, self.new.as_str().as_bytes()).ok();
        self.sig.as_ref().and_then(signer).is_some_and(|signer| signer.key == self.old)
    }
}

impl Lineage {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether whoever trusts `trusted` may trust `key`. Trust never runs back: a retired key may have been stolen.
    pub fn leads(&self, trusted: &KeyId, key: &KeyId) -> bool {
        let mut reached = trusted;
        for step in self.0.iter().take(MAX_SUCCESSIONS) {
            if reached != key && step.old == *reached && step.is_vouched() {
                reached = &step.new;
            }
        }
        reached == key
    }

    pub fn has_retired(&self, key: &KeyId) -> bool {
        self.0.iter().any(|step| step.old == *key)
    }
}
