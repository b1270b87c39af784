//! The ways in which a world's gate can be reached, so that one table of cases runs through them all.

use std::cell::Cell;

use serde_json::{Value, json};

use super::github::{self, APP, GitHub, Pull};
use super::listener::{Listener, eventually, http};
use super::servers::Kind;
use super::{Run, World};

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// Everything travels by git, through the hooks.
    Hook,
    /// Statements and reads go to the listener, and moves through the hook.
    Http,
    /// The repository is on the fake GitHub, and helper proposes by pull request.
    GitHub,
    /// As `Hook`, but behind a real server, to which each person logs in as herself.
    Server(Kind),
}

thread_local! {
    static ENTRY: Cell<Entry> = const { Cell::new(Entry::Hook) };
}

pub struct Served {
    pub listener: Listener,
    pub github: Option<GitHub>,
    /// Whether CI passes only while a command that lands is running, so that a case can act between approval and landing.
    stepwise: bool,
}

impl Entry {
    /// Each world that `case` makes is reached in this way.
    pub fn run<T>(self, case: impl FnOnce() -> T) -> T {
        let before = ENTRY.replace(self);
        let done = case();
        ENTRY.set(before);
        done
    }

    /// As [`Self::run`], but skips the case if a server that it needs is not installed.
    pub fn test(self, case: fn()) {
        match self {
            Self::Server(kind) if !kind.is_installed() => {}
            _ => self.run(case),
        }
    }

    pub fn current() -> Self {
        ENTRY.get()
    }

    /// As the policy lists it.
    pub fn account(name: &str) -> String {
        match Self::current() {
            Self::GitHub => format!("'github:{}'", github::account(name)),
            Self::Server(kind) => format!("'{}'", kind.account(name)),
            _ => format!("'git:{name}'"),
        }
    }
}

impl World {
    /// On the fake GitHub, where what is approved lands at once. `init` and `serve` are further flags for those.
    pub fn on_github(rules: &str, init: &[&str], serve: &[&str]) -> Self {
        Entry::GitHub.run(|| {
            let world = Self::ungated("");
            std::fs::write(world.path("policy.toml"), world.policy(rules)).unwrap();
            world.gate_on_github(init, serve, false).ok();
            world
        })
    }

    pub(super) fn gate_on_github(&self, init: &[&str], serve: &[&str], stepwise: bool) -> Run {
        let github = GitHub::start(&self.path("shop.git"));
        std::fs::write(self.path("app.pem"), github::app_key()).unwrap();
        let init = self.init_on(&github, "acme/shop", init);
        if init.status == 0 {
            let listener = Listener::start(self, "gate", serve);
            github.state().webhook = listener.url.clone();
            self.point_origin_at(&format!("{}/acme/shop.git", github.url));
            self.sign_in_to(Served { listener, github: Some(github), stepwise }, &[]);
            self.settle();
        }
        init
    }

    pub fn init_on(&self, github: &GitHub, name: &str, flags: &[&str]) -> Run {
        self.init_in("../gate", github, name, flags)
    }

    /// `folder` is the gate's.
    pub fn init_in(&self, folder: &str, github: &GitHub, name: &str, flags: &[&str]) -> Run {
        let mut init = self.command(super::BINARY);
        init.args(["init", "--github", name, "--policy", "../policy.toml", "--app-key", "../app.pem"]);
        init.args(self.gate_flags(folder));
        init.args(["--app-id", &APP.to_string(), "--api-url", &format!("{}/api/v3", github.url)]).args(flags);
        Run::of(init.env("COUNTERSIGN_ADMIN_TOKEN", "an-admins-token"))
    }

    /// People's own pushes go straight to the bare repository.
    pub fn point_origin_at(&self, url: &str) {
        self.sh(&format!("git remote set-url origin {url} && git config --add url.../shop.git.insteadOf {url}")).ok();
    }

    pub(super) fn serve_hooked(&self) {
        let served =
            Served { listener: Listener::start(self, "shop.git/countersign", &[]), github: None, stepwise: false };
        self.sign_in_to(served, &["--repository", "git.example.com/shop"]);
    }

