//! Which listeners a gate has. One on SQLite keeps others out; those on PostgreSQL finish each other's work.
//!
//! Each holds a lock in the database under a name that it has listed there. A name whose lock is free is that of a
//! listener that has died, perhaps with work in hand: for the others, everything is then due, as it is at their start.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Server;
use crate::error::{Context, Error, Result};
use crate::gate::{Gate, nonce};
use crate::ledger::{Record, Rows};

/// How often a listener looks for what others have left.
pub(super) const WATCH: Duration = Duration::from_secs(1);
/// In the folder of a gate on SQLite, locked for as long as a listener runs.
const LOCK_FILE: &str = "serve.lock";

#[derive(Clone, Serialize, Deserialize)]
struct Listed;

impl Record for Listed {
    const KIND: &str = "listener";
    const SHARED: bool = true;
}

pub fn is_listening(gate: &Gate) -> Result<bool> {
    if gate.is_shared() {
        return Ok(!roll_call(gate, "")?.0.is_empty());
    }
    let path = gate.folder().join(LOCK_FILE);
    match File::open(&path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
        file => match file.context(path.display())?.try_lock_shared() {
            Err(std::fs::TryLockError::WouldBlock) => Ok(true),
            taken => taken.map(|()| false).context(path.display()),
        },
    }
}

/// Keeps every other listener off the SQLite gate in `folder`: neither would see what the other had left undone.
pub fn only_listener(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK_FILE);
    let lock = File::create(&path).context(path.display())?;
    // A child that a killed listener had just forked shares its lock for a moment.
    for _ in 0..40 {
        if lock.try_lock().is_ok() {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    Err(Error::Usage(format!("another `countersign serve` is running on {}", folder.display())))
}

/// Returns once the others would notice this listener's death.
pub(super) fn join(server: &Arc<Server>) -> Result<()> {
    let (server, (listed, is_listed)) = (server.clone(), mpsc::channel());
    let watch = move || {
        loop {
            let Err(cause) = server.watch(&|| drop(listed.send(Ok(()))));
            tracing::error!(%cause, "cannot watch the other listeners");
            let _ = listed.send(Err(cause));
            std::thread::sleep(WATCH);
        }
    };
    std::thread::Builder::new().name("peers".into()).spawn(watch).context("cannot start")?;
    is_listed.recv().context("cannot start")?
}

impl Server {
    /// Lasts as long as its connection. The next one finds this one's name dead, and so makes up for the time between.
    fn watch(&self, on_listed: &dyn Fn()) -> Result<std::convert::Infallible> {
        let (gate, own) = (self.gate()?, format!("listener-{}", nonce()?));
        let _alive = gate.store().claim(&own)?;
        edit_list(&gate, |list| list.put(&own, Listed))?;
        on_listed();
        let mut before = BTreeSet::new();
        loop {
            let (alive, dead) = roll_call(&gate, &own)?;
            // A third may have struck off the dead one's name.
            if !dead.is_empty() || !before.is_subset(&alive) {
                tracing::info!("a listener has gone: taking over its work");
                self.wake_all(&gate)?;
                edit_list(&gate, |list| dead.iter().for_each(|name| list.remove::<Listed>(name)))?;
            }
            before = alive;
            std::thread::sleep(WATCH);
        }
    }
}

/// The other listeners that are alive, and those that are dead.
fn roll_call(gate: &Gate, own: &str) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let (mut alive, mut dead) = (BTreeSet::new(), BTreeSet::new());
    for name in Rows::new(Some(gate.store()), "").keys::<Listed>("")?.into_iter().filter(|name| name != own) {
        if gate.store().try_claim(&name)?.is_some() { &mut dead } else { &mut alive }.insert(name);
    }
    Ok((alive, dead))
}

fn edit_list(gate: &Gate, edit: impl FnOnce(&Rows)) -> Result<()> {
    let (transaction, list) = (gate.store().write()?, Rows::new(Some(gate.store()), ""));
    edit(&list);
    list.save()?;
    transaction.commit()
}
