//! What is left to ask of a ledger once every entry stands: are the refs where it says, and did anything go round it?

use serde::Serialize;

use super::{Alarm, Audited, Cause, alarms, tally, trail};
use crate::error::{Code, Refusal, Result};
use crate::gate::is_reserved;
use crate::judge::{Lane, check_thawed};
use crate::ledger::{Book, Heads};
use crate::statement::{Digest, KeyId, ObjectId, Remote, RepositoryId};
use crate::text::listed;

/// How much of an entry's hash accepts it.
const ACCEPTED_DIGITS: usize = 32;

#[derive(Debug, Serialize)]
pub struct Verified {
    pub repository: RepositoryId,
    pub remote: Remote,
    pub gate_key: KeyId,
    pub entries: u64,
    pub hash: Digest,
    /// The entries up to this one were verified by an earlier run.
    pub resumed_after: u64,
    pub landings: u64,
    /// Those whose recorded facts could not all be held to git's objects.
    pub unexamined: u64,
    /// `None`: no refs were at hand to compare.
    pub refs_compared: Option<usize>,
    pub warnings: Vec<Alarm>,
}

impl Audited<'_> {
    /// `heads`: where the repository's refs really are. `accepted`: the hash of the last `recover` that a human has accepted.
    pub fn verify(&self, heads: Option<&Heads>, accepted: Option<&str>) -> Result<Verified> {
        let (book, warnings) = (&self.book, alarms::all(&self.book)?);
        let header = book.header();
        check_recoveries(&warnings, accepted)?;
        for name in &header.busy {
            check_thawed(&book.lane(name)?).map_err(|frozen| {
                let entry = warnings.iter().rfind(|alarm| alarm.cause == Cause::UnapprovedMove);
                frozen.with(entry.map(|alarm| format!("the last such move is entry {}", alarm.entry)))
            })?;
        }
        if let Some((lane, found)) =
            heads.map(|heads| unrecorded_moves(book, heads)).transpose()?.iter().flatten().next()
        {
            let next = format!(
                "run `countersign log --ref {}`, and ask the server's admin to run `countersign doctor`",
                lane.name.arg()
            );
            return Err(Refusal::new(Code::NoReceipt, unrecorded(book, lane, found), next).into());
        }
        let protected = |heads: &Heads| heads.keys().filter(|name| is_gated(book, name.as_str())).count();
        Ok(Verified {
            repository: header.site.repository.clone(),
            remote: header.site.remote.clone(),
            gate_key: header.site.gate_key.clone(),
            entries: header.seq,
            hash: header.hash.clone(),
            resumed_after: self.resumed_after,
            landings: tally::total(book, None)?.0.landed_in_all(),
            unexamined: trail::unexamined(book)?,
            refs_compared: heads.map(protected),
            warnings,
        })
    }
}

/// The protected refs that are somewhere the ledger does not know of, and where.
pub fn unrecorded_moves(book: &Book, heads: &Heads) -> Result<Vec<(Lane, ObjectId)>> {
    let mut moves = differences(book, heads)?;
    moves.retain(|(lane, found)| {
        !lane.claims.iter().any(|claim| claim.of.new == *found)
            && lane.frozen.as_ref().is_none_or(|frozen| frozen.found != *found)
    });
    Ok(moves)
}

/// One of those, in words.
pub fn unrecorded(book: &Book, lane: &Lane, found: &ObjectId) -> String {
    let (name, found, seq) = (lane.name.short(), found.short(), book.header().seq);
    format!("{name} is at {found} with no receipt: as of entry {seq}, the ledger has it at {}", lane.head.short())
}

/// Each protected ref whose head in `heads` is not its lane's, with that head.
pub(super) fn differences(book: &Book, heads: &Heads) -> Result<Vec<(Lane, ObjectId)>> {
    let known = book.rows.all::<Lane>("")?;
    let names: std::collections::BTreeSet<_> = heads.keys().chain(known.iter().map(|lane| &lane.name)).collect();
    let mut moves = Vec::new();
    for name in names.into_iter().filter(|name| is_gated(book, name.as_str())) {
        let (lane, found) = (book.lane(name)?, heads.get(name).unwrap_or(&book.site().zero));
        moves.extend((lane.head != *found).then(|| (lane, found.clone())));
    }
    Ok(moves)
}

fn is_gated(book: &Book, name: &str) -> bool {
    book.court().policy.protects(name) && !is_reserved(name)
}

/// Whoever holds the gate's key can write a `recover`, so one that imposed anything needs a human's word, as a changed
/// host key does. A hash covers the entries before it, so accepting one accepts those too.
fn check_recoveries(alarms: &[Alarm], accepted: Option<&str>) -> Result<(), Refusal> {
    let short = |alarm: &Alarm| alarm.hash.as_str()[..ACCEPTED_DIGITS].to_owned();
    let is_accepted =
        |alarm: &Alarm| accepted.is_some_and(|given| given.trim().to_lowercase().starts_with(&short(alarm)));
    let since = alarms.iter().rev().take_while(|alarm| !is_accepted(alarm));
    let open: Vec<&Alarm> = since.filter(|alarm| !alarm.imposed.is_empty()).collect();
    let Some(last) = open.first() else { return Ok(()) };
    let says = |alarm: &Alarm| {
        format!("entry {}: with no human's signature, `recover` {}", alarm.entry, listed(&alarm.imposed, "and"))
    };
    let next =
        format!("ask the server's admin why; if it was meant, pass `--accept-recover {}` from now on", short(last));
    Err(Refusal::new(Code::Restored, says(last), next).with(open[1..].iter().map(|alarm| says(alarm))))
}
