//! Writes a loose object. libgit2's own writer scans the packs afresh and compresses each one, which for the six small
//! objects that a push publishes takes twice as long.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::{ObjectType, Oid};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

/// Up to this size, compressing would save a block or two of the disk, and only until git packs it.
const SMALL_BYTES: usize = 16 << 10;

/// `id` must be that of `content`. `sync`: as `core.fsyncObjectFiles`.
pub(super) fn write(objects: &Path, id: Oid, kind: ObjectType, content: &[u8], sync: bool) -> io::Result<()> {
    let id = hex::encode(id.as_bytes());
    let folder = objects.join(&id[..2]);
    let path = folder.join(&id[2..]);
    // One that is there already only has to look new to `git prune`.
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    if rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty()).is_ok() {
        return Ok(());
    }

    let level = if content.len() <= SMALL_BYTES { Compression::none() } else { Compression::fast() };
    let mut packed = ZlibEncoder::new(Vec::new(), level);
    packed.write_all(format!("{kind} {}\0", content.len()).as_bytes())?;
    packed.write_all(content)?;
    // `git prune` clears away what has such a name. It also removes empty folders, so the draft goes beside them.
    let mut draft =
        tempfile::Builder::new().prefix("tmp_obj_").permissions(Permissions::from_mode(0o444)).tempfile_in(objects)?;
    draft.write_all(&packed.finish()?)?;
    if sync {
        draft.as_file().sync_all()?;
    }
    let placed = draft.persist_noclobber(&path).or_else(|failure| {
        let _ = fs::create_dir(&folder);
        failure.file.persist_noclobber(&path)
    });
    match placed {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ if sync => crate::disk::sync_folder(&folder),
        _ => Ok(()),
    }
}
