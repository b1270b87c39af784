//! Signed statements: their fields, their envelope and their signatures. No I/O, no clock.

mod envelope;
mod ids;
mod lineage;
mod passkey;
mod predicates;
mod sign_in;
mod signature;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text::{clip, listed};

pub use envelope::{Envelope, MAX_ENVELOPE_BYTES, Signed, malformed};
pub use ids::{After, Digest, KeyId, ObjectId, RefName, Remote, RepositoryId};
pub use lineage::{Lineage, MAX_SUCCESSIONS, SUCCESSION_NAMESPACE, Succession};
pub use passkey::{Assertion, Origin, Passkey};
pub use predicates::{
    Action, Adoption, Approval, Attachment, Checkpoint, Decision, KeyRevocation, Move, PullRequest, Request, Ruling,
};
pub use sign_in::{SIGN_IN_LASTS, SIGN_IN_NAMESPACE, SignIn};
pub use signature::{AnyKey, NAMESPACE, Proof, Signer, is_security_key, parse_public_key, verify};

pub const MAX_REASON_BYTES: usize = 16 << 10;
pub const MAX_ATTACHMENTS: usize = 16;
pub const MAX_ATTACHMENT_BYTES: usize = 8 << 20;

#[derive(Debug, Clone)]
pub enum Statement {
    Request(Request),
    Approval(Approval),
    Ruling(Ruling),
    Adoption(Adoption),
    KeyRevocation(KeyRevocation),
    Checkpoint(Checkpoint),
}

