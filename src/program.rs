//! The two programs: `countersign`, which does everything, and `countersign-hook` beside it, which only starts faster.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};

const WHOLE: &str = "countersign";
const HOOK: &str = "countersign-hook";
/// Two commits can have one version.
const RELEASE: &str = concat!("countersign ", env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_HASH"), "\0");

/// An ELF note that is all name.
#[repr(C)]
pub struct Note {
    name_size: u32,
    content_size_and_type: [u32; 2],
    name: [u8; RELEASE.len()],
}

pub const NOTE: Note = Note {
    name_size: RELEASE.len() as u32,
    content_size_and_type: [0, 0],
    name: *RELEASE.as_bytes().first_chunk().expect("it is as long as itself"),
};

/// Where `countersign` is, whichever of the two is running.
pub fn whole() -> Result<PathBuf> {
    // A `#!` line gives the hook its own path, even in a chroot that has no `/proc`.
    match std::env::args_os().next().map(PathBuf::from).filter(|started| started.ends_with(HOOK)) {
        Some(hook) => Ok(hook.with_file_name(WHOLE)),
        None => std::env::current_exe().context("cannot find this program"),
    }
}

/// Where `countersign-hook` would have to be, to stand in for `whole`.
pub fn hook_beside(whole: &Path) -> Option<PathBuf> {
    (whole.ends_with(WHOLE) && is_this_release(whole)).then(|| whole.with_file_name(HOOK))
}

pub fn is_this_release(whole: &Path) -> bool {
    let mut start = [0; 2048];
    File::open(whole).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start.windows(RELEASE.len()).any(|bytes| bytes == RELEASE.as_bytes())
}
