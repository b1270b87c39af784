//! Where a request stands, for every display.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::verdict::{ask, live, meeting};
use super::{Court, Lane, Need, Objection, State, Ticket, Vote};
use crate::statement::Move;

/// A claimed move that has not landed within this time is taken not to have moved the ref.
pub const CLAIM_PATIENCE: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone, Serialize)]
pub struct Standing {
    pub state: State,
    /// Why it has ended or is paused.
    pub why: Option<String>,
    /// The move that was approved, and how many are queued before it.
    #[serde(rename = "move")]
    pub of: Option<Move>,
    pub ahead: usize,
    pub approvals: Vec<Vote>,
    /// When the first of them expires.
    pub expires_at: Option<Timestamp>,
    pub needs: Vec<Progress>,
    /// Who cannot approve, and why.
    pub excluded: BTreeMap<String, String>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Progress {
    #[serde(flatten)]
    pub need: Need,
    pub approved_by: Vec<String>,
    pub can_approve: Vec<String>,
}

impl Progress {
    pub fn is_met(&self) -> bool {
        self.approved_by.len() >= self.need.approvals
    }
}

impl Standing {
    /// Those who would help with the need that the fewest can meet, and with the most others besides.
    fn best_to_ask(&self) -> BTreeSet<&str> {
        let unmet: Vec<&Progress> = self.needs.iter().filter(|each| !each.is_met()).collect();
        let helps = |name: &str| unmet.iter().filter(|each| each.can_approve.iter().any(|who| who == name)).count();
        let scarcest = unmet.iter().min_by_key(|each| each.can_approve.len());
        let names = || scarcest.into_iter().flat_map(|each| &each.can_approve).map(String::as_str);
        let most = (unmet.len() > 1).then(|| names().map(helps).max()).flatten();
        names().filter(|name| most.is_none_or(|most| helps(name) == most)).collect()
    }

    /// Those whose approval would bring it nearer to its quorum.
    pub fn waiting_for(&self) -> BTreeSet<&str> {
        self.needs.iter().filter(|each| !each.is_met()).flat_map(|each| &each.can_approve).map(String::as_str).collect()
    }
}

impl Court<'_> {
    pub fn standing(self, ticket: &Ticket, lane: &Lane, now: Timestamp) -> Standing {
        self.standing_among(usize::MAX, ticket, lane, now)
    }

    /// Names only the first `most` who can approve for each need. To name them all reads the whole roster.
    pub fn standing_among(self, most: usize, ticket: &Ticket, lane: &Lane, now: Timestamp) -> Standing {
        let slot = lane.slot(&ticket.id);
        let terms = self.terms(&lane.name, &ticket.requester, slot.map_or(&ticket.facts, |slot| &slot.facts));
        let approvals = slot.map(|slot| live(self, &terms, slot, ticket, now)).unwrap_or_default();
        let progress = |need: &Need| {
            let have = meeting(need, &approvals);
            let can_approve = terms.eligible(need).filter(|name| !have.contains(name)).take(most);
            let can_approve = can_approve.map(str::to_owned).collect();
            Progress { need: need.clone(), approved_by: have.into_iter().map(str::to_owned).collect(), can_approve }
        };
        let needs: Vec<Progress> = terms.needs.iter().filter(|_| ticket.end.is_none()).map(progress).collect();
        let claimed = lane
            .claims
            .iter()
            .any(|claim| claim.of.request == ticket.id && now.duration_since(claim.at) < CLAIM_PATIENCE);
        let (state, why) = match (&ticket.end, Objection::blocking(&ticket.objections, now)) {
            (Some(end), _) => (end.state, Some(end.why.clone())),
            (None, Some(deferral)) => (State::Deferred, Some(deferral.sentence())),
            _ if !needs.iter().all(Progress::is_met) => (State::Pending, None),
            _ if claimed => (State::Promoting, None),
            _ => (State::Approved, None),
        };
        let mut excluded = terms.involved.clone();
        excluded.retain(|name, _| terms.supervisor.as_ref() != Some(name));
        let mut standing = Standing {
            state,
            why,
            of: slot.map(|slot| slot.of.clone()).or_else(|| ticket.end.as_ref()?.landed.clone()),
            ahead: lane.position(&ticket.id).unwrap_or(0),
            expires_at: approvals.iter().map(|approval| approval.until()).min(),
            approvals: approvals.iter().map(|approval| approval.vote().clone()).collect(),
            needs,
            excluded,
            next: None,
        };
        standing.next = match (state, super::verdict::check_thawed(lane)) {
            (State::Landed, _) => None,
            (State::Pending, Err(frozen)) => Some(frozen.next),
            (State::Pending, _) => Some(ask(&standing.best_to_ask(), ticket)),
            (State::Approved | State::Promoting, _) => Some(format!("run `countersign promote {}`", ticket.id.short())),
            _ => super::check_open(ticket, now).err().map(|refusal| refusal.next),
        };
        standing
    }
}
