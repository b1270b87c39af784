//! The page: in real Chromium with a virtual authenticator, and over bare HTTP with a passkey made in software.

mod authenticator;
mod browser;
mod chromium;
mod defences;
