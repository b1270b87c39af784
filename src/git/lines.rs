//! The changed lines of one file, from its two blobs and nothing else: no attribute or diff driver has a say.

use std::path::Path;

use git2::{Blob, DiffOptions, Patch};
use serde::Serialize;

use super::Objects;
use super::objects::oid;
use crate::error::Result;
use crate::judge::{Change, Version};
use crate::text::hides;

/// A larger file is called out as not shown.
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Serialize)]
pub struct FileDiff {
    #[serde(flatten)]
    pub change: Change,
    pub content: Content,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    Lines(Vec<Line>),
    /// Binary or huge: only the sizes in bytes can be given.
    Opaque {
        old: usize,
        new: usize,
    },
}

#[derive(Debug, Clone)]
pub struct Line {
    /// `+`, `-`, a space, `@` for the head of a hunk, or `\` for a missing final newline.
    pub sign: char,
    pub text: Vec<u8>,
}

enum Side<'a> {
    Blob(Blob<'a>),
    Text(Vec<u8>),
}

impl Objects {
    pub fn diff(&self, change: &Change, context: u32) -> Result<FileDiff> {
        let size = |version: &Option<Version>| {
            version.as_ref().filter(|version| !is_submodule(version)).map_or(Ok(0), |version| self.size(&version.id))
        };
        let (old, new) = (size(&change.old)?, size(&change.new)?);
        let mut content = Content::Opaque { old, new };
        if old.max(new) <= MAX_TEXT_BYTES {
            // The new one goes first: a push sends it as a delta, and reading that leaves the old one in libgit2's cache.
            let (new, old) = (self.side(&change.new)?, self.side(&change.old)?);
            // One NUL does not stop a shell from running a script, so it must not stop a reviewer from reading it.
            let binary =
                |bytes: &[u8]| bytes.contains(&0) && !bytes.starts_with(b"#!") && std::str::from_utf8(bytes).is_err();
            if !binary(if new.bytes().is_empty() { old.bytes() } else { new.bytes() }) {
                content = Content::Lines(lines(&old, &new, context)?);
            }
        }
        Ok(FileDiff { change: change.clone(), content })
    }

    fn side(&self, version: &Option<Version>) -> Result<Side<'_>> {
        Ok(match version {
            Some(version) if is_submodule(version) => Side::Text(format!("Subproject commit {}\n", version.id).into()),
            Some(version) => Side::Blob(self.store.find_blob(oid(&version.id))?),
            None => Side::Text(Vec::new()),
        })
    }
}

impl Side<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Blob(blob) => blob.content(),
            Self::Text(text) => text,
        }
    }
}

impl FileDiff {
    /// How many lines it adds and removes, if it has lines.
    pub fn edits(&self) -> Option<(usize, usize)> {
        let Content::Lines(lines) = &self.content else { return None };
        let count = |sign| lines.iter().filter(|line| line.sign == sign).count();
        Some((count('+'), count('-')))
    }

    pub fn fate(&self) -> Option<&'static str> {
        self.change.old.is_none().then_some("new").or(self.change.new.is_none().then_some("deleted"))
    }

    /// What the lines alone would not tell.
    pub fn call_outs(&self) -> Vec<String> {
        let kind = |version: &Version| match version.mode.as_str() {
            "100755" => "executable",
            "120000" => "symlink",
            "160000" => "submodule",
            _ => "plain file",
        };
        let mut notes = Vec::new();
        match (&self.change.old, &self.change.new) {
            (Some(old), Some(new)) if old.mode != new.mode => {
                notes.push(format!("mode {} to {}: {} becomes {}", old.mode, new.mode, kind(old), kind(new)))
            }
            (_, Some(version)) | (Some(version), None) if kind(version) != "plain file" => {
                notes.push(format!("{} (mode {})", kind(version), version.mode))
            }
            _ => {}
        }
        match &self.content {
            Content::Opaque { old, new } => {
                notes.push(format!("binary or too large, NOT SHOWN: {old} bytes to {new} bytes"))
            }
            Content::Lines(lines) => {
                let hidden = |line: &Line| {
                    String::from_utf8_lossy(line.text.strip_suffix(b"\r").unwrap_or(&line.text)).contains(hides)
                };
                if lines.iter().any(|line| line.sign == '+' && hidden(line)) || self.change.path.contains(hides) {
                    notes.push("invisible or control characters, shown as <U+…>".to_owned());
                }
            }
        }
        notes
    }
}

impl Line {
    /// For the head of a hunk: the numbers of its first old and new lines.
    pub fn hunk_start(&self) -> Option<(u32, u32)> {
        let head = std::str::from_utf8(&self.text).ok().filter(|_| self.sign == '@')?;
        let after = |sign| head.split_once(sign)?.1.split_once(',')?.0.parse().ok();
        after('-').zip(after('+'))
    }

    pub fn is_edit(&self) -> bool {
        matches!(self.sign, '+' | '-')
    }

    /// The unified diff of two texts.
    pub fn between(old: &[u8], new: &[u8]) -> Result<Vec<Self>> {
        super::configure();
        lines(&Side::Text(old.to_vec()), &Side::Text(new.to_vec()), 3)
    }
}

impl Serialize for Line {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}{}", self.sign, crate::text::visible(&self.text)))
    }
}

fn is_submodule(version: &Version) -> bool {
    version.mode == "160000"
}

fn lines(old: &Side, new: &Side, context: u32) -> Result<Vec<Line>> {
    let mut options = DiffOptions::new();
    // With an empty path, libgit2 looks up no attribute.
    let (options, path) = (Some(options.force_text(true).context_lines(context)), Some(Path::new("")));
    let patch = match (old, new) {
        // Given only their bytes, it would spend longer on finding their ids than on comparing them.
        (Side::Blob(old), Side::Blob(new)) => Patch::from_blobs(old, path, new, path, options),
        _ => Patch::from_buffers(old.bytes(), path, new.bytes(), path, options),
    }?;
    let mut lines = Vec::new();
    for index in 0..patch.num_hunks() {
        let (hunk, count) = patch.hunk(index)?;
        let head =
            format!("@ -{},{} +{},{} @@", hunk.old_start(), hunk.old_lines(), hunk.new_start(), hunk.new_lines());
        lines.push(Line { sign: '@', text: head.into_bytes() });
        for number in 0..count {
            let line = patch.line_in_hunk(index, number)?;
            lines.push(match line.origin() {
                sign @ ('+' | '-' | ' ') => {
                    Line { sign, text: line.content().strip_suffix(b"\n").unwrap_or(line.content()).to_vec() }
                }
                _ => Line { sign: '\\', text: b" No newline at end of file".to_vec() },
            });
        }
    }
    Ok(lines)
}