    /// As deploy, whom nobody supervises: bringing commits then excludes no human.
    fn sign_in_to(&self, served: Served, flags: &[&str]) {
        self.cs("deploy", &[&["login", &served.listener.url], flags].concat()).ok();
        assert!(self.served.set(served).is_ok(), "a world has one gate");
    }

    pub fn listener(&self) -> &Listener {
        &self.served.get().unwrap().listener
    }

    pub fn github(&self) -> &GitHub {
        self.served.get().unwrap().github.as_ref().unwrap()
    }

    pub(super) fn is_on_github(&self) -> bool {
        self.served.get().is_some_and(|served| served.github.is_some())
    }

    /// Waits until GitHub has nothing more to deliver, and the listener nothing more to do.
    #[track_caller]
    pub fn settle(&self) {
        let quiet = || !self.github().flush() && self.listener().is_idle();
        eventually("the listener comes to rest", || (quiet() && quiet()).then_some(()));
    }

    /// `who` force-pushes the clone's HEAD.
    pub fn push_as(&self, who: &str, name: &str) {
        let mut github = self.github().state();
        self.sh(&format!("git push -qf origin HEAD:{name}")).ok();
        github.pushed_by(who);
    }

    /// `who` pushes the clone's HEAD to a new branch, and opens a pull request for main. Returns its number.
    pub fn open_pull(&self, who: &str, edit: impl FnOnce(&mut Pull)) -> u64 {
        let source = format!("refs/heads/topic-{}", self.github().state().pulls.len() + 1);
        let mut pull =
            Pull { title: "A change".into(), author: who.into(), source, base: "main".into(), ..Pull::default() };
        edit(&mut pull);
        self.push_as(who, &pull.source);
        self.github().state().open(pull)
    }

    /// Once all is settled: the open request that stands for a pull request.
    #[track_caller]
    pub fn request_of(&self, number: u64) -> Option<String> {
        self.settle();
        let listed = self.cs("", &["list", "--json"]).json();
        let is_it = |each: &&Value| each["pull"]["number"] == number;
        let mut found =
            listed.as_array().unwrap().iter().filter(is_it).map(|each| each["id"].as_str().unwrap().to_owned());
        let request = found.next();
        assert_eq!(found.next(), None, "a pull request has one request at a time");
        request
    }

    pub(super) fn letting_ci_pass(&self, lands: bool, command: impl FnOnce() -> Run) -> Run {
        if !(lands && self.served.get().is_some_and(|served| served.stepwise)) {
            return command();
        }
        self.github().state().ci_otherwise = Some("success");
        let run = command();
        self.settle();
        self.github().state().ci_otherwise = None;
        run
    }

    /// Only the gate pushes to GitHub, so what would be a push asks the gate for the same move, past the client.
    pub(super) fn ask_for_move(&self, refspec: &str) -> Run {
        let (rev, name) = refspec.trim_start_matches("--force ").split_once(':').unwrap();
        let name = if name.starts_with("refs/") { name.to_owned() } else { format!("refs/heads/{name}") };
        let new = self.sh(&format!("git rev-parse {rev}")).ok();
        let body = json!({"ref": name, "old": self.head(&name), "new": new});
        self.github().state().ci.insert(new.clone(), "success");
        let (status, out) = self.call("/moves?remote=127.0.0.1/acme/shop", body.to_string().as_bytes());
        self.github().state().ci.remove(&new);
        let refusal = serde_json::from_str::<countersign::error::Refusal>(&out);
        let err = refusal.map(|refusal| refusal.to_string()).unwrap_or_default();
        Run { command: format!("POST /moves {body}"), status: i32::from(status != 200), out, err }
    }

    /// Calls the listener as whoever last signed in.
    pub fn call(&self, path: &str, body: &[u8]) -> (u16, String) {
        let bearer = format!("Bearer {}", self.read("work/.git/countersign/origin/sign-in"));
        let headers = [("authorization", bearer.as_str()), ("content-type", "application/json")];
        http(&format!("{}{path}", self.listener().url), &headers, body).unwrap()
    }
}
