//! The listener, against a real Gitea and a fake GitHub.

mod access;
mod crashes;
mod faults;
mod gitea;
mod landing;
mod pulls;
mod setup;
mod webhook;
