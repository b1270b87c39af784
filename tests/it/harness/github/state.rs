//! What the fake GitHub knows, and the deliveries that changes to it cause.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use super::schema::shaped;
use crate::harness::Run;

pub const APP: u64 = 77;
pub const REPOSITORY: u64 = 4242;
const ZERO: &str = "0000000000000000000000000000000000000000";
const ACCOUNTS: [&str; 10] =
    ["alice", "bob", "carol", "dave", "helper", "reviewbot", "deploy", "mallory", "outsider", "countersign[bot]"];

#[derive(Default)]
pub struct State {
    pub bare: PathBuf,
    pub url: String,
    pub name: String,
    /// The one that holds the repository. There are three.
    pub installation: u64,
    /// With the installation that each came from.
    pub tokens: Vec<(String, u64)>,
    pub pulls: Vec<Pull>,
    pub check_runs: Vec<Value>,
    pub comments: Vec<(u64, String)>,
    pub rulesets: Vec<Value>,
    /// Where the App's permissions differ from its manifest.
    pub permissions: Vec<(&'static str, &'static str)>,
    /// The public keys of each account.
    pub keys: BTreeMap<String, Vec<String>>,
    /// How the check `ci` has ended on each commit, and on all the others.
    pub ci: BTreeMap<String, &'static str>,
    pub ci_otherwise: Option<&'static str>,
    /// Oldest first.
    pub activity: Vec<Value>,
    refs: BTreeMap<String, String>,

    pub webhook: String,
    pub mail: Mail,
    pub outbox: Vec<Value>,
    /// Each happens once, to the first call whose method and path hold its text.
    pub faults: Vec<(&'static str, Fault)>,
    pub limited_until: Option<Instant>,
    pub calls_while_limited: usize,
    /// Every call to the REST API.
    pub exchanges: Vec<Value>,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Mail {
    #[default]
    Send,
    Drop,
    /// They stay in the outbox, for a test to repeat and reorder.
    Hold,
}

#[derive(Clone)]
pub enum Fault {
    /// The call takes effect, and its answer never comes.
    Timeout,
    Error,
    /// For this many seconds.
    RateLimit(u64),
    /// alice moves main to this commit just before the call is served.
    Race(String),
}

#[derive(Clone, Default)]
pub struct Pull {
    pub title: String,
    pub author: String,
    /// `refs/heads/BRANCH`, or `refs/forks/OWNER/BRANCH` for a branch in a fork.
    pub source: String,
    pub base: String,
    pub head: String,
    pub draft: bool,
    pub closed: bool,
    pub merged: bool,
}

pub fn account(login: &str) -> u64 {
    ACCOUNTS.iter().position(|known| *known == login).map_or(0, |index| 1001 + index as u64)
}

pub fn user(login: &str) -> Value {
    let kind = if login.ends_with("[bot]") { "Bot" } else { "User" };
    shaped("simple-user", json!({"id": account(login), "login": login, "type": kind}))
}

impl State {
    pub fn new(bare: &Path, url: &str) -> Self {
        let mut this =
            Self { bare: bare.into(), url: url.into(), name: "acme/shop".into(), installation: 2, ..Self::default() };
        this.refs = this.read_refs();
        this
    }

    pub fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        git.current_dir(&self.bare);
        git
    }

    /// Takes whatever has changed in the bare repository as a push by `who`.
    pub fn pushed_by(&mut self, who: &str) {
        let now = self.read_refs();
        let before = std::mem::replace(&mut self.refs, now.clone());
        let names: std::collections::BTreeSet<&String> = before.keys().chain(now.keys()).collect();
        for name in names.into_iter().filter(|name| before.get(*name) != now.get(*name)) {
            let [old, new] = [&before, &now].map(|refs| refs.get(name).map_or(ZERO, String::as_str));
            let kind = match (old, new) {
                (ZERO, _) => "branch_creation",
                (_, ZERO) => "branch_deletion",
                _ => "push",
            };
            let fields = json!({"ref": name, "before": old, "after": new, "activity_type": kind, "actor": user(who)});
            self.activity.push(shaped("activity", fields));
            if !name.starts_with("refs/forks/") {
                self.announce(who, json!({"ref": name, "before": old, "after": new}));
            }
            for number in 1..=self.pulls.len() as u64 {
                let pull = self.pulls[number as usize - 1].clone();
                if pull.closed || new == ZERO {
                } else if pull.source == *name {
                    self.change(number, who, "synchronize", |_| {});
                } else if name == "refs/heads/main" && pull.base == "main" && self.contains(new, &pull.head) {
                    // GitHub promises this for the default branch only.
                    self.change(number, who, "closed", |pull| (pull.closed, pull.merged) = (true, true));
                }
            }
        }
    }

    pub fn open(&mut self, pull: Pull) -> u64 {
        let (author, number) = (pull.author.clone(), self.pulls.len() as u64 + 1);
        self.pulls.push(pull);
        self.change(number, &author, "opened", |_| {});
        number
    }

    pub fn change(&mut self, number: u64, who: &str, action: &str, edit: impl FnOnce(&mut Pull)) {
        let pull = &mut self.pulls[number as usize - 1];
        edit(pull);
        pull.head = self.refs[&pull.source].clone();
        let head = pull.head.clone();
        Run::of(self.git().args(["update-ref", &format!("refs/pull/{number}/head"), &head])).ok();
        self.announce(
            who,
            json!({"action": action, "number": number, "pull_request": self.pull(number, "pull-request")}),
        );
    }

    pub fn finish_ci(&mut self, commit: &str, conclusion: &'static str) {
        self.ci.insert(commit.to_owned(), conclusion);
        self.announce("deploy", json!({"action": "completed", "check_run": {"name": "ci", "head_sha": commit}}));
    }

    pub fn announce(&mut self, who: &str, mut event: Value) {
        (event["repository"], event["sender"]) = (self.repository(), user(who));
        if self.mail != Mail::Drop {
            self.outbox.push(event);
        }
    }

    /// The checks that active rulesets require.
    pub fn required(&self) -> Vec<Value> {
        let rules = self.rulesets.iter().flat_map(|ruleset| ruleset["rules"].as_array().unwrap());
        rules.filter(|rule| rule["type"] == "required_status_checks").cloned().collect()
    }

    pub fn ci_on(&self, commit: &str) -> Option<&'static str> {
        self.ci.get(commit).copied().or(self.ci_otherwise)
    }

