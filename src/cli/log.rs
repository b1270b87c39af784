//! `log`.

use serde_json::{Value, json};

use super::args::LogArgs;
use super::diff::{PLAIN, WARNING};
use super::output::{Output, print};
use crate::client::Client;
use crate::error::Result;
use crate::ledger::Event;

pub fn log(args: &LogArgs, output: &Output) -> Result<()> {
    let client = Client::open(&args.at.remote)?;
    if args.export {
        return client.read_ledger(|line, _| print(format!("{line}\n")));
    }
    let (mut page, mut entries) = (output.page()?, Vec::<Value>::new());
    client.read_ledger(|_, entry| {
        let Some(entry) = entry else { return Ok(()) };
        let sentence = entry.event.sentence(|envelope| envelope.unverified().ok());
        if output.json {
            let mut document = json!(entry);
            (document["kind"], document["text"]) = (json!(entry.event.kind()), json!(sentence));
            entries.push(document);
        } else {
            let alarm = matches!(entry.event, Event::UnapprovedMove { .. } | Event::Recovered { .. });
            page.line(
                if alarm { WARNING } else { PLAIN },
                format!("{:>4}  {:.0}  {:15}  {sentence}", entry.seq, entry.at, entry.event.kind()),
            );
        }
        Ok(())
    })?;
    if output.json { output.result(&entries, String::new) } else { output.show(&page) }
}
