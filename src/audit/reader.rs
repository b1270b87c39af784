//! Parses lines and checks their signatures on the other cores, and hands them over in order.

use std::sync::mpsc::{channel, sync_channel};
use std::thread;

use super::Source;
use crate::error::{Error, Result};
use crate::ledger::{Entry, StreamLine};
use crate::statement::Signed;
use crate::threads::result_of;

/// With the channels' bounds, this is all that is held in memory, however long the ledger.
const BATCH_BYTES: usize = 32 << 10;
const BATCHES_AHEAD: usize = 16;
/// Beyond this, the one thread that judges cannot keep up.
const MAX_WORKERS: usize = 4;

pub(super) enum Line {
    Blob(Vec<u8>),
    Entry(String, Box<Entry>),
    Checkpoint(Box<Signed>),
    /// Why it cannot be read.
    Damaged(String),
}

pub(super) fn read(source: Source, mut each: impl FnMut(&Line) -> Result<()>) -> Result<()> {
    // One core is left to the thread that judges.
    let workers = (thread::available_parallelism().map_or(1, usize::from) - 1).clamp(1, MAX_WORKERS);
    thread::scope(|scope| {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for _ in 0..workers {
            let (input, batches) = sync_channel::<Vec<Vec<u8>>>(BATCHES_AHEAD);
            let (parsed, output) = sync_channel::<Vec<Line>>(BATCHES_AHEAD);
            // The thread that judges has the most to do, and memory is freed fastest by the thread that took it.
            let (done, spent) = channel::<Vec<Line>>();
            scope.spawn(move || {
                batches.iter().all(|batch| {
                    spent.try_iter().for_each(drop);
                    parsed.send(batch.into_iter().map(parse).collect()).is_ok()
                })
            });
            inputs.push(input);
            outputs.push((output, done));
        }
        let feeder = scope.spawn(move || {
            let mut turns = inputs.iter().cycle();
            let mut send = |batch| {
                let sent = turns.next().and_then(|input| input.send(batch).ok());
                sent.ok_or_else(|| Error::Unknown("the replay has stopped".to_owned()))
            };
            let (mut batch, mut bytes) = (Vec::new(), 0);
            source.lines(&mut |line| {
                batch.push(line.to_vec());
                bytes += line.len();
                if bytes >= BATCH_BYTES {
                    bytes = 0;
                    send(std::mem::take(&mut batch))?;
                }
                Ok(())
            })?;
            send(batch)
        });
        // Batches are dealt out in turn, so taking them back in turn restores their order.
        for (batch, done) in outputs.iter().cycle().map_while(|(output, done)| Some((output.recv().ok()?, done))) {
            batch.iter().try_for_each(&mut each)?;
            let _ = done.send(batch);
        }
        result_of(feeder)
    })
}

fn parse(line: Vec<u8>) -> Line {
    let Ok(line) = String::from_utf8(line) else { return Line::Damaged("it is not UTF-8".to_owned()) };
    let parsed = match StreamLine::of(&line) {
        StreamLine::Blob(line) => StreamLine::blob(line).map(Line::Blob).map_err(|cause| cause.to_string()),
        StreamLine::Checkpoint(line) => Signed::parse(line.as_bytes())
            .map(|signed| Line::Checkpoint(signed.into()))
            .map_err(|refusal| format!("the checkpoint stands there, and {}", refusal.fact)),
        StreamLine::Entry(_) => {
            serde_json::from_str(&line).map(|entry| Line::Entry(line, entry)).map_err(|cause| cause.to_string())
        }
    };
    parsed.unwrap_or_else(Line::Damaged)
}
