//! Real PostgreSQL on loopback, and the switch that puts a world's ledger in it.
//!
//! `COUNTERSIGN_TEST_LEDGER=postgres` does that for every test.

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use countersign::gate::nonce;
use countersign::ledger::database::{Address, Database, Postgres, Sqlite};

use super::{Run, World, skip};

/// Whom the server runs as when the tests run as root, which it refuses to.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq)]
pub enum Ledger {
    Sqlite,
    Postgres,
}

thread_local! {
    static LEDGER: Cell<Option<Ledger>> = const { Cell::new(None) };
}

pub struct Cluster {
    pub port: u16,
    pub password: String,
    pub folder: PathBuf,
    /// Stops the server and removes its folder once its input closes, so also if the tests are killed.
    janitor: Child,
}

/// An empty database that an ordinary role owns.
pub struct Scratch {
    pub url: String,
    name: String,
    cluster: &'static Cluster,
}

impl Ledger {
    pub fn current() -> Self {
        LEDGER.get().unwrap_or_else(|| match std::env::var("COUNTERSIGN_TEST_LEDGER").as_deref() {
            Ok("postgres") => Self::Postgres,
            Ok("sqlite") | Err(_) => Self::Sqlite,
            Ok(other) => panic!("COUNTERSIGN_TEST_LEDGER is sqlite or postgres, not {other}"),
        })
    }

    /// Each world that `case` makes has this ledger. It is skipped if that is not installed.
    pub fn test(self, case: impl FnOnce()) {
        if self == Self::Sqlite || is_installed() {
            let before = LEDGER.replace(Some(self));
            case();
            LEDGER.set(before);
        }
    }

    /// For a test of SQLite's own files: its worlds are on SQLite, whatever the switch says.
    pub fn only_sqlite() {
        LEDGER.set(Some(Self::Sqlite));
    }
}

pub fn is_installed() -> bool {
    programs().ok_or_else(|| skip("PostgreSQL is absent: install Debian's postgresql")).is_ok()
}

fn programs() -> Option<PathBuf> {
    let versions = Path::new("/usr/lib/postgresql").read_dir().ok()?.flatten();
    versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max()
}

impl Cluster {
    /// For tests that leave the server as it is.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(Self::new)
    }

    /// Its defaults are those that a gate must not rely on: text sorts as in a dictionary, and commits do not wait.
    pub fn new() -> Self {
        let (folder, password) = (tempfile::tempdir().unwrap().keep(), nonce().unwrap());
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut janitor = shell(&folder, r#"read -r _ || :; pg_ctl -D data -m immediate stop || :; rm -rf "$PWD""#);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let mut cluster = Self { port: 0, password, janitor: janitor.spawn().unwrap(), folder };
        let setup = r#"
            echo "$PASSWORD" > password
            initdb -D data -U admin --pwfile=password -A scram-sha-256 --no-sync -E UTF8 --locale-provider=icu --icu-locale=en-US
            printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = '$PWD'" fsync=off max_connections=400 \
                shared_buffers=32MB synchronous_commit=off "default_transaction_isolation = serializable" >> data/postgresql.conf"#;
        Run::of(shell(&cluster.folder, setup).env("PASSWORD", &cluster.password)).ok();
        // Another test may take the port between finding it free and listening on it.
        super::eventually(|| {
            cluster.port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            cluster.try_start()
        });
        cluster.sql("postgres", &format!("CREATE ROLE gate LOGIN PASSWORD '{}'", cluster.password));
        cluster
    }

    /// Makes a database, and returns its URL.
    pub fn create(&self, name: &str) -> String {
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER gate"));
        format!("postgres://gate:{}@127.0.0.1:{}/{name}", self.password, self.port)
    }

    pub fn admin(&self, database: &str) -> postgres::Client {
        let url = format!("postgres://admin:{}@127.0.0.1:{}/{database}", self.password, self.port);
        postgres::Client::connect(&url, postgres::NoTls).unwrap()
    }

    pub fn sql(&self, database: &str, sql: &str) {
        self.admin(database).batch_execute(sql).unwrap();
    }

    /// In its folder, as its account.
    pub fn sh(&self, script: &str) -> Run {
        Run::of(&mut shell(&self.folder, script))
    }

    /// Without a shutdown: it recovers from its log when it starts again.
    pub fn crash(&self) {
        self.sh("pg_ctl -D data -m immediate stop").ok();
    }

    pub fn start(&self) {
        super::eventually(|| self.try_start());
    }

    fn try_start(&self) -> Option<()> {
        (self.sh(&format!("pg_ctl -D data -l log -o '-p {}' start", self.port)).status == 0).then_some(())
    }
}

fn shell(folder: &Path, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).env_clear();
    shell.env("PATH", format!("{}:/usr/bin:/bin", programs().expect("PostgreSQL is not installed").display()));
    if rustix::process::geteuid().is_root() {
        shell.uid(NOBODY).gid(NOBODY);
    }
    shell
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.janitor.wait();
    }
}

impl Scratch {
    pub fn new() -> Self {
        let (cluster, name) = (Cluster::shared(), format!("gate_{}", &nonce().unwrap()[..8]));
        Self { url: cluster.create(&name), name, cluster }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.cluster.admin("postgres").batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

pub fn connect(url: &str) -> countersign::error::Result<Box<dyn Database>> {
    Ok(Box::new(Postgres::connect(&Address::parse(url)?)?))
}

impl World {
    /// The URL of the world's own database, which is made when first asked for.
    pub fn database_url(&self) -> &str {
        &self.database.get_or_init(Scratch::new).url
    }

    /// The flags with which `init` makes a gate whose folder is `folder`.
    pub fn gate_flags<'a>(&'a self, folder: &'a str) -> Vec<&'a str> {
        match Ledger::current() {
            Ledger::Sqlite => vec!["--gate", folder],
            Ledger::Postgres => vec!["--gate", self.database_url(), "--node", folder],
        }
    }

    /// The database of the gate in `folder`, of either kind.
    pub fn ledger(&self, folder: &str) -> Box<dyn Database> {
        match std::fs::read_to_string(self.path(folder).join("ledger.url")) {
            Ok(url) => connect(url.trim()).unwrap(),
            Err(_) => Box::new(Sqlite::open(&self.path(folder).join("ledger.sqlite")).unwrap()),
        }
    }
}
