//! The judge rules on facts that the gate recorded. This holds those facts to the listing that the approver signed,
//! and both to git's objects, so that a gate cannot get a verdict by lying to its own judge.

use std::path::Path;
use std::sync::mpsc::Receiver;

use git2::{ObjectFormat, ObjectType, Oid};

use super::broken;
use super::source::Forgetful;
use crate::error::{Code, Error, Result};
use crate::git::{Landing, Objects};
use crate::judge::{Facts, Listing, Marks, Part};
use crate::ledger::Book;
use crate::policy::POLICY_PATH;
use crate::statement::{Action, Move, ObjectId, RefName};

/// One landing, as the ledger tells it.
pub(super) struct Exhibit {
    pub entry: u64,
    pub of: Move,
    pub candidate: ObjectId,
    pub facts: Facts,
    pub listing: Listing,
    /// Given only if the verdict could turn on the lines of the change, which cost a diff to count.
    pub marks: Option<Marks>,
    pub reviewed: Vec<(RefName, ObjectId)>,
}

/// Whether the facts excuse anything as being on a reviewed ref already.
pub(super) fn leans_on_review(facts: &Facts) -> bool {
    (facts.action == Action::Create && facts.base.is_some()) || facts.people.iter().any(|person| !person.on.is_empty())
}

/// What needs no objects: the paths that select the rules, and the policy that the move would put in force.
pub(super) fn check_against_listing(book: &Book, name: &RefName, facts: &Facts) -> Result<()> {
    let listing: Listing = book.rows.json_blob(&facts.listing)?;
    if facts.witnesses != book.court().policy.witnesses(name, listing.paths()) {
        return Err(untrue("the paths that it was judged on are not those that were approved"));
    }
    let governs = book.site().policy_ref.as_ref() == Some(name);
    let file = listing.changes.iter().find(|change| governs && change.path == POLICY_PATH);
    let is_that_file = match (file.map(|change| &change.new), &facts.policy) {
        (None, None) => true,
        (Some(Some(version)), Some(policy)) => is_blob(&version.id, &book.rows.blob(policy)?)?,
        _ => false,
    };
    if is_that_file {
        Ok(())
    } else {
        Err(untrue("the policy that it was judged to bring is not the file that was approved"))
    }
}

