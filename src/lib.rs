//! A protected git ref moves only when a human, other than those who made the change, has signed exactly that move.
//!
//! Imports point down this list only: `cli`; `doctor`; `hook`, `server`; `client`; `forge`, `audit`;
//! `gate`; `ledger`, `git`; `judge`, `policy`, `statement`; `disk`, `http`, `program`; `error`, `text`, `threads`.

pub mod audit;
pub mod cli;
pub mod client;
pub mod disk;
pub mod doctor;
pub mod error;
pub mod forge;
pub mod gate;
pub mod git;
pub mod hook;
pub mod http;
pub mod judge;
pub mod ledger;
pub mod policy;
pub mod program;
pub mod server;
pub mod statement;
pub mod text;
mod threads;
