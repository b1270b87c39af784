//! One pass over one repository: read the forge, bring the ledger up to it, land what is approved, report.
//!
//! A pass acts on what is so now, never on what a delivery said. So it may run twice, late or after a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::mirror::{Mirror, Turn};
use super::pulls::Pushers;
use super::{Forge, Identity, Link, Notice, Subject, exchange};
use crate::error::{Context, Error, Refusal, Result};
use crate::gate::{Gate, Session};
use crate::git::Repo;
use crate::judge::Lane;
use crate::ledger::{Book, Event, Record};
use crate::statement::{Digest, ObjectId, RefName, Remote};

/// How long readers are spared the wait for a forge that has just failed one.
const RESPITE: Duration = Duration::from_secs(60);

/// An enrolled repository on a forge.
pub struct Hosted {
    path: PathBuf,
    link: Link,
    forge: Box<dyn Forge>,
    patience: Duration,
    /// When fetching last failed to bring it level with the other nodes.
    fell_short: Mutex<Option<Instant>>,
}

/// What to read besides the refs, which every pass reads.
#[derive(Debug, Clone, Default)]
pub struct Due {
    pub everything: bool,
    pub pulls: BTreeSet<u64>,
}

/// Why approved requests have not landed.
pub type Holds = BTreeMap<Digest, Refusal>;

pub(super) struct Pass<'a> {
    pub gate: &'a Gate,
    pub repo: Repo,
    pub forge: &'a dyn Forge,
    pub link: &'a Link,
    pub identity: Identity,
    pub holds: Holds,
    patience: Duration,
    /// The first thing that went wrong. One pull request in trouble must not hold up the others.
    failure: Option<Error>,
}

impl Hosted {
    pub fn open(mirror: &Path, patience: Duration) -> Result<Self> {
        let link = Link::read(mirror)?;
        let forge = link.credential.connect(&link.api, patience);
        Ok(Self { path: mirror.to_owned(), link, forge, patience, fell_short: Mutex::default() })
    }

    /// Reads the refs back, and nothing else.
    pub fn refresh(&self, gate: &Gate) -> Result<()> {
        self.begin(gate).map(drop)
    }

    /// Brings the mirror level with what other nodes have recorded, for someone who is about to read it.
    pub fn catch_up(&self, gate: &Gate) -> Result<()> {
        let (repo, fell_short) =
            (Repo::open(&self.path)?, || self.fell_short.lock().unwrap_or_else(PoisonError::into_inner));
        let is_behind = !exchange(gate, &repo)?.is_empty() || gate.is_stale(&repo, &gate.book(&repo)?)?;
        let mut fetched = Ok(());
        if is_behind && fell_short().is_none_or(|at| at.elapsed() > RESPITE) {
            fetched = self.refresh(gate);
            *fell_short() = (fetched.is_err() || !exchange(gate, &repo)?.is_empty()).then(Instant::now);
        }
        gate.publish_for_others(&repo).and(fetched)
    }

    /// `url` is where people reach the listener. After a failure, the same is due again.
    pub fn sync(&self, gate: &Gate, due: &Due, url: &str) -> Result<Holds> {
        let _alone = gate.store().claim(&work("pass", &self.path))?;
        let mut pass = self.begin(gate)?;
        pass.despite_failure(|pass| pass.read_pulls(due));
        pass.despite_failure(|pass| pass.raise_requests(due.everything));
        pass.despite_failure(|pass| pass.land(due.everything));
        pass.despite_failure(|pass| pass.show_alarms(url));
        pass.despite_failure(|pass| pass.show_pulls(url));
        if due.everything {
            pass.despite_failure(|pass| pass.mirror().collect_garbage(&Turn::wait(&self.path)?));
        }
        pass.failure.map_or(Ok(pass.holds), Err)
    }

    /// How long the forge's rate limit still holds.
    pub fn pause(&self) -> Duration {
        self.forge.pause()
    }

    fn begin<'a>(&'a self, gate: &'a Gate) -> Result<Pass<'a>> {
        // The name is read within the turn too, so that renames are recorded in order.
        let turn = Turn::wait(&self.path)?;
        let identity = self.forge.identify(self.link.id)?;
        if identity.id != self.link.id {
            return Err(Error::Unknown(format!(
                "asked for repository {}, the forge gave {}",
                self.link.id, identity.id
            )));
        }
        let (repo, forge, link, patience) = (Repo::open(&self.path)?, &*self.forge, &self.link, self.patience);
        let pass = Pass { gate, repo, forge, link, identity, holds: Holds::new(), patience, failure: None };
        let remote = Remote::from_url(&pass.identity.clone_url).context("the forge's clone URL")?;
        pass.read_back(&turn)?;
        if pass.read(|book| Ok(book.site().remote != remote))? {
            pass.write(|session| session.book.record(Event::Renamed { remote }, session.now))?;
        }
        Ok(pass)
    }
}

/// For a command on the server that reads a repository's refs. It does nothing unless another node has fetched since.
pub fn fetch_if_stale(gate: &Gate, repo: &Repo) -> Result<()> {
    if !gate.is_one_of_several(repo) {
        return Ok(());
    }
    let caught_up = Hosted::open(repo.path(), super::DEFAULT_PATIENCE)?.catch_up(gate);
    // A gate that refuses to go on, as after a restore, has fetched all the same.
    if gate.is_stale(repo, &gate.book(repo)?)? { caught_up } else { Ok(()) }
}

