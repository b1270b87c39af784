//! A whole folder of repositories: finding them, and `init --all`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use serde_json::{Value, json};

use super::admin::{enrol, own};
use super::output::{Output, exit};
use crate::error::{Context, Error, Result};
use crate::gate::{Enrolled, GATE_SETTING, Gate, KEY_FILE, MIRRORS, RestoreCheck, Setup};
use crate::git::Repo;
use crate::statement::Remote;
use crate::text::quoted;

/// What a sweep met at a path.
pub enum Met {
    Repository,
    /// With the reason.
    LeftOut(&'static str),
    Unreadable(Error),
}

/// All that is or may be a repository under `folder`, at any depth, in order of name.
pub fn find(folder: &Path) -> Result<Vec<(PathBuf, Met)>> {
    if is_repository(folder) || !folder.is_dir() {
        return Err(Error::Usage(format!("--all takes a folder of repositories, and {} is none", folder.display())));
    }
    let (mut found, mut folders) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        let children = folder.read_dir().and_then(|children| children.map(|child| Ok(child?.path())).collect());
        let children: Vec<PathBuf> = children.context("cannot list it").unwrap_or_else(|cause| {
            found.insert(folder, Met::Unreadable(cause));
            Vec::new()
        });
        for path in children.into_iter().filter(|path| path.is_dir()) {
            match left_out(&path) {
                Some(why) => drop(found.insert(path, Met::LeftOut(why))),
                None if is_repository(&path) => drop(found.insert(path, Met::Repository)),
                None => folders.push(path),
            }
        }
    }
    match found.values().all(|met| matches!(met, Met::LeftOut(_))) {
        true => Err(Error::Usage(format!("there is no bare repository to sweep under {}", folder.display()))),
        false => Ok(found.into_iter().collect()),
    }
}

/// Puts every repository under `folder` on `gate`. Each one's remote is `base`, then its path in the folder.
pub fn init(folder: &Path, gate: &Path, base: &Remote, output: &Output) -> Result<()> {
    // The first repository carries the policy of all, which is no choice to leave to the order of their names.
    let gate = Gate::open(gate).and_then(|gate| gate.in_force().map(|_| gate)).map_err(|cause| {
        let first = "countersign init BARE-REPO --gate GATE --policy FILE --remote URL";
        Error::Usage(format!(
            "{cause}; --all needs a gate, so first run `{first}` on the one that is to carry the policy"
        ))
    })?;
    let (mut documents, mut remotes, mut noted) = (Vec::<Value>::new(), BTreeMap::new(), BTreeSet::new());
    let check = RestoreCheck::default();
    for (path, met) in find(folder)? {
        let shown = path.to_string_lossy();
        let outcome = match met {
            Met::Repository => {
                remote_of(&path, folder, base, &mut remotes).and_then(|it| join(&path, &gate, it, &check))
            }
            Met::Unreadable(cause) => Err(cause),
            Met::LeftOut(why) => {
                output.progress(&format!("{shown} is left out: {why}"));
                documents.push(json!({"path": shown, "status": "left-out", "why": why}));
                continue;
            }
        };
        documents.push(match outcome {
            Ok(Enrolled { site, new, notes, .. }) => {
                if new {
                    output.progress(&format!("{shown} is now gated, as {}", site.remote));
                    let fresh = notes.iter().filter(|note| noted.insert(note.to_string()));
                    fresh.for_each(|note| output.progress(&format!("  {note}")));
                }
                let status = if new { "gated" } else { "already-gated" };
                json!({"path": shown, "status": status, "repository": site.repository, "remote": site.remote, "notes": notes})
            }
            Err(cause) => {
                let why = cause.to_string().replace("\n ", ";");
                output.progress(&format!("{shown} failed: {why}"));
                json!({"path": shown, "status": "failed", "why": why})
            }
        });
    }
    let [gated, already, left, failed] = ["gated", "already-gated", "left-out", "failed"]
        .map(|status| documents.iter().filter(|document| document["status"] == status).count());
    output.result(&json!({"repositories": documents}), || {
        format!("{gated} now gated, {already} already gated, {left} left out, {failed} failed\n")
    })?;
    if failed > 0 {
        exit(1, &format!("{failed} could not be gated"));
    }
    Ok(())
}

