//! Signs a draft, then sends it or writes it out.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::args::{At, Signing};
use super::output::Output;
use crate::client::{Client, Draft, SigningKey};
use crate::disk;
use crate::error::{Context, Result};
use crate::gate::Outcome;
use crate::statement::{Digest, MAX_ENVELOPE_BYTES};
use crate::text::quoted;

#[derive(Args)]
pub struct SubmitArgs {
    /// The signed statement
    pub file: PathBuf,
    /// A file that the request binds
    #[arg(long, value_name = "FILE")]
    pub evidence: Vec<PathBuf>,
    #[command(flatten)]
    pub at: At,
}

pub struct Sent {
    pub id: Digest,
    /// `None` if it was only written out.
    pub outcome: Option<Outcome>,
    pub text: String,
}

pub fn submit(args: &SubmitArgs, output: &Output) -> Result<()> {
    let envelope = disk::read_at_most(&args.file, MAX_ENVELOPE_BYTES)?;
    let sent = Sent::of(Client::open(&args.at.remote)?.send(&envelope, &Draft::read_attachments(&args.evidence)?)?);
    sent.print(output)
}

pub fn sign_and_send(client: &Client, key: &SigningKey, draft: &Draft, signing: &Signing) -> Result<Sent> {
    let signed = key.sign(&draft.statement)?.verify()?;
    let envelope = signed.envelope().to_json() + "\n";
    let Some(out) = &signing.out else { return Ok(Sent::of(client.send(envelope.as_bytes(), &draft.attachments)?)) };
    std::fs::write(out, envelope).context(format_args!("cannot write {}", out.display()))?;
    let text = format!(
        "wrote {}; nothing was sent\n  next: run `countersign submit {}`\n",
        signed.id().short(),
        quoted(&out.to_string_lossy())
    );
    Ok(Sent { id: signed.id().clone(), outcome: None, text })
}

impl Sent {
    pub fn of(outcome: Outcome) -> Self {
        let mut text: String = outcome
            .requests
            .iter()
            .map(|(id, state)| format!("request {} is {state} (entry {})\n", id.short(), outcome.entry))
            .collect();
        if text.is_empty() {
            text = format!("recorded as entry {}\n", outcome.entry);
        }
        text.extend(outcome.notes.iter().map(|note| format!("  {note}\n")));
        Self { id: outcome.statement.clone(), outcome: Some(outcome), text }
    }

    /// `state` is that of its last request; `unsent` if it was only written out.
    pub fn document(&self) -> Value {
        let Some(outcome) = &self.outcome else { return json!({"id": self.id, "state": "unsent"}) };
        let requests: Vec<Value> =
            outcome.requests.iter().map(|(id, state)| json!({"id": id, "state": state})).collect();
        let state = outcome.requests.last().map(|(_, state)| state);
        json!({"id": self.id, "state": state, "entry": outcome.entry, "requests": requests, "notes": outcome.notes})
    }

    pub fn print(&self, output: &Output) -> Result<()> {
        output.result(&self.document(), || self.text.clone())
    }
}
