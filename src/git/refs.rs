//! A repository on disk: its refs and its configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use git2::{ErrorCode, ObjectFormat, Oid, Repository, RepositoryOpenFlags};

use super::Objects;
use super::objects::oid;
use crate::error::{Context, Error, Result};
use crate::statement::{ObjectId, RefName};

pub struct Repo {
    refs: Repository,
    path: PathBuf,
    pub objects: Objects,
}

impl Repo {
    /// Opens exactly this git directory. No environment variable, namespace or graft applies.
    pub fn open(git_dir: &Path) -> Result<Self> {
        super::configure();
        let flags = RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::BARE | RepositoryOpenFlags::NO_DOTGIT;
        let failed = |cause: &dyn std::fmt::Display| {
            Error::Unknown(format!("cannot open the git repository {}: {cause}", git_dir.display()))
        };
        let path = git_dir.canonicalize().map_err(|cause| failed(&cause))?;
        let refs = Repository::open_ext(&path, flags, [] as [&Path; 0]).map_err(|cause| failed(&cause.message()))?;
        Ok(Self { objects: Objects::of(&refs)?, refs, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn zero(&self) -> ObjectId {
        ObjectId::from_git(match self.refs.object_format() {
            ObjectFormat::Sha256 => Oid::ZERO_SHA256,
            _ => Oid::ZERO_SHA1,
        })
    }

    /// Where the ref of exactly this name is now; zeros if it is absent.
    pub fn head(&self, name: &str) -> Result<ObjectId> {
        match self.refs.refname_to_id(name) {
            Ok(id) => Ok(ObjectId::from_git(id)),
            Err(cause) if cause.code() == ErrorCode::NotFound => Ok(self.zero()),
            Err(cause) => Err(cause).context(format_args!("cannot read {name}")),
        }
    }

    /// The ref that a push to `name` would really move, if `name` is symbolic.
    pub fn alias_target(&self, name: &str) -> Result<Option<RefName>> {
        let mut target: Option<RefName> = None;
        for _ in 0..6 {
            let next = match self.refs.find_reference(target.as_ref().map_or(name, RefName::as_str)) {
                Ok(found) => found.symbolic_target()?.map(str::parse).transpose().context(name)?,
                Err(cause) if cause.code() == ErrorCode::NotFound => None,
                Err(cause) => return Err(cause).context(format_args!("cannot read {name}")),
            };
            match next {
                Some(next) => target = Some(next),
                None => return Ok(target),
            }
        }
        Err(Error::Unknown(format!("the symbolic ref {name} leads in a circle")))
    }

    /// The refs under `prefix`, symbolic ones with the id of their target.
    pub fn list(&self, prefix: &str) -> Result<BTreeMap<RefName, ObjectId>> {
        let mut found = BTreeMap::new();
        for reference in self.refs.references_glob(&format!("{prefix}*"))? {
            let reference = reference?;
            // A name that is not UTF-8 is in no ledger, and the hook refuses pushes to it.
            if let Some(name) = reference.name().ok().and_then(|name| name.parse::<RefName>().ok()) {
                let id =
                    reference.target().map_or_else(|| self.head(name.as_str()), |id| Ok(ObjectId::from_git(id)))?;
                found.insert(name, id);
            }
        }
        Ok(found)
    }

    /// Sets one of the gate's own refs; zeros delete it. The caller holds the ledger's lock.
    pub fn set(&self, name: &str, id: &ObjectId) -> Result<()> {
        if id.is_zero() && self.head(name)?.is_zero() {
            return Ok(());
        }
        let attempt = || {
            if self.path.join("reftable").is_dir() {
                return match id.present() {
                    Some(id) => self.refs.reference(name, oid(id), true, "countersign").map(drop),
                    None => self.refs.find_reference(name)?.delete(),
                };
            }
            // Only refs in files have transactions, which set one without parsing all of packed-refs.
            let mut transaction = self.refs.transaction()?;
            transaction.lock_ref(name)?;
            match id.present() {
                Some(id) => transaction.set_target(name, oid(id), None, "countersign")?,
                // A delete would parse it too, to no purpose if the ref was never packed.
                None if self.remove_loose(name) => return Ok(()),
                None => transaction.remove(name)?,
            }
            transaction.commit()
        };
        let started = Instant::now();
        loop {
            match attempt() {
                Err(cause) if cause.code() == ErrorCode::Locked && started.elapsed() < Duration::from_secs(3) => {
                    // git's maintenance holds a ref for moments only: after that, the lock is a killed hook's.
                    if started.elapsed() > Duration::from_secs(1) {
                        let _ = std::fs::remove_file(self.path.join(format!("{name}.lock")));
                    }
                    std::thread::sleep(Duration::from_millis(2));
                }
                done => return done.context(format_args!("cannot write {name}")),
            }
        }
    }

    /// Whether removing the ref's own file made it absent.
    fn remove_loose(&self, name: &str) -> bool {
        std::fs::remove_file(self.path.join(name)).is_ok() && self.head(name).is_ok_and(|left| left.is_zero())
    }

    /// A value from the repository's own configuration file.
    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        match self.refs.config()?.get_string(key) {
            Err(cause) if cause.code() == ErrorCode::NotFound => Ok(None),
            value => Ok(Some(value?)),
        }
    }

    pub fn configure(&self, key: &str, value: &str) -> Result<()> {
        Ok(self.refs.config()?.set_str(key, value)?)
    }

    pub fn point_head_at(&self, name: &RefName) -> Result<()> {
        self.refs.reference_symbolic("HEAD", name.as_str(), true, "countersign init")?;
        Ok(())
    }
}
