//! Law 8: an objection holds against the change, not the request id.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{End, Facts, Listing, Marks, State, Ticket};
use crate::error::{Code, Refusal};
use crate::statement::{Decision, Digest, ObjectId};
use crate::text::clip;

/// For how long an objection is shown beside other changes to the same files.
const RECENT: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    /// The receipt that made it.
    pub id: Digest,
    pub decision: Decision,
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
    pub until: Option<Timestamp>,
    /// The request that it was made against.
    pub request: Digest,
    /// On a ticket: whether it blocks that request, or is only shown with it.
    pub blocks: bool,
}

/// An objection with the change that it stands against.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dispute {
    pub objection: Objection,
    /// The entry that admitted it.
    pub seq: u64,
    pub requester: String,
    pub candidate: ObjectId,
    pub patches: Vec<Digest>,
    pub marks: Marks,
}

/// A change to hold against disputes.
pub struct Proposal<'a> {
    pub ticket: &'a Ticket,
    pub facts: &'a Facts,
    pub listing: &'a Listing,
    pub marks: &'a Marks,
}

impl Dispute {
    /// How the objection bears on `change`. Only a request made after it can be an answer to it.
    pub fn bearing(&self, change: &Proposal, now: Timestamp) -> Option<Objection> {
        let asked_later = change.ticket.seq > self.seq;
        let same = change.ticket.id == self.objection.request
            || change.ticket.request.candidate == self.candidate
            || (self.patches.contains(&change.facts.patch) && !self.marks.lines.is_empty());
        let carried = same || change.marks.carries(&self.marks) || change.listing.commits.contains(&self.candidate);
        let blocks = if asked_later && self.objection.decision == Decision::RequestChanges { same } else { carried };
        let nearby = now.duration_since(self.objection.at) < RECENT
            && !change.marks.paths.is_disjoint(&self.marks.paths)
            && (change.ticket.requester.name == self.requester || !change.marks.lines.is_disjoint(&self.marks.lines));
        (self.objection.stands(now) && (carried || nearby)).then(|| Objection { blocks, ..self.objection.clone() })
    }
}

impl Objection {
    pub fn stands(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// The first of `objections` that blocks; a lasting one before a deferral.
    pub fn blocking(objections: &[Self], now: Timestamp) -> Option<&Self> {
        objections.iter().filter(|each| each.blocks && each.stands(now)).min_by_key(|each| each.until.is_some())
    }

    /// How it ends a request that it blocks. A deferral only pauses one.
    pub fn end(&self) -> Option<End> {
        match self.decision {
            Decision::Deny => Some(End::new(State::Denied, self.sentence())),
            Decision::RequestChanges => Some(End::new(State::ChangesRequested, self.sentence())),
            _ => None,
        }
    }

    pub fn sentence(&self) -> String {
        let did = match (self.decision, self.until) {
            (_, Some(until)) => format!("deferred this change until {until:.0}"),
            (Decision::Deny, _) => "denied this change".to_owned(),
            _ => "asked for changes to this".to_owned(),
        };
        let reason = if self.reason.is_empty() { String::new() } else { format!(": {}", clip(&self.reason, 500)) };
        format!("{} {did} (request {}){reason}", self.by, self.request.short())
    }

    pub fn refusal(&self) -> Refusal {
        let lift = format!("ask {} or an uninvolved admin to run `countersign lift {}`", self.by, self.request.short());
        let (code, next) = match self.decision {
            Decision::Defer => (Code::Deferred, format!("wait until then, or {lift}")),
            Decision::Deny => (Code::Denied, format!("drop the change, or {lift}")),
            _ => (Code::ChangesRequested, "change the content, then run `countersign request` again".to_owned()),
        };
        Refusal::new(code, self.sentence(), next)
    }
}
