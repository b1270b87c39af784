//! `verify`.

use std::cell::Cell;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::args::At;
use super::output::{Output, json};
use crate::audit::{Audited, Cause, Checks, Provenance, Replica, Source, Trust, Verified};
use crate::client::{Client, Scrutiny, read_any_key};
use crate::error::{Context, Error, Result};
use crate::ledger::Heads;
use crate::statement::{Checkpoint, KeyId, Lineage, ObjectId, RefName, Signed};
use crate::text::{counted, listed};

#[derive(Args)]
pub struct VerifyArgs {
    /// Also say who approved this commit or tag, and fail if nobody did
    #[arg(value_name = "COMMIT")]
    rev: Option<String>,
    /// Fail unless this ref was moved to exactly that commit, as a deploy gate should
    #[arg(long = "ref", value_name = "REF", requires = "rev")]
    on: Option<String>,
    /// Write a SLSA source verification summary for that commit
    #[arg(long, value_name = "FILE", requires = "rev")]
    vsa: Option<PathBuf>,
    /// Accept what `recover` did in the entry with this hash, and in any before it
    #[arg(long, value_name = "HASH", env = "COUNTERSIGN_ACCEPT_RECOVER")]
    accept_recover: Option<String>,
    #[command(flatten)]
    ledger: LedgerArgs,
}

// Which ledger, and what is trusted about it. A doc comment would become the help of each command that takes these.
#[derive(Args)]
pub struct LedgerArgs {
    /// Read a file that `log --export` wrote, and do not contact the remote
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,
    /// The gate's fingerprint or .pub file [default: the one that this clone pinned]
    #[arg(long, value_name = "KEY", env = "COUNTERSIGN_GATE_KEY")]
    gate_key: Option<String>,
    /// An earlier export, or its last line: the ledger must extend it
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Start from the first entry, and not where the last run ended
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    at: At,
}

pub struct Opened {
    pub replica: Replica,
    pub heads: Option<Heads>,
    client: Option<Client>,
    /// Whether the gate's key was taken on first sight.
    first_use: bool,
}

pub fn verify(args: &VerifyArgs, output: &Output) -> Result<()> {
    let opened = args.ledger.open()?;
    let audited = opened.replica.audited()?;
    let verified = audited.verify(opened.heads.as_ref(), args.accept_recover.as_deref())?;
    let mut document = json!(verified);
    document["first_use"] = json!(opened.first_use);
    let mut text = describe(&verified, opened.first_use);
    if let Some(rev) = &args.rev {
        let (provenance, commit) = account_for(&audited, opened.client.as_ref(), rev, args.on.as_deref())?;
        if let Some(path) = &args.vsa {
            let summary = json(&provenance.summary(&verified, &commit, Timestamp::now())?)?;
            std::fs::write(path, summary + "\n").context(format_args!("cannot write {}", path.display()))?;
        }
        text = tell(&provenance) + &text;
        document["commit"] = json!(provenance);
    }
    output.result(&document, || text)
}

impl LedgerArgs {
    pub fn open(&self) -> Result<Opened> {
        let given = self.gate_key.as_deref().map(key_named).transpose()?;
        let (shown, meter) = (Cell::new(Instant::now()), std::io::stderr().is_terminal());
        let progress = |seq: u64, last: Option<u64>| {
            if shown.get().elapsed() >= Duration::from_secs(if meter { 1 } else { 5 }) {
                shown.set(Instant::now());
                let of = last.map(|last| format!(" of {last}")).unwrap_or_default();
                eprint!("countersign: verified {seq}{of} entries{}", if meter { "\r" } else { "\n" });
            }
        };
        let earlier = |key: &KeyId, lineage: &Lineage| -> Result<Vec<_>> {
            self.checkpoint.iter().map(|path| earlier_checkpoint(path, key, lineage)).collect()
        };
        let Some(file) = &self.ledger else {
            let client = Client::open(&self.at.remote)?;
            let first_use = given.is_none() && client.trust()?.is_none();
            let now = (!self.checkpoint.is_empty()).then(|| client.sync()).transpose()?;
            let seen = now.map_or(Ok(Vec::new()), |now| earlier(&now.book.site().gate_key, &now.checkpoint.lineage))?;
            let progress = Some(&(|seq, last| progress(seq, Some(last))) as &dyn Fn(u64, u64));
            let (replica, heads) =
                client.audit(&Scrutiny { gate_key: given.as_ref(), seen, fresh: self.fresh, progress })?;
            return Ok(Opened { replica, heads: Some(heads), client: Some(client), first_use });
        };
        let client = Client::open(&self.at.remote).ok();
        let pinned = client.as_ref().filter(|_| given.is_none()).map(Client::trust).transpose()?.flatten();
        let mut trust = pinned.or(given.map(|gate_key| Trust { gate_key, seen: Vec::new() })).ok_or_else(|| {
            let how = "pass --gate-key with the fingerprint that `countersign init` printed, or run this in a clone that has used the gate";
            Error::Usage(format!("a ledger cannot vouch for itself: {how}"))
        })?;
        if !self.checkpoint.is_empty() {
            let lineage = checkpoint_in(file)?.map(|(end, _)| end.lineage).unwrap_or_default();
            trust.seen.extend(earlier(&trust.gate_key, &lineage)?);
        }
        let objects = client.as_ref().and_then(Client::whole_objects);
        let checks = Checks { trust, objects, progress: &|seq| progress(seq, None) };
        let replica = Replica::temporary(Source::File(file.clone()), &checks)?;
        Ok(Opened { replica, heads: None, client, first_use: false })
    }
}