/// One that is damaged counts too, so that it is reported; but a folder named like one may only hold others.
fn is_repository(path: &Path) -> bool {
    let is_named = |path: &Path| path.extension().is_some_and(|extension| extension == "git");
    let holds_others = || path.read_dir().into_iter().flatten().flatten().any(|child| is_named(&child.path()));
    path.join("HEAD").is_file() || (is_named(path) && !holds_others())
}

fn left_out(path: &Path) -> Option<&'static str> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Some(match () {
        () if path.is_symlink() => "it is a symbolic link",
        () if path.join(".git").exists() && !path.join("HEAD").exists() => "it has a work tree",
        () if name == "gitolite-admin.git" => "it is gitolite's own",
        () if name.ends_with(".wiki.git") => "it is a wiki",
        () if name == MIRRORS && path.with_file_name(KEY_FILE).exists() => "it holds a gate's mirrors",
        () => return None,
    })
}

/// `taken`: the remotes that this sweep has given out.
fn remote_of(path: &Path, folder: &Path, base: &Remote, taken: &mut BTreeMap<Remote, PathBuf>) -> Result<Remote> {
    let name = path.strip_prefix(folder).ok().and_then(Path::to_str);
    let name = name.ok_or_else(|| Error::Usage("its name is not UTF-8".to_owned()))?;
    let remote = Remote::from_url(&format!("{base}/{name}")).map_err(Error::Usage)?;
    match taken.insert(remote.clone(), path.to_owned()) {
        Some(other) => Err(Error::Usage(format!("it would share the remote {remote} with {}", other.display()))),
        None => Ok(remote),
    }
}

fn join(path: &Path, gate: &Gate, remote: Remote, check: &RestoreCheck) -> Result<Enrolled> {
    let repo = own(path)?;
    if gate.is_in_anothers_home(&repo)? {
        let here = quoted(&repo.path().to_string_lossy()).to_string();
        return Err(Error::Usage(format!(
            "it lacks the ledger of the repository that was gated at this path: if that one moved, run `countersign init NEW-PATH --moved-from {here}`; if this one is to carry on its ledger, run `countersign init {here} --gate {}`",
            quoted(&gate.folder().to_string_lossy())
        )));
    }
    // One that has a remote keeps it, as it does when it is moved.
    let setup =
        Setup { remote: (!has_identity(&repo)?).then_some(remote), restore_check: check.clone(), ..Setup::default() };
    // A repository that its group may write widens the umask, which must not reach the next.
    let umask = rustix::process::umask(Mode::RWXO);
    rustix::process::umask(umask);
    let enrolled = enrol(&repo, Some(gate.folder()), &setup);
    rustix::process::umask(umask);
    enrolled
}

/// Fails for a repository that may have had one. A new one would drop its objections and thaw its frozen refs, and
/// on some servers whoever owns a repository can rename it.
fn has_identity(repo: &Repo) -> Result<bool> {
    let Some(setting) = repo.setting(GATE_SETTING)? else { return Ok(false) };
    let gate = Gate::open(&repo.path().join(setting))?;
    match gate.book(repo) {
        Err(Error::Refused(_)) => {}
        book => return book.map(|_| true),
    }
    let Some(home) = gate.lost_home(repo)? else { return Ok(false) };
    Err(Error::Usage(format!(
        "it has the ledger of {home}, which is no longer there: run `countersign init {} --moved-from {}`; if it is only a copy, give --remote in place of --moved-from",
        quoted(&repo.path().to_string_lossy()),
        quoted(&home)
    )))
}
