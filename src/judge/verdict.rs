//! The verdict on a push: the only source of leave to move a protected ref.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Actor, Claim, Court, Lane, Need, Objection, Signoff, Slot, State, Terms, Ticket};
use crate::error::{Code, Refusal};
use crate::statement::{Digest, ObjectId};
use crate::text::{counted, listed};

/// How far the clock may step back before the approvals admitted "in the future" count as expired.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);

/// Someone wants to move `lane`'s ref from `old` to `new`.
pub struct Case<'a> {
    pub lane: &'a Lane,
    pub old: &'a ObjectId,
    pub new: &'a ObjectId,
    /// The request that `new` belongs to, if the ledger knows of one.
    pub ticket: Option<&'a Ticket>,
}

/// Leave to move one ref once. Only [`judge`] makes one.
#[must_use]
pub struct Grant {
    claim: Claim,
    votes: Vec<Vote>,
    rules: Vec<usize>,
}

/// A live approval by an uninvolved human who was present. Only [`HumanApproval::check`] makes one.
pub struct HumanApproval {
    vote: Vote,
    meets: Vec<Need>,
    until: Timestamp,
}

/// How the ledger records an approval that counted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub receipt: Digest,
    #[serde(flatten)]
    pub by: Actor,
    /// She approved her own agent's request: this is not two-party review.
    pub supervised: bool,
}

pub fn judge(court: Court, case: &Case, now: Timestamp) -> Result<Grant, Refusal> {
    let Case { lane, old, new, ticket } = *case;
    let name = lane.name.short();
    check_thawed(lane)?;
    // The old id in a push is the client's claim, and git skips its own comparison for some deletes.
    if *old != lane.head {
        let fact = format!("this push moves {name} from {}, but {name} is at {}", old.short(), lane.head.short());
        return Err(Refusal::new(Code::StaleHead, fact, "run `git fetch`, then `countersign list`"));
    }
    let Some(ticket) = ticket else {
        let (what, rev) = match new.present() {
            Some(new) => (format!("moving {name} from {} to {}", old.short(), new.short()), new.short()),
            None => (format!("deleting {name}"), "--delete"),
        };
        let next = format!("run `countersign request {rev} --to {}`", lane.name.arg());
        return Err(Refusal::new(Code::NoReceipt, format!("no human has approved {what}"), next));
    };
    check_open(ticket, now)?;
    let id = ticket.id.short();
    let Some(slot) = lane.slot(&ticket.id) else {
        let next = ask(&court.terms(&lane.name, &ticket.requester, &ticket.facts).approvers(), ticket);
        return Err(match ticket.lapses.last() {
            Some(lapse) => Refusal::new(lapse.code, &lapse.why, next).with([format!("request {id} is still open")]),
            None => Refusal::new(Code::NoReceipt, format!("no human has approved request {id} yet"), next),
        });
    };
    let promote = format!("run `countersign promote {id}`");
    if slot.of.old != lane.head || slot.of.after != lane.after {
        let ahead = lane.queue.iter().take_while(|other| other.of != slot.of).map(|other| other.of.request.short());
        let fact =
            format!("request {id} is approved on {}, but {name} is at {}", slot.of.old.short(), lane.head.short());
        return Err(
            Refusal::new(Code::WrongMove, fact, promote).with([format!("{} must land first", listed(ahead, "and"))])
        );
    }
    if slot.of.new != *new {
        let fact = format!("request {id} is approved as {}, but this push has {}", slot.of.new.short(), new.short());
        return Err(Refusal::new(Code::WrongMove, fact, promote));
    }
    let terms = court.terms(&lane.name, &ticket.requester, &slot.facts);
    court.admit_change(ticket, &terms, &slot.facts, now)?;
    let approvals = quorum(court, &terms, slot, ticket, now)?;
    let votes: Vec<Vote> = approvals.into_iter().map(|approval| approval.vote).collect();
    let claim = Claim {
        of: slot.of.clone(),
        at: now,
        approvers: votes.iter().map(|vote| vote.by.name.clone()).collect(),
        policy: slot.facts.policy.clone(),
        listing: slot.facts.listing.clone(),
    };
    Ok(Grant { claim, votes, rules: terms.needs.iter().filter_map(|need| need.rule).collect() })
}

impl Grant {
    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    pub fn votes(&self) -> &[Vote] {
        &self.votes
    }

    /// The numbers of the rules that selected the move, and were met.
    pub fn rules(&self) -> &[usize] {
        &self.rules
    }
}

