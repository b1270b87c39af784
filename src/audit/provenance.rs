//! Who approved a commit, when, and with what proof.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::trail::{self, Arrival, Signature};
use super::{Audited, Verified, broken, unrecorded, unrecorded_moves};
use crate::error::{Code, Refusal, Result, spelled};
use crate::judge::Actor;
use crate::ledger::Heads;
use crate::policy::DRILL_REF;
use crate::statement::{Digest, ObjectId, Proof, RefName};

spelled! {
    /// Weakest first.
    pub enum Route {
        /// It was among the commits of an approved move, and the ref never rested on it.
        Carried = "carried",
        /// The ref moved to it without approval, and an uninvolved admin then signed for that.
        Adopted = "adopted",
        /// An approved move put the ref exactly there.
        Landed = "landed",
    }
}

#[derive(Debug, Serialize)]
pub struct Provenance {
    pub commit: ObjectId,
    pub route: Route,
    pub entry: u64,
    pub at: Timestamp,
    #[serde(rename = "ref")]
    pub name: RefName,
    pub old: ObjectId,
    pub new: ObjectId,
    pub request: Option<Digest>,
    pub requester: Option<Actor>,
    pub reason: Option<String>,
    pub approvals: Vec<Signature>,
    pub rules: Vec<usize>,
    pub policy: Digest,
    /// Whether the facts that it was judged on were found to be those of git's objects.
    pub examined: bool,
}

impl Audited<'_> {
    /// The best account of `object`. With `on`, only a move of that ref to exactly this object will do.
    pub fn provenance(&self, object: &ObjectId, on: Option<&RefName>) -> Result<Provenance> {
        let mut accounts = self.accounts(object)?;
        // Anyone may ask for any commit on the drill's ref, and its approver means nothing by it.
        accounts.retain(|each| each.name.as_str() != DRILL_REF);
        let elsewhere: Vec<String> = accounts.iter().map(Provenance::sentence).collect();
        accounts.retain(|each| on.is_none_or(|on| each.name == *on && each.route != Route::Carried));
        // Of equals the first, which is the review that later promotions rest on.
        accounts.into_iter().rev().max_by_key(|each| each.route).ok_or_else(|| {
            let (id, seq) = (object.short(), self.book.header().seq);
            let to = on.map(|on| format!(" as the head of {}", on.short())).unwrap_or_default();
            let fact = format!("as of entry {seq}, no human has approved {id}{to}");
            let next = "if it is newer than the gate, get it approved with `countersign request`";
            Refusal::new(Code::NoReceipt, fact, next).with(elsewhere).into()
        })
    }

    /// The landing of a drill's request, if its ref is where the ledger has it.
    pub fn drill(&self, request: &Digest, heads: &Heads) -> Result<Provenance> {
        let ticket = self.book.ticket(request)?;
        if let Some((lane, found)) =
            unrecorded_moves(&self.book, heads)?.iter().find(|(lane, _)| lane.name == ticket.request.name)
        {
            return Err(broken(Code::NoReceipt, unrecorded(&self.book, lane, found)));
        }
        let accounts = self.accounts(&ticket.request.candidate)?;
        accounts.into_iter().find(|each| each.request.as_ref() == Some(request)).ok_or_else(|| {
            let seq = self.book.header().seq;
            broken(
                Code::NoReceipt,
                format!("as of entry {seq}, the ledger has no landing of request {}", request.short()),
            )
        })
    }

    fn accounts(&self, object: &ObjectId) -> Result<Vec<Provenance>> {
        let account = |(entry, arrival): (u64, Arrival)| {
            let ticket = arrival.request.as_ref().map(|id| self.book.ticket(id)).transpose()?;
            Ok(Provenance {
                commit: object.clone(),
                route: match &ticket {
                    None => Route::Adopted,
                    Some(_) if arrival.new == *object => Route::Landed,
                    Some(_) => Route::Carried,
                },
                entry,
                at: arrival.at,
                name: arrival.name,
                old: arrival.old,
                new: arrival.new,
                request: arrival.request,
                reason: ticket.as_ref().map(|ticket| ticket.request.reason.clone()),
                requester: ticket.map(|ticket| ticket.requester),
                approvals: arrival.approvals,
                rules: arrival.rules,
                policy: arrival.policy,
                examined: arrival.examined,
            })
        };
        trail::arrivals(&self.book, object)?.into_iter().map(account).collect()
    }
}

impl Provenance {
    pub fn sentence(&self) -> String {
        let (commit, name) = (self.commit.short(), self.name.short());
        let what = match self.route {
            Route::Landed => format!("{commit} landed on {name}"),
            Route::Carried => format!("{commit} came to {name} within the move to {}", self.new.short()),
            Route::Adopted => format!("{commit} reached {name} without approval, and was adopted"),
        };
        format!("{what} at {:.0} (entry {})", self.at, self.entry)
    }

    /// A SLSA verification summary. Levels 2 to 4 speak of how the server is run, which no ledger shows.
    pub fn summary(&self, verified: &Verified, commit: &ObjectId, now: Timestamp) -> Result<Value, Refusal> {
        if self.route != Route::Landed {
            let next = "name a commit that an approved move put a ref at: `countersign log --kind landed` lists them";
            return Err(Refusal::new(Code::NoReceipt, format!("no summary is given, as {}", self.sentence()), next));
        }
        let all = |holds: &dyn Fn(&Signature) -> bool| self.approvals.iter().all(holds);
        let levels = [
            ("SLSA_SOURCE_LEVEL_1", true),
            ("ORG_SOURCE_HUMAN_APPROVED", true),
            ("ORG_SOURCE_UNINVOLVED_APPROVER", self.examined && !all(&|each| each.supervised)),
            ("ORG_SOURCE_PRESENCE_PROVED", all(&|each| each.by.proof >= Proof::Presence)),
        ];
        let receipt = |each: &Signature| json!({"uri": format!("urn:countersign:receipt:{}", each.receipt), "digest": {"sha256": each.receipt}});
        Ok(json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {"gitCommit": commit}, "annotations": {"sourceRefs": [self.name]}}],
            "predicateType": "https://slsa.dev/verification_summary/v1",
            "predicate": {
                "verifier": {"id": "urn:countersign:verifier", "version": {"countersign": env!("CARGO_PKG_VERSION")}},
                "timeVerified": format!("{now:.0}"),
                "resourceUri": format!("git+https://{}", verified.remote),
                "policy": {"uri": format!("urn:countersign:policy:{}", self.policy), "digest": {"sha256": self.policy}},
                "inputAttestations": self.approvals.iter().map(receipt).collect::<Vec<_>>(),
                "verificationResult": "PASSED",
                "verifiedLevels": levels.iter().filter(|(_, met)| *met).map(|(level, _)| level).collect::<Vec<_>>(),
            },
        }))
    }
}
