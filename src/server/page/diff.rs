//! A change as HTML. What does not fit the first screen is loaded file by file, and is never left out unsaid.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Html;
use maud::{Markup, html};
use serde::Deserialize;

use super::Page;
use super::frame::{prose, text};
use super::highlight::{edited_parts, highlighted};
use super::sessions::Visitor;
use crate::client::Shown;
use crate::error::{Error, Result};
use crate::git::{CommitInfo, Content, FileDiff, Line};
use crate::judge::{Change, Version};
use crate::statement::RepositoryId;
use crate::text::counted;

/// How many lines of diff come with the page itself.
const FIRST_LINES: usize = 1500;

/// What is left of the first screen.
pub struct Budget<'a> {
    repository: &'a RepositoryId,
    lines: usize,
}

/// A file by its blobs, which no move of any ref can change. Each side is `<mode>:<id>`.
#[derive(Deserialize)]
pub(super) struct FileQuery {
    repository: RepositoryId,
    extension: String,
    old: Option<String>,
    new: Option<String>,
}

pub(super) async fn file(
    State(page): State<Arc<Page>>,
    visitor: Visitor,
    Query(query): Query<FileQuery>,
) -> Result<Html<String>> {
    let version = |side: String| {
        let (mode, id) = side.split_once(':').unwrap_or_default();
        id.parse().map(|id| Version { mode: mode.to_owned(), id }).map_err(Error::Usage)
    };
    let change = Change {
        path: query.extension,
        old: query.old.map(version).transpose()?,
        new: query.new.map(version).transpose()?,
    };
    let read = move |page: &Page| {
        page.desk.with(&visitor.key, &query.repository, |reading| Ok(content(&reading.objects().diff(&change, 3)?)))
    };
    page.blocking(read).await.map(|markup| Html(markup.into_string()))
}

impl<'a> Budget<'a> {
    pub fn new(repository: &'a RepositoryId) -> Self {
        Self { repository, lines: FIRST_LINES }
    }

    fn file(&mut self, file: &FileDiff, anchor: &str, more: Option<&str>) -> Markup {
        let lines = if let Content::Lines(lines) = &file.content { lines.len() } else { 0 };
        let fits = self.lines.checked_sub(lines).inspect(|left| self.lines = *left).is_some();
        let mut url = form_urlencoded::Serializer::new(String::new());
        url.append_pair("repository", self.repository.as_str()).append_pair("extension", extension(&file.change.path));
        for (side, version) in [("old", &file.change.old), ("new", &file.change.new)] {
            url.extend_pairs(version.iter().map(|version| (side, format!("{}:{}", version.mode, version.id))));
        }
        html! {
            details.card.file id=(anchor) open {
                summary { (name(file, more)) }
                @if fits { (content(file)) } @else {
                    div.later data-source={ "/file?" (url.finish()) } { button type="button" { "Load " (counted(lines, "line")) } }
                }
            }
        }
    }
}

/// `prefix` makes its anchors unlike those of other changes on the page.
pub fn change(shown: &Shown, prefix: &str, budget: &mut Budget) -> Markup {
    let files = shown.files_with_notes();
    html! {
        @for tag in &shown.tags {
            section.card { h2 { "Tag " (text(&tag.name)) } p.muted { "of " code { (tag.target.short()) } ", by " (text(&tag.tagger)) } (prose(&tag.message)) }
        }
        (commits(&shown.commits, ""))
        (commits(&shown.dropped, " that would be dropped"))
        @if let Some(lines) = &shown.policy {
            details.card.file open { summary { span.path { "This changes the policy" } span.flag { "from the policy in force" } } (table(lines, "toml")) }
        }
        details.card.file open {
            summary { span.path { (counted(shown.files.len(), "file")) " changed" } }
            ul.files { @for (number, (file, more)) in files.iter().enumerate() { li { a href={ "#f" (prefix) "-" (number) } { (name(file, *more)) } } } }
        }
        @for (number, (file, more)) in files.iter().enumerate() { (budget.file(file, &format!("f{prefix}-{number}"), *more)) }
    }
}

pub fn table(lines: &[Line], extension: &str) -> Markup {
    let (mut old, mut new) = (0, 0);
    let edited = edited_parts(lines);
    let row = |(line, edited): (&Line, _)| {
        (old, new) = line.hunk_start().map_or((old, new), |(old, new)| (old.saturating_sub(1), new.saturating_sub(1)));
        let (in_old, in_new) = (matches!(line.sign, ' ' | '-'), matches!(line.sign, ' ' | '+'));
        (old, new) = (old + u32::from(in_old), new + u32::from(in_new));
        html! {
            tr.add[line.sign == '+'].del[line.sign == '-'].hunk[!in_old && !in_new] {
                td { @if in_old { (old) } } td { @if in_new { (new) } } td { @if line.is_edit() { (line.sign) } }
                td { @if in_old || in_new { (highlighted(&line.text, extension, edited)) } @else { (line.sign) (String::from_utf8_lossy(&line.text)) } }
            }
        }
    };
    html! { table.diff { @for row in lines.iter().zip(edited).map(row) { (row) } } }
}

fn content(file: &FileDiff) -> Markup {
    match &file.content {
        Content::Lines(lines) if !lines.is_empty() => table(lines, extension(&file.change.path)),
        Content::Lines(_) => html! { p.padded.muted { "No lines differ." } },
        Content::Opaque { .. } => {
            html! { p.padded.muted { "Its content cannot be shown here. Approving covers it all the same." } }
        }
    }
}

fn name(file: &FileDiff, more: Option<&str>) -> Markup {
    html! {
        span.path { (text(&file.change.path)) }
        @if let Some((added, removed)) = file.edits() { span.plus { "+" (added) } span.minus { "−" (removed) } }
        @if let Some(fate) = file.fate() { span.muted { (fate) } }
        @for note in file.call_outs().iter().map(String::as_str).chain(more) { span.flag { (note) } }
    }
}

fn commits(commits: &[CommitInfo], what: &str) -> Markup {
    html! {
        @if !commits.is_empty() {
            details.card.file open[commits.len() <= 10] {
                summary { span.path { (counted(commits.len(), "commit")) (what) } }
                ul.commits { @for commit in commits { li {
                    (prose(&commit.message))
                    div.muted {
                        code { (commit.id.short()) } " " (text(&commit.author))
                        @if commit.committer != commit.author { ", committed by " (text(&commit.committer)) }
                        @if commit.parents > 1 { " (merge)" }
                    }
                } } }
            }
        }
    }
}

fn extension(path: &str) -> &str {
    path.rsplit(['.', '/']).next().unwrap_or(path)
}
