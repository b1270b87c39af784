//! A gate whose ledger is in PostgreSQL still has a folder on each machine, its node: for the key and the mirrors, and
//! for the database's URL, which is a secret and so is never in a repository's configuration.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::charter::Home;
use super::{Connector, Gate, KEY_FILE, LEDGER_FILE, nonce};
use crate::disk::{self, Mode};
use crate::error::{Context, Error, Result};
use crate::ledger::database::Address;
use crate::ledger::{Book, Record, Rows, Store};
use crate::statement::Digest;
use crate::text::listed;

/// In a gate's folder: the database that holds its ledger. With it there, a SQLite ledger beside it is not read.
pub const URL_FILE: &str = "ledger.url";
/// In a gate's folder: the node's name. The same path on two nodes is two repositories.
pub const NODE_FILE: &str = "node";

/// A node's folder, by the node's name.
#[derive(Clone, Serialize, Deserialize)]
struct Node(PathBuf);

impl Record for Node {
    const KIND: &str = "node";
    const SHARED: bool = true;
}

impl Gate {
    /// The folder that `init --gate PLACE` means. For a database, that is this machine's node, which it makes if need be.
    pub fn folder_for(place: &Path, node: Option<&Path>) -> Result<PathBuf> {
        let Some(address) = typed_address(place)? else {
            let needless = || Error::Usage("--node goes with --gate postgres://…".to_owned());
            return node.map_or(Ok(place.to_owned()), |_| Err(needless()));
        };
        let store = Store::connect(&address, true)?;
        let (transaction, shared) = (store.write()?, Rows::new(Some(&store), ""));
        let folder = match node {
            Some(folder) => folder.to_owned(),
            None => own_folder(&store)?.map_or_else(|| default_folder(&address), Ok)?,
        };
        let name = read_line(&folder.join(NODE_FILE))?;
        let is_known = name.as_ref().map(|name| shared.get::<Node>(name)).transpose()?.flatten().is_some();
        match address_in(&folder)? {
            Some(had) if !is_known && had.to_string() != address.to_string() => {
                return Err(Error::Usage(format!("{} is a node of another gate, in {had}", folder.display())));
            }
            None if folder.join(LEDGER_FILE).exists() => {
                let how = "`countersign move-gate` takes that to PostgreSQL";
                return Err(Error::Usage(format!("{} holds a gate in SQLite: {how}", folder.display())));
            }
            _ => {}
        }
        let make = || fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).and(folder.canonicalize());
        let (folder, name) = (make().context(folder.display())?, name.map_or_else(new_name, Ok)?);
        shared.put(&name, Node(folder.clone()));
        shared.save()?;
        write_beside_key(&folder, NODE_FILE, &name)?;
        transaction.commit()?;
        write_beside_key(&folder, URL_FILE, address.secret_url()).map(|()| folder)
    }

    /// Moves the ledger of the gate in `folder` from SQLite to an empty database. Its repositories name the folder, so
    /// they follow. If it is cut short, the gate is either as it was, or closed until this is repeated.
    pub fn move_ledger(folder: &Path, to: &Path) -> Result<Self> {
        let address = typed_address(to)?.ok_or_else(|| Error::Usage("--to takes postgres://…".to_owned()))?;
        match address_in(folder)? {
            Some(had) if had.to_string() == address.to_string() => return Self::open(folder),
            Some(had) => return Err(Error::Usage(format!("this gate's ledger is already in {had}"))),
            None => {}
        }
        let leaving = Store::leaving(&folder.join(LEDGER_FILE))?;
        let (folder, target) = (folder.canonicalize().context(folder.display())?, Store::connect(&address, true)?);
        let name = read_line(&folder.join(NODE_FILE))?.map_or_else(new_name, Ok)?;
        let (transaction, shared) = (target.write()?, Rows::new(Some(&target), ""));
        let has_arrived = leaving.is_sealed()? && shared.get::<Node>(&name)?.is_some();
        if !has_arrived {
            leaving.copy_and_seal(&target, || {
                for path in shared.keys::<Home>("/")? {
                    shared.get::<Home>(&path)?.inspect(|home| shared.put(&format!("{name}{path}"), Home::clone(home)));
                    shared.remove::<Home>(&path);
                }
                shared.put(&name, Node(folder.clone()));
                shared.save()
            })?;
        }
        // Only now does the copy come to be, so at no moment can both be written.
        write_beside_key(&folder, NODE_FILE, &name)?;
        transaction.commit()?;
        write_beside_key(&folder, URL_FILE, address.secret_url())?;
        Self::open(&folder)
    }

    /// Where its ledger is, if that is PostgreSQL.
    pub fn address(&self) -> Option<&Address> {
        self.address.as_ref()
    }

    /// Whether other machines may be using its ledger.
    pub fn is_shared(&self) -> bool {
        self.address.is_some()
    }

    /// A node that signed with a key of its own would be taken for an impostor by every client.
    pub fn check_key_is_shared(&self) -> Result<()> {
        let (shared, own) = (self.shared(), self.key_id());
        let mut wanted = None;
        for key in if self.is_shared() { shared.keys::<Home>("")? } else { Vec::new() } {
            let book = shared.get::<Home>(&key)?.map(|home| Book::open(&self.store, &home.0)).transpose()?.flatten();
            wanted = book.map(|book| book.site().gate_key.clone()).or(wanted);
            if wanted.as_ref() == own.as_ref().ok() {
                return Ok(());
            }
        }
        let Some(wanted) = wanted else { return Ok(()) };
        let found = own.map_or_else(|cause| cause.to_string(), |own| format!("this node has {own}"));
        Err(Error::Usage(format!(
            "this gate signs with the key {wanted}: copy {KEY_FILE} from another node's folder into {} ({found})",
            self.folder.display()
        )))
    }

    /// `place` is a gate's folder, or a database that has one node on this machine.
    pub(super) fn at(place: &Path, sqlite: fn(&Path) -> Result<Store>, postgres: Connector) -> Result<Self> {
        let address = typed_address(place)?;
        let (is_typed, address) = (address.is_some(), address.map_or_else(|| address_in(place), |it| Ok(Some(it)))?);
        let store = address.as_ref().map_or_else(|| sqlite(&place.join(LEDGER_FILE)), postgres)?;
        let folder = if is_typed { own_folder(&store)? } else { Some(place.to_owned()) };
        let folder = folder.ok_or_else(|| {
            Error::Usage("this account has no node of that gate here: run `countersign init` with this --gate".into())
        })?;
        let node = match read_line(&folder.join(NODE_FILE))? {
            None if address.is_some() => {
                let how = "run `countersign init` with --gate postgres://… and this folder as --node";
                return Err(Error::Unknown(format!("{} has no file `{NODE_FILE}`: {how}", folder.display())));
            }
            node => node.unwrap_or_default(),
        };
        Ok(Self { folder, node, address, store })
    }
}

