//! What the client remembers of a gate from first use, as ssh remembers a host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Client;
use crate::disk::{self, Mode};
use crate::error::{Code, Context, Refusal, Result};
use crate::statement::{Checkpoint, Envelope, KeyId, RefName, Remote};
use crate::text::quoted;

#[derive(Serialize, Deserialize)]
pub(super) struct Pin {
    pub gate_key: KeyId,
    pub default_branch: RefName,
    /// The furthest that the ledger was seen to reach, and the gate's signature on that.
    pub checkpoint: Checkpoint,
    pub envelope: Envelope,
}

impl Client {
    pub(super) fn pin(&self) -> Result<Option<Pin>> {
        let path = self.pin_path();
        match std::fs::read(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read.context(path.display())?)
                .context(format_args!("{} is damaged", path.display())),
        }
    }

    /// Refuses a gate that is not the pinned one, or whose ledger went back. Otherwise moves the pin forward.
    ///
    /// `former`: the remotes that the gate says the repository had before a forge renamed it.
    pub(super) fn advance_pin(&self, pinned: Option<&Pin>, seen: &Pin, former: &[Remote]) -> Result<()> {
        let Some(pinned) = pinned else { return self.write_pin(seen) };
        let (was, now) = (&pinned.checkpoint, &seen.checkpoint);
        let (code, fact) = if now.repository != was.repository {
            (
                Code::WrongRepository,
                format!("{} was the repository {}, and is now {}", self.shown_remote(), was.repository, now.repository),
            )
        } else if now.remote != was.remote && !former.contains(&was.remote) {
            (Code::WrongRemote, format!("{} called itself {}, and now {}", self.shown_remote(), was.remote, now.remote))
        } else if !now.lineage.leads(&pinned.gate_key, &seen.gate_key) {
            if was.lineage.has_retired(&seen.gate_key) {
                // A backup from before a change of key stops, as any other does, when shown a later checkpoint.
                let _ = self.wake(&pinned.envelope);
            }
            (Code::BadSignature, format!("the gate's key was {}, and is now {}", pinned.gate_key, seen.gate_key))
        } else if (now.recovered, now.seq) > (was.recovered, was.seq) {
            if let Some(at) = now.recovered.filter(|_| now.recovered != was.recovered) {
                eprintln!("countersign: note: `recover` was run on the server at {at:.0}, which voided all approvals");
            }
            if seen.gate_key != pinned.gate_key {
                eprintln!("countersign: note: the gate's key is now {}, vouched for by the pinned one", seen.gate_key);
            }
            self.remember_seen(was)?;
            return self.write_pin(seen);
        } else if now.hash == was.hash {
            return Ok(());
        } else {
            // Shown its own later checkpoint, an honest gate stops until `recover`.
            let _ = self.wake(&pinned.envelope);
            let fact = format!(
                "the gate had signed entry {}, but now serves another ledger, which ends at entry {}",
                was.seq, now.seq
            );
            return Err(Refusal::new(
                Code::Restored,
                fact,
                "tell the server's admin: after a restore she must run `countersign recover`",
            )
            .into());
        };
        let next = format!(
            "ask the server's admin why; if it is meant, run `rm -r {}`",
            quoted(&self.folder().to_string_lossy())
        );
        Err(Refusal::new(code, fact, next).into())
    }

    fn write_pin(&self, pin: &Pin) -> Result<()> {
        disk::replace(&self.pin_path(), &serde_json::to_vec(pin).context("cannot write the pin")?, Mode::PRIVATE)
    }

    fn pin_path(&self) -> PathBuf {
        self.folder().join("pin.json")
    }
}
