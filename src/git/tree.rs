//! Which paths differ between two trees.
//!
//! libgit2's own diff visits every entry of both trees. This skips equal subtrees, so it costs what the change does.

use std::cmp::Ordering;

use git2::{ObjectType, Oid};

use super::Objects;
use super::objects::oid;
use super::range::too_large;
use crate::error::{Code, Error, Refusal, Result};
use crate::judge::{Change, MAX_PATHS, Version};
use crate::statement::ObjectId;

const MAX_DEPTH: usize = 256;
/// A few small trees can name each other into billions of paths, so the work on one move is bounded as well.
const MAX_STEPS: usize = 10 * MAX_PATHS;
/// Long names would do the same with few paths.
const MAX_NAME_BYTES: usize = 128 << 20;

pub(super) type Tell<'a> = &'a mut dyn FnMut(&Change);

pub(super) struct TreeDiff<'a> {
    objects: &'a Objects,
    steps: usize,
    name_bytes: usize,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    mode: &'a [u8],
    name: &'a [u8],
    id: &'a [u8],
}

impl<'a> TreeDiff<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects, steps: 0, name_bytes: 0 }
    }

    /// Between two commits, in git's order of paths. No renames are looked for: both sides of one are listed.
    pub fn changes(&mut self, old: Option<&ObjectId>, new: Option<&ObjectId>) -> Result<Vec<Change>> {
        self.telling(old, new, &mut |_| ())
    }

    /// As [`Self::changes`], and `tell` hears of each as soon as it is found.
    pub fn telling(&mut self, old: Option<&ObjectId>, new: Option<&ObjectId>, tell: Tell) -> Result<Vec<Change>> {
        let tree = |commit: &ObjectId| self.objects.store.find_commit(oid(commit)).map(|commit| commit.tree_id());
        let (old, new) = (old.map(tree).transpose()?, new.map(tree).transpose()?);
        let mut changes = Vec::new();
        self.descend("", 0, old, new, &mut changes, tell)?;
        Ok(changes)
    }

    /// What a commit did itself. For a merge, that is the paths where it agrees with none of its parents.
    pub fn own_changes(&mut self, commit: &ObjectId) -> Result<Vec<Change>> {
        let parents: Vec<ObjectId> =
            self.objects.store.find_commit(oid(commit))?.parent_ids().map(ObjectId::from_git).collect();
        let mut changes = self.changes(parents.first(), Some(commit))?;
        for parent in parents.iter().skip(1) {
            if !changes.is_empty() {
                let also: std::collections::HashSet<String> =
                    self.changes(Some(parent), Some(commit))?.into_iter().map(|change| change.path).collect();
                changes.retain(|change| also.contains(&change.path));
            }
        }
        Ok(changes)
    }

    fn descend(
        &mut self,
        folder: &str,
        depth: usize,
        old: Option<Oid>,
        new: Option<Oid>,
        changes: &mut Vec<Change>,
        tell: Tell,
    ) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(too_large(MAX_DEPTH, "nested folders"));
        }
        let odb = self.objects.store.odb()?;
        let id_bytes = old.or(new).map_or(0, |id| id.as_bytes().len());
        let (old, new) = (old.map(|id| odb.read(id)).transpose()?, new.map(|id| odb.read(id)).transpose()?);
        if old.iter().chain(&new).any(|object| object.kind() != ObjectType::Tree) {
            return Err(damaged(folder));
        }
        let (mut old, mut new) =
            (old.as_ref().map_or(&[][..], |tree| tree.data()), new.as_ref().map_or(&[][..], |tree| tree.data()));
        let mut previous: Option<Entry> = None;
        loop {
            let right = first(new, id_bytes, folder)?;
            // Most entries are in both trees, and need be parsed only once.
            let same = right.filter(|entry| old.starts_with(&new[..entry.len()]));
            let left = if same.is_some() { same } else { first(old, id_bytes, folder)? };
            let (left, right) = match (left, right) {
                pair if same.is_some() => pair,
                (None, None) => return Ok(()),
                (Some(one), Some(other)) => match one.order(&other) {
                    Ordering::Less => (left, None),
                    Ordering::Equal => (left, right),
                    Ordering::Greater => (None, right),
                },
                pair => pair,
            };
            old = &old[left.map_or(0, |entry| entry.len())..];
            new = &new[right.map_or(0, |entry| entry.len())..];
            if let Some(entry) = right {
                // A name listed twice would show the reviewer one file and check out another.
                if previous.replace(entry).is_some_and(|before| before.order(&entry) != Ordering::Less) {
                    return Err(damaged(folder));
                }
            }
            let Some(entry) = right.or(left).filter(|_| same.is_none()) else { continue };
            if right.is_some() && (matches!(entry.name, b"" | b"." | b"..") || entry.name.contains(&b'/')) {
                return Err(damaged(folder));
            }
            self.steps += 1;
            if changes.len() >= MAX_PATHS || self.steps > MAX_STEPS {
                return Err(if self.steps > MAX_STEPS {
                    too_large(MAX_STEPS, "changes to paths over all its commits")
                } else {
                    too_large(MAX_PATHS, "paths")
                });
            }
            let path = format!("{folder}{}", String::from_utf8_lossy(entry.name));
            self.name_bytes += path.len();
            if self.name_bytes > MAX_NAME_BYTES {
                return Err(too_large(MAX_NAME_BYTES, "bytes in the names of the paths that its commits change"));
            }
            let id = |entry: Entry| Oid::from_bytes(entry.id);
            if entry.is_folder() {
                self.descend(
                    &format!("{path}/"),
                    depth + 1,
                    left.map(id).transpose()?,
                    right.map(id).transpose()?,
                    changes,
                    tell,
                )?;
            } else {
                let version = |entry: Entry| {
                    id(entry).map(|id| Version {
                        mode: String::from_utf8_lossy(entry.mode).into_owned(),
                        id: ObjectId::from_git(id),
                    })
                };
                let change = Change { path, old: left.map(version).transpose()?, new: right.map(version).transpose()? };
                tell(&change);
                changes.push(change);
            }
        }
    }
}