impl HumanApproval {
    /// Runs at admission and again at every judgment, under the policy of that moment.
    pub fn check(
        court: Court,
        terms: &Terms,
        signoff: &Signoff,
        ticket: &Ticket,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let human = court.present_human(&signoff.by)?;
        let proof = signoff.by.proof.min(court.holder(&signoff.by.key)?.1.unwrap_or(signoff.by.proof));
        let mut bars = Vec::new();
        let mut meets = Vec::new();
        for need in &terms.needs {
            match terms.bar(need, human, Some(proof)) {
                Some((code, why)) => bars.push((code, why, need)),
                None => meets.push(need.clone()),
            }
        }
        if let Some((code, why, need)) = bars.into_iter().min_by_key(|(code, ..)| *code).filter(|_| meets.is_empty()) {
            let fact = format!("{why}, so this approval of request {} does not count", ticket.id.short());
            return Err(Refusal::new(code, fact, ask(&terms.approvers(), ticket)).with([format!("it needs {need}")]));
        }
        let until =
            signoff.expires_at.min(signoff.admitted_at.saturating_add(terms.expires).unwrap_or(signoff.admitted_at));
        if now >= until || signoff.admitted_at.duration_since(now) > CLOCK_SLACK {
            let when =
                if now >= until { format!("at {until:.0}") } else { "when the gate's clock stepped back".to_owned() };
            let fact = format!("{}'s approval of request {} expired {when}", human.name, ticket.id.short());
            return Err(Refusal::new(Code::Expired, fact, ask(&terms.approvers(), ticket)));
        }
        let supervised = terms.involved.contains_key(&human.name);
        Ok(Self { vote: Vote { receipt: signoff.receipt.clone(), by: signoff.by.clone(), supervised }, meets, until })
    }

    pub fn vote(&self) -> &Vote {
        &self.vote
    }

    pub fn meets(&self, need: &Need) -> bool {
        self.meets.contains(need)
    }

    pub fn until(&self) -> Timestamp {
        self.until
    }
}

pub(super) fn live(court: Court, terms: &Terms, slot: &Slot, ticket: &Ticket, now: Timestamp) -> Vec<HumanApproval> {
    slot.approvals.iter().filter_map(|signoff| HumanApproval::check(court, terms, signoff, ticket, now).ok()).collect()
}

/// The distinct people whose approvals count towards `need`: two keys of one person count once.
pub(super) fn meeting<'a>(need: &Need, approvals: &'a [HumanApproval]) -> BTreeSet<&'a str> {
    approvals.iter().filter(|approval| approval.meets(need)).map(|approval| approval.vote.by.name.as_str()).collect()
}

fn quorum(
    court: Court,
    terms: &Terms,
    slot: &Slot,
    ticket: &Ticket,
    now: Timestamp,
) -> Result<Vec<HumanApproval>, Refusal> {
    let approvals = live(court, terms, slot, ticket, now);
    for need in &terms.needs {
        let have = meeting(need, &approvals);
        if have.len() < need.approvals {
            let fact = format!("request {} needs {need}, and has {}", ticket.id.short(), have.len());
            let others = terms.eligible(need).filter(|name| !have.contains(name)).collect();
            let so_far = (!have.is_empty())
                .then(|| format!("{} so far: {}", counted(have.len(), "approval"), listed(&have, "and")));
            return Err(Refusal::new(Code::QuorumNotMet, fact, ask(&others, ticket)).with(so_far));
        }
    }
    Ok(approvals)
}

pub fn check_thawed(lane: &Lane) -> Result<(), Refusal> {
    let Some(frozen) = &lane.frozen else { return Ok(()) };
    let fact =
        format!("{} moved from {} to {} without approval", lane.name.short(), lane.head.short(), frozen.found.short());
    Err(Refusal::new(
        Code::Frozen,
        fact,
        format!("ask an uninvolved admin to run `countersign adopt {}`", lane.name.arg()),
    ))
}

/// Refuses a request that has ended, or that an objection blocks.
pub fn check_open(ticket: &Ticket, now: Timestamp) -> Result<(), Refusal> {
    let blocked = Objection::blocking(&ticket.objections, now).map(Objection::refusal);
    let Some(end) = &ticket.end else { return blocked.map_or(Ok(()), Err) };
    let again = format!("run `countersign request --to {}`", ticket.request.name.arg());
    let (code, next) = match (end.state, blocked) {
        (State::Landed, _) => (Code::AlreadyUsed, format!("a receipt is spent once; for another move, {again}")),
        (_, Some(blocked)) => return Err(blocked),
        (State::Denied, _) => (Code::Denied, format!("that was lifted, so {again}")),
        (State::ChangesRequested, _) => (Code::ChangesRequested, format!("that was lifted, so {again}")),
        (State::Expired, _) => (Code::Expired, again),
        (State::Stale, _) => (Code::StaleHead, format!("rebase what is left of it, then {again}")),
        _ => (Code::Withdrawn, again),
    };
    Err(Refusal::new(code, format!("request {} has ended as {}: {}", ticket.id.short(), end.state, end.why), next))
}

pub(super) fn ask(who: &BTreeSet<&str>, ticket: &Ticket) -> String {
    match who.is_empty() {
        true => "nobody is left who can approve it: run `countersign policy check`".to_owned(),
        false => format!("ask {} to run `countersign approve {}`", listed(who, "or"), ticket.id.short()),
    }
}
