//! A real Gitea on loopback, in a world's folder.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use serde_json::Value;

use super::listener::{eventually, http};
use super::{Run, World, forge_tool};

/// Gitea will not run as root.
const NOBODY: u32 = 65534;
/// Their ids count from 1. alice is the site's admin.
pub const USERS: [&str; 5] = ["alice", "bob", "carol", "helper", "gatekeeper"];

pub struct Gitea {
    pub url: String,
    pub tokens: BTreeMap<&'static str, String>,
    child: Child,
}

impl Gitea {
    /// `None` if it is not installed.
    pub fn start(world: &World) -> Option<Self> {
        let (installed, home) = (forge_tool("gitea", "nothing is tried against a real Gitea")?, world.path("gitea"));
        std::fs::create_dir(&home).unwrap();
        let (mut program, is_root) = (installed.join("bin/gitea"), home.metadata().unwrap().uid() == 0);
        if is_root {
            world.sh(&format!("cp '{}' ../gitea/ && chown {NOBODY} ../gitea", program.display())).ok();
            std::fs::set_permissions(world.path(""), std::fs::Permissions::from_mode(0o711)).unwrap();
            program = home.join("gitea");
        }
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let url = format!("http://127.0.0.1:{port}");
        let account = world.sh(&format!("id -un {}", home.metadata().unwrap().uid())).ok();
        let gitea = |args: &str| {
            let mut gitea = Command::new(&program);
            gitea.args(args.split(' ')).current_dir(&home).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
            gitea.env("HOME", &home).env("GITEA_WORK_DIR", &home).env("GITEA_CUSTOM", &home).env("USER", &account);
            if is_root {
                gitea.uid(NOBODY).gid(NOBODY);
            }
            gitea
        };
        let settings = format!(
            "RUN_USER = {account}
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}/\nOFFLINE_MODE = true\nDISABLE_SSH = true
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000
             [security]\nINSTALL_LOCK = true\n[picture]\nDISABLE_GRAVATAR = true\n[cron.update_checker]\nENABLED = false
             [webhook]\nALLOWED_HOST_LIST = loopback\n[actions]\nENABLED = false\n[log]\nMODE = file\n"
        );
        std::fs::create_dir(home.join("conf")).unwrap();
        std::fs::write(home.join("conf/app.ini"), settings).unwrap();
        if is_root {
            world.sh(&format!("chown -R {NOBODY} ../gitea/conf")).ok();
        }
        Run::of(&mut gitea("migrate")).ok();
        let token = |name: &'static str| {
            let admin = if name == "alice" { " --admin" } else { "" };
            let create = format!(
                "admin user create --username {name} --email {name}@example.com --random-password \
                 --must-change-password=false --access-token --access-token-name test --access-token-scopes {}{admin}",
                if name == "gatekeeper" { "write:repository,write:issue,read:user" } else { "all" }
            );
            let said = Run::of(&mut gitea(&create)).ok();
            let line = said.lines().find(|line| line.starts_with("Access token")).unwrap();
            (name, line.rsplit(' ').next().unwrap().to_owned())
        };
        let tokens = USERS.map(token).into();
        let this = Self { tokens, child: gitea("web").stdout(std::process::Stdio::null()).spawn().unwrap(), url };
        eventually("Gitea listens", || {
            http(&format!("{}/api/healthz", this.url), &[], b"").filter(|(status, _)| *status == 200)
        });
        Some(this)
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

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