/// Law 5: records who pushed what, which is the one fact that is taken from deliveries. Returns what they make due.
pub fn remember_pushes(gate: &Gate, mirror: &Path, notices: &[Notice]) -> Result<Option<Due>> {
    let (link, mut due) = (Link::read(mirror)?, None::<Due>);
    gate.note(&Repo::open(mirror)?, |session| {
        let book = &session.book;
        let protects = |name: &RefName| book.court().policy.protects(name.as_str());
        for notice in notices {
            let sender: Vec<String> = notice.sender.iter().map(|id| link.credential.account(id)).collect();
            match &notice.subject {
                Subject::Pull { number, head, source, pushed } => {
                    // What moves a protected branch is the gate, whoever the forge says sent this.
                    if *pushed && !source.as_ref().is_some_and(protects) {
                        session.remember_pusher(&sender, head.iter().map(ObjectId::as_str))?;
                        Pushers::add(book, *number, sender)?;
                    }
                    due.get_or_insert_default().pulls.insert(*number);
                }
                Subject::Ref { name, after } => {
                    session
                        .remember_pusher(&sender, after.iter().filter_map(ObjectId::present).map(ObjectId::as_str))?;
                    if protects(name) {
                        due.get_or_insert_default();
                    }
                }
                Subject::Checks => {
                    if busy_lanes(book)?.iter().any(|lane| !lane.queue.is_empty()) {
                        due.get_or_insert_default();
                    }
                }
                Subject::Repository | Subject::Installation => due.get_or_insert_default().everything = true,
            }
        }
        Ok(())
    })?;
    Ok(due)
}

pub(super) fn busy_lanes(book: &Book) -> Result<Vec<Lane>> {
    book.header().busy.iter().map(|name| book.lane(name)).collect()
}

impl Pass<'_> {
    pub fn name(&self) -> &str {
        &self.identity.full_name
    }

    pub fn mirror(&self) -> Mirror<'_> {
        Mirror { path: self.repo.path(), forge: self.forge, url: &self.identity.clone_url, patience: self.patience }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Book) -> Result<T>) -> Result<T> {
        let _steady = self.gate.store().read()?;
        look(&self.gate.book(&self.repo)?)
    }

    /// One session, published. No call to the forge is ever made in one: it holds the whole gate's lock.
    pub fn write<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let done = self.gate.session(&self.repo, &Timestamp::now, &[], work);
        let published = self.gate.publish(&self.repo);
        done.and_then(|done| published.map(|()| done))
    }

    /// Saves one of the listener's own records. `None` removes it.
    pub fn keep<T: Record>(&self, key: &str, record: Option<T>) -> Result<()> {
        self.gate.note(&self.repo, |session| {
            match record {
                Some(record) => session.book.rows.put(key, record),
                None => session.book.rows.remove::<T>(key),
            }
            Ok(())
        })
    }

    pub fn despite_failure(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(failure) = work(self) {
            self.failure.get_or_insert(failure);
        }
    }

    /// Law 10: fetches, then has the gate read each protected ref that is not where the ledger has it.
    pub fn read_back(&self, turn: &Turn) -> Result<()> {
        let _turn_among_nodes = self.gate.store().claim(&work("fetch", self.repo.path()))?;
        self.mirror().fetch(turn)?;
        // One that is gone from the forge will lose its request. The others' commits may be part of queued merges.
        let lacking = exchange(self.gate, &self.repo)?;
        if lacking.into_iter().filter(|number| self.mirror().fetch_pull(*number).is_ok()).count() > 0 {
            exchange(self.gate, &self.repo)?;
        }
        self.gate.note_fetch(&self.repo)?;
        let moved = self.read(|book| {
            let mut names: BTreeSet<RefName> = self.repo.list("refs/")?.into_keys().collect();
            names.retain(|name| is_mirrored(name) && book.court().policy.protects(name.as_str()));
            names.extend(book.rows.keys::<Lane>("")?.iter().filter_map(|name| name.parse().ok()));
            let mut moved = Vec::new();
            for name in names {
                let (lane, found) = (book.lane(&name)?, self.repo.head(name.as_str())?);
                // While it is frozen, the forge is asked again who moved it: it may not have known at first.
                if found != lane.head || lane.frozen.is_some() {
                    moved.push((lane.claims.iter().any(|claim| claim.of.new == found), name, found));
                }
            }
            Ok(moved)
        })?;
        for (_, name, found) in moved.iter().filter(|(claimed, _, found)| !claimed && !found.is_zero()) {
            // Its delivery may be lost or late. The ref is frozen even if the forge will not say who moved it.
            let movers = self.forge.movers(self.name(), name, found).unwrap_or_default();
            let movers: Vec<String> = movers.iter().map(|id| self.link.credential.account(id)).collect();
            self.gate.note(&self.repo, |session| session.remember_pusher(&movers, [found.as_str()]))?;
        }
        self.write(|session| moved.iter().try_for_each(|(_, name, _)| session.read_back(name)))
    }
}

/// What to claim for this kind of work on a repository. Its mirror has the same name on every node.
fn work(kind: &str, mirror: &Path) -> String {
    format!("{kind}-{}", mirror.file_stem().unwrap_or_default().display())
}

/// A forge protects only branches and tags, so only those are fetched and landed.
pub fn is_mirrored(name: &RefName) -> bool {
    (name.is_tag() || name.as_str().starts_with("refs/heads/")) && !name.as_str().starts_with(super::QUEUE)
}
