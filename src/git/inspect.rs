//! Reads the raw facts of a landing: its commits, their people, its paths and its lines.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::iter::from_fn;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, PoisonError};

use super::edits::{Edits, Inspection};
use super::objects::email;
use super::range::too_large;
use super::tree::{Tell, TreeDiff};
use super::{Landing, Objects};
use crate::error::Result;
use crate::judge::{Change, Listing, MAX_COMMITS, MAX_PATHS, Part};
use crate::statement::{Action, ObjectId};
use crate::threads::result_of;

/// Authors, committers and trailers. A small pack can repeat a trailer billions of times.
const MAX_MENTIONS: usize = 10 * MAX_COMMITS;
/// Up to so many files, a thread would cost more than it saves.
const ONE_THREAD: usize = 16;
/// How much may be held of the diffs that were read before their turn.
const AHEAD_BYTES: usize = 4 << 20;

impl Objects {
    pub fn listing(&self, landing: &Landing) -> Result<Listing> {
        self.list(landing, &mut |_| ())
    }

    /// [`Self::listing`] and [`Self::inspect`] at once. One core reads the files from the first, as they are found. The
    /// other reads the trees, and then the files from the last, until the two meet.
    pub fn survey(&self, landing: &Landing) -> Result<(Listing, Inspection)> {
        let places = Mutex::new(0..usize::MAX);
        let unread = || places.lock().unwrap_or_else(PoisonError::into_inner);
        let forward = |objects: &Self, found: Receiver<Change>| {
            objects.sum_edits(found.into_iter().take_while(|_| unread().next().is_some()))
        };
        std::thread::scope(|scope| {
            let (finder, found) = channel();
            let (mut found, mut other, mut count) = (Some(found), None, 0);
            let listing = self.list(landing, &mut |change| {
                let _ = finder.send(change.clone());
                count += 1;
                if let Some(found) = found.take_if(|_| count > ONE_THREAD) {
                    let objects = self.reopen();
                    other = Some(scope.spawn(move || forward(&objects?, found)));
                }
            });
            drop(finder);
            unread().end = listing.as_ref().map_or(0, |listing| listing.changes.len());
            let (listing, mut last, mut bytes) = (listing?, Vec::new(), 0);
            for file in from_fn(|| unread().next_back()).map(|place| self.edits(&listing.changes[place])) {
                bytes += file.as_ref().map_or(AHEAD_BYTES, Edits::bytes);
                last.push(file);
                if bytes >= AHEAD_BYTES {
                    break;
                }
            }
            let first = match other {
                Some(other) => result_of(other)?,
                None => found.map(|found| forward(self, found)).transpose()?.unwrap_or_default(),
            };
            let sum = last.into_iter().try_rfold(first, |sum, file| file.map(|file| sum.with(file)))?;
            let found = sum.passing(&listing.between);
            Ok((listing, found))
        })
    }

    /// The net change between two commits or tags.
    pub fn changes(&self, old: Option<&ObjectId>, new: &ObjectId) -> Result<Vec<Change>> {
        let old = old.map(|old| self.peel(old)).transpose()?.map(|(_, commit)| commit);
        TreeDiff::new(self).changes(old.as_ref(), Some(&self.peel(new)?.1))
    }

    /// The emails in one commit, or in the annotated tags that lead to it.
    pub fn people(&self, id: &ObjectId) -> Result<Vec<(Part, String)>> {
        Ok(match self.peel(id)? {
            (tags, commit) if tags.is_empty() => {
                self.commit(&commit)?.people().map(|(part, who)| (part, email(who))).collect()
            }
            (tags, _) => tags.iter().map(|tag| (Part::Tagger, email(&tag.tagger))).collect(),
        })
    }

    /// Each part and email in `commits`, and the places of those that have it.
    pub fn named(&self, commits: &[ObjectId]) -> Result<BTreeMap<(Part, String), Vec<usize>>> {
        let (mut named, mut mentions) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for (place, commit) in commits.iter().enumerate() {
            let people = self.people(commit)?;
            mentions += people.len();
            if mentions > MAX_MENTIONS {
                return Err(too_large(MAX_MENTIONS, "mentions of people over all its commits"));
            }
            people.into_iter().for_each(|person| named.entry(person).or_default().push(place));
        }
        Ok(named)
    }

    pub fn inspect(&self, listing: &Listing) -> Result<Inspection> {
        Ok(self.sum_edits(listing.changes.iter())?.passing(&listing.between))
    }

    /// `tell` hears of each file of the net change.
    fn list(&self, landing: &Landing, tell: Tell) -> Result<Listing> {
        if landing.action == Action::Delete {
            return Ok(Listing::default());
        }
        let tip = self.peel(&landing.candidate)?.1;
        let head = landing.old.present().map(|old| self.peel(old)).transpose()?.map(|(_, commit)| commit);
        let commits = self.range(&tip, head.as_ref().or(landing.base.as_ref()).as_slice())?;
        let dropped =
            head.filter(|_| landing.action == Action::Rewrite).map(|head| self.range(&head, &[&tip])).transpose()?;
        let mut trees = TreeDiff::new(self);
        let changes = trees.telling(landing.base.as_ref(), Some(&self.peel(&landing.new)?.1), tell)?;
        let net = Listing { commits, dropped: dropped.unwrap_or_default(), changes, between: Vec::new() };
        Ok(Listing { between: self.between(landing, &net, trees)?, ..net })
    }

    /// What the commits did that the net change does not show.
    fn between(&self, landing: &Landing, net: &Listing, mut trees: TreeDiff) -> Result<Vec<Change>> {
        // One commit straight on the base is its own net change.
        if let [only] = net.commits.as_slice()
            && *only == self.peel(&landing.new)?.1
            && self.first_parent(only)? == landing.base
        {
            return Ok(Vec::new());
        }
        let ends: HashMap<&str, _> = net.changes.iter().map(|change| (change.path.as_str(), &change.new)).collect();
        let mut between = BTreeSet::new();
        for commit in &net.commits {
            let own = trees.own_changes(commit)?;
            between.extend(own.into_iter().filter(|own| ends.get(own.path.as_str()) != Some(&&own.new)));
        }
        let passed: HashSet<&str> =
            between.iter().map(|change| change.path.as_str()).filter(|path| !ends.contains_key(path)).collect();
        if ends.len() + passed.len() > MAX_PATHS {
            return Err(too_large(MAX_PATHS, "paths"));
        }
        Ok(between.into_iter().collect())
    }
}
