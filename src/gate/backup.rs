//! Copies a gate, as of one moment, while pushes go on. The copy is a gate's folder, stopped until `recover`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::{Clock, Gate, KEY_FILE, LEDGER_FILE, MIRRORS, NODE_FILE};
use crate::disk::{self, Mode};
use crate::error::{Context, Error, Result};
use crate::ledger::Store;
use crate::ledger::database::Sqlite;
use crate::statement::KeyId;

#[derive(serde::Serialize)]
pub struct Backup {
    pub repositories: usize,
    pub entries: u64,
    pub gate_key: KeyId,
}

impl Gate {
    /// Makes the folder `to`, whole or not at all. `copy_mirror` copies a mirror from one path to another.
    pub fn back_up(&self, to: &Path, copy_mirror: impl Fn(&Path, &Path) -> Result<()>, clock: Clock) -> Result<Backup> {
        if to.symlink_metadata().is_ok() {
            return Err(Error::Usage(format!("{} exists, and a backup replaces nothing", to.display())));
        }
        let (parent, failed) = (disk::folder_of(to), format!("cannot write {}", to.display()));
        fs::create_dir_all(parent).context(&failed)?;
        let private = Permissions::from_mode(0o700);
        let draft = tempfile::Builder::new().prefix(".unfinished-").permissions(private).tempdir_in(parent);
        let draft = draft.context(&failed)?;
        let own = self.folder.metadata().context(self.folder.display())?;
        if own.mode() & 0o070 != 0 {
            // Now, so that each file inherits the group. For an account outside that group, the copy stays private.
            let _ = disk::share(draft.path(), own.gid(), own.mode() & 0o770 | 0o2000);
        }
        // Before the ledger, so that none has published an entry that the copy lacks.
        for mirror in self.homes()?.iter().map(Path::new).filter(|home| self.is_mirror(home)) {
            copy_mirror(mirror, &draft.path().join(MIRRORS).join(mirror.file_name().unwrap_or_default()))?;
        }
        let backup = self.copy_to(draft.path(), clock)?;
        Sqlite::fold_log(&draft.path().join(LEDGER_FILE))?;
        let finish = || {
            disk::sync_folder(draft.path())?;
            fs::rename(draft.path(), to)?;
            disk::sync_folder(parent)
        };
        finish().context(&failed).map(|()| backup)
    }

    fn copy_to(&self, folder: &Path, clock: Clock) -> Result<Backup> {
        let (ledger, mode) = (folder.join(LEDGER_FILE), self.file_mode()?);
        // SQLite gives its log files the mode of the database file.
        disk::create(&ledger, b"", Mode::Exactly(mode))?;
        self.store.copy_into(&Store::create(&ledger)?)?;
        if !self.node.is_empty() {
            disk::create(&folder.join(NODE_FILE), format!("{}\n", self.node).as_bytes(), Mode::Exactly(mode & 0o640))?;
        }
        let copy = Self::open(folder)?;
        copy.store.check_integrity()?;

        let (transaction, repositories) = (copy.store.write()?, copy.repositories()?);
        let (mut entries, mut gate_key) = (0, None);
        for repository in &repositories {
            let mut book = copy.book_of(repository)?;
            super::recover::mark_as_backup(&book, clock());
            (entries, gate_key) = (entries + book.header().seq, Some(book.site().gate_key.clone()));
            book.save()?;
        }
        transaction.commit()?;
        let gate_key = gate_key.ok_or_else(|| Error::Usage("this gate has no repository".to_owned()))?;
        self.key(&gate_key)?.save(&folder.join(KEY_FILE), mode & 0o640)?;
        Ok(Backup { repositories: repositories.len(), entries, gate_key })
    }
}
