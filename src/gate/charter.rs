//! What all of a gate's repositories share: where each one lives, and the run of policies and revoked keys.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Gate, Session};
use crate::error::{Code, Error, Refusal, Result};
use crate::git::Repo;
use crate::ledger::{self, Book, Event, Header, Heads, PolicySource, Record, Rows};
use crate::policy::{Policy, Protected};
use crate::statement::{Digest, KeyId, RepositoryId};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Charter {
    pub first_policy: Digest,
    pub policy: Digest,
    pub revoked: BTreeSet<KeyId>,
    /// How many decrees there have been.
    pub decrees: u64,
}

/// A change of policy or keys, which each repository copies into its own ledger, in order, before it judges again.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Decree {
    Policy { policy: Digest, source: PolicySource },
    KeyRevoked { key: KeyId, repository: RepositoryId },
}

/// How many decrees a repository has copied.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Followed(pub u64);

/// The repository at a path on a node. An identity belongs to those, so a copy or a fork never inherits one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Home(pub RepositoryId);

impl Record for Charter {
    const KIND: &str = "charter";
    const SHARED: bool = true;
}
impl Record for Decree {
    const KIND: &str = "decree";
    const SHARED: bool = true;
}
impl Record for Home {
    const KIND: &str = "home";
    const SHARED: bool = true;
}
impl Record for Followed {
    const KIND: &str = "followed";
}

impl Gate {
    /// The book of the repository at this path, within the store's open transaction.
    pub fn book(&self, repo: &Repo) -> Result<Book<'_>> {
        self.id_at(repo.path())?.map(|id| Book::open(&self.store, &id)).transpose()?.flatten().ok_or_else(|| {
            let fact = format!(
                "{} is not enrolled with the gate that it names: it was copied, forked or moved",
                repo.path().display()
            );
            Refusal::new(Code::WrongRepository, fact, "ask the server's admin to run `countersign init` on it").into()
        })
    }

    /// The refs that are protected in `repo`, if that can be told without opening its book or following a decree.
    pub(super) fn protected(&self, repo: &Repo) -> Result<Option<Rc<Protected>>> {
        let Some(id) = self.id_at(repo.path())? else { return Ok(None) };
        let rows = Rows::new(Some(&self.store), id.as_str());
        match rows.get::<Header>("")? {
            Some(header) if unfollowed(&rows)?.is_empty() => ledger::protected(&rows, &header.policy),
            _ => Ok(None),
        }
    }

    /// The paths of all its repositories on this node.
    pub fn homes(&self) -> Result<Vec<String>> {
        let keys = self.shared().keys::<Home>(&format!("{}/", self.node))?;
        Ok(keys.into_iter().map(|key| key[self.node.len()..].to_owned()).collect())
    }

    pub(super) fn home_key(&self, path: &Path) -> String {
        format!("{}{}", self.node, path.display())
    }

    pub(super) fn shared(&self) -> Rows<'_> {
        Rows::new(Some(&self.store), "")
    }
}

impl Session<'_> {
    /// Makes a decree, and follows it here.
    pub(super) fn decree(&mut self, decree: Decree) -> Result<()> {
        let mut charter = charter(&self.book.rows)?;
        match &decree {
            Decree::Policy { policy, .. } => charter.policy = policy.clone(),
            Decree::KeyRevoked { key, .. } if !charter.revoked.insert(key.clone()) => return Ok(()),
            Decree::KeyRevoked { .. } => {}
        }
        charter.decrees += 1;
        self.book.rows.put(&charter.decrees.to_string(), decree);
        self.book.rows.put("", charter);
        self.decreed = true;
        self.follow()
    }

    pub(super) fn follow(&mut self) -> Result<()> {
        for number in unfollowed(&self.book.rows)? {
            let decree = self.book.rows.get::<Decree>(&number.to_string())?;
            let event = match decree
                .as_deref()
                .cloned()
                .ok_or_else(|| Error::Unknown(format!("the ledger lacks decree {number}")))?
            {
                Decree::Policy { policy, source } => {
                    let mut baselines = baselines(self.repo, &*self.book.policy(&policy)?)?;
                    baselines.retain(|name, _| !self.book.court().policy.protects(name.as_str()));
                    Some(Event::Policy { policy, source, baselines })
                }
                Decree::KeyRevoked { key, repository } => {
                    (!self.book.header().revoked.contains(&key)).then_some(Event::KeyRevoked { key, repository })
                }
            };
            event.map(|event| self.book.record(event, self.now)).transpose()?;
            self.book.rows.put("", Followed(number));
        }
        Ok(())
    }
}

pub(super) fn charter(rows: &Rows) -> Result<Charter> {
    rows.get::<Charter>("")?.as_deref().cloned().ok_or_else(|| Error::Unknown("the gate has no policy".to_owned()))
}

fn unfollowed(rows: &Rows) -> Result<std::ops::RangeInclusive<u64>> {
    Ok(rows.get::<Followed>("")?.map_or(0, |followed| followed.0) + 1..=charter(rows)?.decrees)
}

/// Where each ref that `policy` protects is now.
pub(super) fn baselines(repo: &Repo, policy: &Policy) -> Result<Heads> {
    let mut heads = repo.list("refs/")?;
    heads.retain(|name, _| policy.protects(name.as_str()) && !super::push::is_reserved(name.as_str()));
    Ok(heads)
}
