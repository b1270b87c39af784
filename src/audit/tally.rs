//! Counts what happened, day by day, as the ledger is replayed, so that a report reads days and not entries.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Context, Result};
use crate::judge::{Actor, State, Ticket};
use crate::ledger::{Book, Entry, Event, Record};
use crate::policy::{DRILL_REF, Kind, Rule};
use crate::statement::{Decision, Digest, Proof, RefName, Statement};

/// The bands that the time to a decision is counted in: at most so many seconds, and that in words.
pub(super) const BANDS: [(i64, &str); 8] = [
    (60, "1 minute"),
    (300, "5 minutes"),
    (900, "15 minutes"),
    (3600, "1 hour"),
    (4 * 3600, "4 hours"),
    (24 * 3600, "1 day"),
    (3 * 24 * 3600, "3 days"),
    (7 * 24 * 3600, "7 days"),
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub requests: BTreeMap<Kind, u64>,
    pub landed: u64,
    pub drills: u64,
    pub approvals: Vec<Approvals>,
    /// Approvals that another human could have given.
    pub contestable: u64,
    pub refusals: BTreeMap<Code, u64>,
    pub decided: [u64; BANDS.len()],
    /// By [`rule_key`].
    pub rules: BTreeMap<String, RuleTally>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Approvals {
    pub person: String,
    pub kind: Kind,
    pub proof: Proof,
    pub supervised: bool,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RuleTally {
    /// Requests for a ref that the rule names.
    pub considered: u64,
    pub selected: u64,
    /// Landings that met it.
    pub met: u64,
}

/// When a request last had its quorum. It is kept until the request lands.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Approved(pub Digest, pub Timestamp);

/// A request that no human has yet decided on.
#[derive(Clone, Serialize, Deserialize)]
struct Undecided;

/// When a person's approval last landed a drill.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Drilled(pub Timestamp);

impl Record for Tally {
    const KIND: &str = "day";
}
impl Record for Approved {
    const KIND: &str = "approved";
}
impl Record for Undecided {
    const KIND: &str = "undecided";
}
impl Record for Drilled {
    const KIND: &str = "drilled";
}

#[derive(Default)]
pub(super) struct Counter {
    day: Option<Date>,
    today: Tally,
    /// The policy whose rules are being counted.
    policy: Option<Digest>,
    /// The key of each of them, and what `today` has yet to be told of it.
    rules: Vec<(String, Option<RuleTally>)>,
}

/// The sum of the days from `since` on, and each day's landings.
pub(super) fn total(book: &Book, since: Option<Date>) -> Result<(Tally, BTreeMap<Date, u64>)> {
    let (mut total, mut landings) = (Tally::default(), BTreeMap::new());
    for key in book.rows.keys::<Tally>("")? {
        let day: Date = key.parse().context("the replica of the ledger is damaged")?;
        if since.is_none_or(|since| day >= since)
            && let Some(tally) = book.rows.get::<Tally>(&key)?
        {
            total.add(&tally);
            landings.insert(day, tally.landed);
        }
    }
    total.approvals.sort();
    Ok((total, landings))
}

/// A rule keeps its counts when others come and go around it, and starts afresh when it is edited.
pub(super) fn rule_key(rule: &Rule) -> String {
    Digest::of(serde_json::to_vec(rule).unwrap_or_default()).as_str()[..16].to_owned()
}

pub(super) fn day_of(at: Timestamp) -> Date {
    Offset::UTC.to_datetime(at).date()
}

impl Counter {
    /// Counts an entry that the book has taken.
    pub fn count(&mut self, book: &Book, entry: &Entry) -> Result<()> {
        let (day, at) = (day_of(entry.at), entry.at);
        if self.day != Some(day) {
            self.save(book);
            self.today = Rc::unwrap_or_clone(book.rows.get(&day.to_string())?.unwrap_or_default());
            self.day = Some(day);
        }
        match &entry.event {
            Event::Statement { by, requests, envelope, .. } => {
                for id in requests {
                    let Some(ticket) = book.rows.get::<Ticket>(id.as_str())? else { continue };
                    match envelope.statement() {
                        Statement::Request(_) => self.request(book, &ticket),
                        Statement::Approval(_) => self.approval(book, &ticket, by, at)?,
                        Statement::Ruling(ruling) => match ruling.decision {
                            Decision::Deny | Decision::RequestChanges | Decision::Defer => {
                                self.decision(book, &ticket, at)?
                            }
                            _ => {}
                        },
                        _ => {}
                    }
                }
            }
            Event::Landed { of, approvers } => {
                book.rows.remove::<Approved>(of.request.as_str());
                let arrival = super::trail::arrival(book, entry.seq)?;
                arrival.rules.iter().for_each(|number| self.rule(book, *number).met += 1);
                if is_drill(&of.name) {
                    self.today.drills += 1;
                    approvers.iter().for_each(|name| book.rows.put(name, Drilled(at)));
                } else {
                    self.today.landed += 1;
                }
            }
            Event::Refused { code, .. } => raise(self.today.refusals.entry(*code).or_default(), 1),
            Event::Repeated { code, times, .. } => raise(self.today.refusals.entry(*code).or_default(), *times),
            _ => {}
        }
        Ok(())
    }

    pub fn save(&mut self, book: &Book) {
        self.settle_rules();
        self.day.iter().for_each(|day| book.rows.put(&day.to_string(), self.today.clone()));
    }

    fn request(&mut self, book: &Book, ticket: &Ticket) {
        let (court, name) = (book.court(), &ticket.request.name);
        for (_, number) in court.policy.rules.iter().zip(1..).filter(|(rule, _)| court.governs(rule, name)) {
            self.rule(book, number).considered += 1;
        }
        let needs = court.terms(name, &ticket.requester, &ticket.facts).needs;
        needs.iter().filter_map(|need| need.rule).for_each(|number| self.rule(book, number).selected += 1);
        if !is_drill(name) {
            *self.today.requests.entry(ticket.requester.kind).or_default() += 1;
            book.rows.put(ticket.id.as_str(), Undecided);
        }
    }

    fn approval(&mut self, book: &Book, ticket: &Ticket, by: &Actor, at: Timestamp) -> Result<()> {
        // A drill by everyone must not hide that one person approves all the real work.
        if is_drill(&ticket.request.name) {
            return Ok(());
        }
        // Of any two, one is not this approver.
        let standing = book.court().standing_among(2, ticket, &book.lane(&ticket.request.name)?, at);
        let supervised = standing.approvals.iter().any(|vote| vote.by.name == by.name && vote.supervised);
        self.today.approve(&Approvals {
            person: by.name.clone(),
            kind: by.kind,
            proof: by.proof,
            supervised,
            count: 1,
        });
        let mut able = standing.needs.iter().flat_map(|each| each.can_approve.iter().chain(&each.approved_by));
        self.today.contestable += u64::from(able.any(|name| *name != by.name));
        if matches!(standing.state, State::Approved | State::Promoting) {
            book.rows.put(ticket.id.as_str(), Approved(ticket.id.clone(), at));
        }
        self.decision(book, ticket, at)
    }

    fn decision(&mut self, book: &Book, ticket: &Ticket, at: Timestamp) -> Result<()> {
        if book.rows.get::<Undecided>(ticket.id.as_str())?.is_some() {
            book.rows.remove::<Undecided>(ticket.id.as_str());
            let waited = at.duration_since(ticket.opened_at).as_secs();
            self.today.decided[BANDS.iter().position(|(most, _)| waited <= *most).unwrap_or(BANDS.len() - 1)] += 1;
        }
        Ok(())
    }

    /// `number` counts from 1, in the policy in force.
    fn rule(&mut self, book: &Book, number: usize) -> &mut RuleTally {
        let policy = &book.header().policy;
        if self.policy.as_ref() != Some(policy) {
            self.settle_rules();
            self.policy = Some(policy.clone());
            self.rules = book.court().policy.rules.iter().map(|rule| (rule_key(rule), None)).collect();
        }
        match self.rules.get_mut(number - 1) {
            Some((_, tally)) => tally.get_or_insert_default(),
            None => self.today.rules.entry(String::new()).or_default(),
        }
    }

    fn settle_rules(&mut self) {
        for (key, more) in self.rules.iter_mut().filter_map(|(key, tally)| Some((key, tally.take()?))) {
            self.today.add_rule(key, &more);
        }
    }
}

impl Tally {
    pub fn landed_in_all(&self) -> u64 {
        self.landed + self.drills
    }

    fn approve(&mut self, more: &Approvals) {
        let same = |each: &&mut Approvals| {
            (&each.person, each.kind, each.proof, each.supervised)
                == (&more.person, more.kind, more.proof, more.supervised)
        };
        match self.approvals.iter_mut().find(same) {
            Some(each) => each.count += more.count,
            None => self.approvals.push(more.clone()),
        }
    }

    fn add(&mut self, day: &Self) {
        day.requests.iter().for_each(|(kind, count)| *self.requests.entry(*kind).or_default() += count);
        day.refusals.iter().for_each(|(code, count)| raise(self.refusals.entry(*code).or_default(), *count));
        day.approvals.iter().for_each(|more| self.approve(more));
        self.decided.iter_mut().zip(day.decided).for_each(|(sum, count)| *sum += count);
        self.landed += day.landed;
        self.drills += day.drills;
        self.contestable += day.contestable;
        day.rules.iter().for_each(|(key, more)| self.add_rule(key, more));
    }

    fn add_rule(&mut self, key: &str, more: &RuleTally) {
        let sum = self.rules.entry(key.to_owned()).or_default();
        sum.considered += more.considered;
        sum.selected += more.selected;
        sum.met += more.met;
    }
}

/// The count of repeats is the gate's to choose, and may be any number.
fn raise(count: &mut u64, by: u64) {
    *count = count.saturating_add(by);
}

fn is_drill(name: &RefName) -> bool {
    name.as_str() == DRILL_REF
}
