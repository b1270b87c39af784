//! Answers the judge's questions from the repository, and from what the server said about who pushed.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::survey::Survey;
use super::{Gate, Session};
use crate::error::{Code, Refusal, Result};
use crate::git::{Landing, Objects, Repo};
use crate::judge::{Contribution, Facts, Listing, Part, Ticket};
use crate::ledger::{Book, Question, Record};
use crate::policy::{Land, MAX_POLICY_BYTES, POLICY_PATH};
use crate::statement::{Action, Digest, ObjectId, RefName};

/// Whom the server authenticated as bringing an object or a request, by its id.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Carriers(BTreeSet<String>);

impl Record for Carriers {
    const KIND: &str = "pusher";
}

/// The paths and commits of a move that has landed.
pub(super) struct Footprint<'a> {
    listing: &'a Listing,
    files: HashSet<&'a str>,
    folders: HashSet<&'a str>,
}

/// The move that a question is about. Client and gate both compute it here.
pub fn landing(objects: &Objects, question: &Question) -> Result<Landing> {
    land(objects, question, objects.proposal(question.request, question.old, question.reviewed.as_ref())?)
}

pub(super) fn land(objects: &Objects, question: &Question, proposal: Landing) -> Result<Landing> {
    match question.land {
        Some(land) => objects.landing(question.id, question.request, proposal, land),
        None => Ok(proposal),
    }
}

impl Gate {
    /// Its listing, marks and any proposed policy are put in the book as blobs.
    pub fn facts(repo: &Repo, book: &Book, question: &Question) -> Result<Facts> {
        let (objects, name) = (&repo.objects, &question.request.name);
        let landing = Survey::landing(objects, &book.rows, question)?;
        let (survey, listing) = Survey::of(objects, &book.rows, question.id, &landing)?;
        Ok(Facts {
            action: landing.action,
            lines: survey.lines,
            people: people(objects, book, question, &landing, (&survey, &listing))?.into(),
            witnesses: book.court().policy.witnesses(name, listing.paths()),
            patch: survey.patch,
            policy: proposed_policy(objects, book, name, &listing)?,
            listing: survey.listing,
            marks: survey.marks,
            base: landing.base,
            new: landing.new,
        })
    }
}

impl Session<'_> {
    /// Law 5: remembers `pusher` as bringing these objects or requests.
    pub fn remember_pusher<'i>(&self, pusher: &[String], ids: impl IntoIterator<Item = &'i str>) -> Result<()> {
        for id in ids.into_iter().filter(|_| !pusher.is_empty()) {
            let mut carriers = self.book.rows.get::<Carriers>(id)?.as_deref().cloned().unwrap_or_default();
            carriers.0.extend(pusher.iter().cloned());
            self.book.rows.put(id, carriers);
        }
        Ok(())
    }

    /// Those behind an unapproved move, as far as its objects can be read: it is recorded either way.
    pub(super) fn people_between(&self, old: &ObjectId, new: &ObjectId) -> BTreeSet<Contribution> {
        let objects = &self.repo.objects;
        let commit = |id: &ObjectId| objects.peel(id).ok().map(|(_, commit)| commit);
        let default = self.book.lane(&self.book.site().default_branch).ok().and_then(|lane| commit(&lane.head));
        let commits = commit(new).and_then(|tip| objects.range(&tip, commit(old).or(default).as_ref().as_slice()).ok());
        let tag = Some(new.clone()).filter(|new| commit(new).is_some_and(|commit| commit != *new));
        let each = |id: ObjectId| contributions(objects, &self.book, &id).unwrap_or_default();
        // A rollback brings no commit, but whoever is known to have pushed its target is behind it all the same.
        let movers = pushers(&self.book, new.as_str(), &[]).into_iter().flatten();
        commits.into_iter().flatten().chain(tag).flat_map(each).chain(movers).collect()
    }
}

impl<'a> Footprint<'a> {
    pub fn of(listing: &'a Listing) -> Self {
        let files: HashSet<&str> = listing.changes.iter().map(|change| change.path.as_str()).collect();
        Self { listing, folders: files.iter().flat_map(|file| folders(file)).collect(), files }
    }

