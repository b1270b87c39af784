//! What the admin runs on the server: `init` and `notify`.

use std::path::{Path, PathBuf};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::output::Output;
use super::policy::read;
use crate::error::{Context, Error, Result};
use crate::gate::notify::Target;
use crate::gate::{Enrolled, GATE_SETTING, Gate, Setup};
use crate::git::Repo;
use crate::hook::{install, server_advice};
use crate::policy::Policy;
use crate::statement::{RefName, Remote, RepositoryId};

const DEFAULT_GATE: &str = "countersign";

#[derive(Args)]
pub struct InitArgs {
    /// The bare repository
    #[arg(value_name = "BARE-REPO", required_unless_present = "forge")]
    pub repository: Option<PathBuf>,
    /// The first policy; a gate that has one needs none
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The URL that people clone, which every receipt names
    #[arg(long, value_name = "URL", value_parser = Remote::from_url)]
    pub remote: Option<Remote>,
    /// The gate's folder, or postgres://…; repositories that name the same one share one policy [default: BARE-REPO/countersign]
    #[arg(long, value_name = "DIR|URL")]
    pub gate: Option<PathBuf>,
    /// With a gate in PostgreSQL: this machine's folder for its key, mirrors and password [default: under ~/.local/state/countersign]
    #[arg(long, value_name = "DIR", requires = "gate")]
    pub node: Option<PathBuf>,
    /// The ref that carries changes to the policy [default: the default branch]
    #[arg(long, value_name = "REF")]
    pub policy_ref: Option<RefName>,
    /// Keep the identity that the repository had at this path, or at NODE:PATH on another node
    #[arg(long, value_name = "PATH")]
    pub moved_from: Option<PathBuf>,
    /// Take BARE-REPO as a folder, and add each repository under it to the gate, as URL/its/path
    #[arg(long, requires_all = ["gate", "remote"], conflicts_with_all = ["policy", "policy_ref", "moved_from", "forge"])]
    pub all: bool,
    #[command(flatten)]
    pub forge: super::forge::ForgeArgs,
}

#[derive(Args)]
pub struct NotifyArgs {
    /// Any bare repository of the gate
    #[arg(value_name = "BARE-REPO", default_value = ".")]
    pub bare: PathBuf,
    /// The gate's folder or database, in place of a repository
    #[arg(long, value_name = "DIR|URL", conflicts_with = "bare")]
    pub gate: Option<PathBuf>,
    /// POST each message to this URL
    #[arg(long, group = "receiver")]
    pub url: Option<String>,
    /// Run this shell command with each message on its standard input
    #[arg(long, group = "receiver")]
    pub command: Option<String>,
    /// Tell nobody
    #[arg(long, group = "receiver")]
    pub off: bool,
    /// Deliver only this repository's messages
    #[arg(long, value_name = "ID", conflicts_with = "receiver")]
    pub repository: Option<RepositoryId>,
}

pub fn init(mut args: InitArgs, output: &Output) -> Result<()> {
    let policy = args.policy.as_deref().map(read).transpose()?;
    policy.as_deref().map(Policy::parse).transpose()?;
    // Before a node is made for it.
    args.repository.as_deref().filter(|_| !args.all).map(own).transpose()?;
    args.gate = args.gate.map(|place| Gate::folder_for(&place, args.node.as_deref())).transpose()?;
    if let (true, Some(folder), Some(gate), Some(base)) = (args.all, &args.repository, &args.gate, &args.remote) {
        return super::sweep::init(folder, gate, base, output);
    }
    let setup = Setup {
        policy,
        remote: args.remote,
        policy_ref: args.policy_ref,
        moved_from: args.moved_from,
        ..Setup::default()
    };
    let Some(repository) = &args.repository else {
        return super::forge::init(args.forge, &args.gate.unwrap_or_default(), setup, output);
    };
    let repo = own(repository)?;
    let enrolled = enrol(&repo, args.gate.as_deref(), &setup)?;
    output.result(&enrolled, || enrolled_in_words(&repo.path().to_string_lossy(), &enrolled))
}

