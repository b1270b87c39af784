//! The ledger's entries. Each is one line of JSON, and its hash is the SHA-256 of that line.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Code;
use crate::judge::{Actor, Contribution, Facts, Site, Vote};
use crate::statement::{Digest, KeyId, Move, ObjectId, RefName, Remote, RepositoryId, Signed, Statement, Succession};
use crate::text::{counted, listed};

pub const FORMAT: u32 = 1;

pub type Heads = BTreeMap<RefName, ObjectId>;

/// `S` is [`Signed`] to check each statement's signature while reading, or its bare envelope to skip that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry<S = Signed> {
    pub seq: u64,
    /// The hash of the entry before; zeros for the first.
    pub prev: Digest,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event<S>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event<S = Signed> {
    Init {
        format: u32,
        site: Site,
        policy: Digest,
        revoked: BTreeSet<KeyId>,
        baselines: Heads,
    },
    /// A signed statement was admitted.
    Statement {
        /// The command that makes such a statement.
        verb: String,
        id: Digest,
        by: Actor,
        requests: Vec<Digest>,
        /// What the gate read from git objects to judge it, in the order that the judge asked.
        facts: Vec<Facts>,
        envelope: S,
    },
    /// The judge let a move through.
    Claim {
        #[serde(rename = "move")]
        of: Move,
        approvals: Vec<Vote>,
        rules: Vec<usize>,
        pusher: Vec<String>,
    },
    /// The gate read the ref, and found it at a claim's `new`.
    Landed {
        #[serde(rename = "move")]
        of: Move,
        approvers: Vec<String>,
    },
    UnapprovedMove {
        #[serde(rename = "ref")]
        name: RefName,
        expected: ObjectId,
        found: ObjectId,
        people: BTreeSet<Contribution>,
    },
    /// Time ended approvals or requests.
    Expired {
        #[serde(rename = "ref")]
        name: RefName,
        what: Vec<String>,
    },
    /// An open request cannot land on its ref's new head.
    Stale {
        request: Digest,
        why: String,
    },
    /// The pull request that a request stood for was closed, or no longer asks for the same.
    Closed {
        request: Digest,
        why: String,
    },
    /// The forge has renamed or transferred the repository. Every open request names the old remote, and ends.
    Renamed {
        remote: Remote,
    },
    Policy {
        policy: Digest,
        source: PolicySource,
        baselines: Heads,
    },
    /// A key was revoked through another repository of this gate, or before a restore.
    KeyRevoked {
        key: KeyId,
        repository: RepositoryId,
    },
    /// The gate has a new key.
    KeyRotated(Succession),
    Refused {
        code: Code,
        fact: String,
        pusher: Vec<String>,
    },
    /// The refusal in entry `of` happened `times` more.
    Repeated {
        of: u64,
        code: Code,
        times: u64,
    },
    /// Someone with a shell on the server voided all approvals, and took the refs as they were.
    Recovered {
        account: String,
        reason: String,
        /// The last entry of a published ledger that this one was behind.
        superseded: Option<u64>,
        baselines: Heads,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "kebab-case")]
pub enum PolicySource {
    Move { repository: RepositoryId, request: Digest },
    Recover { repository: RepositoryId },
}

impl<S> Event<S> {
    /// The word that `log` files it under.
    pub fn kind(&self) -> &str {
        match self {
            Self::Init { .. } => "init",
            Self::Statement { verb, .. } => verb,
            Self::Claim { .. } => "claim",
            Self::Landed { .. } => "landed",
            Self::UnapprovedMove { .. } => "unapproved-move",
            Self::Expired { .. } => "expired",
            Self::Stale { .. } => "stale",
            Self::Closed { .. } => "closed",
            Self::Renamed { .. } => "renamed",
            Self::Policy { .. } => "policy",
            Self::KeyRevoked { .. } => "key-revoked",
            Self::KeyRotated(_) => "key-rotated",
            Self::Refused { .. } => "refused",
            Self::Repeated { .. } => "repeated",
            Self::Recovered { .. } => "recovered",
        }
    }

    /// `statement` gives the statement inside an envelope.
    pub fn sentence(&self, statement: impl FnOnce(&S) -> Option<Statement>) -> String {
        let step = |of: &Move| {
            format!(
                "{} from {} to {} (request {})",
                of.name.short(),
                of.old.short(),
                of.new.short(),
                of.request.short()
            )
        };
        match self {
            Self::Init { site, policy, baselines, .. } => {
                format!(
                    "{} is gated by policy {}, with {}",
                    site.remote,
                    policy.short(),
                    counted(baselines.len(), "baseline")
                )
            }
            Self::Statement { id, by, envelope, .. } => {
                let supervisor = by.supervisor.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
                let did = statement(envelope).map(|statement| statement.sentence(id)).unwrap_or_default();
                format!("{} ({}{supervisor}, proof: {}) {did}", by.name, by.kind, by.proof)
            }
            Self::Claim { of, approvals, .. } => {
                let vote =
                    |vote: &Vote| format!("{}{}", vote.by.name, if vote.supervised { " (supervised)" } else { "" });
                format!("{} may move, approved by {}", step(of), listed(approvals.iter().map(vote), "and"))
            }
            Self::Landed { of, approvers } => format!("{} landed, approved by {}", step(of), listed(approvers, "and")),
            Self::UnapprovedMove { name, expected, found, .. } => {
                format!(
                    "{} moved from {} to {} without approval, and is frozen",
                    name.short(),
                    expected.short(),
                    found.short()
                )
            }
            Self::Expired { what, .. } => what.join("; "),
            Self::Stale { request, why } => format!("request {} is stale: {why}", request.short()),
            Self::Closed { request, why } => format!("request {} is withdrawn: {why}", request.short()),
            Self::Renamed { remote } => format!("the repository is now {remote}, which voids all approvals"),
            Self::Policy { policy, source: PolicySource::Move { request, .. }, .. } => {
                format!("policy {} is in force, by request {}", policy.short(), request.short())
            }
            Self::Policy { policy, .. } => {
                format!("policy {} is in force, by `recover`: no human approved it", policy.short())
            }
            Self::KeyRevoked { key, .. } => format!("the key {key} is revoked"),
            Self::KeyRotated(Succession { old, new, sig }) => {
                let vouched = if sig.is_some() { "vouches for it" } else { "was lost, and does not vouch for it" };
                format!("the gate's key is now {new}; {old} {vouched}")
            }
            Self::Refused { code, fact, .. } => format!("({code}) {fact}"),
            Self::Repeated { of, code, times } => {
                format!("({code}) the refusal in entry {of} happened {times} more times")
            }
            Self::Recovered { account, reason, .. } => format!("{account} ran `recover` on the server: {reason}"),
        }
    }
}
