//! What the server that holds a repository still needs of its admin, once the hooks are in place.

use crate::git::Repo;

const GITOLITE: &str = "gitolite must let statements in: add `RW refs/countersign/inbox/ = @countersign` to the \
    repository's rules in gitolite.conf, and put whoever requests or approves in that group";
const GITEA: &str = "Gitea runs no hook when it renames or deletes a branch, or makes or deletes a tag: give each \
    protected ref a protection rule in Gitea too";

/// Each server is known by a hook of its own.
pub fn server_advice(repo: &Repo) -> Option<&'static str> {
    let hooks = repo.path().join("hooks");
    match std::fs::read_to_string(hooks.join("update")) {
        Ok(update) if update.contains("Gitolite::Hooks::Update") => Some(GITOLITE),
        _ => hooks.join("pre-receive.d/gitea").exists().then_some(GITEA),
    }
}
