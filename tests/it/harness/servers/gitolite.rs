//! gitolite behind sshd. Everyone may make a repository and push its branches and tags, but for dave, who only reads.

use super::sshd::Sshd;
use super::{Home, LOGINS, Repository, Server};

pub(super) const PROGRAM: &str = "/usr/bin/gitolite";
pub const INBOX_RULE: &str = "RW refs/countersign/inbox/ = @countersign";

pub struct Gitolite(Sshd);

impl Gitolite {
    /// `rule` is one more for every repository.
    pub fn start(rule: &str) -> Self {
        let this = Self(Sshd::start(Home::make(), &["git"], "/bin/sh", ""));
        LOGINS.iter().for_each(|who| this.0.add_login(who, "git", &this.home().path(&format!("keys/{who}"))));
        let setup = "gitolite setup -a alice; mkdir -p .gitolite/keydir; cp keys/*.pub .gitolite/keydir";
        this.home()
            .sh(&format!("{setup}; rm .gitolite/keydir/host.pub; sed -i \"s/# 'fork'/'fork'/\" .gitolite.rc"))
            .ok();
        this.set_rule(rule);
        this
    }

    pub fn set_rule(&self, rule: &str) {
        let (all, writers) = (LOGINS.join(" "), LOGINS.join(" ").replace("dave", ""));
        let rules = format!("C = @all\nR = @all\nRW+ refs/heads/ refs/tags/ = {writers}\n{rule}");
        self.home()
            .write(".gitolite/conf/gitolite.conf", &format!("@countersign = {all}\nrepo shop-[0-9a-z]+\n{rules}\n"));
        self.home().sh("gitolite compile; gitolite trigger POST_COMPILE").ok();
    }
}

impl Server for Gitolite {
    fn home(&self) -> &Home {
        &self.0.home
    }

    fn create(&self, name: &str) -> Repository {
        let path = self.home().path(&format!("repositories/{name}.git"));
        Repository { name: name.to_owned(), url: format!("ssh://127.0.0.1:{}/{name}", self.0.port), path }
    }
}
