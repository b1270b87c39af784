//! Follows each request to its landing, and keeps who approved it under every commit that it brought.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::evidence::{self, Exhibit};
use crate::error::{Error, Result};
use crate::judge::{Actor, Facts, Listing, Vote};
use crate::ledger::{Book, Entry, Event, Heads, Record};
use crate::statement::{After, Digest, Move, ObjectId, RefName, Statement};

/// How a ref came to be where an entry left it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub at: Timestamp,
    pub name: RefName,
    pub old: ObjectId,
    pub new: ObjectId,
    /// `None`: an admin adopted it.
    pub request: Option<Digest>,
    pub approvals: Vec<Signature>,
    pub rules: Vec<usize>,
    pub policy: Digest,
    /// Whether its recorded facts were found to be those of git's objects.
    pub examined: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signature {
    pub receipt: Digest,
    pub by: Actor,
    pub supervised: bool,
    /// When the gate admitted it.
    pub at: Timestamp,
}

/// The entries that brought an object to a ref.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Brought(Vec<u64>);

/// What an open request's landing will be held to.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Trail {
    /// Where the refs that its facts call reviewed were, when they said so.
    reviewed: Vec<Heads>,
    /// By the `after` and `new` of the move. Its place in the queue may be gone by the time that it is seen to land.
    claims: BTreeMap<String, Claimed>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Claimed {
    facts: Facts,
    arrival: Arrival,
    /// Whether a rule or an objection made the lines of the change matter.
    lines_matter: bool,
}

/// How many landings were not held to git's objects.
#[derive(Clone, Serialize, Deserialize)]
struct Unexamined(u64);

impl Record for Arrival {
    const KIND: &str = "arrival";
}
impl Record for Brought {
    const KIND: &str = "brought";
}
impl Record for Trail {
    const KIND: &str = "trail";
}
impl Record for Unexamined {
    const KIND: &str = "unexamined";
}

/// Looks at an entry that the book has taken. A landing gives what is to be checked against git's objects.
pub(super) fn follow(book: &Book, entry: &Entry) -> Result<Option<Exhibit>> {
    match &entry.event {
        Event::Statement { id, by, requests, facts, envelope, .. } => match envelope.statement() {
            Statement::Request(_) | Statement::Approval(_) if facts.iter().any(evidence::leans_on_review) => {
                requests.iter().try_for_each(|request| note_reviewed_heads(book, request))?;
            }
            Statement::Adoption(adoption) => {
                let arrival = Arrival {
                    at: entry.at,
                    name: adoption.name.clone(),
                    old: adoption.old.clone(),
                    new: adoption.new.clone(),
                    request: None,
                    approvals: vec![Signature { receipt: id.clone(), by: by.clone(), supervised: false, at: entry.at }],
                    rules: Vec::new(),
                    policy: book.header().policy.clone(),
                    examined: false,
                };
                arrive(book, entry.seq, arrival, &[])?;
            }
            _ => {}
        },
        Event::Claim { of, approvals, rules, .. } => claim(book, of, approvals, rules, entry.at)?,
        Event::Landed { of, .. } => return land(book, of, entry).map(Some),
        _ => {}
    }
    Ok(None)
}

/// The entries that brought `object` to a ref, oldest first.
pub(super) fn arrivals(book: &Book, object: &ObjectId) -> Result<Vec<(u64, Arrival)>> {
    let entries = book.rows.get::<Brought>(object.as_str())?.unwrap_or_default();
    entries.0.iter().map(|entry| Ok((*entry, arrival(book, *entry)?))).collect()
}

pub(super) fn mark_unexamined(book: &Book, entry: u64) -> Result<()> {
    book.rows.put(&key(entry), Arrival { examined: false, ..arrival(book, entry)? });
    let count = unexamined(book)? + 1;
    book.rows.put("", Unexamined(count));
    if count.is_multiple_of(1024) { book.rows.save() } else { Ok(()) }
}

pub(super) fn unexamined(book: &Book) -> Result<u64> {
    Ok(book.rows.get::<Unexamined>("")?.map_or(0, |count| count.0))
}

