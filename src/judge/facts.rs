//! Raw facts about a change, as read from git objects. They name no principal: the policy in force does that.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::spelled;
use crate::statement::{Action, Digest, ObjectId, RefName};

pub const MAX_COMMITS: usize = 100_000;
pub const MAX_PATHS: usize = 200_000;

/// What stays small however large the change is. Each judgment copies it, so a copy shares its lists.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub action: Action,
    /// Where the net change starts. `None`: from nothing.
    pub base: Option<ObjectId>,
    pub new: ObjectId,
    pub lines: u64,
    pub people: Arc<BTreeSet<Contribution>>,
    /// Paths that select the same rules as all the touched paths do.
    pub witnesses: Arc<[String]>,
    /// The same for the same edits, whatever their base, message or number of commits.
    pub patch: Digest,
    /// The blob of the proposed policy, when the change touches it.
    pub policy: Option<Digest>,
    /// The blob of the [`Listing`].
    pub listing: Digest,
    /// The blob of the [`Marks`].
    pub marks: Digest,
}

spelled! {
    pub enum Part {
        Author = "author",
        Committer = "committer",
        CoAuthor = "co-author",
        Tagger = "tagger",
        Pusher = "pusher",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Contribution {
    /// An email; for a pusher, an account or a key's fingerprint.
    pub who: String,
    pub part: Part,
    /// The `reviewed_on` refs that already hold the commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on: Vec<RefName>,
}

/// The commits and paths that a move's evidence digest covers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// Parents first.
    pub commits: Vec<ObjectId>,
    /// Commits that a rewrite takes off the ref.
    pub dropped: Vec<ObjectId>,
    pub changes: Vec<Change>,
    /// What the commits did that the net change does not show.
    pub between: Vec<Change>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// In octal, as git writes it.
    pub mode: String,
    pub id: ObjectId,
}

impl Listing {
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().chain(&self.between).map(|change| change.path.as_str())
    }
}

/// Short hashes by which a change is known again after it was reworded, rebased, squashed or added to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Marks {
    /// One for each added or removed line, with its path.
    pub lines: BTreeSet<u64>,
    /// One for each file as the change leaves it.
    pub files: BTreeSet<u64>,
    /// One for each file as a commit on the way left it.
    pub passed: BTreeSet<u64>,
    pub paths: BTreeSet<u64>,
}

impl Marks {
    /// Whether every edit of `other` is in this change, or was at some commit of it.
    pub fn carries(&self, other: &Self) -> bool {
        let held = |file: &u64| self.files.contains(file) || self.passed.contains(file);
        !other.lines.is_empty() && (other.lines.is_subset(&self.lines) || other.files.iter().all(held))
    }

    /// Takes out the edits of a change that this one is stacked on, unless nothing would be left.
    pub fn subtract(&mut self, below: &Self) {
        if !self.lines.is_subset(&below.lines) && !self.files.is_subset(&below.files) {
            self.lines = &self.lines - &below.lines;
            self.files = &self.files - &below.files;
        }
    }
}
