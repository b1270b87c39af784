//! git-http-backend behind lighttpd, which asks for a password.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Daemon, Home, LOGINS, Repository, Server, free_port};

pub(super) const PROGRAM: &str = "/usr/sbin/lighttpd";

pub struct Lighttpd {
    _daemon: Daemon,
    home: Home,
    port: u16,
}

impl Lighttpd {
    /// With the configuration that the manual gives.
    pub fn start() -> Self {
        let (home, port) = (Home::make(), free_port());
        let root = home.path("").display().to_string();
        let mut passwords = String::new();
        for who in LOGINS {
            let entry = format!("{who}:{:x}", fastrand::u128(..));
            home.add_login(who, &format!("[http]\nextraHeader = Authorization: Basic {}", STANDARD.encode(&entry)));
            passwords += &format!("{entry}\n");
        }
        home.write("passwords", &passwords);
        let manual = include_str!("../../../../docs/http-backend.md");
        let settings = manual.split("```").find_map(|block| block.strip_prefix("lighttpd\n")).unwrap();
        let settings = settings
            .replace("/usr/lib/git-core", &home.sh("mkdir git empty; git --exec-path").ok())
            .replace("/srv/git", &format!("{root}/git"))
            .replace("/etc/lighttpd/git-users", &format!("{root}/passwords"))
            .replace("htpasswd", "plain");
        let listen =
            format!("server.bind = \"127.0.0.1\"\nserver.port = {port}\nserver.document-root = \"{root}/empty\"");
        home.write("lighttpd.conf", &format!("{listen}\nserver.modules = ()\n{settings}"));
        Self { _daemon: home.serve(&format!("{PROGRAM} -D -f lighttpd.conf"), port), home, port }
    }
}

impl Server for Lighttpd {
    fn home(&self) -> &Home {
        &self.home
    }

    fn create(&self, name: &str) -> Repository {
        let path = format!("git/{name}.git");
        self.home.sh(&format!("git init -q --bare -b main {path}")).ok();
        Repository {
            name: name.to_owned(),
            url: format!("http://127.0.0.1:{}/{path}", self.port),
            path: self.home.path(&path),
        }
    }
}
