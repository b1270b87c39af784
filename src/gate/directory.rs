//! The gate as the listener meets it: many repositories, asked for by remote, some of them mirrors.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::charter::{Home, charter};
use super::{Gate, Session};
use crate::error::{Code, Refusal, Result};
use crate::git::Repo;
use crate::judge::Court;
use crate::ledger::{self, Header, Rows};
use crate::policy::Policy;
use crate::statement::{KeyId, Remote};

/// The folder in a gate that holds its mirrors of repositories on forges.
pub const MIRRORS: &str = "mirrors";

impl Gate {
    pub fn is_mirror(&self, repository: &Path) -> bool {
        repository
            .parent()
            .is_some_and(|folder| self.folder.join(MIRRORS).canonicalize().is_ok_and(|own| own == folder))
    }

    /// The repository that is `remote`, if `key` may read it. A stranger cannot tell whether there is one.
    pub fn find_for(&self, remote: &Remote, key: &KeyId) -> Result<Repo> {
        let is_it = |(_, header): &(PathBuf, Header)| header.site.remote.as_str().eq_ignore_ascii_case(remote.as_str());
        if let Some((path, _)) = self.readable_by(key)?.into_iter().find(is_it) {
            return Repo::open(&path);
        }
        let fact = format!("this gate has no repository {remote} whose rules name the owner of the key {key}");
        let next =
            "if it was renamed, run `git remote set-url`; otherwise ask an admin for the role that its rules name";
        Err(Refusal::new(Code::MissingRole, fact, next).into())
    }

    /// The repositories that the policy lets the owner of `key` read.
    pub fn readable_by(&self, key: &KeyId) -> Result<Vec<(PathBuf, Header)>> {
        let _steady = self.store.read()?;
        let (shared, (policy, revoked), mut readable) = (self.shared(), self.in_force()?, Vec::new());
        for path in self.homes()? {
            let Some(home) = shared.get::<Home>(&self.home_key(Path::new(&path)))? else { continue };
            let Some(header) = Rows::new(Some(&self.store), home.0.as_str()).get::<Header>("")? else { continue };
            let court = Court { policy: &policy, revoked: &revoked, site: &header.site };
            court.holder(key)?;
            readable.extend(court.may_read(key).then(|| (path.into(), Header::clone(&header))));
        }
        Ok(readable)
    }

    /// The gate's own policy and revoked keys: a mirror copies them only at its next fetch.
    pub fn in_force(&self) -> Result<(Rc<Policy>, BTreeSet<KeyId>)> {
        let shared = self.shared();
        let charter = charter(&shared)?;
        Ok((ledger::policy(&shared, &charter.policy)?, charter.revoked))
    }

    /// Saves records that are no entries, without reading a ref first: who pushed must be known before it is read.
    pub fn note(&self, repo: &Repo, work: impl FnOnce(&Session) -> Result<()>) -> Result<()> {
        self.transact(repo, &jiff::Timestamp::now, |session| work(session).map(Ok))?
    }

    /// How many changes of policy or keys there have been.
    pub fn decrees(&self) -> Result<u64> {
        Ok(charter(&self.shared())?.decrees)
    }
}
