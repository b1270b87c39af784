//! `log`: for people, for programs, for `verify --ledger`, and for spreadsheets.

use std::collections::{HashMap, VecDeque};
use std::io::{IsTerminal, stdout};

use clap::Args;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::args::At;
use super::diff::{PLAIN, WARNING};
use super::output::{Output, print};
use crate::client::Client;
use crate::error::{Context, Error, Result};
use crate::judge::Actor;
use crate::ledger::{Entry, Event};
use crate::policy::parse_duration;
use crate::statement::{Digest, Envelope, Move, RefName, Statement};
use crate::text::visible;

const KINDS: [&str; 24] = [
    "init",
    "request",
    "approve",
    "deny",
    "request-changes",
    "defer",
    "revoke",
    "lift",
    "withdraw",
    "adopt",
    "revoke-key",
    "claim",
    "landed",
    "unapproved-move",
    "expired",
    "stale",
    "closed",
    "renamed",
    "policy",
    "key-revoked",
    "key-rotated",
    "refused",
    "repeated",
    "recovered",
];
const COLUMNS: [&str; 13] =
    ["entry", "time", "kind", "ref", "request", "who", "who_kind", "proof", "key", "old", "new", "code", "text"];

#[derive(Args)]
pub struct LogArgs {
    /// Print the whole ledger as JSON Lines, ending in the signed checkpoint
    #[arg(long, conflicts_with_all = ["json", "csv", "Filter"])]
    export: bool,
    /// Print CSV, in which no cell is a formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    at: At,
}

#[derive(Args)]
struct Filter {
    /// Only entries about this ref
    #[arg(long = "ref", value_name = "REF")]
    name: Option<String>,
    /// Only these kinds of entry, such as approve,landed
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = KINDS, hide_possible_values = true)]
    kind: Vec<String>,
    /// Only what this principal signed, or what landed on her approval
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only entries about the request whose id starts so
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// From this date (UTC), time, or this long ago, such as 30d
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this date (UTC), time, or this long ago
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Only the last so many of those
    #[arg(short = 'n', long, value_name = "COUNT")]
    last: Option<usize>,
}

/// What an entry is about.
#[derive(Default)]
struct Subject {
    refs: Vec<RefName>,
    requests: Vec<Digest>,
    people: Vec<String>,
    actors: Vec<Actor>,
    moves: Vec<[String; 2]>,
}

pub fn log(args: &LogArgs, output: &Output) -> Result<()> {
    let client = Client::open(&args.at.remote)?;
    if args.export {
        let terminal = stdout().is_terminal();
        return client.read_ledger(|line, _| print(if terminal { visible(line) } else { line.to_owned() } + "\n"));
    }
    let (mut page, mut entries) = (output.page()?, Vec::<Value>::new());
    // Without the mark, Excel reads UTF-8 as the system's code page.
    let mut sheet =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer("\u{feff}".as_bytes().to_vec());
    sheet.write_record(COLUMNS).context("cannot write CSV")?;
    select(&client, &args.filter, |entry, subject| {
        let sentence = entry.event.sentence(|envelope| envelope.unverified().ok());
        if args.csv {
            sheet.write_record(row(entry, subject, sentence).map(|cell| inert(&cell))).context("cannot write CSV")?;
        } else if output.json {
            let mut document = json!(entry);
            (document["kind"], document["text"]) = (json!(entry.event.kind()), json!(sentence));
            entries.push(document);
        } else {
            let alarm = matches!(entry.event, Event::UnapprovedMove { .. } | Event::Recovered { .. });
            page.line(
                if alarm { WARNING } else { PLAIN },
                format!("{:>4}  {:.0}  {:15}  {sentence}", entry.seq, entry.at, entry.event.kind()),
            );
        }
        Ok(())
    })?;
    match (args.csv, output.json) {
        (true, _) => print(sheet.into_inner().context("cannot write CSV")?),
        (_, true) => output.result(&entries, String::new),
        _ => output.show(&page),
    }
}

/// Reads `2027-01-02`, `2027-01-02T12:00:00Z`, or `30d` for that long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    // A time without an offset would parse as its date, and be hours out.
    let date = || Offset::UTC.to_timestamp(text.parse::<Date>().ok().filter(|_| !text.contains(':'))?.into()).ok();
    let ago = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    text.parse().ok().or_else(date).or_else(ago).ok_or_else(|| {
        format!("expected 2027-01-02, 2027-01-02T12:00:00Z, or a time ago of up to a year such as 30d, found `{text}`")
    })
}

