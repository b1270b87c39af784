//! Files that outlast a crash: each is written under another name, synced and renamed, and a dead git's locks are cleared.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use crate::error::{Context, Result};

/// Who may use a file.
#[derive(Clone, Copy)]
pub enum Mode {
    /// Whoever the umask allows, as with any new file.
    Usual,
    Exactly(u32),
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
        if let Mode::Exactly(mode) = mode {
            draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        }
        draft.as_file().sync_all()?;
        rename(draft)?;
        sync_folder(folder)
    };
    write().context(format_args!("cannot write {}", path.display()))
}
