//! The threads behind the answers: they apply stored deliveries, and run the passes that those and the timer make due.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::peers::WATCH;
use super::{Server, locked};
use crate::error::{Context, Result};
use crate::forge::{Due, Holds, Hosted, Notice, mirror_path, remember_pushes};
use crate::gate::Gate;
use crate::ledger::Book;

/// Passes mostly wait for the network.
const WORKERS: usize = 4;
const BATCH: usize = 5000;
/// Lets a burst of deliveries become one write to the ledger, and one pass.
const GATHERING: Duration = Duration::from_millis(25);

pub(super) fn start(server: &Arc<Server>) -> Result<()> {
    // Before the first answer, so that an idle listener is never one that has yet to look.
    server.wake_all(&server.gate()?)?;
    let work: fn(&Server) = Server::work;
    for job in [work; WORKERS].into_iter().chain([Server::dispatch as fn(&Server)]) {
        let server = server.clone();
        std::thread::Builder::new().spawn(move || job(&server)).context("cannot start")?;
    }
    Ok(())
}

/// Whether any node has the repository that `notice` is about.
pub(super) fn is_enrolled(gate: &Gate, notice: &Notice) -> Result<bool> {
    Ok(notice.repository.as_ref().map(|id| Book::open(gate.store(), id)).transpose()?.flatten().is_some())
}

impl Server {
    /// One pass, after all that was acknowledged before it has been applied.
    pub(super) fn pass(&self, gate: &Gate, mirror: &Path, due: &Due) -> Result<Holds> {
        self.drain(gate)?;
        let decrees = gate.decrees()?;
        let holds = self.hosted(mirror)?.sync(gate, due, &self.url);
        self.metrics.passes.count(if holds.is_ok() { "done" } else { "failed" });
        self.metrics.count_frozen(gate, mirror)?;
        if gate.decrees()? != decrees {
            self.wake_all(gate)?;
        }
        holds
    }

    /// For a reader, who is better served by a mirror that is behind the forge than by none.
    pub(super) fn catch_up(&self, gate: &Gate, repository: &Path) -> Result<()> {
        if gate.is_shared()
            && gate.is_mirror(repository)
            && let Err(cause) = self.hosted(repository)?.catch_up(gate)
        {
            tracing::warn!(mirror = %repository.display(), %cause, "cannot catch up with the other nodes");
        }
        Ok(())
    }

    pub(super) fn hosted(&self, mirror: &Path) -> Result<Arc<Hosted>> {
        let mut all = locked(&self.hosted);
        if let Some(hosted) = all.get(mirror) {
            return Ok(hosted.clone());
        }
        let hosted = Arc::new(Hosted::open(mirror, self.settings.patience)?);
        all.insert(mirror.to_owned(), hosted.clone());
        Ok(hosted)
    }

    pub(super) fn wake_all(&self, gate: &Gate) -> Result<()> {
        for home in gate.homes()?.iter().map(Path::new).filter(|home| gate.is_mirror(home)) {
            self.schedule.wake(home, Due { everything: true, ..Due::default() });
        }
        Ok(())
    }

    /// Applies the stored deliveries, and prunes them. Those of a repository in trouble stay for the next time.
    pub(super) fn drain(&self, gate: &Gate) -> Result<()> {
        let _alone = locked(&self.deliveries.draining);
        let mut last = 0;
        loop {
            let batch = self.deliveries.after(last, BATCH)?;
            let (is_last, mut done) = (batch.len() < BATCH, Vec::new());
            let mut sorted: BTreeMap<PathBuf, (Vec<i64>, Vec<Notice>)> = BTreeMap::new();
            for (id, notice) in batch {
                last = id;
                match notice.and_then(|notice| Some((mirror_path(gate.folder(), notice.repository.as_ref()?), notice)))
                {
                    Some((mirror, notice)) => sorted.entry(mirror).or_default().extend([(id, notice)]),
                    None => done.push(id),
                }
            }
            if !done.is_empty() {
                self.wake_all(gate)?;
            }
            for (mirror, (ids, notices)) in sorted {
                match remember_pushes(gate, &mirror, &notices) {
                    Ok(due) => due.into_iter().for_each(|due| self.schedule.wake(&mirror, due)),
                    // Only another node mirrors it, or an `init` that never finished has left a folder and no ledger.
                    Err(_) if !gate.homes()?.iter().any(|home| Path::new(home) == mirror) => {
                        if is_enrolled(gate, &notices[0])? {
                            continue;
                        }
                    }
                    Err(cause) => {
                        tracing::error!(mirror = %mirror.display(), %cause, "cannot apply deliveries");
                        continue;
                    }
                }
                done.extend(ids);
            }
            if !done.is_empty() {
                self.deliveries.prune(done);
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn work(&self) {
        while let Some((mirror, due)) = self.schedule.take() {
            let failed = self.gate().and_then(|gate| self.pass(&gate, &mirror, &due)).err().map(|cause| {
                let pause = self.hosted(&mirror).map_or(Duration::ZERO, |hosted| hosted.pause());
                tracing::warn!(mirror = %mirror.display(), %cause, "the pass failed, and will be tried again");
                (due, pause)
            });
            self.schedule.finish(&mirror, failed);
        }
    }

    fn dispatch(&self) {
        let mut reconciled = Instant::now();
        loop {
            let patience = self.settings.reconcile.saturating_sub(reconciled.elapsed());
            self.deliveries.await_arrival(if self.is_shared { patience.min(WATCH) } else { patience });
            std::thread::sleep(GATHERING);
            let is_time = reconciled.elapsed() >= self.settings.reconcile;
            if is_time {
                reconciled = Instant::now();
            }
            let done = self.gate().and_then(|gate| {
                self.drain(&gate)?;
                if is_time { self.wake_all(&gate) } else { Ok(()) }
            });
            if let Err(cause) = done {
                tracing::error!(%cause, "cannot apply deliveries");
            }
        }
    }
}
