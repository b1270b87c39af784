//! The requester's and the approver's side. It prepares and signs statements; the gate decides on them.

mod drafts;
mod drill;
mod history;
mod landing;
mod listener;
mod pin;
mod policy;
mod push;
mod reading;
mod review;
mod shown;
mod signing;
mod snapshot;
mod statements;
mod transport;
mod workspace;

use std::path::PathBuf;

pub use history::Scrutiny;
pub use landing::Until;
pub use push::push_to_itself;
pub use reading::Reading;
pub use shown::{Review, Shown, Since, Summary};
pub use signing::{SigningKey, read_any_key, read_public_key};
pub use snapshot::Snapshot;
pub use statements::{Ask, Draft};
pub use workspace::{Workspace, git};

use crate::error::Result;
use crate::git::Repo;
use crate::statement::Digest;

pub struct Client {
    pub workspace: Workspace,
    repo: Repo,
    /// As the user's git knows it: a name or a URL.
    remote: String,
    /// The same, as a file's or a ref's name.
    label: String,
}

impl Client {
    /// Opens the clone that holds the current directory.
    pub fn open(remote: &str) -> Result<Self> {
        let workspace = Workspace::find()?;
        let plain =
            !remote.is_empty() && remote.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let label = if plain { remote.to_owned() } else { Digest::of(remote).short().to_owned() };
        Ok(Self { repo: Repo::open(&workspace.git_dir)?, workspace, remote: remote.to_owned(), label })
    }

    /// Where the pin and the copy of the ledger are kept.
    fn folder(&self) -> PathBuf {
        self.workspace.git_dir.join("countersign").join(&self.label)
    }

    /// Where a remote ref is fetched to: apart from the user's own refs, so that her leases keep their meaning.
    fn local_ref(&self, remote_ref: &str) -> String {
        let rest = remote_ref.strip_prefix("refs/").unwrap_or(remote_ref);
        format!("refs/countersign/remotes/{}/{}", self.label, rest.strip_prefix("countersign/").unwrap_or(rest))
    }
}