impl Entry<'_> {
    fn len(&self) -> usize {
        self.mode.len() + self.name.len() + self.id.len() + 2
    }

    fn is_folder(&self) -> bool {
        matches!(self.mode, b"40000" | b"040000")
    }

    /// git sorts a folder as if its name ended in a slash.
    fn order(&self, other: &Self) -> Ordering {
        let shared = self.name.len().min(other.name.len());
        let after = |entry: &Self| entry.name.get(shared).copied().or(entry.is_folder().then_some(b'/'));
        self.name[..shared].cmp(&other.name[..shared]).then_with(|| after(self).cmp(&after(other)))
    }
}

/// A tree is a run of `<mode> <name>\0<id>`.
fn first<'a>(tree: &'a [u8], id_bytes: usize, folder: &str) -> Result<Option<Entry<'a>>> {
    if tree.is_empty() {
        return Ok(None);
    }
    let entry = || {
        let (mode, rest) = tree.split_at(tree.iter().position(|byte| *byte == b' ')?);
        let (name, rest) = rest[1..].split_at(rest[1..].iter().position(|byte| *byte == 0)?);
        // git reads any other mode as one of these, which the reviewer would not be told.
        let known = matches!(mode, b"100644" | b"40000" | b"100755" | b"120000" | b"160000" | b"100664" | b"040000");
        Some(Entry { mode, name, id: rest.get(1..=id_bytes).filter(|_| known)? })
    };
    entry().map(Some).ok_or_else(|| damaged(folder))
}

fn damaged(folder: &str) -> Error {
    let fact = format!(
        "the tree of /{folder} is not as git writes one: an entry is damaged, repeated, out of order or oddly named"
    );
    Refusal::new(Code::Malformed, fact, "run `git fsck`, and commit the change afresh").into()
}
