//! `move-gate`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::output::Output;
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::server::{bring_deliveries, only_listener};

#[derive(Args)]
pub struct MoveGateArgs {
    /// The gate's folder, which stays, and keeps the key and the mirrors
    #[arg(long, value_name = "DIR")]
    gate: PathBuf,
    /// An empty PostgreSQL database; a password may be in PGPASSWORD
    #[arg(long, value_name = "URL")]
    to: PathBuf,
}

pub fn move_gate(args: &MoveGateArgs, output: &Output) -> Result<()> {
    // It is not quoted: with the flags mixed up, it would hold a password.
    if !args.gate.is_dir() {
        return Err(Error::Usage("--gate takes the folder of a gate, such as BARE-REPO/countersign".to_owned()));
    }
    super::admin::check_owner(&args.gate)?;
    let _alone = only_listener(&args.gate).map_err(|cause| Error::Usage(format!("{cause}: stop it first")))?;
    let gate = Gate::move_ledger(&args.gate, &args.to)?;
    bring_deliveries(&gate).context("the ledger has moved, and `serve` will try again to bring the deliveries")?;
    let (ledger, homes) = (gate.address().map(ToString::to_string).unwrap_or_default(), gate.homes()?);
    output.result(&json!({"ledger": ledger, "node": gate.folder(), "repositories": homes}), || {
        let homes: String = homes.iter().map(|home| format!("  {home}\n")).collect();
        format!("the ledger is now in {ledger}, and the one in SQLite is sealed; these follow it:\n{homes}")
    })
}