    pub fn repository(&self) -> Value {
        let page = format!("{}/{}", self.url, self.name);
        let fields = json!({
            "id": REPOSITORY, "full_name": self.name, "default_branch": "main",
            "clone_url": format!("{page}.git"), "html_url": page,
        });
        shaped("repository", fields)
    }

    pub fn pull(&self, number: u64, schema: &str) -> Value {
        let (pull, mut source) = (&self.pulls[number as usize - 1], self.repository());
        let branch = match pull.source.strip_prefix("refs/forks/").and_then(|rest| rest.split_once('/')) {
            Some((owner, branch)) => {
                (source["id"], source["full_name"]) = (json!(REPOSITORY + 1), json!(format!("{owner}/fork")));
                branch
            }
            None => pull.source.trim_start_matches("refs/heads/"),
        };
        let fields = json!({
            "number": number, "title": pull.title, "user": user(&pull.author), "draft": pull.draft,
            "state": if pull.closed { "closed" } else { "open" }, "merged": pull.merged,
            "head": {"ref": branch, "sha": pull.head, "repo": source},
            "base": {"ref": pull.base, "repo": self.repository()},
        });
        shaped(schema, fields)
    }

    fn contains(&self, tip: &str, commit: &str) -> bool {
        self.git().args(["merge-base", "--is-ancestor", commit, tip]).status().unwrap().success()
    }

    fn read_refs(&self) -> BTreeMap<String, String> {
        let format = "--format=%(refname) %(objectname)";
        let listed = Run::of(self.git().args(["for-each-ref", format, "refs/heads", "refs/tags", "refs/forks"])).ok();
        listed.lines().filter_map(|line| line.split_once(' ')).map(|(name, id)| (name.into(), id.into())).collect()
    }
}