/// `None` for a folder. Whatever looks like a database is never taken for one, lest its password become a folder's name.
fn typed_address(place: &Path) -> Result<Option<Address>> {
    let place = place.to_string_lossy();
    let is_database = !place.starts_with('/') && (place.contains(":/") || place.contains("password="));
    is_database.then(|| Address::parse(&place)?.or_password(std::env::var("PGPASSWORD").ok())).transpose()
}

/// No variable of the environment bears on it: a pusher may be able to set a hook's.
fn address_in(folder: &Path) -> Result<Option<Address>> {
    let path = folder.join(URL_FILE);
    read_line(&path)?.map(|url| Address::parse(&url).context(path.display())).transpose()
}

fn own_folder(store: &Store) -> Result<Option<PathBuf>> {
    let (shared, mut own) = (Rows::new(Some(store), ""), Vec::new());
    for name in shared.keys::<Node>("")? {
        let is_here =
            |node: &PathBuf| read_line(&node.join(NODE_FILE)).is_ok_and(|found| found.as_ref() == Some(&name));
        own.extend(shared.get::<Node>(&name)?.map(|node| node.0.clone()).filter(is_here));
    }
    match own.len() {
        0 | 1 => Ok(own.pop()),
        _ => Err(Error::Usage(format!(
            "that gate has several nodes here: pass {} as --gate",
            listed(own.iter().map(|folder| folder.display()), "or")
        ))),
    }
}

fn default_folder(address: &Address) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let state = state.ok_or_else(|| Error::Usage("HOME is not set: pass --node DIR".to_owned()))?;
    let database = address.database().replace(|letter: char| !letter.is_alphanumeric(), "_");
    Ok(state.join("countersign").join(format!("{database}-{}", Digest::of(address.to_string()).short())))
}

fn new_name() -> Result<String> {
    Ok(nonce()?[..12].to_owned())
}

fn read_line(path: &Path) -> Result<Option<String>> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match fs::read_to_string(path) {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        text => Ok(Some(text.context(format_args!("cannot read {}", path.display()))?.trim().to_owned())),
    }
}

/// The key's group may read it if it may read the key.
fn write_beside_key(folder: &Path, name: &str, line: &str) -> Result<()> {
    let shared_key = folder.join(KEY_FILE).metadata().ok().filter(|key| key.mode() & 0o040 != 0);
    let mode = shared_key.map_or(Mode::PRIVATE, |key| Mode::ReadBy(key.gid()));
    disk::replace(&folder.join(name), format!("{line}\n").as_bytes(), mode)
}
