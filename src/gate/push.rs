//! A push, before git takes it and after.

use std::collections::BTreeSet;

use super::survey::Survey;
use super::{CANDIDATE_SUFFIX, Clock, Delivery, Gate, INBOX, Outcome, Session};
use crate::error::{Code, Error, Refusal, Result};
use crate::git::Repo;
use crate::policy::Protected;
use crate::statement::{Move, ObjectId, RefName, Statement};

/// The most statements that one push may carry.
const MAX_STATEMENTS: usize = 64;

pub struct Push {
    pub updates: Vec<Update>,
    /// The accounts and keys that the server authenticated.
    pub pusher: Vec<String>,
    /// The commits and tags that it brings, when the server says who brings them.
    pub arrivals: Vec<ObjectId>,
}

pub struct Update {
    /// The name that the ref has on disk, with any namespace.
    pub name: RefName,
    /// What the client says that it is at.
    pub old: ObjectId,
    pub new: ObjectId,
}

/// What a push came to, for its pusher.
#[derive(Default)]
pub struct Report {
    pub statements: Vec<Result<Outcome, Refusal>>,
    pub landed: Vec<Move>,
}

/// The updates of a push that concern the gate.
#[derive(Default)]
struct Sorted<'a> {
    parcels: Vec<&'a Update>,
    candidates: Vec<&'a Update>,
    moves: Vec<(RefName, &'a Update)>,
}

impl Gate {
    /// Judges a push whole. On `Ok`, leave to move each protected ref is on disk.
    pub fn before_push(&self, repo: &Repo, push: &Push, clock: Clock) -> Result<()> {
        if push.arrivals.is_empty() && self.is_no_concern(repo, push)? {
            return Ok(());
        }
        self.session(repo, clock, &push.pusher, |session| {
            let sorted = sort(repo, session.book.court().policy.protected(), push)?;
            sorted.moves.iter().try_for_each(|(name, _)| session.read_back(name))?;
            let judged = sorted
                .moves
                .iter()
                .map(|(name, update)| session.book.judge(name, &update.old, &update.new, session.now));
            let grants = judged.collect::<Result<Vec<_>>>()?;
            session.rehearse(&sorted, push)?;
            grants.into_iter().try_for_each(|grant| session.book.claim(grant, &push.pusher))
        })
    }

    /// Reads back what moved, admits the statements that refs now hold, and publishes.
    pub fn after_push(&self, repo: &Repo, push: &Push, clock: Clock) -> Result<Report> {
        if self.is_no_concern(repo, push)? {
            return Ok(Report::default());
        }
        let mut taken = Vec::new();
        let report = self.session(repo, clock, &push.pusher, |session| {
            let mut report = Report::default();
            let sorted = sort(repo, session.book.court().policy.protected(), push).unwrap_or_default();
            for (name, update) in &sorted.moves {
                session.read_back(name)?;
                let ticket = session.book.ticket_for(&session.book.lane(name)?, &update.new)?;
                report
                    .landed
                    .extend(ticket.and_then(|ticket| ticket.end?.landed).filter(|landed| landed.old == update.old));
            }
            if !sorted.parcels.is_empty() {
                let mut deliver = |parcel| {
                    session.recording_refusal(&push.pusher, |session| {
                        session.deliver(&Delivery::read(&repo.objects, parcel)?)
                    })
                };
                for update in &sorted.parcels {
                    report.statements.push(match deliver(&update.new) {
                        Err(Error::Refused(refusal)) => Err(refusal),
                        outcome => Ok(outcome?),
                    });
                }
                taken = session.sweep_inbox(&sorted)?;
            }
            Ok(report)
        })?;
        self.publish_and_clear(repo, &taken)?;
        // A command that has just signed and fetched notices a millisecond less than a plain push does.
        if !report.statements.is_empty() {
            self.store.tidy();
        }
        Ok(report)
    }

    /// Whether the push touches only open refs. Finding that out takes no lock.
    fn is_no_concern(&self, repo: &Repo, push: &Push) -> Result<bool> {
        if push.updates.iter().any(|update| is_reserved(update.name.as_str())) {
            return Ok(false);
        }
        let _steady = self.store.read()?;
        let sorted = self.protected(repo)?.and_then(|protected| sort(repo, &protected, push).ok());
        Ok(sorted.is_some_and(|sorted| sorted.moves.is_empty()))
    }
}

