//! Prints a change so that nothing in it can hide, or pass for something that the program said.

use anstyle::{AnsiColor, Style};

use super::output::Page;
use crate::client::Shown;
use crate::git::{CommitInfo, Content, FileDiff, Line};
use crate::judge::Version;
use crate::text::counted;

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

    if shown.commits.is_empty() && shown.files.is_empty() && shown.dropped.is_empty() {
        page.line(PLAIN, "");
        return page.line(PLAIN, "It brings no commit that is not on a reviewed ref already.");
    }
    let files = shown.files_with_notes();
    page.line(PLAIN, "");
    page.line(BOLD, format!("{} changed", counted(shown.files.len(), "file")));
    for (file, more) in &files {
        let edits = file.edits().map(|(added, removed)| format!(" +{added} -{removed}")).unwrap_or_default();
        let fate = file.fate().map(|fate| format!(" ({fate})")).unwrap_or_default();
        page.part(PLAIN, format!("  {} {edits}{fate}", file.change.path));
        page.line(
            WARNING,
            file.call_outs()
                .iter()
                .map(String::as_str)
                .chain(*more)
                .map(|note| format!("  ! {note}"))
                .collect::<String>(),
        );
    }
    if let Some(policy) = &shown.policy {
        page.line(PLAIN, "");
        page.line(WARNING, "! This changes the POLICY. From the policy in force:");
        lines(page, policy);
    }
    for (number, (each, _)) in files.iter().enumerate() {
        file(page, if number < shown.files.len() { "diff" } else { "in between" }, each);
    }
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
    file.call_outs().iter().for_each(|note| page.line(WARNING, format!("! {note}")));
    if let Content::Lines(content) = &file.content {
        lines(page, content);
    }
}
