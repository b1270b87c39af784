//! Reads the raw facts of a landing: its commits, their people, its paths and its lines.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::panic::resume_unwind;

use sha2::{Digest as _, Sha256};

use super::objects::email;
use super::range::too_large;
use super::tree::TreeDiff;
use super::{Content, Landing, Objects};
use crate::error::Result;
use crate::judge::{Change, Listing, MAX_PATHS, Marks, Part};
use crate::statement::{Action, Digest, ObjectId};

/// A file with more edits than this has one mark for them all.
const MAX_MARKS_PER_FILE: usize = 1000;
/// What a binary file counts as, so that `min_changed_lines` cannot be dodged with one.
const BYTES_PER_LINE: usize = 80;

/// What the lines of a change come to.
pub struct Inspection {
    pub lines: u64,
    pub patch: Digest,
    pub marks: Marks,
}

impl Objects {
    pub fn listing(&self, landing: &Landing) -> Result<Listing> {
        let mut trees = TreeDiff::new(self);
        let net = self.net_listing(landing, &mut trees)?;
        Ok(Listing { between: self.between(landing, &net, trees)?, ..net })
    }

    /// [`Self::listing`] and [`Self::inspect`] at once: one core reads each commit's trees, and another the files.
    pub fn survey(&self, landing: &Landing) -> Result<(Listing, Inspection)> {
        let mut trees = TreeDiff::new(self);
        let net = self.net_listing(landing, &mut trees)?;
        let (between, found) = std::thread::scope(|scope| {
            // With one commit there is nothing to wait for, and a thread would cost more than it saves.
            let other = (net.commits.len() > 1).then(|| self.reopen());
            let inspect = |objects: &Self| objects.inspect_changes(&net.changes);
            let other = other.map(|other| scope.spawn(move || inspect(&other?)));
            let between = self.between(landing, &net, trees);
            (between, other.map_or_else(|| inspect(self), |other| other.join().unwrap_or_else(|it| resume_unwind(it))))
        });
        let listing = Listing { between: between?, ..net };
        let found = found?.passing(&listing.between);
        Ok((listing, found))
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

    pub fn inspect(&self, listing: &Listing) -> Result<Inspection> {
        Ok(self.inspect_changes(&listing.changes)?.passing(&listing.between))
    }

    /// All but what lies between.
    fn net_listing(&self, landing: &Landing, trees: &mut TreeDiff) -> Result<Listing> {
        if landing.action == Action::Delete {
            return Ok(Listing::default());
        }
        let tip = self.peel(&landing.candidate)?.1;
        let head = landing.old.present().map(|old| self.peel(old)).transpose()?.map(|(_, commit)| commit);
        let commits = self.range(&tip, head.as_ref().or(landing.base.as_ref()).as_slice())?;
        let dropped =
            head.filter(|_| landing.action == Action::Rewrite).map(|head| self.range(&head, &[&tip])).transpose()?;
        let changes = trees.changes(landing.base.as_ref(), Some(&self.peel(&landing.new)?.1))?;
        Ok(Listing { commits, dropped: dropped.unwrap_or_default(), changes, between: Vec::new() })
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

    fn inspect_changes(&self, changes: &[Change]) -> Result<Inspection> {
        let (mut lines, mut patch, mut marks) = (0, Sha256::new(), Marks::default());
        for change in changes {
            let path = change.path.as_bytes();
            let modes = [&change.old, &change.new].map(|version| version.as_ref().map_or("", |version| &version.mode));
            patch.update(format!("\0{}\0{}\0{}\0", change.path, modes[0], modes[1]));
            marks.paths.insert(mark(&[path]));
            marks.files.insert(file_mark(change));
            // One line of context tells a moved line from the same edit, and survives any rebase that git finds clean.
            let mut edits = Vec::new();
            match self.diff(change, 1)?.content {
                Content::Lines(diff) => {
                    for line in diff.iter().filter(|line| line.sign != '@') {
                        let sign = [line.sign as u8];
                        [&sign[..], &line.text, b"\n"].iter().for_each(|part| patch.update(part));
                        edits.extend(line.is_edit().then(|| mark(&[path, &sign, line.text.trim_ascii()])));
                    }
                    lines += edits.len();
                }
                Content::Opaque { old, new } => {
                    patch.update(change.new.as_ref().map_or("", |version| version.id.as_str()));
                    lines += old.max(new).div_ceil(BYTES_PER_LINE);
                }
            }
            match edits.len() {
                0 => edits.push(file_mark(change)),
                1..=MAX_MARKS_PER_FILE => {}
                _ => edits = vec![mark(&[&edits.iter().flat_map(|edit| edit.to_be_bytes()).collect::<Vec<u8>>()])],
            }
            marks.lines.extend(edits);
        }
        Ok(Inspection { lines: lines as u64, patch: Digest::finish(patch), marks })
    }
}

impl Inspection {
    fn passing(mut self, between: &[Change]) -> Self {
        self.marks.passed = between.iter().map(file_mark).collect();
        self
    }
}

fn file_mark(change: &Change) -> u64 {
    let (mode, id) = change.new.as_ref().map_or(("", ""), |version| (&version.mode, version.id.as_str()));
    mark(&[change.path.as_bytes(), mode.as_bytes(), id.as_bytes()])
}

/// 48 bits, which any JSON reader keeps whole.
fn mark(parts: &[&[u8]]) -> u64 {
    let hash = parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0])).finalize();
    hash[..6].iter().fold(0, |mark, byte| mark << 8 | u64::from(*byte))
}
