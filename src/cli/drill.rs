//! `drill`.

use std::path::PathBuf;

use clap::Args;
use jiff::SignedDuration;
use serde_json::json;

use super::args::At;
use super::output::Output;
use crate::client::{Client, Scrutiny, SigningKey, Until};
use crate::error::Result;
use crate::policy::{DRILL_REF, parse_duration};
use crate::text::listed;

#[derive(Args)]
pub struct DrillArgs {
    /// Give up waiting for an approver after this long, with exit status 3
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "1h")]
    timeout: SignedDuration,
    /// What the approver is told
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// The requester's SSH key; someone else approves [default: git's countersign.key]
    #[arg(long, env = "COUNTERSIGN_KEY", value_name = "FILE", hide_env_values = true)]
    key: Option<PathBuf>,
    #[command(flatten)]
    at: At,
}

pub fn drill(args: &DrillArgs, output: &Output) -> Result<()> {
    let (client, key) = (Client::open(&args.at.remote)?, SigningKey::find(args.key.as_deref())?);
    let (refusal, draft) = client.start_drill(&key.id(), args.message.clone())?;
    output.progress(&format!("1. a push with no receipt was refused ({})", refusal.code));
    let sent = client.send(key.sign(&draft.statement)?.to_json().as_bytes(), &[])?;
    output.progress(&format!("2. request {} waits for a human", sent.statement.short()));
    sent.notes.iter().for_each(|note| output.progress(&format!("   {note}")));
    let summary =
        client.wait(sent.statement.as_str(), Until::Landed, Some(args.timeout.unsigned_abs()), &mut |_| ())?;

    // The gate's own word that it landed is not what a drill is for.
    let (replica, heads) = client.audit(&Scrutiny::default())?;
    let landing = replica.audited()?.drill(&summary.id, &heads)?;
    let document =
        json!({"ref": DRILL_REF, "refused": refusal.code, "id": summary.id, "state": "landed", "landing": landing});
    output.result(&document, || {
        let by = landing.approvals.iter().map(|each| format!("{} (proof: {})", each.by.name, each.by.proof));
        format!("3. it landed, approved by {}, as entry {}\nthe drill passed\n", listed(by, "and"), landing.entry)
    })
}
