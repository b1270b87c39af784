//! What putting a candidate on a head comes to: a pure function of the two, which client and gate each compute.

use std::collections::BTreeSet;

use git2::MergeOptions;

use super::Objects;
use super::objects::{COMMITTER, email, oid};
use crate::error::{Code, Error, Refusal, Result};
use crate::judge::Part;
use crate::policy::Land;
use crate::statement::{Action, Digest, ObjectId, Request};
use crate::text::listed;

#[derive(Debug, Clone, PartialEq)]
pub struct Landing {
    pub action: Action,
    pub old: ObjectId,
    pub candidate: ObjectId,
    pub new: ObjectId,
    /// The commit that the net change is measured from. `None`: from nothing.
    pub base: Option<ObjectId>,
}

impl Objects {
    /// The change as its author sees it: from where it left `old`, to the candidate. Nothing is merged yet.
    ///
    /// `reviewed` is a commit whose history a new ref need not have approved again.
    pub fn proposal(&self, request: &Request, old: &ObjectId, reviewed: Option<&ObjectId>) -> Result<Landing> {
        let Request { name, candidate, .. } = request;
        let short = name.short();
        let landing = |action, base| Landing {
            action,
            old: old.clone(),
            candidate: candidate.clone(),
            new: candidate.clone(),
            base,
        };
        let refuse = |code, fact: String, next: &str| Err(Error::from(Refusal::new(code, fact, next)));
        let rewrite = format!(
            "to replace what is there, run `countersign request {} --rewrite --to {}`",
            candidate.short(),
            name.arg()
        );
        if candidate == old {
            let fact = if old.is_zero() {
                format!("{short} does not exist")
            } else {
                format!("{short} is already at {}", old.short())
            };
            return refuse(Code::WrongMove, fact, "commit a change, then run `countersign request`");
        }
        if candidate.is_zero() {
            return Ok(landing(Action::Delete, None));
        }
        let (tags, tip) = self.peel(candidate)?;
        if !tags.is_empty() && !name.is_tag() {
            let next = format!("run `countersign request {} --to {}`", tip.short(), name.arg());
            return refuse(
                Code::Malformed,
                format!("{} is a tag, and {short} can only hold a commit", candidate.short()),
                &next,
            );
        }
        if old.is_zero() {
            return Ok(landing(
                Action::Create,
                reviewed.map(|reviewed| self.merge_base(reviewed, &tip)).transpose()?.flatten(),
            ));
        }
        let head = self.peel(old)?.1;
        if !name.is_tag() && self.contains(&tip, &head)? {
            return Ok(landing(Action::Promote, Some(head)));
        }
        if request.rewrite {
            return Ok(landing(Action::Rewrite, Some(head)));
        }
        match self.merge_base(&head, &tip)? {
            _ if name.is_tag() => {
                refuse(Code::ForbiddenAction, format!("{short} exists, and to move a tag is a rewrite"), &rewrite)
            }
            None => refuse(Code::WrongMove, format!("{} shares no history with {short}", candidate.short()), &rewrite),
            Some(base) if base == tip => {
                refuse(Code::WrongMove, format!("{short} is already past {}", candidate.short()), &rewrite)
            }
            base => Ok(landing(Action::Promote, base)),
        }
    }

    /// The exact move that lands a proposal. A merge or squash commit is written to the store.
    pub fn landing(&self, id: &Digest, request: &Request, proposal: Landing, land: Land) -> Result<Landing> {
        let Landing { old, candidate, .. } = &proposal;
        let forward = proposal.base.as_ref() == Some(old);
        if proposal.action != Action::Promote || (forward && land != Land::Squash) {
            return Ok(proposal);
        }
        let name = request.name.short();
        let rebase = format!("rebase it on {name}, then run `countersign request --to {}`", request.name.arg());
        let refuse = |code, fact: String| Refusal::new(code, fact, &rebase);
        if land == Land::FastForward {
            return Err(refuse(
                Code::StaleHead,
                format!(
                    "{name} moves by fast-forward only, and {} is not on top of {}",
                    candidate.short(),
                    old.short()
                ),
            )
            .into());
        }
        let (ours, theirs) = (self.store.find_commit(oid(old))?, self.store.find_commit(oid(candidate))?);
        let mut tree = theirs.tree_id();
        if !forward {
            let mut merged = self.store.merge_commits(
                &ours,
                &theirs,
                Some(MergeOptions::new().find_renames(true).rename_threshold(50).target_limit(1000)),
            )?;
            if merged.has_conflicts() {
                let mut paths = BTreeSet::new();
                for conflict in merged.conflicts()? {
                    let conflict = conflict?;
                    let sides = [conflict.ancestor, conflict.our, conflict.their].into_iter().flatten();
                    paths.extend(sides.map(|entry| String::from_utf8_lossy(&entry.path).into_owned()));
                }
                return Err(refuse(
                    Code::Conflict,
                    format!("it conflicts with {name} at {} in {}", old.short(), listed(&paths, "and")),
                )
                .into());
            }
            tree = merged.write_tree_to(&self.store)?;
        }
        if land == Land::Squash && tree == ours.tree_id() {
            return Err(refuse(Code::WrongMove, format!("squashed onto {}, it changes nothing", old.short())).into());
        }

        let reason = request.reason.trim();
        let (tree, at) = (ObjectId::from_git(tree), request.issued_at.as_second());
        let new = if land == Land::Squash {
            let authors = self.authors(candidate, old)?;
            let co_authors: String =
                authors.iter().skip(1).map(|author| format!("Co-authored-by: {author}\n")).collect();
            let subject = if reason.is_empty() { format!("Squash {}", candidate.short()) } else { reason.to_owned() };
            let message = format!("{subject}\n\n{co_authors}Squashed-from: {candidate}\nCountersign-Request: {id}");
            self.write_commit(&tree, &[old], authors.first().map_or(COMMITTER, String::as_str), at, &message)?
        } else {
            let body = if reason.is_empty() { String::new() } else { format!("{reason}\n\n") };
            let message = format!("Merge {} into {name}\n\n{body}Countersign-Request: {id}", candidate.short());
            self.write_commit(&tree, &[old, candidate], COMMITTER, at, &message)?
        };
        Ok(Landing { new, base: Some(old.clone()), ..proposal })
    }

    /// Each author and co-author once, the first commit's author first: a squash must not hide who wrote it.
    fn authors(&self, candidate: &ObjectId, old: &ObjectId) -> Result<Vec<String>> {
        let (mut seen, mut authors) = (BTreeSet::new(), Vec::new());
        for id in self.range(candidate, &[old])? {
            let commit = self.commit(&id)?;
            let named = commit.people().filter(|(part, who)| *part != Part::Committer && seen.insert(email(who)));
            authors.extend(named.map(|(_, who)| who.replace(['\0', '\n'], "")));
        }
        Ok(authors)
    }
}
