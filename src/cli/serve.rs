//! `serve` and `login`.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use clap::Args;
use jiff::SignedDuration;
use serde_json::json;

use super::args::At;
use super::output::Output;
use crate::client::Client;
use crate::disk;
use crate::error::{Error, Result};
use crate::forge::check_url;
use crate::policy::parse_duration;
use crate::server::{self, Settings};
use crate::statement::{Remote, SIGN_IN_LASTS};

const SECRET_VARIABLE: &str = "COUNTERSIGN_WEBHOOK_SECRET";
const LEAST_SECRET_BYTES: usize = 16;

#[derive(Args)]
pub struct ServeArgs {
    /// The gate's folder, or postgres://…
    #[arg(long, value_name = "DIR|URL")]
    gate: PathBuf,
    /// The address to listen on; it speaks plain HTTP, so put TLS in front of any but loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: SocketAddr,
    /// Where people reach it, which sign-ins and links name [default: http://ADDR]
    #[arg(long, value_parser = check_url)]
    url: Option<String>,
    /// The file with the webhook's secret [default: the secret in COUNTERSIGN_WEBHOOK_SECRET; with neither, /webhook is off]
    #[arg(long, value_name = "FILE")]
    webhook_secret_file: Option<PathBuf>,
    /// How often to read everything from each forge afresh
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    reconcile: SignedDuration,
    /// How long a forge may stay silent
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    forge_timeout: SignedDuration,
}

#[derive(Args)]
pub struct LoginArgs {
    /// The gate's listener [default: the one that this clone last used]
    #[arg(value_parser = check_url)]
    url: Option<String>,
    /// The SSH key to sign in with; it need not be one that can approve [default: git's countersign.key]
    #[arg(long, env = "COUNTERSIGN_KEY", value_name = "FILE", hide_env_values = true)]
    key: Option<PathBuf>,
    /// What the gate calls the repository, if the remote's URL does not say, as with an alias for its host
    #[arg(long, value_name = "URL", value_parser = Remote::from_url)]
    repository: Option<Remote>,
    #[command(flatten)]
    at: At,
}

pub fn serve(args: ServeArgs) -> Result<()> {
    if args.url.is_none() && !args.listen.ip().is_loopback() {
        return Err(Error::Usage("off loopback, pass --url with the https URL at which people reach it".to_owned()));
    }
    let secret = match &args.webhook_secret_file {
        Some(file) => Some(disk::read_at_most(file, 4096)?.trim_ascii().to_vec()),
        None => std::env::var_os(SECRET_VARIABLE).map(OsStringExt::into_vec),
    };
    if secret.as_ref().is_some_and(|secret| secret.len() < LEAST_SECRET_BYTES) {
        let how = "`openssl rand -hex 32` makes one";
        return Err(Error::Usage(format!("the webhook's secret must have at least {LEAST_SECRET_BYTES} bytes: {how}")));
    }
    // SAFETY: no other thread has started. No git or notification command is to inherit it.
    unsafe { std::env::remove_var(SECRET_VARIABLE) };
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_writer(std::io::stderr).init();
    let (reconcile, patience) = (args.reconcile.unsigned_abs(), args.forge_timeout.unsigned_abs());
    server::serve(Settings { gate: args.gate, listen: args.listen, url: args.url, secret, reconcile, patience })
}

pub fn login(args: &LoginArgs, output: &Output) -> Result<()> {
    let client = Client::open(&args.at.remote)?;
    let remote = client.login(args.url.as_deref(), args.key.as_deref(), args.repository.as_ref())?;
    let site = client.sync()?.book.site().clone();
    output.result(&json!({"remote": remote, "repository": site.repository, "gate_key": site.gate_key}), || {
        format!("signed in for {SIGN_IN_LASTS:#} to read {remote}\n  gate key {}\n", site.gate_key)
    })
}
