//! One append-only, hash-chained record per repository, and the state that it adds up to.
//!
//! A [`Book`] changes only by taking an entry, and takes an entry only with the judge's leave. The gate writes new
//! entries through it; a reader replays published ones through the same code.

mod admission;
mod book;
pub mod database;
mod entry;
mod events;
mod hosted;
mod policies;
mod queue;
mod rows;
mod rulings;
mod store;
mod stream;
mod view;

pub use admission::{Look, Question};
pub use book::{Book, Header};
pub use database::Transaction;
pub use entry::{Entry, Event, FORMAT, Heads, PolicySource};
pub use policies::{policy, protected};
pub use rows::{Record, Rows};
pub use store::{Store, schema};
pub use stream::{Chain, StreamLine, blob_line};
pub use view::View;
