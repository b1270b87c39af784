//! A gated bare repository, a clone of it, and a cast with real keys, in a temporary folder.
//!
//! alice and bob are admins and maintainers, carol is a maintainer, dave has no role. helper is alice's agent,
//! reviewbot is bob's, deploy is a service, and mallory is in no policy.

mod entry;
pub mod gitea;
pub mod github;
pub mod listener;
pub mod postgres;
mod run;
pub mod servers;
pub mod statements;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub use entry::Entry;
pub use run::Run;

pub const BINARY: &str = env!("CARGO_BIN_EXE_countersign");
pub const HOOK_BINARY: &str = env!("CARGO_BIN_EXE_countersign-hook");
pub const MAIN: &str = "[[rules]]\nrefs = ['refs/heads/main', 'refs/heads/release/*', 'refs/tags/v*']\n";
pub const POLICY: &str = ".countersign/policy.toml";

pub struct World {
    /// First, so that it stops before its folder goes.
    served: std::sync::OnceLock<entry::Served>,
    hosted: std::sync::OnceLock<servers::Hosted>,
    database: std::sync::OnceLock<postgres::Scratch>,
    root: tempfile::TempDir,
    /// Set for every command from then on.
    pub env: Vec<(String, String)>,
}

/// Says that a test did not run, past the test runner's capture of output.
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or("").to_owned();
    // In one piece, because `.ci/run` reads these lines.
    let _ = std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes());
}

/// Asks until there is an answer, for a minute at most.
#[track_caller]
pub fn eventually<T>(ask: impl FnMut() -> Option<T>) -> T {
    listener::eventually("there was an answer", ask)
}

/// A folder of public test files that are kept outside the project.
pub fn outside(folder: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/outside").join(folder);
    if !path.is_dir() {
        skip(&format!("../shared/outside/{folder} is absent"));
    }
    path.is_dir().then_some(path)
}

/// What `.ci/forge-tools` has installed under this name. `otherwise`: what goes untested without it.
pub fn forge_tool(name: &str, otherwise: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/forge-tools").join(name);
    if !path.is_dir() {
        skip(&format!("{otherwise}: run .ci/forge-tools"));
    }
    path.is_dir().then_some(path)
}

/// OpenSSH's software security key.
pub fn security_key_provider() -> Option<String> {
    let path = std::env::var("SK_DUMMY").unwrap_or("/usr/lib/openssh/regress/misc/sk-dummy/sk-dummy.so".to_owned());
    if !Path::new(&path).exists() {
        skip("sk-dummy.so is absent: install Debian's openssh-tests, or name the file in SK_DUMMY");
    }
    Path::new(&path).exists().then_some(path)
}

impl World {
    pub fn new() -> Self {
        Self::with_rules(MAIN)
    }

    /// One rule for the usual refs, with these further lines.
    pub fn with(lines: &str) -> Self {
        Self::with_rules(&format!("{MAIN}{lines}\n"))
    }

    pub fn with_rules(rules: &str) -> Self {
        let world = Self::ungated("");
        world.gate(&world.policy(rules));
        world
    }

