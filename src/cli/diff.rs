//! Prints a change so that nothing in it can hide, or pass for something that the program said.

use std::collections::HashSet;

use anstyle::{AnsiColor, Style};

use super::output::Page;
use crate::client::Shown;
use crate::git::{CommitInfo, Content, FileDiff, Line};
use crate::judge::Version;
use crate::text::{counted, hides};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ID: Style = AnsiColor::Yellow.on_default();

pub fn change(page: &mut Page, shown: &Shown) {
    for tag in &shown.tags {
        page.line(ID, format!("tag {} ({}) of {}, by {}", tag.name, tag.id.short(), tag.target.short(), tag.tagger));
        quote(page, tag.message.as_bytes());
    }
    commits(page, "", &shown.commits);
    commits(page, " that would be DROPPED", &shown.dropped);

    let net: HashSet<&str> = shown.files.iter().map(|file| file.change.path.as_str()).collect();
    let (earlier, passing): (Vec<&FileDiff>, Vec<&FileDiff>) =
        shown.between.iter().partition(|file| net.contains(file.change.path.as_str()));
    page.line(PLAIN, "");
    page.line(BOLD, format!("{} changed", counted(shown.files.len(), "file")));
    for file in &shown.files {
        page.part(PLAIN, format!("  {}  {}", file.change.path, size(file)));
        let mut notes = call_outs(file);
        notes.extend(
            earlier
                .iter()
                .any(|other| other.change.path == file.change.path)
                .then(|| "other versions in between".to_owned()),
        );
        page.line(WARNING, notes.iter().map(|note| format!("  ! {note}")).collect::<String>());
    }
    for path in passing.iter().map(|file| &file.change.path).collect::<std::collections::BTreeSet<_>>() {
        page.part(PLAIN, format!("  {path}"));
        page.line(WARNING, "  ! touched only in between: not in the result, but in the commits");
    }
    if let Some(policy) = &shown.policy {
        page.line(PLAIN, "");
        page.line(WARNING, "! This changes the POLICY. From the policy in force:");
        lines(page, policy);
    }
    shown.files.iter().for_each(|each| file(page, "diff", each));
    passing.iter().for_each(|each| file(page, "in between", each));
}

pub fn lines(page: &mut Page, lines: &[Line]) {
    for line in lines {
        let style = match line.sign {
            '+' => AnsiColor::Green.on_default(),
            '-' => AnsiColor::Red.on_default(),
            '@' => AnsiColor::Cyan.on_default(),
            _ => PLAIN,
        };
        page.line(style, [&[line.sign as u8][..], &line.text].concat());
    }
}

/// Someone else's words, set off so that no line of them looks like ours.
pub fn quote(page: &mut Page, text: &[u8]) {
    for line in text.trim_ascii_end().split(|byte| *byte == b'\n') {
        page.line(PLAIN, [b"    | ", line.strip_suffix(b"\r").unwrap_or(line)].concat());
    }
}

fn commits(page: &mut Page, what: &str, commits: &[CommitInfo]) {
    if !commits.is_empty() {
        page.line(PLAIN, "");
        page.line(BOLD, format!("{}{what}", counted(commits.len(), "commit")));
    }
    for commit in commits {
        page.part(ID, format!("  {}", commit.id.short()));
        let committer = if commit.committer == commit.author {
            String::new()
        } else {
            format!(", committed by {}", commit.committer)
        };
        page.line(PLAIN, format!(" {}{committer}{}", commit.author, if commit.parents > 1 { " (merge)" } else { "" }));
        quote(page, commit.message.as_bytes());
    }
}

fn file(page: &mut Page, heading: &str, file: &FileDiff) {
    let id = |version: &Option<Version>| version.as_ref().map_or("(none)", |version| version.id.short()).to_owned();
    page.line(PLAIN, "");
    page.line(BOLD, format!("{heading} {}  {}..{}", file.change.path, id(&file.change.old), id(&file.change.new)));
    call_outs(file).iter().for_each(|note| page.line(WARNING, format!("! {note}")));
    if let Content::Lines(content) = &file.content {
        lines(page, content);
    }
}

fn size(file: &FileDiff) -> String {
    let state = match (&file.change.old, &file.change.new) {
        (None, _) => " (new)",
        (_, None) => " (deleted)",
        _ => "",
    };
    match &file.content {
        Content::Lines(lines) => {
            let count = |sign| lines.iter().filter(|line| line.sign == sign).count();
            format!("+{} -{}{state}", count('+'), count('-'))
        }
        Content::Opaque { .. } => state.trim_start().to_owned(),
    }
}

/// What the lines alone would not tell.
fn call_outs(file: &FileDiff) -> Vec<String> {
    let kind = |version: &Version| match version.mode.as_str() {
        "100755" => "executable",
        "120000" => "symlink",
        "160000" => "submodule",
        _ => "plain file",
    };
    let mut notes = Vec::new();
    match (&file.change.old, &file.change.new) {
        (Some(old), Some(new)) if old.mode != new.mode => {
            notes.push(format!("mode {} to {}: {} becomes {}", old.mode, new.mode, kind(old), kind(new)))
        }
        (_, Some(version)) | (Some(version), None) if kind(version) != "plain file" => {
            notes.push(format!("{} (mode {})", kind(version), version.mode))
        }
        _ => {}
    }
    match &file.content {
        Content::Opaque { old, new } => {
            notes.push(format!("binary or too large, NOT SHOWN: {old} bytes to {new} bytes"))
        }
        Content::Lines(lines) => {
            let hidden = |line: &Line| {
                String::from_utf8_lossy(line.text.strip_suffix(b"\r").unwrap_or(&line.text)).contains(hides)
            };
            if lines.iter().any(|line| line.sign == '+' && hidden(line)) || file.change.path.contains(hides) {
                notes.push("invisible or control characters, shown as <U+…>".to_owned());
            }
        }
    }
    notes
}
