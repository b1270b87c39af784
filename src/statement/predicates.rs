//! What each kind of statement says.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{After, Digest, KeyId, Lineage, ObjectId, RefName, Remote, RepositoryId};
use crate::error::spelled;

/// "Put this candidate on this ref." A candidate of zeros asks to delete it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub repository: RepositoryId,
    pub remote: Remote,
    #[serde(rename = "ref")]
    pub name: RefName,
    pub candidate: ObjectId,
    /// The candidate replaces the head, and is not merged into it.
    #[serde(default)]
    pub rewrite: bool,
    pub reason: String,
    #[serde(default)]
    pub attachments: Vec<Attachment>,
    /// Present exactly when the gate signed it, for an account that a forge authenticated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull: Option<PullRequest>,
    pub issued_at: Timestamp,
    pub nonce: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    pub number: u64,
    /// Its author, by numeric id: `github:583231`.
    pub account: String,
    /// For display only: a login can pass to someone else.
    pub login: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    pub name: String,
    pub sha256: Digest,
}

spelled! {
    pub enum Action {
        Promote = "promote",
        Create = "create",
        Rewrite = "rewrite",
        Delete = "delete",
    }
}

/// One exact step of one ref.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub request: Digest,
    pub repository: RepositoryId,
    pub remote: Remote,
    #[serde(rename = "ref")]
    pub name: RefName,
    pub old: ObjectId,
    pub new: ObjectId,
    pub after: After,
    pub action: Action,
    pub evidence: String,
}

impl Move {
    /// Fills in the evidence digest. `listing` is the digest of the move's commits and paths.
    pub fn new(
        id: &Digest,
        request: &Request,
        from: (&ObjectId, &After),
        new: &ObjectId,
        action: Action,
        listing: &Digest,
    ) -> Self {
        let mut this = Self {
            request: id.clone(),
            repository: request.repository.clone(),
            remote: request.remote.clone(),
            name: request.name.clone(),
            old: from.0.clone(),
            new: new.clone(),
            after: from.1.clone(),
            action,
            evidence: String::new(),
        };
        let mut hashed = format!("{}listing {listing}\n", this.lines());
        hashed.extend(request.attachments.iter().map(|attachment| format!("attachment {}\n", attachment.sha256)));
        this.evidence = format!("sha256:{}", Digest::of(hashed));
        this
    }

    pub fn id(&self) -> Digest {
        Digest::of(format!("{}evidence {}\n", self.lines(), self.evidence))
    }

    /// The lease and the refspec with which `git push` makes exactly this move.
    pub fn push_arguments(&self) -> [String; 2] {
        let id = |id: &ObjectId| id.present().map(ToString::to_string).unwrap_or_default();
        [format!("--force-with-lease={}:{}", self.name, id(&self.old)), format!("{}:{}", id(&self.new), self.name)]
    }

    /// What the next move in the queue starts from.
    pub fn end(&self) -> (ObjectId, After) {
        (self.new.clone(), After::of_move(&self.id()))
    }

    /// No field can hold a line break, so these lines can be read in one way only.
    fn lines(&self) -> String {
        let Self { request, repository, remote, name, old, new, after, action, evidence: _ } = self;
        format!(
            "request {request}\nrepository {repository}\nremote {remote}\nref {name}\nold {old}\nnew {new}\nafter {after}\naction {action}\n"
        )
    }
}

spelled! {
    pub enum Decision {
        Approve = "approve",
        Deny = "deny",
        RequestChanges = "request-changes",
        Defer = "defer",
        Revoke = "revoke",
        Lift = "lift",
        Withdraw = "withdraw",
    }
}

/// A receipt that says yes to each of its moves.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub decision: Decision,
    pub approver: String,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub reason: String,
    pub nonce: String,
    /// The first move for each ref goes to the front of its queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub next: bool,
    pub moves: Vec<Move>,
}

/// A receipt with any other decision. It is about a request, whatever move that would make.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ruling {
    pub decision: Decision,
    pub repository: RepositoryId,
    pub remote: Remote,
    pub request: Digest,
    pub issued_at: Timestamp,
    pub reason: String,
    pub nonce: String,
    /// When a deferral ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The objections that a lift ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<Digest>,
}

/// "This frozen ref, which the ledger has at `old`, may stay at `new`."
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub repository: RepositoryId,
    pub remote: Remote,
    #[serde(rename = "ref")]
    pub name: RefName,
    pub old: ObjectId,
    pub new: ObjectId,
    pub after: After,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub reason: String,
    pub nonce: String,
}

/// Ends a key on the whole gate that serves `repository`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRevocation {
    pub repository: RepositoryId,
    pub remote: Remote,
    pub key: KeyId,
    pub issued_at: Timestamp,
    pub reason: String,
    pub nonce: String,
}

/// The gate's word on where a ledger ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub repository: RepositoryId,
    pub remote: Remote,
    pub seq: u64,
    pub hash: Digest,
    /// The digest of the view of open requests as of that entry.
    pub view: Digest,
    /// The time of the last `recover`. A checkpoint with a later one supersedes all with an earlier one.
    pub recovered: Option<Timestamp>,
    /// How the key that signs this follows from the gate's earlier ones.
    #[serde(default, skip_serializing_if = "Lineage::is_empty")]
    pub lineage: Lineage,
}
