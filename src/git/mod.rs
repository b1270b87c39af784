//! Facts from git objects, read in process. Nothing here decides anything.

mod authorization;
mod edits;
mod inspect;
mod landing;
mod lines;
mod loose;
mod objects;
mod range;
mod refs;
mod tree;

pub use authorization::with_authorization;
pub use edits::Inspection;
pub use landing::Landing;
pub use lines::{Content, FileDiff, Line};
pub use objects::{CommitInfo, Objects, TagInfo};
pub use refs::Repo;

use crate::error::Error;

impl From<git2::Error> for Error {
    fn from(cause: git2::Error) -> Self {
        if cause.code() == git2::ErrorCode::NotFound && cause.class() == git2::ErrorClass::Odb {
            let next = "send the statement from a clone that has the commits; in a shallow one, first run `git fetch --unshallow`";
            return crate::error::Refusal::new(crate::error::Code::MissingObject, cause.message(), next).into();
        }
        Self::Unknown(format!("git: {}", cause.message()))
    }
}

/// Makes libgit2 give the same answers on every machine. Runs before any other call into it.
fn configure() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: these set globals of libgit2, and `Once` holds back every other user of it until they are set.
    ONCE.call_once(|| unsafe {
        use git2::ConfigLevel::{Global, System, XDG};
        // No user's merge driver, attributes or rename limit may change what a move is.
        for level in [System, Global, XDG] {
            let _ = git2::opts::set_search_path(level, "");
        }
        // git has applied `safe.directory` before it runs a hook, or tells the client where its repository is.
        let _ = git2::opts::set_verify_owner_validation(false);
        // git hashes each object as it arrives, and like git we do not hash it again on every read.
        git2::opts::strict_hash_verification(false);
    });
}
