//! What the lines of a change come to: their count, their digest, and the marks by which a denial knows them again.

use std::borrow::Borrow;

use ring::digest::{Context, SHA256};

use super::{Content, Objects};
use crate::error::Result;
use crate::judge::{Change, Marks};
use crate::statement::Digest;

/// A file with more edits than this has one mark for them all.
const MAX_MARKS_PER_FILE: usize = 1000;
/// What a binary file counts as, so that `min_changed_lines` cannot be dodged with one.
const BYTES_PER_LINE: usize = 80;

pub struct Inspection {
    pub lines: u64,
    pub patch: Digest,
    pub marks: Marks,
}

/// One file's share of an inspection.
pub(super) struct Edits {
    lines: usize,
    patch: Vec<u8>,
    path: u64,
    file: u64,
    marks: Vec<u64>,
}

/// The files so far, which must come in the order of their paths.
pub(super) struct Sum {
    lines: usize,
    patch: Context,
    marks: Marks,
}

impl Default for Sum {
    fn default() -> Self {
        Self { lines: 0, patch: Context::new(&SHA256), marks: Marks::default() }
    }
}

impl Objects {
    pub(super) fn sum_edits(&self, mut changes: impl Iterator<Item = impl Borrow<Change>>) -> Result<Sum> {
        changes.try_fold(Sum::default(), |sum, change| Ok(sum.with(self.edits(change.borrow())?)))
    }

    pub(super) fn edits(&self, change: &Change) -> Result<Edits> {
        let (path, file) = (change.path.as_bytes(), file_mark(change));
        let modes = [&change.old, &change.new].map(|version| version.as_ref().map_or("", |version| &version.mode));
        let mut patch = format!("\0{}\0{}\0{}\0", change.path, modes[0], modes[1]).into_bytes();
        let mut marks = Vec::new();
        // One line of context tells a moved line from the same edit, and survives any rebase that git finds clean.
        let lines = match self.diff(change, 1)?.content {
            Content::Lines(diff) => {
                for line in diff.iter().filter(|line| line.sign != '@') {
                    let sign = [line.sign as u8];
                    [&sign[..], &line.text, b"\n"].iter().for_each(|part| patch.extend_from_slice(part));
                    marks.extend(line.is_edit().then(|| mark(&[path, &sign, line.text.trim_ascii()])));
                }
                marks.len()
            }
            Content::Opaque { old, new } => {
                patch.extend(change.new.as_ref().map_or("", |version| version.id.as_str()).bytes());
                old.max(new).div_ceil(BYTES_PER_LINE)
            }
        };
        match marks.len() {
            0 => marks.push(file),
            1..=MAX_MARKS_PER_FILE => {}
            _ => marks = vec![mark(&[&marks.iter().flat_map(|edit| edit.to_be_bytes()).collect::<Vec<u8>>()])],
        }
        Ok(Edits { lines, patch, path: mark(&[path]), file, marks })
    }
}

impl Edits {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.patch.len() + size_of_val(self.marks.as_slice())
    }
}

impl Sum {
    pub fn with(mut self, edits: Edits) -> Self {
        self.lines += edits.lines;
        self.patch.update(&edits.patch);
        self.marks.paths.insert(edits.path);
        self.marks.files.insert(edits.file);
        self.marks.lines.extend(edits.marks);
        self
    }

    /// `between`: what the commits did that the net change does not show.
    pub fn passing(self, between: &[Change]) -> Inspection {
        let marks = Marks { passed: between.iter().map(file_mark).collect(), ..self.marks };
        Inspection { lines: self.lines as u64, patch: Digest::finish(self.patch), marks }
    }
}

fn file_mark(change: &Change) -> u64 {
    let (mode, id) = change.new.as_ref().map_or(("", ""), |version| (&version.mode, version.id.as_str()));
    mark(&[change.path.as_bytes(), mode.as_bytes(), id.as_bytes()])
}

/// 48 bits, which any JSON reader keeps whole.
fn mark(parts: &[&[u8]]) -> u64 {
    let mut hasher = Context::new(&SHA256);
    parts.iter().flat_map(|part| [*part, b"\0"]).for_each(|bytes| hasher.update(bytes));
    hasher.finish().as_ref()[..6].iter().fold(0, |mark, byte| mark << 8 | u64::from(*byte))
}