/// A fingerprint as it is, or that of the public key in a file.
pub fn key_named(key: &str) -> Result<KeyId> {
    match key.trim().starts_with("SHA256:") {
        true => key.trim().parse().map_err(Error::Usage),
        false => Ok(read_any_key(Path::new(key))?.id()),
    }
}

/// An earlier checkpoint only ever adds to what a ledger must meet, so any key that the gate has had will do.
fn earlier_checkpoint(path: &Path, gate_key: &KeyId, lineage: &Lineage) -> Result<Checkpoint> {
    match checkpoint_in(path)? {
        Some((end, key)) if lineage.has_retired(&key) || lineage.leads(gate_key, &key) => Ok(end),
        _ => Err(Error::Usage(format!("{} does not end in a checkpoint that {gate_key} signed", path.display()))),
    }
}

/// The checkpoint that a file ends in, and the key that signed it.
fn checkpoint_in(path: &Path) -> Result<Option<(Checkpoint, KeyId)>> {
    let mut last = Vec::new();
    Source::File(path.to_owned()).lines(&mut |line| {
        line.clone_into(&mut last);
        Ok(())
    })?;
    Ok(Signed::parse(&last).ok().and_then(|end| Some((end.envelope().claimed_checkpoint()?, end.signer().key.clone()))))
}

/// With the commit that it stands for, which for an annotated tag is another object.
fn account_for(
    audited: &Audited,
    client: Option<&Client>,
    rev: &str,
    on: Option<&str>,
) -> Result<(Provenance, ObjectId)> {
    let mut object = match (rev.trim().to_lowercase().parse::<ObjectId>(), client) {
        (Ok(id), _) => id,
        (_, Some(client)) => client.workspace.resolve(rev)?.0,
        (Err(cause), None) => return Err(Error::Usage(format!("{cause}, which it must be outside a clone"))),
    };
    let commit_of = |id: &ObjectId| client.and_then(|client| client.commit_of(id)).unwrap_or_else(|| id.clone());
    let (commit, on) =
        (commit_of(&object), on.map(|on| audited.book.court().policy.ref_named(on).map_err(Error::Usage)).transpose()?);
    let on: Option<&RefName> = on.as_ref();
    // CI checks out a tag's commit, and what was approved is the tag.
    if let Some(tagged) = on.filter(|on| on.is_tag()).map(|on| audited.book.lane(on)).transpose()? {
        object = Some(tagged.head).filter(|head| commit_of(head) == commit).unwrap_or(object);
    }
    let provenance =
        audited.provenance(&object, on).or_else(|refusal| audited.provenance(&commit, on).map_err(|_| refusal))?;
    Ok((provenance, commit))
}

fn tell(provenance: &Provenance) -> String {
    let mut text = provenance.sentence() + "\n";
    for each in &provenance.approvals {
        let supervised = if each.supervised { "; supervised, not two-party review" } else { "" };
        let did = if provenance.request.is_some() { "approved" } else { "adopted" };
        text += &format!(
            "  {did} by {} at {:.0} (proof: {}{supervised}; key {})\n",
            each.by.name, each.at, each.by.proof, each.by.key
        );
    }
    if let (Some(id), Some(by)) = (&provenance.request, &provenance.requester) {
        let reason = provenance.reason.as_deref().and_then(|reason| reason.lines().next()).unwrap_or_default();
        text += &format!("  requested by {} ({}) as {}: {reason}\n", by.name, by.kind, id.short());
    }
    if !provenance.rules.is_empty() {
        text +=
            &format!("  it met rule {} of policy {}\n", listed(&provenance.rules, "and"), provenance.policy.short());
    }
    text
}

fn describe(verified: &Verified, first_use: bool) -> String {
    let mut lines = vec![format!(
        "{} is verified to entry {}: {}, each judged again",
        verified.remote,
        verified.entries,
        counted(verified.landings as usize, "landing")
    )];
    let trusted = if first_use { ", taken on first use: compare it with what `countersign init` printed" } else { "" };
    lines.push(format!("  gate key {}{trusted}", verified.gate_key));
    if verified.resumed_after > 0 {
        lines.push(format!("  entries up to {} were verified before; --fresh starts again", verified.resumed_after));
    }
    lines.push(match verified.refs_compared {
        Some(count) => {
            format!("  {} compared with the remote, and found as the ledger says", counted(count, "protected ref"))
        }
        None => "  not checked: where the refs are now, which a file does not show".to_owned(),
    });
    if verified.unexamined > 0 {
        let landings = counted(verified.unexamined as usize, "landing");
        lines.push(format!("  not checked: who wrote {landings}, whose commits are not here; that is the gate's word"));
    }
    for alarm in &verified.warnings {
        let elsewhere = alarm.cause == Cause::PolicyFromElsewhere;
        let more = if elsewhere { "; verify the gate's first repository to see that approved" } else { "" };
        lines.push(format!("  warning: entry {}: {}{more}", alarm.entry, alarm.text));
    }
    lines.join("\n") + "\n"
}
