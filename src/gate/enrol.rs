//! Makes a gate if there is none, and gives a repository its identity and its baselines.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::charter::{Charter, Decree, Followed, Home, baselines};
use super::{Clock, Gate, LEDGER_FILE, NODE_FILE, URL_FILE, nonce};
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::git::Repo;
use crate::judge::{Court, Explanation, Site};
use crate::ledger::{Book, Event, FORMAT, Rows, Store};
use crate::policy::{POLICY_PATH, Policy};
use crate::statement::{Digest, RefName, Remote, RepositoryId};
use crate::text::listed;

#[derive(Default)]
pub struct Setup {
    /// The text of the first policy. A gate that has one needs none.
    pub policy: Option<Vec<u8>>,
    pub remote: Option<Remote>,
    pub policy_ref: Option<RefName>,
    /// The identity that a forge gives it. `None`: a random one.
    pub repository: Option<RepositoryId>,
    /// Where the repository was, as `PATH` or `NODE:PATH`, if it is to keep its identity at a new path.
    pub moved_from: Option<PathBuf>,
}

#[derive(serde::Serialize)]
pub struct Enrolled {
    #[serde(flatten)]
    pub site: Site,
    pub policy: Digest,
    /// False if it was enrolled already.
    pub new: bool,
    pub notes: Vec<String>,
}

impl Gate {
    /// Opens the gate in `folder`, making it if need be. The repository's group may use it if it may write `repo`.
    pub fn create(folder: &Path, repo: &Repo) -> Result<Self> {
        let failed = format!("cannot make the gate in {}", folder.display());
        let shared = super::share_with_group(repo)?;
        let (folder_mode, file_mode) = if shared { (0o2770, 0o660) } else { (0o700, 0o600) };
        let ledger = folder.join(LEDGER_FILE);
        if !ledger.exists() && !folder.join(URL_FILE).exists() {
            // SQLite gives its log files the mode of the database file.
            fs::create_dir_all(folder).context(&failed)?;
            if folder.read_dir().context(&failed)?.next().is_none() {
                fs::set_permissions(folder, Permissions::from_mode(folder_mode)).context(&failed)?;
            }
            fs::File::options()
                .create(true)
                .append(true)
                .open(&ledger)
                .and_then(|file| file.set_permissions(Permissions::from_mode(file_mode)))
                .context(&failed)?;
        }
        let gate = Self::at(&folder.canonicalize().context(&failed)?, Store::create)?;
        if shared && gate.is_shared() && gate.homes()?.is_empty() {
            // The node was made before it was known whose pushes would use it.
            for (path, mode) in
                [(folder.to_owned(), folder_mode), (folder.join(URL_FILE), 0o640), (folder.join(NODE_FILE), 0o640)]
            {
                fs::set_permissions(path, Permissions::from_mode(mode)).context(&failed)?;
            }
        }
        // A gate whose key is lost must say so, not sign with a new one.
        if gate.shared().get::<Charter>("")?.is_none() {
            gate.make_key(file_mode & 0o640)?;
        }
        Ok(gate)
    }

    /// Safe to run twice: it never changes an identity, a baseline or the policy.
    pub fn enrol(&self, repo: &Repo, setup: &Setup, clock: Clock) -> Result<Enrolled> {
        let transaction = self.store.write()?;
        let shared = self.shared();
        let charter = shared.get::<Charter>("")?;
        if let (Some(charter), Some(text)) = (&charter, &setup.policy) {
            check_known_policy(&shared, charter, text)?;
        }
        if let Some(from) = &setup.moved_from {
            self.move_home(&shared, from, repo)?;
        }
        self.check_key_is_shared()?;
        // Each node has its own mirror of a repository on a forge.
        if let Some(id) = setup.repository.as_ref().filter(|_| self.is_one_of_several(repo))
            && Book::open(&self.store, id)?.is_some()
        {
            shared.put(&self.home_key(repo.path()), Home(id.clone()));
            shared.save()?;
        }
        let new = shared.get::<Home>(&self.home_key(repo.path()))?.is_none();
        let mut notes = Vec::new();
        let mut book =
            if new { self.begin(repo, setup, charter.as_deref(), &mut notes, clock)? } else { self.book(repo)? };
        let site = book.site().clone();
        let differs = |flag: &str, has: String| {
            Err(Error::Usage(format!("{} is enrolled with {flag} {has}, which cannot change", repo.path().display())))
        };
        if setup.remote.as_ref().is_some_and(|remote| *remote != site.remote) {
            return differs("--remote", site.remote.to_string());
        }
        if setup.policy_ref.is_some() && setup.policy_ref != site.policy_ref {
            return differs(
                "--policy-ref",
                site.policy_ref.map_or("in the gate's first repository".to_owned(), |name| name.to_string()),
            );
        }
        if site.policy_ref.is_some() {
            notes.extend(warnings(book.court()));
        }
        book.save()?;
        transaction.commit()?;
        Ok(Enrolled { site, policy: book.header().policy.clone(), new, notes })
    }