fn select(
    client: &Client,
    filter: &Filter,
    mut each: impl FnMut(&Entry<Envelope>, &Subject) -> Result<()>,
) -> Result<()> {
    let name = filter.name.as_deref().map(|name| client.sync()?.ref_named(name)).transpose()?;
    let (by, request) = (filter.by.as_deref().map(str::to_lowercase), filter.request.as_deref().map(str::to_lowercase));
    if let Some(id) = request.as_ref().filter(|id| !id.bytes().all(|digit| digit.is_ascii_hexdigit())) {
        return Err(Error::Usage(format!("`{id}` is not a request's id")));
    }
    let (mut refs, mut last) = (HashMap::new(), VecDeque::new());
    client.read_ledger(|_, entry| {
        let Some(entry) = entry else { return Ok(()) };
        let subject = Subject::of(entry, &mut refs);
        let wanted = (filter.kind.is_empty() || filter.kind.iter().any(|kind| kind == entry.event.kind()))
            && name.as_ref().is_none_or(|name| subject.refs.contains(name))
            && by.as_ref().is_none_or(|by| subject.people.contains(by))
            && request.as_ref().is_none_or(|start| subject.requests.iter().any(|id| id.as_str().starts_with(start)))
            && filter.since.is_none_or(|since| entry.at >= since)
            && filter.until.is_none_or(|until| entry.at < until);
        match filter.last.filter(|_| wanted) {
            Some(most) => {
                last.push_back((entry.clone(), subject));
                last.drain(..last.len().saturating_sub(most));
            }
            None if wanted => each(entry, &subject)?,
            None => {}
        }
        Ok(())
    })?;
    last.iter().try_for_each(|(entry, subject)| each(entry, subject))
}

impl Subject {
    /// `refs`: the ref of each request so far, which a ruling does not repeat.
    fn of(entry: &Entry<Envelope>, refs: &mut HashMap<Digest, RefName>) -> Self {
        let mut subject = Self::default();
        let step = |of: &Move| [of.old.to_string(), of.new.to_string()];
        match &entry.event {
            Event::Statement { id, by, requests, envelope, .. } => {
                (subject.requests, subject.actors) = (requests.clone(), vec![by.clone()]);
                match envelope.unverified() {
                    Ok(Statement::Request(request)) => {
                        subject.moves.push([String::new(), request.candidate.to_string()]);
                        refs.insert(id.clone(), request.name);
                    }
                    Ok(Statement::Approval(approval)) => subject.moves.extend(approval.moves.iter().map(step)),
                    Ok(Statement::Adoption(adoption)) => {
                        subject.moves.push([adoption.old.to_string(), adoption.new.to_string()]);
                        subject.refs.push(adoption.name);
                    }
                    _ => {}
                }
            }
            Event::Claim { of, approvals, .. } => {
                subject.actors.extend(approvals.iter().map(|vote| vote.by.clone()));
                (subject.requests, subject.moves) = (vec![of.request.clone()], vec![step(of)]);
            }
            Event::Landed { of, approvers } => {
                (subject.requests, subject.moves) = (vec![of.request.clone()], vec![step(of)]);
                subject.people.clone_from(approvers);
            }
            Event::UnapprovedMove { name, expected, found, .. } => {
                (subject.refs, subject.moves) = (vec![name.clone()], vec![[expected.to_string(), found.to_string()]]);
            }
            Event::Expired { name, .. } => subject.refs.push(name.clone()),
            Event::Stale { request, .. } | Event::Closed { request, .. } => subject.requests.push(request.clone()),
            _ => {}
        }
        subject.people.extend(subject.actors.iter().map(|actor| actor.name.clone()));
        subject.refs.extend(subject.requests.iter().filter_map(|id| refs.get(id).cloned()));
        subject
    }
}

/// Where an entry has several of something, they share a cell, in the same order in each column.
fn row(entry: &Entry<Envelope>, subject: &Subject, sentence: String) -> [String; COLUMNS.len()] {
    fn joined<T>(items: &[T], text: impl Fn(&T) -> String) -> String {
        items.iter().map(text).collect::<Vec<_>>().join(" ")
    }
    let code = match &entry.event {
        Event::Refused { code, .. } | Event::Repeated { code, .. } => code.as_str(),
        _ => "",
    };
    [
        entry.seq.to_string(),
        format!("{:.0}", entry.at),
        entry.event.kind().to_owned(),
        joined(&subject.refs, RefName::to_string),
        joined(&subject.requests, Digest::to_string),
        subject.people.join(" "),
        joined(&subject.actors, |actor| actor.kind.to_string()),
        joined(&subject.actors, |actor| actor.proof.to_string()),
        joined(&subject.actors, |actor| actor.key.to_string()),
        joined(&subject.moves, |[old, _]| old.clone()),
        joined(&subject.moves, |[_, new]| new.clone()),
        code.to_owned(),
        sentence,
    ]
}

/// Puts an apostrophe before whatever could start a formula: at the start of the cell, and after each character that
/// a spreadsheet in another locale would split it at.
fn inert(cell: &str) -> String {
    let (mut safe, mut at_start) = (String::new(), true);
    for c in visible(cell).chars() {
        if at_start && "=+-@＝＋－＠".contains(c) {
            safe.push('\'');
        }
        at_start = matches!(c, ';' | ',' | '\t') || (at_start && matches!(c, ' ' | '"'));
        safe.push(c);
    }
    safe
}
