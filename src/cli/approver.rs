//! What humans run: `list`, `show`, `approve`, the other rulings, `revoke-key` and `adopt`.

use clap::Args;
use jiff::SignedDuration;

use super::args::{At, Named, Signing};
use super::diff::{self, BOLD, WARNING};
use super::output::Output;
use super::render;
use super::requester::landed_line;
use super::send::{Sent, sign_and_send};
use crate::client::{Client, SigningKey};
use crate::error::Result;
use crate::judge::{State, Ticket};
use crate::policy::parse_duration;
use crate::server::decide_in_browser;
use crate::statement::{Decision, Statement};
use crate::text::listed;

#[derive(Args)]
pub struct ShowArgs {
    #[command(flatten)]
    pub named: Named,
    /// Show only its attachments, in full
    #[arg(long)]
    pub evidence: bool,
}

#[derive(Args)]
pub struct ApproveArgs {
    /// The requests, in the order that they should land
    #[arg(required = true, value_name = "ID")]
    pub ids: Vec<String>,
    /// Let the approval die sooner than the rules would, such as 30m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub expires: Option<SignedDuration>,
    /// Sign without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Go to the front of the queue; the moves that were there need approving again
    #[arg(long)]
    pub next: bool,
    /// Read and decide in a browser, and sign with a passkey
    #[arg(long, conflicts_with_all = ["expires", "yes", "next", "promote", "out", "message"])]
    pub browser: bool,
    /// Land them at once if the quorum is met
    #[arg(long, conflicts_with = "out")]
    pub promote: bool,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Args)]
pub struct RulingArgs {
    /// The request's id, or its first digits
    pub id: String,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Args)]
#[command(mut_arg("message", |arg| arg.required(true)))]
pub struct ObjectionArgs {
    #[command(flatten)]
    pub ruling: RulingArgs,
}

#[derive(Args)]
pub struct AdoptArgs {
    /// The frozen ref
    #[arg(value_name = "REF")]
    pub name: String,
    /// Sign without asking
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub signing: Signing,
}

pub fn list(at: &At, output: &Output) -> Result<()> {
    let client = Client::open(&at.remote)?;
    let snapshot = client.sync()?;
    let requests = client.reading(&snapshot).open_requests()?;
    if output.json {
        return output.result(&requests, String::new);
    }
    let lanes: Vec<_> =
        snapshot.book.header().busy.iter().map(|name| snapshot.book.lane(name)).collect::<Result<_>>()?;
    let mut page = output.page()?;
    render::list(&mut page, &requests, &lanes);
    output.show(&page)
}

pub fn show(args: &ShowArgs, output: &Output) -> Result<()> {
    let client = Client::open(&args.named.at.remote)?;
    let snapshot = client.sync_changes(true)?;
    let review = client.reading(&snapshot).review(&[client.find(&snapshot, &args.named.id)?], false)?.remove(0);
    if output.json {
        return output.result(&review, String::new);
    }
    let mut page = output.page()?;
    match args.evidence {
        true => render::evidence(&mut page, &review, usize::MAX),
        false => render::review(&mut page, &review, None),
    }
    output.show(&page)
}

pub fn approve(args: &ApproveArgs, output: &Output) -> Result<()> {
    if args.browser {
        return in_browser(args, output);
    }
    output.check_can_ask(args.yes)?;
    let signing = &args.signing;
    let (client, key) = (Client::open(&signing.at.remote)?, SigningKey::find(signing.key.as_deref())?);
    let snapshot = client.sync_changes(true)?;
    let mut tickets: Vec<Ticket> = Vec::new();
    for id in &args.ids {
        let ticket = client.find(&snapshot, id)?;
        if !tickets.iter().any(|earlier| earlier.id == ticket.id) {
            tickets.push(ticket);
        }
    }
    let reviews = client.reading(&snapshot).review(&tickets, args.next)?;
    // Drafted once to stop on what cannot be approved, and again after the reading, so that its time runs from then.
    let draft = || {
        client.reading(&snapshot).draft_approval(
            &reviews,
            &key.id(),
            args.expires,
            signing.message.clone().unwrap_or_default(),
            args.next,
        )
    };
    draft()?;

    let reader = snapshot.book.court().policy.owner(&key.id()).map(|(owner, _)| owner.name.as_str());
    let mut page = output.page()?;
    for review in &reviews {
        render::review(&mut page, review, reader.or(Some("")));
        if let Some((name, how)) = reader.and_then(|name| review.summary.standing.excluded.get_key_value(name)) {
            page.line(WARNING, format!("! The gate will refuse this approval: {name} {how}."));
        }
        let lane = snapshot.book.lane(&review.summary.name)?;
        let passed = lane
            .queue
            .iter()
            .map(|slot| &slot.of.request)
            .filter(|queued| !tickets.iter().any(|ticket| ticket.id == **queued));
        let passed: Vec<&str> = passed.map(|id| id.short()).collect();
        if args.next && review.behind == 0 && lane.position(&review.summary.id) != Some(0) && !passed.is_empty() {
            page.line(
                WARNING,
                format!("! This goes ahead of {}, which will need approving again.", listed(passed, "and")),
            );
        }
    }
    let ids = listed(tickets.iter().map(|ticket| ticket.id.short()), "and");
    // With --yes it goes to the gate, which records the attempt. A person is spared the reading and the touch.
    if !args.yes {
        snapshot.book.court().check_decides(&key.id())?;
    }
    let refused =
        reader.is_some_and(|name| reviews.iter().any(|review| review.summary.standing.excluded.contains_key(name)));
    let warning = if refused { "You are excluded, so the gate will refuse. " } else { "" };
    output.confirm(&page, &format!("{warning}Approve {ids} as {}?", reader.unwrap_or_default()), args.yes)?;

    let mut sent = sign_and_send(&client, &key, &draft()?, signing)?;
    if let Some(outcome) = sent
        .outcome
        .as_mut()
        .filter(|outcome| args.promote && outcome.requests.iter().any(|(_, state)| *state == State::Approved))
    {
        output.progress(&format!("approval recorded as entry {}", outcome.entry));
        outcome.notes.clear();
        sent.text.clear();
        // The last first, because it takes those before it along.
        for (id, state) in outcome.requests.iter_mut().rev() {
            match state {
                State::Approved => {
                    *state = client.promote(id.as_str(), &mut |of| output.progress(&landed_line(of)))?.standing.state
                }
                _ => sent.text += &format!("request {} is {state}\n", id.short()),
            }
        }
    }
    sent.print(output)
}