/// Gives a bare repository its identity on `gate`, and its hooks.
pub(super) fn enrol(repo: &Repo, gate: Option<&Path>, setup: &Setup) -> Result<Enrolled> {
    let configured = repo.setting(GATE_SETTING)?.map(|folder| repo.path().join(folder));
    let folder = gate.map(Path::to_owned).or(configured.clone()).unwrap_or_else(|| repo.path().join(DEFAULT_GATE));
    if let Some(had) = configured.filter(|had| Gate::open(had).is_ok_and(|gate| gate.book(repo).is_ok()))
        && had.canonicalize().ok() != folder.canonicalize().ok()
    {
        return Err(Error::Usage(format!(
            "this repository's ledger is in {}, and another gate would start it afresh",
            had.display()
        )));
    }

    let gate = Gate::create(&folder, repo)?;
    let mut enrolled = gate.enrol(repo, setup, &Timestamp::now)?;
    // A gate inside the repository is named relative to it, so that a copy never reaches the original's ledger.
    let setting: PathBuf = gate.folder().strip_prefix(repo.path()).unwrap_or(gate.folder()).into();
    repo.configure(GATE_SETTING, &setting.to_string_lossy())?;
    let installed = install(repo, &crate::program::whole()?)?;
    gate.session(repo, &Timestamp::now, &[], |_| Ok(()))?;
    gate.publish_whole(repo)?;
    enrolled.notes.splice(0..0, installed);
    enrolled.notes.extend(server_advice(repo).map(str::to_owned));
    Ok(enrolled)
}

pub fn enrolled_in_words(what: &str, enrolled: &Enrolled) -> String {
    let site = &enrolled.site;
    let notes: String = enrolled.notes.iter().map(|note| format!("  {note}\n")).collect();
    let now = if enrolled.new { "now" } else { "already" };
    format!(
        "{what} is {now} gated, as {}\n  repository {}\n  gate key {}\n{notes}",
        site.remote, site.repository, site.gate_key
    )
}

pub fn notify(args: NotifyArgs, output: &Output) -> Result<()> {
    let gate = args.gate.map_or_else(|| Gate::of(&bare(&args.bare)?), |folder| Gate::open(&folder))?;
    let said = match args.url.map(Target::Url).or(args.command.map(Target::Command)) {
        Some(target) => {
            // A receiver that is wrong from the start would fail in silence ever after.
            target.send(
                &json!({"text": "countersign will tell of requests, decisions and alarms here", "event": "test"}),
            )?;
            gate.set_receiver(Some(target)).map(|()| "the receiver took a test message, and is set")?
        }
        None if args.off => gate.set_receiver(None).map(|()| "nobody is told now")?,
        None if gate.receiver()?.is_none() => {
            return Err(Error::Usage("this gate has no receiver: pass --url or --command".to_owned()));
        }
        None => gate.notify(args.repository.as_ref()).map(|()| "all that was due is delivered, or being delivered")?,
    };
    output.result(&json!({"done": said}), || format!("{said}\n"))
}

/// For a command that writes there.
pub(super) fn own(path: &Path) -> Result<Repo> {
    bare(path).and_then(|repo| check_owner(path).map(|()| repo))
}

/// What root made would be closed to the account that pushes run as.
pub(super) fn check_owner(path: &Path) -> Result<()> {
    match rustix::fs::stat(path).context(path.display())?.st_uid {
        owner if owner != 0 && rustix::process::geteuid().is_root() => Err(Error::Usage(format!(
            "run this as the account that owns {}: `sudo -u '#{owner}' countersign …`",
            path.display()
        ))),
        _ => Ok(()),
    }
}

pub fn bare(path: &Path) -> Result<Repo> {
    let not_bare =
        |cause: String| Error::Usage(format!("expected a bare repository, such as `git init --bare` makes: {cause}"));
    let repo = Repo::open(path).map_err(|cause| not_bare(cause.to_string()))?;
    match repo.setting("core.bare")?.as_deref() {
        Some("false") => Err(not_bare(format!("{} has a work tree", path.display()))),
        _ => Ok(repo),
    }
}