impl Statement {
    /// The command that makes this statement.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Approval(approval) => approval.decision.as_str(),
            Self::Ruling(ruling) => ruling.decision.as_str(),
            _ => self.kind(),
        }
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::Request(Request { reason, .. })
            | Self::Approval(Approval { reason, .. })
            | Self::Ruling(Ruling { reason, .. })
            | Self::Adoption(Adoption { reason, .. })
            | Self::KeyRevocation(KeyRevocation { reason, .. }) => reason,
            Self::Checkpoint(_) => "",
        }
    }

    /// The requests that it is about, given its own id.
    pub fn requests(&self, own: &Digest) -> Vec<Digest> {
        match self {
            Self::Request(_) => vec![own.clone()],
            Self::Approval(approval) => approval.moves.iter().map(|each| each.request.clone()).collect(),
            Self::Ruling(ruling) => vec![ruling.request.clone()],
            _ => Vec::new(),
        }
    }

    /// What its signer did, given its own id.
    pub fn sentence(&self, own: &Digest) -> String {
        let did = match self {
            Self::Request(Request { name, candidate, .. }) => match candidate.present() {
                Some(candidate) => {
                    format!("asked for {} on {}, as request {}", candidate.short(), name.short(), own.short())
                }
                None => format!("asked to delete {}, as request {}", name.short(), own.short()),
            },
            Self::Approval(approval) => {
                let step = |each: &Move| {
                    format!("request {} ({} to {})", each.request.short(), each.name.short(), each.new.short())
                };
                format!("approved {}", listed(approval.moves.iter().map(step), "and"))
            }
            Self::Ruling(ruling) => {
                let did = match ruling.decision {
                    Decision::Deny => "denied",
                    Decision::RequestChanges => "asked for changes to",
                    Decision::Defer => "deferred",
                    Decision::Lift => "lifted the objection to",
                    Decision::Withdraw => "withdrew",
                    Decision::Approve | Decision::Revoke => "revoked her approval of",
                };
                format!("{did} request {}", ruling.request.short())
            }
            Self::Adoption(adoption) => format!("adopted {} at {}", adoption.name.short(), adoption.new.short()),
            Self::KeyRevocation(revocation) => format!("revoked the key {}", revocation.key),
            Self::Checkpoint(checkpoint) => format!("signed entry {}", checkpoint.seq),
        };
        match self.reason().lines().next() {
            Some(reason) => format!("{did}: {}", clip(reason, 200)),
            None => did,
        }
    }

    /// Refuses what parses but cannot be meant.
    pub fn check(&self) -> Result<(), String> {
        if self.reason().len() > MAX_REASON_BYTES || self.reason().contains('\0') {
            return Err(format!("a reason may have {MAX_REASON_BYTES} bytes, and no NUL"));
        }
        let fault = match self {
            Self::Request(request) if request.attachments.len() > MAX_ATTACHMENTS => "it has too many attachments",
            Self::Request(request) if request.attachments.iter().any(|each| each.name.len() > 255) => {
                "an attachment's name is too long"
            }
            Self::Approval(approval) if approval.moves.is_empty() => "an approval must name a move",
            Self::Ruling(ruling) if ruling.until.is_some() != (ruling.decision == Decision::Defer) => {
                "a deferral, and only a deferral, has `until`"
            }
            Self::Ruling(ruling) if ruling.objections.is_empty() == (ruling.decision == Decision::Lift) => {
                "a lift, and only a lift, names objections"
            }
            _ => return Ok(()),
        };
        Err(fault.to_owned())
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Request(_) => "request",
            Self::Approval(_) | Self::Ruling(_) => "receipt",
            Self::Adoption(_) => "adopt",
            Self::KeyRevocation(_) => "revoke-key",
            Self::Checkpoint(_) => "checkpoint",
        }
    }

    fn predicate(&self) -> (&'static str, Value) {
        let predicate = match self {
            Self::Request(request) => json!(request),
            Self::Approval(approval) => json!(approval),
            Self::Ruling(ruling) => json!(ruling),
            Self::Adoption(adoption) => json!(adoption),
            Self::KeyRevocation(revocation) => json!(revocation),
            Self::Checkpoint(checkpoint) => json!(checkpoint),
        };
        (self.kind(), predicate)
    }

    /// For tools that index in-toto statements. The gate acts on the predicate alone.
    fn subjects(&self) -> Vec<Value> {
        let git = |name: &RefName, id: &ObjectId| json!({"name": name, "digest": {"gitCommit": id}});
        let hashed = |name: &str, digest: &Digest| json!({"name": name, "digest": {"sha256": digest}});
        match self {
            Self::Request(request) => vec![git(&request.name, &request.candidate)],
            Self::Approval(approval) => approval.moves.iter().map(|each| git(&each.name, &each.new)).collect(),
            Self::Ruling(ruling) => vec![hashed("request", &ruling.request)],
            Self::Adoption(adoption) => vec![git(&adoption.name, &adoption.new)],
            Self::KeyRevocation(revocation) => vec![hashed("fingerprint", &Digest::of(revocation.key.as_str()))],
            Self::Checkpoint(checkpoint) => vec![hashed("entry", &checkpoint.hash)],
        }
    }

    fn read(predicate_type: &str, predicate: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Receipt {
            decision: Decision,
        }
        fn fields<T: DeserializeOwned>(predicate: &str) -> Result<T, String> {
            serde_json::from_str(predicate).map_err(|cause| cause.to_string())
        }
        let statement = match predicate_type.strip_prefix("urn:countersign:").and_then(|rest| rest.strip_suffix(":v1"))
        {
            Some("request") => Self::Request(fields(predicate)?),
            Some("receipt") if fields::<Receipt>(predicate)?.decision == Decision::Approve => {
                Self::Approval(fields(predicate)?)
            }
            Some("receipt") => Self::Ruling(fields(predicate)?),
            Some("adopt") => Self::Adoption(fields(predicate)?),
            Some("revoke-key") => Self::KeyRevocation(fields(predicate)?),
            Some("checkpoint") => Self::Checkpoint(fields(predicate)?),
            _ => return Err(format!("unknown predicateType {predicate_type}")),
        };
        statement.check()?;
        Ok(statement)
    }
}
