//! A real Gitea on loopback.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::listener::{eventually, http};
use super::servers::{Daemon, Home, LOGINS, Repository, Server, free_port};

pub struct Gitea {
    _daemon: Daemon,
    home: Home,
    pub url: String,
    /// The port of its own ssh server.
    pub ssh_port: u16,
    pub tokens: BTreeMap<&'static str, String>,
}

pub(super) fn program() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/forge-tools/gitea/bin/gitea")
}

impl Gitea {
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Gitea>> = LazyLock::new(|| Arc::new(Gitea::start()));
        SHARED.clone()
    }

    /// Each new repository gets what the folder `template` in its home then holds.
    pub fn start() -> Self {
        let (home, port, ssh_port) = (Home::make(), free_port(), free_port());
        home.install(program());
        let account = home.sh("mkdir template; ssh-keygen -q -t ed25519 -N '' -f host_key; id -un").ok();
        let (url, root) = (format!("http://127.0.0.1:{port}"), home.path("").display().to_string());
        let settings = format!(
            "RUN_USER = {account}\nWORK_PATH = {root}
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}/\nOFFLINE_MODE = true
             START_SSH_SERVER = true\nSSH_LISTEN_HOST = 127.0.0.1\nSSH_PORT = {ssh_port}\nBUILTIN_SSH_SERVER_USER = git
             SSH_SERVER_HOST_KEYS = {root}/host_key
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000
             [repository]\nROOT = {root}/repositories\n[git.config]\ninit.templateDir = {root}/template
             [security]\nINSTALL_LOCK = true\n[picture]\nDISABLE_GRAVATAR = true\n[cron.update_checker]\nENABLED = false
             [webhook]\nALLOWED_HOST_LIST = loopback\n[actions]\nENABLED = false\n[log]\nMODE = file\n"
        );
        home.write("app.ini", &settings);
        let gitea = format!("USER={account} GITEA_WORK_DIR={root} {root}/bin/gitea --config {root}/app.ini");
        home.sh(&format!("{gitea} migrate")).ok();
        let token = |name: &'static str| {
            let admin = if name == "alice" { " --admin" } else { "" };
            let create = format!(
                "{gitea} admin user create --username {name} --email {name}@example.com --random-password \
                 --must-change-password=false --access-token --access-token-name test --access-token-scopes {}{admin}",
                if name == "gatekeeper" { "write:repository,write:issue,read:user" } else { "all" }
            );
            let said = home.sh(&create).ok();
            let token = said.lines().find(|line| line.starts_with("Access token")).unwrap().rsplit(' ').next().unwrap();
            home.add_login(name, &format!("[http]\nextraHeader = Authorization: token {token}"));
            (name, token.to_owned())
        };
        let tokens = LOGINS.map(token).into();
        let this = Self { _daemon: home.serve(&format!("{gitea} web"), port), home, url, ssh_port, tokens };
        eventually("Gitea answers", || {
            http(&format!("{}/api/healthz", this.url), &[], b"").filter(|(status, _)| *status == 200)
        });
        this
    }

    /// `call` is a method and a path under `/api/v1`.
    pub fn try_call(&self, who: &str, call: &str, body: Value) -> (u16, Value) {
        let (method, path) = call.split_once(' ').unwrap();
        let (token, body) =
            (format!("token {}", self.tokens[who]), if body.is_null() { String::new() } else { body.to_string() });
        let headers = [("authorization", token.as_str()), ("content-type", "application/json")];
        let url = format!("{}/api/v1{path}", self.url);
        let (status, reply) = super::listener::exchange(method, &url, &headers, body.as_bytes()).unwrap();
        (status, serde_json::from_str(&reply).unwrap_or_default())
    }

    #[track_caller]
    pub fn call(&self, who: &str, call: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(who, call, body);
        assert!(status < 300, "{call} answered {status}: {reply}");
        reply
    }

    /// A URL with which git acts as `who`.
    pub fn remote(&self, who: &str, repository: &str) -> String {
        format!("{}/{repository}.git", self.url.replace("://", &format!("://{who}:{}@", self.tokens[who])))
    }
}

impl Server for Gitea {
    fn home(&self) -> &Home {
        &self.home
    }

    /// It is alice's, and everyone may write to it.
    fn create(&self, name: &str) -> Repository {
        self.call("alice", "POST /user/repos", json!({"name": name, "private": true, "default_branch": "main"}));
        for who in &LOGINS[1..] {
            self.call("alice", &format!("PUT /repos/alice/{name}/collaborators/{who}"), json!({"permission": "write"}));
        }
        let path = self.home.path(&format!("repositories/alice/{name}.git"));
        Repository { name: name.to_owned(), url: format!("{}/alice/{name}.git", self.url), path }
    }
}
