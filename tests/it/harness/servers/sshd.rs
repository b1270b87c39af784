//! OpenSSH's server. Its accounts come from a file, through nss_wrapper, so that the machine's own are left alone.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::{Daemon, Home, LOGINS, Repository, Server, free_port};

const PROGRAM: &str = "/usr/sbin/sshd";
static NSS_WRAPPER: LazyLock<PathBuf> =
    LazyLock::new(|| format!("/usr/lib/{}-linux-gnu/libnss_wrapper.so", std::env::consts::ARCH).into());

pub struct Sshd {
    _daemon: Daemon,
    pub home: Home,
    pub port: u16,
}

/// An account for each login, and the account `git` for anyone whose key is added to it.
pub struct GitShell(pub Sshd);

pub(super) fn needs() -> [(&'static str, &'static Path); 2] {
    [("sshd", Path::new(PROGRAM)), ("nss_wrapper", &NSS_WRAPPER)]
}

impl Sshd {
    /// Each login gets a key in `keys/`. `settings` are for `sshd_config`.
    pub fn start(home: Home, accounts: &[&str], shell: &str, settings: &str) -> Self {
        let (root, port, Home { uid, gid, .. }) = (home.path("").display().to_string(), free_port(), &home);
        let logins = LOGINS.join(" ");
        home.sh(&format!("mkdir keys; for key in host {logins}; do ssh-keygen -q -t ed25519 -N '' -f keys/$key; done"))
            .ok();
        let line = |name: &&str| format!("{name}:*:{uid}:{gid}::{root}:{shell}\n");
        home.write("passwd", &accounts.iter().map(line).collect::<String>());
        home.write("group", &format!("git:x:{gid}:\n"));
        home.write("known_hosts", &format!("[127.0.0.1]:{port} {}", home.sh("cat keys/host.pub").ok()));
        // The default exchange of keys costs several times what the push does.
        home.write(
            "sshd_config",
            &format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {root}/keys/host\nPidFile none\nAuthenticationMethods publickey
                 KexAlgorithms ecdh-sha2-nistp256\nMaxStartups 100\nAcceptEnv GIT_PROTOCOL\n{settings}\n"
            ),
        );
        let wrapper = NSS_WRAPPER.display();
        let accounts = format!("LD_PRELOAD={wrapper} NSS_WRAPPER_PASSWD={root}/passwd NSS_WRAPPER_GROUP={root}/group");
        Self { _daemon: home.serve(&format!("{accounts} {PROGRAM} -D -e -f {root}/sshd_config"), port), home, port }
    }

    /// From now on, `who` is whoever comes to `account` with `key`.
    pub fn add_login(&self, who: &str, account: &str, key: &Path) {
        let hosts = self.home.path("known_hosts");
        let ssh = format!("ssh -F none -o BatchMode=yes -o UserKnownHostsFile={}", hosts.display());
        self.home.add_login(who, &format!("[core]\nsshCommand = {ssh} -l {account} -i {}", key.display()));
    }
}

impl GitShell {
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<GitShell>> = LazyLock::new(|| Arc::new(GitShell::start()));
        SHARED.clone()
    }

    fn start() -> Self {
        let home = Home::make();
        let shell = home.sh("command -v git-shell").ok();
        let settings = "AuthorizedKeysFile keys/%u.pub\nExposeAuthInfo yes\nPermitUserEnvironment COUNTERSIGN_PUSHER";
        let sshd = Sshd::start(home, &[&LOGINS[..], &["git"]].concat(), &shell, settings);
        LOGINS.iter().for_each(|who| sshd.add_login(who, who, &sshd.home.path(&format!("keys/{who}"))));
        Self(sshd)
    }
}

impl Server for GitShell {
    fn home(&self) -> &Home {
        &self.0.home
    }

    fn create(&self, name: &str) -> Repository {
        self.home().sh(&format!("git init -q --bare -b main {name}.git")).ok();
        let path = self.home().path(&format!("{name}.git"));
        Repository { name: name.to_owned(), url: format!("ssh://127.0.0.1:{}{}", self.0.port, path.display()), path }
    }
}
