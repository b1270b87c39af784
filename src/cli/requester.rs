//! `request`, `enrol`, `wait` and `promote`.

use std::path::PathBuf;

use clap::Args;
use jiff::SignedDuration;
use serde_json::json;

use super::args::{Named, Person, Signing};
use super::output::Output;
use super::send::sign_and_send;
use crate::client::{Ask, Client, Draft, SigningKey, Snapshot, Summary, Until};
use crate::error::Result;
use crate::policy::parse_duration;
use crate::statement::{Digest, Move, Statement};

#[derive(Args)]
pub struct RequestArgs {
    /// The commit or tag
    #[arg(default_value = "HEAD")]
    pub rev: String,
    /// The protected ref [default: the tag itself if it is protected, else the default branch]
    #[arg(long, value_name = "REF")]
    pub to: Option<String>,
    /// Ask to delete the ref
    #[arg(long, requires = "to", conflicts_with_all = ["rev", "rewrite"])]
    pub delete: bool,
    /// Ask to replace the ref's history, as in a rollback
    #[arg(long)]
    pub rewrite: bool,
    /// Attach a file, such as a test log; it is bound by digest and shown to the approver
    #[arg(long, value_name = "FILE")]
    pub evidence: Vec<PathBuf>,
    /// Block until it is approved, then land it
    #[arg(long, conflicts_with = "out")]
    pub wait: bool,
    /// Give up waiting after this long, with exit status 3
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "wait")]
    pub timeout: Option<SignedDuration>,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Args)]
pub struct WaitArgs {
    #[command(flatten)]
    pub named: Named,
    /// Land it once it is approved
    #[arg(long)]
    pub promote: bool,
    /// Give up after this long, with exit status 3
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<SignedDuration>,
}

pub fn request(args: &RequestArgs, output: &Output) -> Result<()> {
    let signing = &args.signing;
    let (client, key) = (Client::open(&signing.at.remote)?, SigningKey::find(signing.key.as_deref())?);
    let snapshot = client.sync()?;
    let rev = (!args.delete).then(|| args.rev.clone());
    let ask = Ask {
        rev,
        to: args.to.clone(),
        reason: signing.message.clone(),
        rewrite: args.rewrite,
        evidence: args.evidence.clone(),
    };
    let (id, document, text) = open(&client, &snapshot, &key, &client.draft_request(&snapshot, &ask)?, signing)?;
    if !args.wait {
        return output.result(&document, || text);
    }
    text.lines().for_each(|line| output.progress(line));
    await_request(&client, id.as_str(), Until::Landed, args.timeout, output)
}

pub fn enrol(person: &Person, signing: &Signing, output: &Output) -> Result<()> {
    let (client, key) = (Client::open(&signing.at.remote)?, SigningKey::find(signing.key.as_deref())?);
    let snapshot = client.sync_changes(false)?;
    let mut draft = client.reading(&snapshot).draft_enrolment(&super::policy::enrolment(person, output)?, &key.id())?;
    if let (Statement::Request(request), Some(message)) = (&mut draft.statement, &signing.message) {
        request.reason = format!("{}\n\n{message}", request.reason);
    }
    let (_, document, text) = open(&client, &snapshot, &key, &draft, signing)?;
    output.result(&document, || text)
}

pub fn wait(args: &WaitArgs, output: &Output) -> Result<()> {
    let until = if args.promote { Until::Landed } else { Until::Approved };
    await_request(&Client::open(&args.named.at.remote)?, &args.named.id, until, args.timeout, output)
}

pub fn promote(args: &Named, output: &Output) -> Result<()> {
    landing(output, |landed| Client::open(&args.at.remote)?.promote(&args.id, landed))
}

pub fn landed_line(of: &Move) -> String {
    format!(
        "request {} landed: {} moved from {} to {}",
        of.request.short(),
        of.name.short(),
        of.old.short(),
        of.new.short()
    )
}

fn await_request(
    client: &Client,
    id: &str,
    until: Until,
    timeout: Option<SignedDuration>,
    output: &Output,
) -> Result<()> {
    landing(output, |landed| client.wait(id, until, timeout.map(SignedDuration::unsigned_abs), landed))
}

/// Tells of each move as it lands, so that those before a refusal are not lost from view.
fn landing(output: &Output, work: impl FnOnce(&mut dyn FnMut(&Move)) -> Result<Summary>) -> Result<()> {
    let mut last = None;
    let summary = work(&mut |of| {
        output.progress(&landed_line(of));
        last = Some(of.request.clone());
    })?;
    output.result(&summary, || if last.as_ref() == Some(&summary.id) { String::new() } else { state_lines(&summary) })
}

fn state_lines(summary: &Summary) -> String {
    let next = summary.standing.next.as_ref().map(|next| format!("  next: {next}\n")).unwrap_or_default();
    format!("request {} is {}\n{next}", summary.id.short(), summary.standing.state)
}

/// Returns the request's id, and the result as JSON and as text.
fn open(
    client: &Client,
    snapshot: &Snapshot,
    key: &SigningKey,
    draft: &Draft,
    signing: &Signing,
) -> Result<(Digest, serde_json::Value, String)> {
    let Statement::Request(request) = &draft.statement else { unreachable!("only requests are opened") };
    if let Some(ticket) = snapshot.same_request(request, &key.id())?.filter(|_| signing.out.is_none()) {
        let summary = client.reading(snapshot).summary(&ticket)?;
        return Ok((ticket.id, json!(summary), format!("you have asked for this already\n{}", state_lines(&summary))));
    }
    let sent = sign_and_send(client, key, draft, signing)?;
    let mut document = sent.document();
    (document["ref"], document["candidate"]) = (json!(request.name), json!(request.candidate));
    let (first, rest) = sent.text.split_once('\n').unwrap_or_default();
    let asked = draft.statement.sentence(&sent.id).replacen(&format!(", as request {}", sent.id.short()), "", 1);
    Ok((sent.id.clone(), document, format!("{first}\n  you {asked}\n{rest}")))
}
