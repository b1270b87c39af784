//! Files that outlast a crash, each written under another name, synced and renamed; bounded reads; a dead git's locks.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tempfile::{NamedTempFile, TempDir};

use crate::error::{Context, Error, Result};

/// Who may use a file.
#[derive(Clone, Copy)]
pub enum Mode {
    /// Whoever the umask allows, as with any new file.
    Usual,
    Exactly(u32),
    /// Its owner, and this group to read.
    ReadBy(u32),
}

impl Mode {
    pub const PRIVATE: Self = Self::Exactly(0o600);
}

/// Puts `bytes` in place of what `path` held, making its folder if need be. They are on disk when this returns.
pub fn replace(path: &Path, bytes: &[u8], mode: Mode) -> Result<()> {
    write(path, bytes, mode, |draft| draft.persist(path))
}

/// As [`replace`], but fails if `path` exists.
pub fn create(path: &Path, bytes: &[u8], mode: Mode) -> Result<()> {
    write(path, bytes, mode, |draft| draft.persist_noclobber(path))
}

/// Opens `path` to `group` as far as `mode` says. It has that group first, so no other is let in, even on failure.
pub fn share(path: &Path, group: u32, mode: u32) -> io::Result<()> {
    if path.metadata()?.gid() != group {
        chown(path, None, Some(group)).map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("only a member of the group {group} can share it with that group: {cause}"),
            )
        })?;
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// A temporary folder that no other account can enter, whatever the umask.
pub fn private_folder() -> Result<TempDir> {
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot make a temporary folder")
}

/// Reads one byte past `most` at the most, which is enough for a file to be refused as too large.
pub fn read_at_most(path: &Path, most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| Error::Usage(format!("cannot read {}: {cause}", path.display())))
}

/// A child's standard input. A pipe would need a thread to feed it while the child's output is read.
pub fn input(bytes: impl AsRef<[u8]>) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).map(|()| file)
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file's name outlasts a power cut only once its folder is synced.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Removes git's lock files under `path` that are at least `age` old, and counts them.
pub fn remove_locks(path: &Path, age: Duration) -> usize {
    if let Ok(entries) = path.read_dir() {
        return entries.flatten().map(|entry| remove_locks(&entry.path(), age)).sum();
    }
    let is_old = |made: SystemTime| made.elapsed().unwrap_or_else(|ahead| ahead.duration()) >= age;
    let is_stale = path.extension().is_some_and(|end| end == "lock")
        && path.metadata().and_then(|file| file.modified()).is_ok_and(is_old);
    (is_stale && fs::remove_file(path).is_ok()).into()
}

fn write(
    path: &Path,
    bytes: &[u8],
    mode: Mode,
    rename: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> Result<()> {
    let write = || {
        let folder = folder_of(path);
        fs::create_dir_all(folder)?;
        let at_first = if matches!(mode, Mode::Usual) { 0o666 } else { 0o600 };
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(at_first)).tempfile_in(folder)?;
        draft.write_all(bytes)?;
        match mode {
            Mode::Usual => {}
            Mode::Exactly(mode) => draft.as_file().set_permissions(Permissions::from_mode(mode))?,
            Mode::ReadBy(group) => share(draft.path(), group, 0o640)?,
        }
        draft.as_file().sync_all()?;
        rename(draft)?;
        sync_folder(folder)
    };
    write().context(format_args!("cannot write {}", path.display()))
}
