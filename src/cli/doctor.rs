//! `doctor`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::forge::ADMIN_TOKEN;
use super::output::{Output, exit};
use super::sweep::{self, Met};
use crate::client::git;
use crate::doctor::{Check, Doctor, Status};
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::git::Repo;
use crate::text::listed;

#[derive(Args)]
pub struct DoctorArgs {
    /// The bare repository [default: this folder, or the folder that is this clone's origin]
    #[arg(value_name = "BARE-REPO")]
    repository: Option<PathBuf>,
    /// Take BARE-REPO as a folder: every repository under it, gated or not, showing only what is wrong
    #[arg(long, requires = "repository")]
    all: bool,
    /// Every repository that the gate in this folder or database has on this machine, those on a forge too
    #[arg(long, value_name = "DIR|URL", conflicts_with = "repository")]
    gate: Option<PathBuf>,
    /// A check whose result is shown, and does not decide the exit status
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    allow: Vec<String>,
}

pub fn doctor(args: &DoctorArgs, output: &Output) -> Result<()> {
    let found = examine(args, output)?;
    let checks = || found.iter().flat_map(|(_, checks)| checks);
    if let Some(unknown) = args.allow.iter().find(|name| !checks().any(|check| check.name == *name)) {
        let known = listed(checks().map(|check| check.name).collect::<BTreeSet<_>>(), "or");
        return Err(Error::Usage(format!("--allow takes {known}, not `{unknown}`")));
    }
    let mut documents = Vec::new();
    for (repository, checks) in &found {
        documents.extend(checks.iter().map(|Check { name, status, fact, next, .. }| {
            json!({"repository": repository, "name": name, "status": status, "fact": fact, "next": next})
        }));
    }
    let section = |(repository, checks): &(String, Vec<Check>)| {
        let shown: String = checks.iter().filter(|check| !args.all || check.status != Status::Ok).map(lines).collect();
        if shown.is_empty() { shown } else { format!("{repository}\n{shown}") }
    };
    let sound = found.iter().filter(|(_, checks)| checks.iter().all(|check| check.status == Status::Ok)).count();
    let total = args.all.then(|| format!("{sound} of {} passed every check\n", found.len()));
    output.result(&json!({"checks": documents}), || found.iter().map(section).chain(total).collect())?;
    for (status, code, words) in [(Status::Failed, 1, "failed"), (Status::CouldNotCheck, 3, "could not check")] {
        let counts = |check: &&Check| check.status == status && !args.allow.iter().any(|name| name == check.name);
        let names: BTreeSet<&str> = checks().filter(counts).map(|check| check.name).collect();
        if !names.is_empty() {
            exit(code, &format!("{words}: {}", listed(names, "and")));
        }
    }
    Ok(())
}

/// The checks of each repository that the arguments name.
fn examine(args: &DoctorArgs, output: &Output) -> Result<Vec<(String, Vec<Check>)>> {
    let origin = if args.repository.is_none() && args.gate.is_none() { origin_of_this_clone()? } else { None };
    let admin_token = std::env::var(ADMIN_TOKEN).ok();
    let mut doctor = Doctor::new(origin.is_some(), admin_token);
    let mut checks_of = |repo: Result<Repo>| match repo {
        Ok(repo) => doctor.examine(&repo, Timestamp::now()),
        Err(cause) => vec![Check::of("ledger-damaged", Err(cause))],
    };
    let mut found = Vec::new();
    if let Some(folder) = &args.gate {
        for home in Gate::open(folder)?.homes()? {
            let checks = checks_of(Repo::open(Path::new(&home)));
            found.push((home, checks));
        }
    } else if let (true, Some(folder)) = (args.all, &args.repository) {
        for (path, met) in sweep::find(folder)? {
            let shown = path.to_string_lossy().into_owned();
            match met {
                Met::Repository => found.push((shown, checks_of(super::admin::bare(&path)))),
                Met::Unreadable(cause) => found.push((shown, checks_of(Err(cause)))),
                Met::LeftOut(why) => output.progress(&format!("{shown} is left out: {why}")),
            }
        }
    } else {
        let repo = super::admin::bare(args.repository.as_deref().or(origin.as_deref()).unwrap_or(Path::new(".")))?;
        found.push((repo.path().to_string_lossy().into_owned(), checks_of(Ok(repo))));
    }
    Ok(found)
}

fn lines(check: &Check) -> String {
    let next = check.next.as_ref().map(|next| format!("{:17}next: {next}\n", "")).unwrap_or_default();
    format!("{:17}{}: {}\n{next}", check.status, check.name, check.fact)
}

/// `None` if this is no clone.
fn origin_of_this_clone() -> Result<Option<PathBuf>> {
    let Ok(Some(top)) = git(&["rev-parse", "--show-toplevel"]) else { return Ok(None) };
    let url = git(&["remote", "get-url", "origin"])?.unwrap_or_default();
    let folder = Path::new(&top).join(url.strip_prefix("file://").unwrap_or(&url));
    match folder.is_dir() {
        true => Ok(Some(folder)),
        false => Err(Error::Usage(
            "doctor reads the server's files, so run it there; from a clone, run `countersign drill`".to_owned(),
        )),
    }
}
