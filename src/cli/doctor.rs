//! `doctor`.

use std::path::{Path, PathBuf};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::output::{Output, exit};
use crate::client::git;
use crate::doctor::{Check, Status, examine};
use crate::error::{Error, Result};
use crate::text::listed;

#[derive(Args)]
pub struct DoctorArgs {
    /// The bare repository [default: this folder, or the folder that is this clone's origin]
    #[arg(value_name = "BARE-REPO")]
    repository: Option<PathBuf>,
    /// A check whose result is shown, and does not decide the exit status
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    allow: Vec<String>,
}

pub fn doctor(args: &DoctorArgs, output: &Output) -> Result<()> {
    let origin = if args.repository.is_none() { origin_of_this_clone()? } else { None };
    let repo = super::admin::bare(args.repository.as_deref().or(origin.as_deref()).unwrap_or(Path::new(".")))?;
    let checks = examine(&repo, origin.is_some(), Timestamp::now());
    if let Some(unknown) = args.allow.iter().find(|name| !checks.iter().any(|check| check.name == *name)) {
        let known = listed(checks.iter().map(|check| check.name), "or");
        return Err(Error::Usage(format!("--allow takes {known}, not `{unknown}`")));
    }
    output.result(&json!({"repository": repo.path().to_string_lossy(), "checks": checks}), || {
        checks.iter().map(lines).collect()
    })?;
    for (status, code, words) in [(Status::Failed, 1, "failed"), (Status::CouldNotCheck, 3, "could not check")] {
        let counts = |check: &&Check| check.status == status && !args.allow.iter().any(|name| name == check.name);
        let names: Vec<&str> = checks.iter().filter(counts).map(|check| check.name).collect();
        if !names.is_empty() {
            exit(code, &format!("{words}: {}", listed(names, "and")));
        }
    }
    Ok(())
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
