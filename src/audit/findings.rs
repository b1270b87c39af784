//! The patterns that a ledger can show while every entry in it stands.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::tally::{Approved, Tally, day_of};
use super::{Alarm, Cause, Report, RuleStatus, trail, unrecorded, unrecorded_moves};
use crate::error::{Code, Result, spelled};
use crate::judge::{State, check_thawed};
use crate::ledger::{Book, Heads};
use crate::statement::Proof;
use crate::text::{counted, listed};

const SINGLE_APPROVER_AT: u64 = 10;
/// An approved request has this long to land before it counts as left behind.
const STRANDED_AFTER: SignedDuration = SignedDuration::from_hours(1);

spelled! {
    pub enum Sign {
        NeverExercised = "never-exercised",
        SingleApprover = "single-approver",
        SoftwareKeysOnly = "software-keys-only",
        SupervisedOnly = "supervised-only",
        UnapprovedMove = "unapproved-move",
        Recovered = "recovered",
        Stranded = "stranded",
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: Sign,
    pub fact: String,
    pub next: String,
}

pub(super) fn find(
    book: &Book,
    report: &Report,
    total: &Tally,
    alarms: &[Alarm],
    heads: Option<&Heads>,
    now: Timestamp,
) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    let mut add = |name, fact: String, next: &str| found.push(Finding { name, fact, next: next.to_owned() });
    let counts = |at: Timestamp| report.since.is_none_or(|since| day_of(at) >= since);

    let idle: Vec<usize> =
        report.rules.iter().filter(|each| each.status == RuleStatus::NeverRan).map(|each| each.rule).collect();
    if total.landed_in_all() == 0 {
        add(Sign::NeverExercised, "no move has landed on a human's approval".to_owned(), "run `countersign drill`");
    } else if !idle.is_empty() {
        let fact = format!("no request has reached the judge for the refs of rule {}", listed(idle, "or"));
        add(Sign::NeverExercised, fact, "if those refs should be moving, run `countersign doctor` on the server");
    }

    if let Some(first) = total.approvals.first() {
        let count: u64 = total.approvals.iter().map(|each| each.count).sum();
        let every = format!("every approval ({count})");
        let alone = total.approvals.iter().all(|each| each.person == first.person);
        if alone && count >= SINGLE_APPROVER_AT && total.contestable > 0 {
            let fact =
                format!("{every} is {}'s, though another human could have given {}", first.person, total.contestable);
            add(
                Sign::SingleApprover,
                fact,
                "check that the others are asked, and have each approve a `countersign drill`",
            );
        }
        if total.approvals.iter().all(|each| each.proof == Proof::Software) {
            let fact = format!("{every} was made with a software key, which a program can use as well as a human");
            add(Sign::SoftwareKeysOnly, fact, "add security keys with `countersign enrol`, and drop `software_keys`");
        }
        if total.approvals.iter().all(|each| each.supervised) {
            let fact = format!("{every} was of the approver's own agent, so no second person has reviewed anything");
            add(Sign::SupervisedOnly, fact, "add a second human with `countersign enrol`");
        }
    }

    let recent = |cause| alarms.iter().filter(move |alarm| alarm.cause == cause && counts(alarm.at));
    let told = |alarm: &Alarm| format!("entry {}: {}", alarm.entry, alarm.text);
    let mut moves: Vec<String> = recent(Cause::UnapprovedMove).map(told).collect();
    if moves.is_empty() {
        for name in &book.header().busy {
            moves.extend(check_thawed(&book.lane(name)?).err().map(|frozen| frozen.fact));
        }
    }
    let unseen = heads.map(|heads| unrecorded_moves(book, heads)).transpose()?.unwrap_or_default();
    moves.extend(unseen.iter().map(|(lane, found)| unrecorded(book, lane, found)));
    if !moves.is_empty() {
        add(
            Sign::UnapprovedMove,
            listed(moves, "and"),
            "run `countersign doctor` on the server to find the way round the gate",
        );
    }
    if recent(Cause::Recovered).next().is_some() {
        add(Sign::Recovered, listed(recent(Cause::Recovered).map(told), "and"), "ask the server's admin why");
    }

    let stranded = stranded(book, &counts, now)?;
    if !stranded.is_empty() {
        let fact = format!(
            "{} had every approval and never landed: {}",
            counted(stranded.len(), "request"),
            listed(stranded, "and")
        );
        add(Sign::Stranded, fact, "run `countersign show ID`, then land it or `countersign withdraw ID`");
    }
    Ok(found)
}

/// Leaves out those that a human stopped, and those whose change landed by another request.
fn stranded(book: &Book, counts: &dyn Fn(Timestamp) -> bool, now: Timestamp) -> Result<Vec<String>> {
    let mut approved = book.rows.all::<Approved>("")?;
    approved.retain(|each| counts(each.1));
    approved.sort_by_key(|each| std::cmp::Reverse(each.1));
    let mut stranded = Vec::new();
    for Approved(id, at) in approved.iter().map(|each| &**each) {
        let ticket = book.ticket(id)?;
        let is_left = match book.standing(&ticket, now)?.state {
            State::Approved | State::Promoting => now.duration_since(*at) > STRANDED_AFTER,
            State::Pending | State::Expired | State::Stale => {
                !ticket.lapses.iter().any(|lapse| lapse.code == Code::Revoked)
            }
            _ => false,
        };
        let arrivals = trail::arrivals(book, &ticket.request.candidate)?;
        if is_left && !arrivals.iter().any(|(_, arrival)| arrival.name == ticket.request.name) {
            stranded.push(id.short().to_owned());
        }
    }
    Ok(stranded)
}