    /// Whether it is worth trying the merge. Most landings leave most requests alone.
    pub fn could_stale(&self, ticket: &Ticket, question: &Question, listing: &Listing) -> bool {
        let collides = |path: &str| {
            self.files.contains(path)
                || self.folders.contains(path)
                || folders(path).any(|folder| self.files.contains(folder))
        };
        question.land == Some(Land::FastForward)
            || ticket.facts.action != Action::Promote
            || self.listing.commits.contains(&ticket.request.candidate)
            || listing.changes.iter().any(|change| collides(&change.path))
    }
}

fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

fn people(
    objects: &Objects,
    book: &Book,
    question: &Question,
    landing: &Landing,
    (survey, listing): (&Survey, &Listing),
) -> Result<BTreeSet<Contribution>> {
    let mut people: BTreeSet<_> = pushers(book, question.id.as_str(), &[])?.collect();
    let Some(candidate) = landing.candidate.present() else { return Ok(people) };
    let (tags, tip) = objects.peel(candidate)?;
    if !tags.is_empty() {
        people.extend(contributions(objects, book, candidate)?);
    }
    let (court, name) = (book.court(), &question.request.name);
    let rules = court.policy.rules.iter().filter(|rule| rule.names(name.as_str()));
    let reviewed: BTreeSet<&RefName> =
        rules.flat_map(|rule| court.reviewed_on(rule)).chain([&court.site.default_branch]).collect();
    let mut unreviewed: Vec<(&RefName, HashSet<ObjectId>)> = Vec::new();
    for on in reviewed.into_iter().filter(|on| *on != name) {
        // The ledger's head, not the ref's: what reached it behind the gate's back was not reviewed.
        if let Some(head) = book.lane(on)?.head.present() {
            let head = objects.peel(head)?.1;
            let known: Vec<&ObjectId> = landing.base.iter().chain([&head]).collect();
            unreviewed.push((on, objects.range(&tip, &known)?.into_iter().collect()));
        }
    }
    let held_by = |commit: &ObjectId| -> Vec<RefName> {
        unreviewed.iter().filter(|(_, commits)| !commits.contains(commit)).map(|(on, _)| (*on).clone()).collect()
    };
    for ((part, who), places) in &survey.named {
        let holders: BTreeSet<_> = places.iter().map(|place| listing.commits.get(*place).map(held_by)).collect();
        people.extend(holders.into_iter().map(|on| Contribution {
            who: who.clone(),
            part: *part,
            on: on.unwrap_or_default(),
        }));
    }
    for commit in &listing.commits {
        people.extend(pushers(book, commit.as_str(), &held_by(commit))?);
    }
    Ok(people)
}

fn contributions(objects: &Objects, book: &Book, id: &ObjectId) -> Result<Vec<Contribution>> {
    let named = objects.people(id)?.into_iter().map(|(part, who)| Contribution { who, part, on: Vec::new() });
    Ok(named.chain(pushers(book, id.as_str(), &[])?).collect())
}

fn pushers(book: &Book, id: &str, on: &[RefName]) -> Result<impl Iterator<Item = Contribution>> {
    let carriers = book.rows.get::<Carriers>(id)?.as_deref().cloned().unwrap_or_default();
    Ok(carriers.0.into_iter().map(|who| Contribution { who, part: Part::Pusher, on: on.to_vec() }))
}

fn proposed_policy(objects: &Objects, book: &Book, name: &RefName, listing: &Listing) -> Result<Option<Digest>> {
    let Some(change) = listing
        .changes
        .iter()
        .find(|change| change.path == POLICY_PATH && book.site().policy_ref.as_ref() == Some(name))
    else {
        return Ok(None);
    };
    match &change.new {
        Some(file) if file.mode.starts_with("100") && objects.size(&file.id)? <= MAX_POLICY_BYTES => {
            Ok(Some(book.rows.put_blob(objects.read(&file.id)?)))
        }
        _ => {
            let fact = format!("{POLICY_PATH} must stay a plain file of at most {MAX_POLICY_BYTES} bytes");
            Err(Refusal::new(
                Code::InvalidPolicy,
                fact,
                format!("restore it with `countersign policy show > {POLICY_PATH}`"),
            )
            .into())
        }
    }
}
