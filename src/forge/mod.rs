//! Repositories that live on GitHub or Gitea. The gate reads a mirror of each, and alone moves its protected refs.
//!
//! Nothing here decides. It turns pull requests into requests, carries out what the judge grants, and reports.

mod api;
mod app;
mod check;
mod enrol;
mod exchange;
mod gitea;
mod github;
mod hosted;
mod inspection;
mod land;
mod link;
mod mirror;
mod notice;
pub mod protection;
mod pulls;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use api::{DEFAULT_PATIENCE, check_url};
pub use check::{CHECK_NAME, Check, Conclusion};
pub use enrol::enrol;
pub use exchange::exchange;
pub use github::{GITHUB_API, Profile, profile};
pub use hosted::{Due, Holds, Hosted, fetch_if_stale, is_mirrored, remember_pushes};
pub use inspection::{Inspection, Locks};
pub use land::QUEUE;
pub use link::{Credential, Link, mirror_path};
pub use mirror::copy_mirror;
pub use notice::{Notice, Subject};

use crate::error::Result;
use crate::statement::{ObjectId, RefName};

/// What the gate needs of a forge, for one repository. `name` is always its current `owner/repo`.
trait Forge: Send + Sync {
    /// Finds the repository by its number, whatever it is called now.
    fn identify(&self, id: u64) -> Result<Identity>;
    fn find(&self, name: &str) -> Result<Identity>;
    /// The password for git over HTTP.
    fn token(&self) -> Result<String>;
    fn open_pulls(&self, name: &str) -> Result<Vec<Pull>>;
    /// `None` if the forge has deleted it.
    fn pull(&self, name: &str, number: u64) -> Result<Option<Pull>>;
    /// The ids of all who pushed to it.
    fn pushers(&self, name: &str, pull: &Pull) -> Result<BTreeSet<u64>>;
    /// The ids of those who lately put a ref at `found`.
    fn movers(&self, name: &str, moved: &RefName, found: &ObjectId) -> Result<BTreeSet<u64>>;
    /// The checks that the forge's own rules demand for a branch.
    fn required_checks(&self, name: &str, branch: &str) -> Result<Vec<Required>>;
    fn results(&self, name: &str, commit: &ObjectId) -> Result<Vec<Run>>;
    fn show(&self, name: &str, commit: &ObjectId, check: &Check) -> Result<()>;
    /// Has the forge record that `commit` merged it. False if the forge finds that out by itself, or not at all.
    fn mark_merged(&self, name: &str, number: u64, commit: &ObjectId) -> Result<bool>;
    /// Leaves `comment` unless it is there, and closes the pull request.
    fn close(&self, name: &str, number: u64, comment: &str) -> Result<()>;
    /// How long a rate limit still holds.
    fn pause(&self) -> Duration;
}

/// Both forges give these fields under these names.
#[derive(Debug, Clone, Deserialize)]
struct Identity {
    id: u64,
    full_name: String,
    clone_url: String,
    default_branch: String,
    /// Gitea alone has this.
    object_format_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Pull {
    number: u64,
    state: String,
    #[serde(default)]
    draft: bool,
    title: String,
    /// `None` for a deleted account.
    user: Option<User>,
    head: Head,
    base: Base,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct User {
    id: i64,
    login: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Head {
    #[serde(rename = "ref")]
    branch: String,
    /// Gitea leaves it empty when the branch is gone.
    sha: String,
    /// `None` once a fork is deleted.
    repo: Option<Source>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Source {
    full_name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Base {
    #[serde(rename = "ref")]
    branch: String,
}

#[derive(Debug, Clone)]
struct Required {
    name: String,
    /// Gitea's names are globs.
    is_glob: bool,
    /// The only App whose word counts.
    app: Option<u64>,
}

/// The latest result of one of CI's checks.
#[derive(Debug, Clone)]
struct Run {
    name: String,
    app: Option<u64>,
    /// `None` while it runs.
    passed: Option<bool>,
}

impl User {
    /// Gitea gives negative ids to its ghost and to its Actions.
    fn number(&self) -> Option<u64> {
        self.id.try_into().ok()
    }
}
