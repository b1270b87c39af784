//! Makes a gate if there is none, and gives a repository its identity and its baselines.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::charter::{Charter, Decree, Followed, Home, baselines};
use super::{Clock, Gate, KEY_FILE, LEDGER_FILE, NODE_FILE, RestoreCheck, URL_FILE, nonce};
use crate::disk;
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
    pub restore_check: RestoreCheck,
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
        let group = super::share_with_group(repo)?;
        // `mode` is for a shared repository. Otherwise only the owner's part of it holds.
        let permit = |path: &Path, mode: u32| {
            let private = || fs::set_permissions(path, Permissions::from_mode(mode & 0o700));
            group.map_or_else(private, |group| disk::share(path, group, mode)).context(&failed)
        };
        let (ledger, key) = (folder.join(LEDGER_FILE), folder.join(KEY_FILE));
        if !ledger.exists() && !folder.join(URL_FILE).exists() {
            fs::create_dir_all(folder).context(&failed)?;
            if folder.read_dir().context(&failed)?.next().is_none() {
                permit(folder, 0o2770)?;
            }
            // SQLite gives its log files the mode of the database file.
            fs::File::options().create(true).append(true).mode(0o600).open(&ledger).context(&failed)?;
            permit(&ledger, 0o660)?;
        }
        let gate = Self::at(&folder.canonicalize().context(&failed)?, Store::create, super::connect)?;
        if group.is_some() && gate.is_shared() && gate.homes()?.is_empty() {
            // The node was made before it was known whose pushes would use it.
            let files = [KEY_FILE, URL_FILE, NODE_FILE].map(|name| folder.join(name));
            files.iter().filter(|file| file.exists()).try_for_each(|file| permit(file, 0o640))?;
            permit(folder, 0o2770)?;
        }
        // A gate whose key is lost must say so, not sign with a new one.
        if gate.shared().get::<Charter>("")?.is_none() && !key.exists() {
            gate.make_key(0o600)?;
            permit(&key, 0o640)?;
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
        self.check_none_restored(&setup.restore_check)?;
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
