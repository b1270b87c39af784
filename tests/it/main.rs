//! Integration tests: real git, real ssh-keygen, the real binary. One binary, so that they link once.

#![allow(clippy::unwrap_used)]

mod audit;
mod bad_input;
mod connections;
mod display;
mod docs;
mod faults;
mod fixtures;
mod forge;
mod governance;
mod harness;
mod help;
mod install;
mod keys;
mod laws;
mod limits;
mod mcp;
mod model;
mod notify;
mod open_refs;
mod operations;
mod page;
mod parsed_policy;
mod postgres;
mod queue;
mod stored;
mod tiers;
mod traps;
