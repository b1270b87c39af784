//! Real git servers on loopback. One of each kind serves every world, which has a repository of its own there.

pub mod gitolite;
mod home;
pub mod lighttpd;
pub mod sshd;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

pub use home::{Daemon, Home, free_port};

use super::gitea::Gitea;
use super::{Run, World, skip};

/// Who can log in to each server. On Gitea their ids count from 1, and alice is the site's admin.
pub const LOGINS: [&str; 9] =
    ["alice", "bob", "carol", "helper", "gatekeeper", "dave", "reviewbot", "deploy", "mallory"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// OpenSSH, where each person has an account whose shell is git-shell.
    Sshd,
    /// git-http-backend behind lighttpd.
    Lighttpd,
    Gitolite,
    /// Gitea's own hooks, with no listener.
    Gitea,
}

pub trait Server: Send + Sync {
    fn home(&self) -> &Home;

    /// Makes ready for the first push to a new repository.
    fn create(&self, name: &str) -> Repository;
}

pub struct Repository {
    pub name: String,
    pub path: PathBuf,
    pub url: String,
}

/// Where a world's repository has gone.
pub(super) struct Hosted {
    server: Arc<dyn Server>,
    repository: Repository,
}

impl Kind {
    /// If not, the test is reported as skipped.
    pub fn is_installed(self) -> bool {
        let gitea = super::gitea::program();
        let needs: &[(&str, &Path)] = match self {
            Self::Sshd => &sshd::needs(),
            Self::Lighttpd => &[("lighttpd", Path::new(lighttpd::PROGRAM))],
            Self::Gitolite => &[&[("gitolite", Path::new(gitolite::PROGRAM))], &sshd::needs()[..]].concat(),
            Self::Gitea => &[("Gitea", &gitea)],
        };
        let absent = needs.iter().find(|(_, path)| !path.is_file());
        absent.inspect(|(name, _)| skip(&format!("{name} is absent: run .ci/test-all"))).is_none()
    }

    /// Started at its first use, and ended with the tests.
    pub fn shared(self) -> Arc<dyn Server> {
        static LIGHTTPD: LazyLock<Arc<dyn Server>> = LazyLock::new(|| Arc::new(lighttpd::Lighttpd::start()));
        static GITOLITE: LazyLock<Arc<dyn Server>> =
            LazyLock::new(|| Arc::new(gitolite::Gitolite::start(gitolite::INBOX_RULE)));
        match self {
            Self::Sshd => sshd::GitShell::shared(),
            Self::Lighttpd => LIGHTTPD.clone(),
            Self::Gitolite => GITOLITE.clone(),
            Self::Gitea => Gitea::shared(),
        }
    }

    /// As the policy lists it.
    pub fn account(self, login: &str) -> String {
        match LOGINS.iter().position(|each| *each == login) {
            Some(index) if self == Self::Gitea => format!("gitea:{}", index + 1),
            _ => format!("git:{login}"),
        }
    }
}

impl World {
    /// Moves the repository to `server`, and gates it there under `policy.toml`. `shop.git` becomes a link to it.
    pub fn gate_on(&self, server: Arc<dyn Server>) -> Run {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let repository = server.create(&format!("shop-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        assert!(self.hosted.set(Hosted { server, repository }).is_ok(), "a world has one server");
        let Repository { name, path, url } = self.repository();
        let path = path.display();
        self.sh(&format!("git remote set-url origin {url}; git push -q origin main")).ok();
        self.sh(&format!("rm -r ../shop.git; ln -s {path} ../shop.git")).ok();
        self.server().write(&format!("{name}.toml"), &self.read("policy.toml"));
        let gate = self.gate_flags(&format!("{path}/countersign")).join(" ");
        self.server().sh(&format!("countersign init {path} --policy {name}.toml --remote git.example.com/shop {gate}"))
    }

    pub fn repository(&self) -> &Repository {
        &self.hosted.get().unwrap().repository
    }

    /// The account that the server runs as.
    pub fn server(&self) -> &Home {
        self.hosted.get().unwrap().server.home()
    }

    /// As [`Self::sh`], but git logs in to the server as `who`.
    pub fn sh_as(&self, who: &str, script: &str) -> Run {
        Run::of(self.command("sh").envs(self.login(who)).args(["-ec", script]))
    }

    /// The variable that makes git log in as `who`, if there is a server. Nobody in particular is helper.
    pub(super) fn login(&self, who: &str) -> Option<(&'static str, PathBuf)> {
        let who = if who.is_empty() { "helper" } else { who };
        Some(("GIT_CONFIG_GLOBAL", self.hosted.get()?.server.home().login_file(who)))
    }
}
