//! The account that a server runs as, and its folder. Under root it is `nobody`: Gitea will not run as root, and
//! whoever pushes should not own the repository.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::harness::listener::eventually;
use crate::harness::{BINARY, HOOK_BINARY, Run};

const NOBODY: u32 = 65534;

pub struct Home {
    folder: tempfile::TempDir,
    pub uid: u32,
    pub gid: u32,
}

/// A server that ends, and takes its home with it, when this is dropped or the tests end in whatever way.
pub struct Daemon {
    tether: Child,
    output: PathBuf,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Home {
    pub fn make() -> Self {
        let (uid, gid) = match rustix::process::geteuid().as_raw() {
            0 => (NOBODY, NOBODY),
            uid => (uid, rustix::process::getegid().as_raw()),
        };
        let home = Self { folder: tempfile::tempdir().unwrap(), uid, gid };
        std::os::unix::fs::chown(home.folder.path(), Some(uid), Some(gid)).unwrap();
        home.sh("chmod 700 . && mkdir bin logins").ok();
        home.install(BINARY.into());
        home.install(HOOK_BINARY.into());
        home
    }

    /// Puts a program on the account's path, since the checkout may be closed to it.
    pub fn install(&self, program: PathBuf) {
        Run::of(Command::new("sh").args(["-c", r#"ln "$0" "$1" || cp "$0" "$1""#]).args([program, self.path("bin")]))
            .ok();
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path).components().collect()
    }

    pub fn write(&self, path: &str, text: &str) {
        std::fs::write(self.path(path), text).unwrap();
        std::os::unix::fs::chown(self.path(path), Some(self.uid), Some(self.gid)).unwrap();
    }

    pub fn sh(&self, script: &str) -> Run {
        Run::of(&mut self.shell(script))
    }

    /// Starts the shell command `server`, and waits until it listens on `port`.
    pub fn serve(&self, server: &str, port: u16) -> Daemon {
        let mut tether =
            self.shell(&format!("exec >output 2>&1; {server} & read -r _ || :; kill $! || :; wait; rm -rf \"$HOME\""));
        let daemon = Daemon {
            tether: tether.stdin(Stdio::piped()).process_group(0).spawn().unwrap(),
            output: self.path("output"),
        };
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        daemon
    }

    /// Writes the git configuration with which a client logs in as `who`.
    pub fn add_login(&self, who: &str, settings: &str) {
        // The tests read the server's refs from its files.
        self.write(&format!("logins/{who}"), &format!("[safe]\ndirectory = *\n{settings}\n"));
    }

    pub fn login_file(&self, who: &str) -> PathBuf {
        self.path("logins").join(who)
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.path("")).uid(self.uid).gid(self.gid).stdin(Stdio::null());
        shell.env_clear().env("HOME", self.path(""));
        shell.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", self.path("bin").display()));
        shell
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the server said:\n{}", std::fs::read_to_string(&self.output).unwrap_or_default());
        }
        // Waiting closes its input first.
        let _ = self.tether.wait();
    }
}