    /// One gate, in `gate`, for shop and for a second repository, which is the remote `blog`.
    pub fn with_blog() -> Self {
        let world = Self::ungated("");
        std::fs::write(world.path("policy.toml"), world.policy(MAIN)).unwrap();
        world
            .sh("git clone -q --bare ../shop.git ../blog.git && git remote add blog ../blog.git
            countersign init ../shop.git --gate ../gate --policy ../policy.toml --remote git.example.com/shop
            countersign init ../blog.git --gate ../gate --remote git.example.com/blog")
            .ok();
        world
    }

    /// As [`Self::with_rules`], but alice and carol approve with security keys, and erin's also asks for a PIN.
    pub fn with_security_keys(rules: &str) -> Option<Self> {
        let mut world = Self::ungated("");
        world.env.push(("SSH_SK_PROVIDER".into(), security_key_provider()?));
        world.askpass("1234");
        world.keygen("alice", "-t ed25519-sk");
        world.keygen("carol", "-t ecdsa-sk");
        world.keygen("erin", "-t ed25519-sk -O verify-required");
        world.gate(&(world.policy(rules) + &world.human("erin", "'maintainer'")));
        Some(world)
    }

    /// `flags` are for `git init`. main has one commit.
    pub fn ungated(flags: &str) -> Self {
        let world = Self {
            served: Default::default(),
            hosted: Default::default(),
            database: Default::default(),
            root: tempfile::tempdir().unwrap(),
            env: Vec::new(),
        };
        ["work", "keys"].iter().for_each(|folder| std::fs::create_dir(world.path(folder)).unwrap());
        world.sh(&format!(
            "for name in alice bob carol dave helper reviewbot deploy mallory; do ssh-keygen -q -t ed25519 -N '' -f ../keys/$name; done
             git init -q --template= --bare -b main {flags} ../shop.git && git init -q --template= -b main {flags}
             git remote add origin ../shop.git
             seq 30 > README && git add README && git commit -qm 'Open the shop' && git push -q origin main"
        )).ok();
        world
    }

    pub fn gate(&self, policy: &str) {
        self.try_gate(policy).ok();
    }

    pub fn try_gate(&self, policy: &str) -> Run {
        std::fs::write(self.path("policy.toml"), policy).unwrap();
        if Entry::current() == Entry::GitHub {
            return self.gate_on_github(&["--apply-rules", "--require-check", "ci"], &[], true);
        }
        if let Entry::Server(kind) = Entry::current() {
            return self.gate_on(kind.shared());
        }
        let init = ["init", "../shop.git", "--policy", "../policy.toml", "--remote", "git@git.example.com:shop.git"];
        let init = match postgres::Ledger::current() {
            postgres::Ledger::Sqlite => self.cs("", &init),
            postgres::Ledger::Postgres => {
                self.cs("", &[&init[..], &self.gate_flags("../shop.git/countersign")].concat())
            }
        };
        if Entry::current() == Entry::Http && init.status == 0 {
            self.serve_hooked();
        }
        init
    }

    /// The cast, then `rules`.
    pub fn policy(&self, rules: &str) -> String {
        let humans = [
            ("alice", "'admin', 'maintainer'"),
            ("bob", "'admin', 'maintainer'"),
            ("carol", "'maintainer'"),
            ("dave", ""),
        ];
        let machines = [
            ("helper", "'agent'\nsupervisor = 'alice'"),
            ("reviewbot", "'agent'\nsupervisor = 'bob'"),
            ("deploy", "'service'"),
        ];
        let machine = |(name, kind): (&str, &str)| {
            format!(
                "[principals.{name}]\nkind = {kind}\nemails = ['{name}@example.com']\n{}keys = ['{}']\n",
                if matches!(Entry::current(), Entry::GitHub | Entry::Server(_)) {
                    format!("accounts = [{}]\n", Entry::account(name))
                } else {
                    String::new()
                },
                self.public_key(name)
            )
        };
        format!(
            "version = 1\n{}{}{rules}\n",
            humans.map(|(name, roles)| self.human(name, roles)).concat(),
            machines.map(machine).concat()
        )
    }

    pub fn human(&self, name: &str, roles: &str) -> String {
        let key = self.public_key(name);
        let list = if key.starts_with("sk-") { "keys" } else { "software_keys" };
        format!(
            "[principals.{name}]\nkind = 'human'\nroles = [{roles}]\nemails = ['{name}@example.com']\naccounts = [{}]\n{list} = ['{key}']\n",
            Entry::account(name)
        )
    }

    pub fn keygen(&self, name: &str, flags: &str) {
        self.sh(&format!("rm -f ../keys/{name}; ssh-keygen -q -N '' {flags} -f ../keys/{name}")).ok();
    }

    /// Answers each of OpenSSH's prompts with `secret`.
    pub fn askpass(&mut self, secret: &str) {
        self.script("askpass", &format!("echo {secret}"));
        self.env.push(("SSH_ASKPASS".into(), self.path("askpass").display().to_string()));
        self.env.push(("SSH_ASKPASS_REQUIRE".into(), "force".into()));
    }

    /// Written by a child: a file that this process had open for writing could be busy when another test forks.
    pub fn script(&self, path: &str, body: &str) {
        let write = r#"mkdir -p "$(dirname "$0")" && printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        Run::of(self.command("sh").args(["-c", write]).arg(self.path(path)).arg(body)).ok();
    }

    pub fn public_key(&self, name: &str) -> String {
        self.read(&format!("keys/{name}.pub")).trim().to_owned()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    /// In the clone, cut off from the machine's own configuration. Commits are helper's.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        command.current_dir(self.path("work")).stdin(Stdio::null()).env_clear();
        command.env("PATH", path).env("HOME", self.root.path()).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Helper").env(format!("GIT_{role}_EMAIL"), "helper@example.com");
        }
        command.envs(self.login("")).envs(self.env.iter().cloned());
        command
    }

