//! Work that is shared between cores.

use std::thread::ScopedJoinHandle;

/// Waits for what `thread` returns. Its panic becomes the caller's.
pub fn result_of<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
