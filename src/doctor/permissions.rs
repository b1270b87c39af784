//! Whoever can write the repository's files or the gate's, or read the gate's key, has no need of a receipt.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Found;
use crate::error::{Context, Error, Result};
use crate::gate::{Gate, KEY_FILE, NEXT_KEY_FILE, URL_FILE};
use crate::git::Repo;
use crate::hook::{Hook, Stub, placement};
use crate::policy::Kind;
use crate::text::{counted, listed, quoted};

const STICKY: u32 = 0o1000;
/// Shells that give an account no way to touch a file but through git.
const CONFINED: [&str; 3] = ["git-shell", "nologin", "false"];

struct Account {
    name: String,
    uid: u32,
    group: u32,
    has_shell: bool,
}

pub(super) fn closed(gate: &Gate, repo: &Repo, pushed_by_path: bool) -> Result<Found> {
    let (shown, root) = (repo.path().display(), repo.path());
    if pushed_by_path {
        let fact =
            format!("this clone reaches {shown} as a folder, so whoever can push from it can write the refs directly");
        return Ok(Found::fault(fact, "give the repository to another account, and push to that over ssh or https"));
    }
    let accounts = accounts()?;
    let owner = root.metadata().context(&shown)?.uid();
    let book = gate.book(repo)?;
    for account in accounts.iter().filter(|account| account.has_shell && [owner, 0].contains(&account.uid)) {
        let login = format!("git:{}", account.name.to_lowercase());
        let mut agents = book.court().policy.principals.iter().filter(|principal| principal.kind != Kind::Human);
        if let Some(agent) = agents.find(|agent| agent.accounts.contains(&login)) {
            let fact = format!("{} pushes as {}, who has a shell and can write {shown}", agent.name, account.name);
            return Ok(Found::fault(
                fact,
                format!("give {} an account of its own, with git-shell as its shell", agent.name),
            ));
        }
    }

    let (paths, secrets) =
        (guarded(gate, repo)?, [KEY_FILE, NEXT_KEY_FILE, URL_FILE].map(|name| gate.folder().join(name)));
    let mut groups = BTreeSet::new();
    for (path, is_above) in &paths {
        let Some(file) = metadata(path)? else { continue };
        let (verb, bit, letters) = if secrets.contains(path) { ("read", 0o6, "rw") } else { ("write", 0o2, "w") };
        // In a sticky folder such as /tmp, nobody can put another's file aside.
        let mode = if *is_above && file.mode() & STICKY != 0 { 0 } else { file.mode() };
        let chmod = |who: char| format!("run `chmod {who}-{letters} {}`", quoted(&path.to_string_lossy()));
        if mode & bit != 0 {
            return Ok(Found::fault(format!("every account can {verb} {}", path.display()), chmod('o')));
        }
        if mode & (bit << 3) != 0 && groups.insert(file.gid()) {
            let mut members = members(file.gid(), &accounts)?;
            members.retain(|member| member.has_shell && ![owner, 0].contains(&member.uid));
            if !members.is_empty() {
                let who = listed(members.iter().map(|member| &member.name), "and");
                let fact = format!("through its group, {who} can {verb} {} from a shell", path.display());
                return Ok(Found::fault(fact, format!("make git-shell their shell, or {}", chmod('g'))));
            }
        }
    }
    let owner =
        accounts.iter().find(|account| account.uid == owner).map_or(owner.to_string(), |account| account.name.clone());
    let paths = counted(paths.len(), "path");
    Ok(Found::Sound(format!(
        "by the modes of {paths}, no shell but its owner's can write any; no agent may have {owner}'s"
    )))
}

/// Each path that decides where a ref is or whether the gate runs, and whether it is only a folder above one.
fn guarded(gate: &Gate, repo: &Repo) -> Result<Vec<(PathBuf, bool)>> {
    let inside = ["", "config", "HEAD", "packed-refs", "objects", "refs", "refs/heads", "refs/tags", "reftable"];
    let mut paths: Vec<PathBuf> = inside.iter().map(|name| repo.path().join(name)).collect();
    let policy = gate.book(repo)?.court().policy.clone();
    let protected = repo.list("refs/")?.into_keys().filter(|name| policy.protects(name.as_str()));
    paths.extend(protected.map(|name| repo.path().join(name.as_str())));
    paths.push(gate.folder().to_owned());
    for file in gate.folder().read_dir().context(gate.folder().display())? {
        paths.push(file.context(gate.folder().display())?.path());
    }
    for hook in Hook::ALL {
        let stub = placement(repo, *hook)?.path;
        paths.extend(Stub::programs(&std::fs::read_to_string(&stub).unwrap_or_default()));
        paths.extend(stub.parent().map(Path::to_owned));
        paths.extend([stub.with_extension("chained"), stub]);
    }
    let own: BTreeSet<PathBuf> = paths.into_iter().map(|path| path.components().collect()).collect();
    let above: BTreeSet<&Path> =
        own.iter().flat_map(|path| path.ancestors()).filter(|path| !own.contains(*path)).collect();
    let above = above.into_iter().map(|path| (path.to_owned(), true));
    Ok(above.chain(own.iter().map(|path| (path.clone(), false))).collect())
}

fn metadata(path: &Path) -> Result<Option<Metadata>> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match path.metadata() {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        found => found.map(Some).context(path.display()),
    }
}

fn accounts() -> Result<Vec<Account>> {
    let account = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, uid, group, _, _, shell] => Some(Account {
            name: name.to_owned(),
            uid: uid.parse().ok()?,
            group: group.parse().ok()?,
            has_shell: !CONFINED.contains(&shell.rsplit('/').next()?),
        }),
        _ => None,
    };
    Ok(getent(&["passwd"])?.lines().filter_map(account).collect())
}

fn members(group: u32, accounts: &[Account]) -> Result<Vec<&Account>> {
    let line = getent(&["group", &group.to_string()])?;
    let named: Vec<&str> = line.trim().rsplit(':').next().unwrap_or_default().split(',').collect();
    Ok(accounts.iter().filter(|account| account.group == group || named.contains(&account.name.as_str())).collect())
}

fn getent(args: &[&str]) -> Result<String> {
    let output =
        Command::new("getent").args(args).output().context("cannot list this system's accounts with getent")?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(Error::Unknown(format!("`getent {}` found nothing", args.join(" ")))),
    }
}