    pub fn sh(&self, script: &str) -> Run {
        Run::of(self.command("sh").args(["-ec", script]))
    }

    /// Runs countersign with `who`'s key.
    pub fn cs(&self, who: &str, args: &[&str]) -> Run {
        let key = self.path("keys").join(who);
        let run = || Run::of(self.command(BINARY).args(args).envs(self.login(who)).env("COUNTERSIGN_KEY", key));
        self.letting_ci_pass(args.contains(&"promote") || args.contains(&"--promote"), run)
    }

    /// Commits a file on top of the clone's HEAD.
    pub fn commit(&self, path: &str, text: &str) -> String {
        self.commit_with(path, text, "")
    }

    /// `flags` are for `git commit`.
    pub fn commit_with(&self, path: &str, text: &str, flags: &str) -> String {
        let file = self.path("work").join(path);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
        self.sh(&format!("git add -A && git commit -qm 'Change a file' {flags} && git rev-parse HEAD")).ok()
    }

    /// Puts the clone on the server's main.
    pub fn start_over(&self) {
        self.sh("git fetch -q origin && git checkout -q --detach origin/main").ok();
    }

    /// helper's request for one new commit on the server's main.
    pub fn propose(&self, path: &str, text: &str) -> String {
        self.start_over();
        self.commit(path, text);
        match self.is_on_github() {
            true => self.request_of(self.open_pull("helper", |_| {})).unwrap(),
            false => self.request("helper", &[]),
        }
    }

    #[track_caller]
    pub fn request(&self, who: &str, args: &[&str]) -> String {
        self.cs(who, &[&["request", "--json"], args].concat()).json()["id"].as_str().unwrap().to_owned()
    }

    pub fn approve(&self, who: &str, id: &str) -> Run {
        self.cs(who, &["approve", id, "--yes"])
    }

    pub fn promote(&self, id: &str) -> Run {
        self.cs("", &["promote", id])
    }

    /// bob approves, and it lands.
    #[track_caller]
    pub fn land(&self, id: &str) {
        self.approve("bob", id).ok();
        self.promote(id).ok();
    }

    /// A plain `git push`.
    pub fn push(&self, refspecs: &str) -> Run {
        match self.is_on_github() {
            true => self.ask_for_move(refspecs),
            false => self.sh(&format!("git push -q origin {refspecs}")),
        }
    }

    pub fn show(&self, id: &str) -> Value {
        self.cs("", &["show", id, "--json"]).json()
    }

    pub fn state(&self, id: &str) -> String {
        self.show(id)["state"].as_str().unwrap().to_owned()
    }

    /// Where a ref is on the server; empty if it is absent.
    pub fn head(&self, name: &str) -> String {
        self.sh(&format!("git -C ../shop.git for-each-ref --format='%(objectname)' {name}")).ok()
    }

    pub fn main(&self) -> String {
        self.head("refs/heads/main")
    }

    /// Moves a ref on the server with no hook running.
    pub fn bypass(&self, name: &str, rev: &str) {
        self.sh(&format!("id=$(git rev-parse {rev}); git -C ../shop.git fetch -q \"$PWD\" $id; git -C ../shop.git update-ref {name} $id")).ok();
        if self.hosted.get().is_some() {
            self.sh("chown -R --reference=../shop.git/ ../shop.git/").ok();
        }
    }

    /// Changes some rows of the gate's SQLite file, behind its back.
    pub fn edit_tables(&self, sql: &str) {
        let tables = rusqlite::Connection::open(self.path("shop.git/countersign/ledger.sqlite")).unwrap();
        assert_ne!(tables.execute(sql, []).unwrap(), 0, "{sql}");
    }

    /// The ledger's entries of one kind, as `log` files them.
    pub fn entries(&self, kind: &str) -> Vec<Value> {
        let log = self.cs("", &["log", "--json"]).json();
        log.as_array().unwrap().iter().filter(|entry| entry["kind"] == kind).cloned().collect()
    }
}
