//! The two git hooks. They read what git gives them, call the gate, and print. They decide nothing.

mod advice;
mod input;
mod install;
mod pusher;
mod stub;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

pub use advice::server_advice;
pub use input::read as read_updates;
pub use install::{Placement, install, is_ours, placement};
pub use stub::Stub;

use crate::error::{Error, Result, spelled};
use crate::gate::{GATE_SETTING, Gate, Push};
use crate::git::Repo;
use crate::text::visible;

spelled! {
    pub enum Hook {
        PreReceive = "pre-receive",
        PostReceive = "post-receive",
    }
}

/// `shared`: the hook also serves repositories that have no gate, and lets their pushes through.
pub fn run(hook: Hook, shared: bool) -> Result<()> {
    keep_freed_memory();
    let git_dir = std::env::var_os("GIT_DIR").map_or_else(|| PathBuf::from("."), PathBuf::from);
    receive(hook, &git_dir, shared).map_err(|failure| {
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

fn receive(hook: Hook, git_dir: &Path, shared: bool) -> Result<()> {
    let mut repo = Repo::open(git_dir)?;
    if shared && repo.setting(GATE_SETTING)?.is_none() {
        return Ok(());
    }
    let namespace = std::env::var_os("GIT_NAMESPACE").unwrap_or_default();
    let updates = input::read(std::io::stdin().lock(), &namespace.to_string_lossy())?;
    let mut push = Push { updates, pusher: pusher::authenticated()?, arrivals: Vec::new() };
    let gate = Gate::of(&repo)?;
    if hook == Hook::PostReceive {
        return report(gate.after_push(&repo, &push, &Timestamp::now)?);
    }

    if let Some(quarantine) = std::env::var_os("GIT_QUARANTINE_PATH") {
        repo.objects.add_quarantine(Path::new(&quarantine))?;
    }
    if !push.pusher.is_empty() {
        let before = Repo::open(git_dir)?;
        push.arrivals =
            repo.objects.arrivals(push.updates.iter().filter_map(|update| update.new.present()), &before.objects)?;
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
