//! Which commits are new. The answer never depends on their timestamps.

use std::collections::{HashMap, HashSet};

use git2::{ErrorCode, Oid};

use super::Objects;
use super::objects::oid;
use crate::error::{Code, Error, Refusal, Result};
use crate::judge::MAX_COMMITS;
use crate::statement::ObjectId;

impl Objects {
    /// The commits that `tip` reaches and none of `known` does, parents first.
    pub fn range(&self, tip: &ObjectId, known: &[&ObjectId]) -> Result<Vec<ObjectId>> {
        let known: Vec<Oid> = known.iter().map(|id| oid(id)).collect();
        // The usual change is one commit straight on the head, which takes no walk.
        if !known.is_empty() && self.store.find_commit(oid(tip))?.parent_ids().eq(known.iter().copied()) {
            return Ok(vec![tip.clone()]);
        }
        let mut walk = self.store.revwalk()?;
        walk.push(oid(tip))?;
        known.iter().try_for_each(|id| walk.hide(*id))?;
        let mut unvisited: HashMap<Oid, Vec<Oid>> = HashMap::new();
        for id in walk {
            let id = id?;
            unvisited.insert(id, self.store.find_commit(id)?.parent_ids().collect());
            if unvisited.len() > MAX_COMMITS {
                return Err(too_large(MAX_COMMITS, "commits"));
            }
        }

        // The walk stops by date, so skewed clocks make it list too much. A commit above a new one is new; for the
        // few others, ask the graph.
        let mut new = HashSet::new();
        let mut ordered = Vec::new();
        let mut stack: Vec<(Oid, Option<Vec<Oid>>)> = vec![(oid(tip), None)];
        while let Some((id, visited)) = stack.pop() {
            if let Some(parents) = visited {
                if parents.iter().any(|parent| new.contains(parent)) || !self.reached_from(&known, id, &parents)? {
                    new.insert(id);
                    ordered.push(ObjectId::from_git(id));
                }
            } else if let Some(parents) = unvisited.remove(&id) {
                stack.push((id, Some(parents.clone())));
                stack.extend(parents.into_iter().rev().map(|parent| (parent, None)));
            }
        }
        Ok(ordered)
    }

    /// The commits and tags under `tips` that `before` lacks: those that a push brings.
    pub fn arrivals<'a>(&self, tips: impl Iterator<Item = &'a ObjectId>, before: &Self) -> Result<Vec<ObjectId>> {
        let mut arrived = HashSet::new();
        let mut stack: Vec<Oid> = tips.map(oid).collect();
        while let Some(id) = stack.pop() {
            if before.had(id) || !arrived.insert(id) {
                continue;
            }
            let object = self.store.find_object(id, None)?;
            stack.extend(object.as_tag().map(git2::Tag::target_id));
            stack.extend(object.as_commit().into_iter().flat_map(git2::Commit::parent_ids));
        }
        Ok(arrived.into_iter().map(ObjectId::from_git).collect())
    }

    pub fn contains(&self, tip: &ObjectId, ancestor: &ObjectId) -> Result<bool> {
        Ok(tip == ancestor || self.store.graph_descendant_of(oid(tip), oid(ancestor))?)
    }

    pub fn merge_base(&self, one: &ObjectId, other: &ObjectId) -> Result<Option<ObjectId>> {
        match self.store.merge_base(oid(one), oid(other)) {
            Err(cause) if cause.code() == ErrorCode::NotFound && cause.class() == git2::ErrorClass::Merge => Ok(None),
            base => Ok(Some(ObjectId::from_git(base?))),
        }
    }

    fn reached_from(&self, known: &[Oid], id: Oid, parents: &[Oid]) -> Result<bool> {
        for tip in known.iter().filter(|tip| !parents.contains(tip)) {
            if *tip == id || self.store.graph_descendant_of(*tip, id)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(super) fn too_large(most: usize, of: &str) -> Error {
    let fact = format!("a move may have {most} {of}, and this one has more");
    Refusal::new(Code::TooLarge, fact, "split it: run `countersign request <an earlier commit>` first").into()
}