    /// The path of the repository whose published ledger `repo` has, if nothing is there any more.
    pub fn lost_home(&self, repo: &Repo) -> Result<Option<String>> {
        let Some(last) = self.published(repo).and_then(|(_, envelope)| envelope.claimed_checkpoint()) else {
            return Ok(None);
        };
        for path in self.homes()?.into_iter().filter(|path| !Path::new(path).exists()) {
            if self
                .shared()
                .get::<Home>(&self.home_key(Path::new(&path)))?
                .is_some_and(|home| home.0 == last.repository)
            {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn move_home(&self, shared: &Rows, from: &Path, repo: &Repo) -> Result<()> {
        let elsewhere = from.to_str().and_then(|from| from.split_once(":/")).filter(|(node, _)| !node.contains('/'));
        let (node, from) =
            elsewhere.map_or((&*self.node, from.to_owned()), |(node, path)| (node, Path::new("/").join(path)));
        let path: PathBuf = std::path::absolute(from).context("--moved-from")?.components().collect();
        let (shown, own) = (path.display().to_string(), self.home_key(repo.path()));
        let key = format!("{node}{shown}");
        match shared.get::<Home>(&key)? {
            _ if shared.get::<Home>(&own)?.is_some() => Ok(()),
            _ if node == self.node && path.canonicalize().is_ok_and(|path| path != repo.path()) => Err(Error::Usage(
                format!("{shown} is still there, so this is a copy, and needs an identity of its own"),
            )),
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

    fn begin(
        &self,
        repo: &Repo,
        setup: &Setup,
        charter: Option<&Charter>,
        notes: &mut Vec<String>,
        clock: Clock,
    ) -> Result<Book<'_>> {
        if self.folder.starts_with(repo.path())
            && let Some(first) = self.homes()?.first()
        {
            let ways = format!(
                "if it moved, add `--moved-from {first}`; if it is a copy, delete {} first",
                self.folder.display()
            );
            return Err(Error::Usage(format!("the gate inside this repository belongs to {first}: {ways}")));
        }
        let repository = setup.repository.clone().map_or_else(|| nonce()?.parse().map_err(Error::Unknown), Ok)?;
        let rows = Rows::new(Some(&self.store), repository.as_str());
        let needs = |flag: &str| Error::Usage(format!("the first `countersign init` here needs {flag}"));
        let is_first = charter.is_none();
        let charter = match charter {
            Some(charter) => charter.clone(),
            None => {
                let policy = rows.put_blob(setup.policy.clone().ok_or_else(|| needs("--policy FILE"))?);
                Charter { first_policy: policy.clone(), policy, revoked: BTreeSet::new(), decrees: 0 }
            }
        };
        let policy = Policy::parse(&rows.blob(&charter.policy)?)?;
        let remote = setup.remote.clone().ok_or_else(|| needs("--remote URL"))?;
        let head = repo
            .alias_target("HEAD")?
            .ok_or_else(|| Error::Usage("the repository's HEAD names no branch".to_owned()))?;
        let default_branch = default_branch(repo, &policy, &head)?;
        let policy_ref = is_first.then(|| setup.policy_ref.clone().unwrap_or_else(|| default_branch.clone()));
        let site = Site {
            repository: repository.clone(),
            remote,
            former: Vec::new(),
            gate_key: self.key_id()?,
            lineage: self.lineage()?,
            default_branch,
            policy_ref,
            zero: repo.zero(),
        };
        if is_first {
            Court { policy: &policy, revoked: &charter.revoked, site: &site }.check_rules()?;
        }
        let baselines = baselines(repo, &policy)?;
        for name in baselines.keys() {
            if let Some(target) = repo.alias_target(name.as_str())? {
                let fact = format!(
                    "the policy protects {name}, which is a symbolic ref: any move of {target} would move it unapproved"
                );
                return Err(Refusal::new(
                    Code::InvalidPolicy,
                    fact,
                    format!("protect {target} in its place, or run `git symbolic-ref --delete {name}`"),
                )
                .into());
            }
        }
        if site.default_branch != head {
            repo.point_head_at(&site.default_branch)?;
            notes.push(format!(
                "HEAD named {}, which does not exist; it now names {}",
                head.short(),
                site.default_branch.short()
            ));
        }
        rows.put(&self.home_key(repo.path()), Home(repository));
        rows.put("", Followed(charter.decrees));
        rows.put("", charter.clone());
        Book::begin(
            rows,
            Event::Init { format: FORMAT, site, policy: charter.policy, revoked: charter.revoked, baselines },
            clock(),
        )
    }
}

fn warnings(court: Court) -> Vec<String> {
    let Explanation { mut warnings, loss_would_lock, .. } = court.explain();
    if !loss_would_lock.is_empty() {
        warnings.push(format!(
            "if {}'s keys were lost, only `countersign recover` on the server could change the policy: add another admin",
            listed(&loss_would_lock, "or")
        ));
    }
    warnings.iter().map(|warning| format!("warning: {warning}")).collect()
}

/// `git init --bare` may have left HEAD at a `master` that nobody means to use.
fn default_branch(repo: &Repo, policy: &Policy, head: &RefName) -> Result<RefName> {
    match policy.first_branch().and_then(|name| name.parse().ok()) {
        Some(named) if !policy.protects(head.as_str()) && repo.head(head.as_str())?.is_zero() => Ok(named),
        _ => Ok(head.clone()),
    }
}

fn check_known_policy(shared: &Rows, charter: &Charter, text: &[u8]) -> Result<()> {
    let given = Digest::of(text);
    let decreed = |decree: &std::rc::Rc<Decree>| matches!(&**decree, Decree::Policy { policy, .. } if *policy == given);
    if given == charter.first_policy || shared.all("")?.iter().any(decreed) {
        return Ok(());
    }
    let next = format!("leave out --policy; to change it, commit {} and run `countersign request`", POLICY_PATH);
    Err(Refusal::new(Code::InvalidPolicy, "this gate has another policy, and `init` never replaces one", next).into())
}
