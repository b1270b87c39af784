//! Whether the gate's own tables are sound, and agree with the clock and the refs.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Found;
use crate::audit::{Checks, Replica, Source, Trust, unrecorded, unrecorded_moves};
use crate::error::{Code, Context, Error, Result};
use crate::gate::{Gate, LEDGER_REF, URL_FILE, damaged_refs};
use crate::git::Repo;
use crate::judge::{Lane, check_thawed};
use crate::ledger::{Book, Entry, Event, protected};
use crate::policy::Policy;
use crate::statement::{Digest, Envelope, Signed, Statement};
use crate::text::counted;

const SKEW: SignedDuration = SignedDuration::from_mins(5);
/// How far back to look for statements, whose signers' clocks are the only other clocks at hand.
const RECENT_ENTRIES: usize = 200;
const RECENT_STATEMENTS: usize = 5;
const ASTRAY: &str = "the state that the gate judges by is not what its entries add up to";
const RESTORE: &str = "restore the gate's folder from a backup, then run `countersign recover`";

pub(super) fn damaged(cause: &Error) -> Found {
    match cause {
        Error::Refused(refusal) if refusal.code == Code::WrongRepository => Found::fault(&refusal.fact, &refusal.next),
        Error::Refused(refusal) => Found::fault(&refusal.fact, RESTORE),
        // Far more often away than damaged, and a restore would lose what it holds.
        cause if cause.to_string().contains("the ledger postgres://") => Found::fault(
            cause,
            format!("see that the database is up, and that {URL_FILE} in the gate's folder is right"),
        ),
        cause => Found::fault(cause, format!("if it never had a gate, run `countersign init`; otherwise {RESTORE}")),
    }
}

/// Replays the stored entries, and holds the state that the gate judges by, and what it has published, to the result.
pub(super) fn health(gate: &Gate, repo: &Repo) -> Result<Found> {
    // Read before the book, so that a push in between cannot make it look ahead of the ledger.
    let tip = repo.head(LEDGER_REF)?;
    let _steady = gate.store().read()?;
    let book = match gate.key_id().and_then(|_| gate.book(repo)) {
        Ok(book) => book,
        Err(cause) => return Ok(damaged(&cause)),
    };
    let (header, site) = (book.header(), book.site());
    // First, because the replay would be handed the same parsed policy.
    let policy = Policy::parse(&book.rows.blob(&header.policy)?)?;
    if policy.packed() != book.court().policy.packed()
        || protected(&book.rows, &header.policy)?.is_some_and(|kept| json!(*kept) != json!(policy.protected()))
    {
        return Ok(Found::fault(ASTRAY, RESTORE));
    }
    let publish = "run `countersign init` on the repository again, which publishes it";
    if let Some(name) = damaged_refs(repo)?.first() {
        return Ok(Found::fault(format!("git has lost objects of {name}, as `git gc --prune=now` can cause"), publish));
    }
    let Some(tip) = tip.present() else { return Ok(Found::fault("the ledger is not published", publish)) };
    let published = Signed::parse(repo.objects.commit(tip)?.message.trim_end().as_bytes());
    let Ok(Statement::Checkpoint(published)) = published.as_ref().map(Signed::statement) else {
        return Ok(Found::fault("the published ledger ends in no signed checkpoint", publish));
    };
    let end = header.checkpoint(Digest::zero());
    let trust = Trust { gate_key: site.gate_key.clone(), seen: vec![published.clone()] };
    let checks = Checks { trust, objects: Some(repo.path()), progress: &|_| () };
    let replica = match Replica::temporary(Source::Stored { gate: gate.folder().to_owned(), end }, &checks) {
        Err(cause @ Error::Refused(_)) => return Ok(damaged(&cause)),
        replica => replica?,
    };
    if state(&replica.audited()?.book)? != state(&book)? {
        return Ok(Found::fault(ASTRAY, RESTORE));
    }
    Ok(match published.seq < header.seq && Timestamp::now().duration_since(header.at) > SKEW {
        true => Found::fault(
            format!("clients see entry {}, and the ledger has reached {}", published.seq, header.seq),
            publish,
        ),
        false => Found::Sound(format!(
            "each entry up to {} stands when judged again, and the gate's state follows from them",
            header.seq
        )),
    })
}

pub(super) fn heads(gate: &Gate, repo: &Repo) -> Result<Found> {
    // A claim is on disk before its ref moves, and under the lock it cannot be settled between the two readings.
    let _lock = gate.store().write()?;
    let book = gate.book(repo)?;
    for name in &book.header().busy {
        if let Err(frozen) = check_thawed(&book.lane(name)?) {
            return Ok(Found::fault(frozen.fact, frozen.next));
        }
    }
    if gate.is_stale(repo, &book)? {
        return Err(Error::Unknown("another node has fetched from the forge since this mirror did".to_owned()));
    }
    Ok(match unrecorded_moves(&book, &repo.list("refs/")?)?.first() {
        None => Found::Sound("each protected ref is where the ledger has it".to_owned()),
        Some((lane, found)) => Found::fault(
            unrecorded(&book, lane, found),
            format!("put it back, or have an uninvolved admin run `countersign adopt {}`", lane.name.arg()),
        ),
    })
}

pub(super) fn clock(gate: &Gate, repo: &Repo, now: Timestamp) -> Result<Found> {
    let book = gate.book(repo)?;
    let (header, mend) = (book.header(), "set the server's clock, and keep it set with NTP: approvals expire by it");
    if header.at.duration_since(now) > SKEW {
        return Ok(Found::fault(
            format!("it is {now:.0} here, but entry {} is dated {:.0}", header.seq, header.at),
            mend,
        ));
    }
    let from = header.seq.saturating_sub(RECENT_ENTRIES as u64);
    let mut leads = Vec::new();
    for (line, _) in gate.store().entries(header.site.repository.as_str(), from, RECENT_ENTRIES)?.iter().rev() {
        let entry: Entry<Envelope> = serde_json::from_str(line).context("the ledger is damaged")?;
        if let Event::Statement { envelope, by, .. } = &entry.event
            && !header.site.has_had_key(&by.key)
        {
            leads.extend(match envelope.unverified()? {
                Statement::Request(request) => Some(entry.at.duration_since(request.issued_at)),
                Statement::Approval(approval) => Some(entry.at.duration_since(approval.issued_at)),
                _ => None,
            });
        }
    }
    leads.truncate(RECENT_STATEMENTS);
    // One statement may have waited in a file, or come from a laptop that is wrong.
    let (signers, least) = (counted(leads.len(), "statement"), leads.iter().min_by_key(|lead| lead.abs()));
    Ok(match least {
        Some(lead) if lead.abs() > SKEW && leads.len() > 1 => {
            let way = if lead.is_positive() { "ahead of" } else { "behind" };
            let minutes = lead.abs().as_mins();
            Found::fault(format!("it was at least {minutes} minutes {way} the signers of the last {signers}"), mend)
        }
        Some(lead) if lead.abs() <= SKEW => {
            Found::Sound(format!("it is not behind the ledger, and agreed with a signer's clock in the last {signers}"))
        }
        _ => {
            Found::Sound("it is not behind the ledger; too little is signed yet to compare it with another".to_owned())
        }
    })
}

/// All that a verdict reads, without the wording of messages, which may differ between releases.
fn state(book: &Book) -> Result<impl PartialEq + use<>> {
    let header = book.header();
    Ok((header.site.clone(), header.revoked.clone(), header.policy.clone(), book.rows.all::<Lane>("")?))
}
