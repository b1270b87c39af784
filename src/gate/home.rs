//! An identity belongs to a path. What a repository publishes shows when it has left its path, or has taken another's.

use std::path::{Path, PathBuf};

use super::Gate;
use super::charter::Home;
use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::ledger::Rows;
use crate::statement::RepositoryId;

impl Gate {
    /// The path of the repository whose published ledger `repo` has, if nothing there publishes it any more.
    pub fn lost_home(&self, repo: &Repo) -> Result<Option<String>> {
        let Some(id) = self.published_id(repo) else { return Ok(None) };
        for path in self.homes()? {
            if self.id_at(Path::new(&path))?.as_ref() == Some(&id) && !self.is_published_at(Path::new(&path), &id) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Whether the path of `repo` has an identity that `repo` does not publish.
    pub fn is_in_anothers_home(&self, repo: &Repo) -> Result<bool> {
        Ok(self.id_at(repo.path())?.is_some_and(|id| self.published_id(repo) != Some(id)))
    }

    pub(super) fn id_at(&self, path: &Path) -> Result<Option<RepositoryId>> {
        Ok(self.shared().get::<Home>(&self.home_key(path))?.map(|home| home.0.clone()))
    }

    pub(super) fn move_home(&self, shared: &Rows, from: &Path, repo: &Repo) -> Result<()> {
        let elsewhere = from.to_str().and_then(|from| from.split_once(":/")).filter(|(node, _)| !node.contains('/'));
        let (node, from) =
            elsewhere.map_or((&*self.node, from.to_owned()), |(node, path)| (node, Path::new("/").join(path)));
        let path: PathBuf = std::path::absolute(from).context("--moved-from")?.components().collect();
        let (shown, own) = (path.display().to_string(), self.home_key(repo.path()));
        let key = format!("{node}{shown}");
        let is_still_there = |id: &RepositoryId| {
            node == self.node
                && path.canonicalize().is_ok_and(|path| path != repo.path() && self.is_published_at(&path, id))
        };
        match shared.get::<Home>(&key)? {
            Some(home) if self.is_in_anothers_home(repo)? && self.published_id(repo).as_ref() == Some(&home.0) => {
                let here = repo.path().display();
                Err(Error::Usage(format!(
                    "another repository was gated at {here}: first run `countersign init NEW-PATH --moved-from {here}` for that one, or give this one another path"
                )))
            }
            _ if shared.get::<Home>(&own)?.is_some() => Ok(()),
            Some(home) if is_still_there(&home.0) => Err(Error::Usage(format!(
                "{shown} is still there, so this is a copy, and needs an identity of its own"
            ))),
            None => {
                let keys = shared.keys::<Home>("")?;
                let nodes = keys.iter().filter_map(|key| key.strip_suffix(&shown)).filter(|node| !node.contains('/'));
                let hints =
                    nodes.map(|node| format!("; if it came from another node, pass `--moved-from {node}:{shown}`"));
                Err(Error::Usage(format!("this gate had no repository at {shown}{}", hints.collect::<String>())))
            }
            // Whatever is left at the old place has no identity from here on.
            Some(home) => {
                shared.remove::<Home>(&key);
                shared.put(&own, Home::clone(&home));
                shared.save()
            }
        }
    }

    fn published_id(&self, repo: &Repo) -> Option<RepositoryId> {
        Some(self.published(repo)?.1.claimed_checkpoint()?.repository)
    }

    fn is_published_at(&self, path: &Path, id: &RepositoryId) -> bool {
        Repo::open(path).is_ok_and(|repo| self.published_id(&repo).as_ref() == Some(id))
    }
}