fn note_reviewed_heads(book: &Book, request: &Digest) -> Result<()> {
    let (court, name) = (book.court(), book.ticket(request)?.request.name);
    let rules = court.policy.rules.iter().filter(|rule| rule.names(name.as_str()));
    let refs = rules.flat_map(|rule| court.reviewed_on(rule)).chain([&court.site.default_branch]);
    let heads = refs.map(|on| Ok((on.clone(), book.lane(on)?.head))).collect::<Result<Heads>>()?;
    let mut trail = trail(book, request)?;
    trail.reviewed.push(heads);
    trail.reviewed.dedup();
    book.rows.put(request.as_str(), trail);
    Ok(())
}

fn claim(book: &Book, of: &Move, votes: &[Vote], rules: &[usize], at: Timestamp) -> Result<()> {
    let lane = book.lane(&of.name)?;
    let slot = lane.slot(&of.request).ok_or_else(|| lacks("its place in the queue"))?;
    evidence::check_against_listing(book, &of.name, &slot.facts)?;
    let signature = |vote: &Vote| Signature {
        receipt: vote.receipt.clone(),
        by: vote.by.clone(),
        supervised: vote.supervised,
        at: slot.approvals.iter().find(|each| each.receipt == vote.receipt).map_or(at, |each| each.admitted_at),
    };
    let arrival = Arrival {
        at,
        name: of.name.clone(),
        old: of.old.clone(),
        new: of.new.clone(),
        request: Some(of.request.clone()),
        approvals: votes.iter().map(signature).collect(),
        rules: rules.to_vec(),
        policy: book.header().policy.clone(),
        examined: true,
    };
    let lines_matter =
        book.court().policy.rules.iter().any(|rule| rule.min_changed_lines > 0) || book.has_disputes(&of.name)?;
    let mut trail = trail(book, &of.request)?;
    trail.claims.insert(step(&of.after, &of.new), Claimed { facts: slot.facts.clone(), arrival, lines_matter });
    book.rows.put(of.request.as_str(), trail);
    Ok(())
}

fn land(book: &Book, of: &Move, entry: &Entry) -> Result<Exhibit> {
    let mut trail = trail(book, &of.request)?;
    book.rows.remove::<Trail>(of.request.as_str());
    let Claimed { facts, arrival, lines_matter } =
        trail.claims.remove(&step(&of.after, &of.new)).ok_or_else(|| lacks("its claim"))?;
    let listing: Listing = book.rows.json_blob(&facts.listing)?;
    arrive(book, entry.seq, Arrival { at: entry.at, ..arrival }, &listing.commits)?;
    Ok(Exhibit {
        entry: entry.seq,
        of: of.clone(),
        candidate: book.ticket(&of.request)?.request.candidate,
        marks: lines_matter.then(|| book.rows.json_blob(&facts.marks)).transpose()?,
        facts,
        listing,
        reviewed: trail.reviewed.into_iter().flatten().filter(|(_, head)| !head.is_zero()).collect(),
    })
}

fn arrive(book: &Book, entry: u64, arrival: Arrival, commits: &[ObjectId]) -> Result<()> {
    for object in commits.iter().filter(|commit| **commit != arrival.new).chain(arrival.new.present()) {
        let mut brought = Rc::unwrap_or_clone(book.rows.get::<Brought>(object.as_str())?.unwrap_or_default());
        brought.0.push(entry);
        book.rows.put(object.as_str(), brought);
    }
    book.rows.put(&key(entry), arrival);
    Ok(())
}

pub(super) fn arrival(book: &Book, entry: u64) -> Result<Arrival> {
    book.rows.get(&key(entry))?.map(Rc::unwrap_or_clone).ok_or_else(|| lacks("a landing"))
}

fn trail(book: &Book, request: &Digest) -> Result<Trail> {
    Ok(Rc::unwrap_or_clone(book.rows.get(request.as_str())?.unwrap_or_default()))
}

fn key(entry: u64) -> String {
    format!("{entry:012}")
}

fn step(after: &After, new: &ObjectId) -> String {
    format!("{after} {new}")
}

fn lacks(what: &str) -> Error {
    Error::Unknown(format!("the replica of the ledger lacks {what}"))
}