impl Session<'_> {
    /// Refuses the push if its statements would be refused, and otherwise notes only who brought what, and
    /// what was read: a statement counts once a ref holds its objects, and another hook may yet decline.
    fn rehearse(&mut self, sorted: &Sorted, push: &Push) -> Result<()> {
        let deliveries = Delivery::read_all(&self.repo.objects, sorted.parcels.iter().map(|update| &update.new))?;
        let mut brought: Vec<&str> = push
            .arrivals
            .iter()
            .filter(|id| !sorted.parcels.iter().any(|parcel| parcel.new == **id))
            .map(ObjectId::as_str)
            .collect();
        let mut candidates = BTreeSet::new();
        for delivery in &deliveries {
            self.check_not_restored(delivery.checkpoint.as_ref())?;
            self.read_back_for(&delivery.signed)?;
            if let Statement::Request(request) = delivery.signed.statement() {
                candidates.insert(&request.candidate);
                brought.extend((!self.book.has_admitted(delivery.signed.id())?).then(|| delivery.signed.id().as_str()));
            }
        }
        if let Some(stray) = sorted.candidates.iter().find(|update| !candidates.contains(&update.new)) {
            return Err(reserved(format!("no request in this push names the candidate {}", stray.new.short())).into());
        }
        if !deliveries.is_empty() {
            let mut trial = self.rehearsal();
            trial.remember_pusher(&push.pusher, brought.iter().copied())?;
            deliveries
                .iter()
                .try_for_each(|delivery| trial.admit(&delivery.signed, &delivery.attachments).map(drop))?;
            for Delivery { signed, .. } in &deliveries {
                let requests = signed.statement().requests(signed.id());
                requests.iter().try_for_each(|id| Survey::keep(id, &trial.book.rows, &self.book.rows))?;
            }
        }
        self.remember_pusher(&push.pusher, brought)
    }

    /// Admits what a killed hook left in the inbox, and returns the refs that can go.
    fn sweep_inbox(&mut self, own: &Sorted) -> Result<Vec<RefName>> {
        let inbox = self.repo.list(INBOX)?;
        for (name, id) in &inbox {
            let is_own = own.parcels.iter().any(|update| update.name == *name);
            // If its own hook is only slow, that will find it admitted, or will report the same refusal.
            if !is_own
                && !name.as_str().ends_with(CANDIDATE_SUFFIX)
                && let Ok(delivery) = Delivery::read(&self.repo.objects, id)
                && let Err(failure @ Error::Unknown(_)) = self.admit(&delivery.signed, &delivery.attachments)
            {
                return Err(failure);
            }
        }
        Ok(inbox.into_keys().collect())
    }
}

pub fn is_reserved(name: &str) -> bool {
    ["refs/countersign", "refs/replace"]
        .iter()
        .any(|folder| name.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
}

fn sort<'a>(repo: &Repo, protected: &Protected, push: &'a Push) -> Result<Sorted<'a>> {
    let mut sorted = Sorted::default();
    for update in &push.updates {
        // A push to a symbolic ref moves its target.
        let target = repo.alias_target(update.name.as_str())?;
        let name = target.as_ref().unwrap_or(&update.name);
        match update.name.as_str().strip_prefix(INBOX) {
            Some(fresh) if !fresh.contains('/') && update.old.is_zero() && !update.new.is_zero() => {
                if fresh.ends_with(CANDIDATE_SUFFIX) { &mut sorted.candidates } else { &mut sorted.parcels }
                    .push(update);
            }
            // Removing a replace ref only uncovers the real history.
            _ if name.as_str().starts_with("refs/replace/") && update.new.is_zero() => {}
            _ if is_reserved(name.as_str()) => return Err(reserved(format!("no one may push to {name}")).into()),
            _ if protected.contains(name.as_str()) => sorted.moves.push((name.clone(), update)),
            _ => check_no_disguise(repo, protected, update)?,
        }
    }
    if !sorted.moves.is_empty() && !sorted.parcels.is_empty() {
        return Err(reserved("a push may carry statements or move protected refs, but not both".to_owned()).into());
    }
    if sorted.parcels.len() > MAX_STATEMENTS {
        return Err(Refusal::new(
            Code::TooLarge,
            format!("a push may carry {MAX_STATEMENTS} statements"),
            "send each with `countersign submit FILE`",
        )
        .into());
    }
    Ok(sorted)
}

/// Refuses to move an open ref that someone would take for a protected one.
fn check_no_disguise(repo: &Repo, protected: &Protected, update: &Update) -> Result<()> {
    let name = update.name.as_str();
    let mut seen_as = name;
    while let Some((_, inner)) = seen_as.strip_prefix("refs/namespaces/").and_then(|rest| rest.split_once('/')) {
        seen_as = inner;
    }
    // `git rev-parse main` tries refs/main and refs/tags/main before the branch.
    let short = name.strip_prefix("refs/tags/").or(name.strip_prefix("refs/")).unwrap_or(name);
    let (branch, lower) = (format!("refs/heads/{short}"), name.to_lowercase());
    let taken_for = if protected.contains(seen_as) || is_reserved(seen_as) {
        seen_as
    } else if update.new.is_zero() {
        return Ok(());
    } else if protected.contains(&branch) && branch.parse::<RefName>().is_ok() && !repo.head(&branch)?.is_zero() {
        &branch
    } else if protected.contains(&lower) || is_reserved(&lower) {
        &lower
    } else {
        return Ok(());
    };
    let fact = format!("{name} would be taken for the protected {taken_for}");
    Err(Refusal::new(
        Code::ReservedRef,
        fact,
        "choose another name, or run `countersign request` for the protected ref itself",
    )
    .into())
}

fn reserved(fact: String) -> Refusal {
    Refusal::new(Code::ReservedRef, fact, "leave that ref out of `git push`; statements travel by `countersign submit`")
}
