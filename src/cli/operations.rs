//! What the admin does to a gate as a whole: `backup`, `recover` and `rotate-key`.

use std::path::{Path, PathBuf};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::admin::{bare, check_owner};
use super::output::Output;
use crate::error::{Code, Error, Result};
use crate::forge::{DEFAULT_PATIENCE, Hosted, copy_mirror, fetch_if_stale};
use crate::gate::{Gate, Recovered, Recovery};
use crate::git::Repo;
use crate::text::{counted, visible};

#[derive(Args)]
pub struct WhichGate {
    /// A bare repository
    #[arg(value_name = "BARE-REPO", default_value = ".")]
    repository: PathBuf,
    /// The gate's folder or database, for all its repositories
    #[arg(long, value_name = "DIR|URL", conflicts_with = "repository")]
    gate: Option<PathBuf>,
}

#[derive(Args)]
pub struct BackupArgs {
    #[command(flatten)]
    of: WhichGate,
    /// The folder to make
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

#[derive(Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    of: WhichGate,
    /// Why, for the ledger
    #[arg(short, long, value_name = "TEXT")]
    message: String,
    /// Put this policy in force for the whole gate, without approval
    #[arg(long, value_name = "FILE", conflicts_with = "gate")]
    policy: Option<PathBuf>,
}

#[derive(Args)]
pub struct RotateArgs {
    #[command(flatten)]
    of: WhichGate,
    /// The old key is gone and cannot vouch for the new one, so every clone must trust it afresh
    #[arg(long)]
    lost: bool,
}

pub fn backup(args: &BackupArgs, output: &Output) -> Result<()> {
    let backup = args.of.open()?.back_up(&args.to, copy_mirror, &Timestamp::now)?;
    output.result(&backup, || {
        let (to, ledgers) = (args.to.display(), counted(backup.repositories, "ledger"));
        format!("{to} holds {ledgers} and the gate's private key\n  gate key {}\n", backup.gate_key)
    })
}

pub fn recover(args: &RecoverArgs, output: &Output) -> Result<()> {
    const DONE: &str = "all approvals are void, and each protected ref is taken as it is";
    let gate = args.of.open()?;
    let account = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let recovery = Recovery {
        account: account.unwrap_or_else(|| "an unnamed account".to_owned()),
        reason: args.message.clone(),
        policy: args.policy.as_deref().map(super::policy::read).transpose()?,
    };
    let recover = |path: &Path| {
        let repo = Repo::open(path)?;
        fetch_if_mirror(&gate, &repo);
        fetch_if_stale(&gate, &repo)?;
        gate.recover(&repo, recovery.clone(), &Timestamp::now)
    };
    if args.of.gate.is_none() {
        let recovered = recover(&args.of.repository)?;
        warn_of_revocations(recovered.knows_later_revocations);
        return output.result(&recovered, || format!("recorded as entry {}: {DONE}\n", recovered.entry));
    }
    let (mut done, mut failed, mut all_know) = (Vec::new(), Vec::new(), true);
    for home in gate.homes()? {
        match recover(Path::new(&home)) {
            Ok(Recovered { entry, knows_later_revocations: knows }) => {
                all_know &= knows;
                done.push(json!({"path": home, "entry": entry, "knows_later_revocations": knows}));
            }
            Err(cause) => failed.push(format!("{home} ({})", cause.into_refusal().fact)),
        }
    }
    warn_of_revocations(all_know);
    let recovered = format!("{} recovered", counted(done.len(), "ledger"));
    match failed.is_empty() {
        true => output.result(&done, || format!("{recovered}: {DONE}\n")),
        false => Err(Error::Unknown(format!("{recovered}, but not: {}", failed.join("; ")))),
    }
}

pub fn rotate_key(args: &RotateArgs, output: &Output) -> Result<()> {
    let rotation = args.of.open()?.rotate_key(args.lost, &Timestamp::now)?;
    output.result(&rotation, || {
        let mut lines = vec![
            format!("the gate's key is now {}, in {}", rotation.new, counted(rotation.repositories, "ledger")),
            format!("it was {}", rotation.old),
        ];
        lines.extend(args.lost.then(|| "each clone refuses it until its pin is removed: tell everyone".to_owned()));
        lines.extend(rotation.unpublished.iter().map(|why| format!("not published: {}", visible(why))));
        lines.join("\n  ") + "\n  next: run `countersign backup`: earlier backups lack this key\n"
    })
}

impl WhichGate {
    fn open(&self) -> Result<Gate> {
        match &self.gate {
            Some(folder) => Gate::open(folder).and_then(|gate| check_owner(gate.folder()).map(|()| gate)),
            None => bare(&self.repository).and_then(|repo| check_owner(repo.path()).and_then(|()| Gate::of(&repo))),
        }
    }
}

/// Not every restore can be told from a gate that lost nothing, so this is said of both.
fn warn_of_revocations(are_known: bool) {
    if !are_known {
        eprintln!(
            "countersign: warning: if this gate was restored, a key revoked since the backup may work again: recover could not learn of later revocations\n  next: run `countersign revoke-key` again for each such key"
        );
    }
}

/// A mirror from a backup is behind its forge, and refs taken from it would be frozen at the next fetch.
fn fetch_if_mirror(gate: &Gate, repo: &Repo) {
    if gate.is_mirror(repo.path())
        && let Err(failure) = Hosted::open(repo.path(), DEFAULT_PATIENCE).and_then(|hosted| hosted.refresh(gate))
        && !matches!(&failure, Error::Refused(refusal) if refusal.code == Code::Restored)
    {
        eprintln!("countersign: note: taking the refs as they were last fetched: {}", visible(failure.to_string()));
    }
}
