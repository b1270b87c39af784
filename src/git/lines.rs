//! The changed lines of one file, from its two blobs and nothing else: no attribute or diff driver has a say.

use git2::{DiffOptions, Patch};
use serde::Serialize;

use super::Objects;
use crate::error::Result;
use crate::judge::{Change, Version};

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

impl Objects {
    pub fn diff(&self, change: &Change, context: u32) -> Result<FileDiff> {
        let size = |version: &Option<Version>| {
            version.as_ref().filter(|version| !is_submodule(version)).map_or(Ok(0), |version| self.size(&version.id))
        };
        let (old, new) = (size(&change.old)?, size(&change.new)?);
        let mut content = Content::Opaque { old, new };
        if old.max(new) <= MAX_TEXT_BYTES {
            let (old, new) = (self.content(&change.old)?, self.content(&change.new)?);
            // One NUL does not stop a shell from running a script, so it must not stop a reviewer from reading it.
            let binary =
                |bytes: &[u8]| bytes.contains(&0) && !bytes.starts_with(b"#!") && std::str::from_utf8(bytes).is_err();
            if !binary(if new.is_empty() { &old } else { &new }) {
                content = Content::Lines(lines(&old, &new, context)?);
            }
        }
        Ok(FileDiff { change: change.clone(), content })
    }

    fn content(&self, version: &Option<Version>) -> Result<Vec<u8>> {
        match version {
            Some(version) if is_submodule(version) => Ok(format!("Subproject commit {}\n", version.id).into_bytes()),
            Some(version) => self.read(&version.id),
            None => Ok(Vec::new()),
        }
    }
}

impl Line {
    pub fn is_edit(&self) -> bool {
        matches!(self.sign, '+' | '-')
    }

    /// The unified diff of two texts.
    pub fn between(old: &[u8], new: &[u8]) -> Result<Vec<Self>> {
        super::configure();
        lines(old, new, 3)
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

fn lines(old: &[u8], new: &[u8], context: u32) -> Result<Vec<Line>> {
    let patch =
        Patch::from_buffers(old, None, new, None, Some(DiffOptions::new().force_text(true).context_lines(context)))?;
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
