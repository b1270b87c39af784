//! What ties a mirror to its forge. It names the files that hold secrets, and holds none itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::app::App;
use super::{Forge, gitea, github};
use crate::disk::{self, Mode};
use crate::error::{Context, Result};
use crate::gate::MIRRORS;
use crate::statement::{Remote, RepositoryId};

const LINK_FILE: &str = "forge.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Link {
    /// The API's base URL.
    pub api: String,
    /// The forge's number for the repository, which outlives its name.
    pub id: u64,
    #[serde(flatten)]
    pub credential: Credential,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "forge", rename_all = "lowercase")]
pub enum Credential {
    GitHub { app_id: u64, key_file: PathBuf },
    Gitea { token_file: PathBuf },
}

/// Where the gate in `gate` keeps its mirror of a repository, if it has one.
pub fn mirror_path(gate: &Path, repository: &RepositoryId) -> PathBuf {
    gate.join(MIRRORS).join(format!("{}.git", super::api::escaped(&repository.as_str().replace(':', "_"))))
}

/// The repository id on a forge: its host and its number.
pub(super) fn repository_id(url: &str, id: u64) -> Option<RepositoryId> {
    let remote = Remote::from_url(url).ok()?;
    format!("{}:{id}", remote.as_str().split('/').next()?).parse().ok()
}

impl Link {
    pub(super) fn read(mirror: &Path) -> Result<Self> {
        let path = mirror.join(LINK_FILE);
        serde_json::from_slice(&std::fs::read(&path).context(path.display())?).context(path.display())
    }

    pub(super) fn write(&self, mirror: &Path) -> Result<()> {
        let json = serde_json::to_vec_pretty(self).context(LINK_FILE)?;
        disk::replace(&mirror.join(LINK_FILE), &json, Mode::PRIVATE)
    }
}

impl Credential {
    /// An account as the policy spells it.
    pub fn account(&self, id: impl std::fmt::Display) -> String {
        match self {
            Self::GitHub { .. } => format!("github:{id}"),
            Self::Gitea { .. } => format!("gitea:{id}"),
        }
    }

    pub(super) fn connect(&self, api: &str, patience: Duration) -> Box<dyn Forge> {
        match self {
            Self::GitHub { app_id, key_file } => {
                Box::new(github::GitHub(App::new(github::api(api, None, patience), *app_id, key_file)))
            }
            Self::Gitea { token_file } => {
                Box::new(gitea::Gitea { api: gitea::api(api, None, patience), token_file: token_file.clone() })
            }
        }
    }
}
