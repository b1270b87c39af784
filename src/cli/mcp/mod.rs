//! `mcp`: the requester's commands as tools for an agent, over standard input and output.

mod commands;
mod tools;

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use clap::Args;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::signal::unix::{SignalKind, signal};

use super::args::At;
use crate::error::{Context, Error, Result};
use commands::Commands;
use tools::Tools;

#[derive(Args)]
pub struct McpArgs {
    /// The clone that the tools work in
    #[arg(value_name = "CLONE", default_value = ".")]
    folder: PathBuf,
    /// The agent's SSH key, which signs its requests [default: git's countersign.key]
    #[arg(long, env = "COUNTERSIGN_KEY", value_name = "FILE", hide_env_values = true)]
    key: Option<PathBuf>,
    #[command(flatten)]
    at: At,
}

/// A missing key or gate is left for the first call to report: few clients show why a server did not start.
pub fn serve(args: McpArgs) -> Result<()> {
    if !args.folder.is_dir() {
        return Err(Error::Usage(format!("expected the folder of a clone, found none at {}", args.folder.display())));
    }
    if stdin().is_terminal() {
        eprintln!("countersign: waiting for an MCP client, which would usually start this itself; Ctrl-C ends it");
    }
    let commands = Commands {
        program: crate::program::whole()?,
        folder: args.folder,
        key: args.key.map(std::path::absolute).transpose().context("--key")?,
        remote: args.at.remote,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let served = runtime.block_on(async {
        let watch = |kind| signal(kind).context("cannot watch for signals");
        let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
        tokio::select! {
            ended = converse(Tools(commands)) => ended,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // This ends the commands that are under way, and does not wait for a read of standard input.
    runtime.shutdown_background();
    served
}

async fn converse(tools: Tools) -> Result<()> {
    match tools.serve(rmcp::transport::stdio()).await {
        Ok(running) => running.waiting().await.map(drop).context("the MCP server failed"),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(cause) => Err(Error::Usage(format!("expected an MCP client on standard input: {cause}"))),
    }
}