/// The page has every answer, so this reports whichever was given.
fn in_browser(args: &ApproveArgs, output: &Output) -> Result<()> {
    let open = || Client::open(&args.signing.at.remote);
    let (client, snapshot) = open().and_then(|client| client.sync().map(|snapshot| (client, snapshot)))?;
    let ids: Vec<_> = args.ids.iter().map(|id| Ok(client.find(&snapshot, id)?.id)).collect::<Result<_>>()?;
    let mut outcome = decide_in_browser(open()?, &ids)?;
    let snapshot = client.sync()?;
    for (id, state) in &mut outcome.requests {
        *state = snapshot.book.standing(&client.find(&snapshot, id.as_str())?, snapshot.now)?.state;
    }
    if outcome.requests.iter().all(|(_, state)| *state == State::Landed) {
        outcome.notes.clear();
    }
    Sent::of(outcome).print(output)
}

pub fn rule(decision: Decision, args: &RulingArgs, lasts: Option<SignedDuration>, output: &Output) -> Result<()> {
    let signing = &args.signing;
    let (client, key) = (Client::open(&signing.at.remote)?, SigningKey::find(signing.key.as_deref())?);
    let snapshot = client.sync()?;
    let draft = client.reading(&snapshot).draft_ruling(
        decision,
        &client.find(&snapshot, &args.id)?,
        &key.id(),
        signing.message.clone().unwrap_or_default(),
        lasts,
    )?;
    sign_and_send(&client, &key, &draft, signing)?.print(output)
}

pub fn revoke_key(revoked: &str, signing: &Signing, output: &Output) -> Result<()> {
    let revoked = super::verify::key_named(revoked)?;
    let (client, key) = (Client::open(&signing.at.remote)?, SigningKey::find(signing.key.as_deref())?);
    let snapshot = client.sync()?;
    // A mistyped fingerprint would leave the real key working, with its owner believing otherwise.
    let whose = snapshot
        .book
        .court()
        .policy
        .owner(&revoked)
        .map_or("NOBODY's in the policy in force: check it".to_owned(), |(owner, _)| format!("{}'s", owner.name));
    output.progress(&format!("revoking the key {revoked}, which is {whose}"));
    let draft = client.reading(&snapshot).draft_key_revocation(revoked, signing.message.clone().unwrap_or_default())?;
    sign_and_send(&client, &key, &draft, signing)?.print(output)
}

pub fn adopt(args: &AdoptArgs, output: &Output) -> Result<()> {
    output.check_can_ask(args.yes)?;
    let signing = &args.signing;
    let (client, key) = (Client::open(&signing.at.remote)?, SigningKey::find(signing.key.as_deref())?);
    let snapshot = client.sync()?;
    let (adoption, shown) = client.draft_adoption(
        &snapshot,
        &snapshot.ref_named(&args.name)?,
        signing.message.clone().unwrap_or_default(),
    )?;
    let mut page = output.page()?;
    page.line(
        BOLD,
        format!(
            "{} of {}: the ledger has it at {}, and it is at {}",
            adoption.name,
            adoption.remote,
            adoption.old.short(),
            adoption.new.short()
        ),
    );
    match &shown {
        Some(shown) => diff::change(&mut page, shown),
        None => page
            .line(WARNING, "! The commit that the ledger has is gone from the server, so the change cannot be shown."),
    }
    output.confirm(&page, &format!("Adopt {} at {}?", adoption.name.short(), adoption.new.short()), args.yes)?;
    sign_and_send(&client, &key, &Statement::Adoption(adoption).into(), signing)?.print(output)
}
