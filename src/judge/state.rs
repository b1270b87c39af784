//! What the ledger adds up to, as far as a verdict depends on it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Contribution, Facts, Objection};
use crate::error::{Code, spelled};
use crate::policy::Kind;
use crate::statement::{After, Digest, KeyId, Lineage, Move, ObjectId, Proof, RefName, Remote, RepositoryId, Request};

/// One repository's identity, fixed by its first entry. Only a rename on a forge changes its remote, and only
/// `rotate-key` its key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub repository: RepositoryId,
    pub remote: Remote,
    /// The remotes that it had before. Rules still select it by them, so that a rename sheds no rule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Remote>,
    pub gate_key: KeyId,
    #[serde(default, skip_serializing_if = "Lineage::is_empty")]
    pub lineage: Lineage,
    pub default_branch: RefName,
    /// The ref that carries the gate's policy, in the gate's first repository only.
    pub policy_ref: Option<RefName>,
    /// The id of an absent ref in this repository's object format.
    pub zero: ObjectId,
}

/// Who signed a statement, under the policy of that moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    pub kind: Kind,
    pub key: KeyId,
    pub proof: Proof,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supervisor: Option<String>,
}

/// One protected ref: where it is, and what waits to move it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    #[serde(rename = "ref")]
    pub name: RefName,
    pub head: ObjectId,
    pub after: After,
    pub frozen: Option<Frozen>,
    /// Oldest first.
    pub open: Vec<Open>,
    /// Each move starts where the one before it ends, and has at least one live approval.
    pub queue: Vec<Slot>,
    /// Moves from `head` that were let through and not yet seen to land.
    pub claims: Vec<Claim>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Frozen {
    pub found: ObjectId,
    pub people: BTreeSet<Contribution>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub id: Digest,
    pub requester: String,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    #[serde(rename = "move")]
    pub of: Move,
    pub facts: Facts,
    pub approvals: Vec<Signoff>,
}

/// An admitted approval of one move.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signoff {
    pub receipt: Digest,
    pub by: Actor,
    pub admitted_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(rename = "move")]
    pub of: Move,
    pub at: Timestamp,
    pub approvers: Vec<String>,
    pub policy: Option<Digest>,
    pub listing: Digest,
}

spelled! {
    pub enum State {
        Pending = "pending",
        Approved = "approved",
        Promoting = "promoting",
        Deferred = "deferred",
        Landed = "landed",
        Denied = "denied",
        ChangesRequested = "changes-requested",
        Withdrawn = "withdrawn",
        Expired = "expired",
        Stale = "stale",
    }
}

/// An admitted request, and what has happened to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: Digest,
    pub request: Request,
    pub requester: Actor,
    pub opened_at: Timestamp,
    /// The entry that admitted it.
    pub seq: u64,
    /// Against the head at admission. A queued move has its own.
    pub facts: Facts,
    /// Those that block it, and earlier ones that its approver should know of.
    pub objections: Vec<Objection>,
    /// Each approver's last approval that died.
    pub lapses: Vec<Lapse>,
    /// An approval that she signed before this time is void, even if it has yet to arrive.
    pub revoked: BTreeMap<String, Timestamp>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lapse {
    pub approver: String,
    pub receipt: Digest,
    pub code: Code,
    pub why: String,
    pub old: ObjectId,
    pub new: ObjectId,
    pub patch: Digest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub state: State,
    pub why: String,
    /// The move that it landed by.
    #[serde(default, rename = "move", skip_serializing_if = "Option::is_none")]
    pub landed: Option<Move>,
}

/// Where in the queue an approval of a request goes.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    /// How many moves stay ahead of it.
    pub index: usize,
    pub old: ObjectId,
    pub after: After,
    /// Whether the request is there already, so that its move is settled.
    pub taken: bool,
}

impl Site {
    /// Whether `key` is the gate's, or once was.
    pub fn has_had_key(&self, key: &KeyId) -> bool {
        *key == self.gate_key || self.lineage.has_retired(key)
    }
}

impl Lane {
    pub fn new(name: RefName, head: ObjectId, after: After) -> Self {
        Self { name, head, after, frozen: None, open: Vec::new(), queue: Vec::new(), claims: Vec::new() }
    }

    pub fn position(&self, request: &Digest) -> Option<usize> {
        self.queue.iter().position(|slot| slot.of.request == *request)
    }

    pub fn slot(&self, request: &Digest) -> Option<&Slot> {
        self.position(request).map(|index| &self.queue[index])
    }

    /// A request with a live approval keeps its place. Any other goes to the tail or, if `next`, to the front.
    pub fn place(&self, request: &Digest, next: bool) -> Place {
        let position = self.position(request);
        let index = if next { 0 } else { position.unwrap_or(self.queue.len()) };
        let (old, after) = match index.checked_sub(1) {
            Some(before) => self.queue[before].of.end(),
            None => (self.head.clone(), self.after.clone()),
        };
        Place { index, old, after, taken: position == Some(index) }
    }

    /// Whether clients and the clock have any business with it.
    pub fn is_busy(&self) -> bool {
        !self.open.is_empty() || !self.claims.is_empty() || self.frozen.is_some()
    }
}

impl End {
    pub fn new(state: State, why: impl Into<String>) -> Self {
        Self { state, why: why.into(), landed: None }
    }
}