/// Returns the entries whose objects the repository lacks.
pub(super) fn examine_all(repository: &Path, exhibits: Receiver<Vec<Exhibit>>) -> Result<Vec<u64>> {
    let (mut repo, mut unexamined) = (Forgetful::open(repository)?, Vec::new());
    for exhibit in exhibits.into_iter().flatten() {
        match exhibit.examine(&repo.get()?.objects) {
            Ok(true) => {}
            Ok(false) => unexamined.push(exhibit.entry),
            Err(Error::Refused(refusal)) if refusal.code == Code::MissingObject => unexamined.push(exhibit.entry),
            Err(Error::Refused(refusal)) => {
                let fact = format!("entry {} (landed) does not stand: {}", exhibit.entry, refusal.fact);
                return Err(broken(Code::EvidenceMismatch, fact));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(unexamined)
}

impl Exhibit {
    /// Returns whether the objects were there to check all of it.
    fn examine(&self, objects: &Objects) -> Result<bool> {
        let (Move { old, new, action, .. }, Facts { base, .. }) = (&self.of, &self.facts);
        if (*action == Action::Delete, *action == Action::Create) != (new.is_zero(), old.is_zero()) {
            return Err(untrue(&format!("a move from {} to {} is no {action}", old.short(), new.short())));
        }
        if *action == Action::Delete {
            return Ok(true);
        }
        self.check_start(objects)?;
        if *new != self.candidate {
            // After a squash, nothing holds the commits that were asked for. What it put on the ref can still be read.
            let squashed = objects.commit(new)?.parents == 1;
            let known = [old].into_iter().chain((!squashed).then_some(&self.candidate)).collect::<Vec<_>>();
            if !(squashed || objects.has(&self.candidate)) || objects.range(new, &known)? != [new.clone()] {
                return Err(untrue(&format!("{} brings commits that were not asked for", new.short())));
            }
            if squashed && !objects.has(&self.candidate) {
                self.check_squash(objects)?;
                return self.check_lines(objects).map(|()| false);
            }
        }
        let landing = Landing {
            action: *action,
            old: old.clone(),
            candidate: self.candidate.clone(),
            new: new.clone(),
            base: base.clone(),
        };
        if objects.listing(&landing)? != self.listing {
            return Err(untrue("its commits and paths are not those that were listed"));
        }
        let tag = Some(&self.candidate).filter(|candidate| !self.listing.commits.contains(candidate));
        for id in self.listing.commits.iter().chain(tag) {
            let people = objects.people(id)?.into_iter();
            // A candidate that is not among the new commits counts only if it is a tag.
            let mut people = people.filter(|(part, _)| Some(id) != tag || *part == Part::Tagger);
            people.try_for_each(|(part, who)| self.check_recorded(objects, id, part, &who))?;
        }
        self.check_lines(objects).map(|()| true)
    }

    fn check_lines(&self, objects: &Objects) -> Result<()> {
        let Some(marks) = &self.marks else { return Ok(()) };
        let found = objects.inspect(&self.listing)?;
        let known_by = |marks: &Marks| [marks.lines.clone(), marks.files.clone(), marks.passed.clone()];
        match (found.lines, &found.patch, known_by(&found.marks))
            == (self.facts.lines, &self.facts.patch, known_by(marks))
        {
            true => Ok(()),
            false => Err(untrue("the lines that it was judged on are not those of its commits")),
        }
    }

    /// The change must be measured from where the ref was or, for a new ref, from what was reviewed.
    fn check_start(&self, objects: &Objects) -> Result<()> {
        let (Move { old, new, action, name, .. }, base) = (&self.of, self.facts.base.as_ref());
        let sound = match (action, base) {
            (Action::Create, None) => true,
            // A clone that has a commit has its ancestors, so naming an absent one must not pass for a gap in the clone.
            (Action::Create | Action::Promote, Some(base)) if !objects.has(base) && objects.has(new) => false,
            (Action::Create, Some(base)) => self.was_reviewed(objects, base, None)?,
            (Action::Promote, base) => {
                base == Some(old)
                    && !name.is_tag()
                    && (objects.first_parent(new)?.as_ref() == base || objects.contains(new, old)?)
            }
            (_, base) => base == Some(&objects.peel(old)?.1),
        };
        if sound { Ok(()) } else { Err(untrue(&format!("it is no {action} of {} from where it claims", name.short()))) }
    }

    fn check_squash(&self, objects: &Objects) -> Result<()> {
        if objects.changes(Some(&self.of.old), &self.of.new)? != self.listing.changes {
            return Err(untrue("its paths are not those that were listed"));
        }
        let mut authors = objects.people(&self.of.new)?.into_iter().filter(|(part, _)| *part == Part::Author);
        match authors.find(|(_, who)| !self.facts.people.iter().any(|person| person.who == *who)) {
            Some((_, who)) => Err(untrue(&format!("it was judged without its author {who}"))),
            None => Ok(()),
        }
    }

    /// Law 5: whoever a commit names must have been put to the judge, and excused only for a ref that held the commit.
    fn check_recorded(&self, objects: &Objects, commit: &ObjectId, part: Part, who: &str) -> Result<()> {
        for person in self.facts.people.iter().filter(|person| person.who == who && person.part == part) {
            let mut excuses = person.on.iter().map(|on| self.was_reviewed(objects, commit, Some(on)));
            if excuses.try_fold(true, |all, held| held.map(|held| all && held))? {
                return Ok(());
            }
        }
        Err(untrue(&format!("it was judged without {who}, the {part} of {}", commit.short())))
    }

    fn was_reviewed(&self, objects: &Objects, commit: &ObjectId, on: Option<&RefName>) -> Result<bool> {
        for (_, head) in self.reviewed.iter().filter(|(name, _)| on.is_none_or(|on| on == name)) {
            if objects.contains(&objects.peel(head)?.1, commit)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_blob(id: &ObjectId, content: &[u8]) -> Result<bool> {
    let format = if id.as_str().len() == 64 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 };
    Ok(ObjectId::from_git(Oid::hash_object_ext(ObjectType::Blob, content, format)?) == *id)
}

fn untrue(fact: &str) -> Error {
    broken(Code::EvidenceMismatch, fact)
}
