//! Gives a repository on a forge its mirror, and enrols that with the gate.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;

use super::link::repository_id;
use super::mirror::{Mirror, Turn, run};
use super::{Credential, DEFAULT_PATIENCE, Link, mirror_path};
use crate::error::{Context, Error, Result};
use crate::gate::{Enrolled, GATE_SETTING, Gate, Setup};
use crate::git::Repo;
use crate::policy::Policy;
use crate::statement::Remote;
use crate::text::listed;

/// Safe to run twice, which is also how its credential is replaced. Returns the policy in force as well.
pub fn enrol(folder: &Path, api: &str, credential: Credential, name: &str, setup: Setup) -> Result<(Enrolled, Policy)> {
    let forge = credential.connect(api, DEFAULT_PATIENCE);
    let identity = forge.find(name)?;
    let url = &identity.clone_url;
    let repository = repository_id(url, identity.id).ok_or_else(|| Error::Unknown(format!("{url} has no host")))?;
    let path = mirror_path(folder, &repository);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).context(path.display())?;

    let turn = Turn::wait(&path)?;
    let is_new = Gate::open(folder).and_then(|gate| gate.book(&Repo::open(&path)?).map(drop)).is_err();
    if is_new {
        let format = format!("--object-format={}", identity.object_format_name.as_deref().unwrap_or("sha1"));
        run(Command::new("git").args(["init", "--quiet", "--bare", "--template=", &format]).arg(&path), "init")?;
        Mirror { path: &path, forge: &*forge, url, patience: DEFAULT_PATIENCE }.fetch(&turn)?;
        let default_branch = format!("refs/heads/{}", identity.default_branch).parse().context("the default branch")?;
        Repo::open(&path)?.point_head_at(&default_branch)?;
    }
    let repo = Repo::open(&path)?;
    let gate = Gate::create(folder, &repo)?;
    repo.configure(GATE_SETTING, "../..")?;
    let mut no_account = Vec::new();
    let prefix = credential.account("");
    Link { api: api.to_owned(), id: identity.id, credential }.write(&path)?;
    // A later rename is for the listener to record.
    let remote = is_new.then(|| Remote::from_url(url)).transpose().context("the forge's clone URL")?;
    let mut enrolled = gate.enrol(&repo, &Setup { remote, repository: Some(repository), ..setup }, &Timestamp::now)?;
    gate.publish(&repo)?;

    let policy = gate.book(&repo)?.court().policy.clone();
    for human in policy.humans().filter(|human| !human.accounts.iter().any(|account| account.starts_with(&prefix))) {
        no_account.push(&human.name);
    }
    if !no_account.is_empty() {
        let who = listed(no_account, "and");
        enrolled.notes.push(format!("no `{prefix}ID` account is listed for {who}, who could approve what they push"));
    }
    Ok((enrolled, policy))
}
