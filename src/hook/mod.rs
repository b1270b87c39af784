//! The two git hooks. They read what git gives them, call the gate, and print. They decide nothing.

mod advice;
mod input;
mod install;
mod pusher;
mod stub;

use std::mem::ManuallyDrop;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;

pub use advice::server_advice;
pub use input::read as read_updates;
pub use install::{Placement, install, is_ours, placement};
pub use stub::Stub;

use crate::error::{Context, Error, Result, spelled};
use crate::gate::{GATE_SETTING, Gate, Push};
use crate::git::Repo;
use crate::program;
use crate::text::visible;

spelled! {
    pub enum Hook {
        PreReceive = "pre-receive",
        PostReceive = "post-receive",
    }
}

/// Opens a repository's gate.
pub type Opener = fn(&Repo) -> Result<Gate>;

/// All of `countersign-hook`. It leaves to `countersign` a ledger in PostgreSQL, and every push if that is of another
/// release, so that no upgrade can leave an old gate running.
pub fn main() -> u8 {
    match Stub::running() {
        Some(stub) if program::whole().is_ok_and(|whole| program::is_this_release(&whole)) => {
            stub.run(|repo| Gate::of_with(repo, |_| hand_over()))
        }
        _ => hand_over().unwrap_or_else(|failure| Error::from(failure.into_refusal()).tell()),
    }
}

/// Returns only if it fails.
fn hand_over<T>() -> Result<T> {
    let whole = program::whole()?;
    // Under another name, this program would start itself for ever.
    let cause = match std::env::current_exe().is_ok_and(|own| whole.canonicalize().is_ok_and(|whole| whole == own)) {
        true => std::io::Error::other("it is a copy of countersign-hook, which must have that name"),
        false => Command::new(&whole).args(std::env::args_os().skip(1)).exec(),
    };
    Err(cause).context(format_args!("cannot run the gate's program {}", whole.display()))
}

/// `shared`: the hook also serves repositories that have no gate, and lets their pushes through.
pub fn run(hook: Hook, shared: bool, open: Opener) -> Result<()> {
    keep_freed_memory();
    let git_dir = std::env::var_os("GIT_DIR").map_or_else(|| PathBuf::from("."), PathBuf::from);
    receive(hook, &git_dir, shared, open).map_err(|failure| {
        let refusal = failure.into_refusal();
        if hook == Hook::PreReceive && std::env::var_os("GL_PROTOCOL").is_some_and(|protocol| protocol == "web") {
            // GitLab's web interface shows only the lines that are marked so.
            refusal.to_string().lines().for_each(|line| eprintln!("GL-HOOK-ERR: {line}"));
        }
        refusal.into()
    })
}

/// zlib takes and frees 256 KiB for each object written, and glibc would hand it back and fault it in each time.
fn keep_freed_memory() {
    // SAFETY: it sets a threshold of the allocator, before any other thread has started.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 4 << 20)
    };
}

fn receive(hook: Hook, git_dir: &Path, shared: bool, open: Opener) -> Result<()> {
    // The process is about to end, which frees what libgit2 has read faster than libgit2 would.
    let mut repo = ManuallyDrop::new(Repo::open(git_dir)?);
    if shared && repo.setting(GATE_SETTING)?.is_none() {
        return Ok(());
    }
    // This may hand over to another program, which must find the input unread.
    let gate = open(&repo);
    let namespace = std::env::var_os("GIT_NAMESPACE").unwrap_or_default();
    let updates = input::read(std::io::stdin().lock(), &namespace.to_string_lossy())?;
    let mut push = Push { updates, pusher: pusher::authenticated()?, arrivals: Vec::new() };
    let gate = gate?;
    if hook == Hook::PostReceive {
        return report(gate.after_push(&repo, &push, &Timestamp::now)?);
    }

    if let Some(quarantine) = std::env::var_os("GIT_QUARANTINE_PATH") {
        repo.objects.add_quarantine(Path::new(&quarantine))?;
    }
    if !push.pusher.is_empty() {
        let tips = push.updates.iter().filter_map(|update| update.new.present());
        push.arrivals = repo.objects.arrivals(tips, &repo.objects.without_quarantine()?)?;
    }
    gate.before_push(&repo, &push, &Timestamp::now).inspect_err(|failure| {
        // No post-receive follows a refusal. Its record goes to the main store: git deletes the quarantine.
        if matches!(failure, Error::Refused(_)) {
            let _ = Repo::open(git_dir).and_then(|repo| gate.publish(&repo));
        }
    })
}

/// The client reads these lines back, as its proof that the ledger has the entry.
fn report(report: crate::gate::Report) -> Result<()> {
    let mut lines = Vec::new();
    for of in report.landed {
        lines.push(format!("landed request {} on {} at {}", of.request, of.name.short(), of.new.short()));
    }
    let mut refused = Ok(());
    for statement in report.statements {
        match statement {
            Ok(outcome) => {
                lines.push(format!("recorded {} as entry {}", outcome.statement, outcome.entry));
                lines.extend(outcome.requests.iter().map(|(id, state)| format!("request {id} is {state}")));
                lines.extend(outcome.notes.iter().map(|note| format!("note: {note}")));
            }
            Err(refusal) => refused = Err(refusal.into()),
        }
    }
    eprint!("{}", lines.iter().map(|line| format!("countersign: {}\n", visible(line))).collect::<String>());
    refused
}
