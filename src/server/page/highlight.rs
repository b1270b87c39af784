//! Colours one line of code, and marks the part that an edit changed. Colour never dims or hides anything.
//!
//! Each line is read alone, with no grammar: a wrong guess then spoils one line, and no file can make it slow.

use std::ops::Range;

use maud::{Markup, html};

use crate::git::Line;
use crate::text::{hides, visible};

const KEYWORDS: &str = "as async await break case catch class const continue def default defer do elif else enum except export extends \
    false False finally fn for from func function if impl import in interface let loop match mod mut new nil None not null package \
    private pub public raise return self static struct switch this throw trait true True try type use var void where while with yield";

/// For each line, the bytes that differ from its counterpart, where a run of removed lines pairs with one of added lines.
pub fn edited_parts(lines: &[Line]) -> Vec<Range<usize>> {
    let mut parts = vec![0..0; lines.len()];
    let mut start = 0;
    for run in lines.chunk_by(|one, other| one.sign == other.sign) {
        let next = start + run.len();
        if run[0].sign == '-' && lines[next..].iter().take_while(|line| line.sign == '+').count() == run.len() {
            for (index, other) in (start..next).zip(next..) {
                let (old, new) = (&lines[index].text, &lines[other].text);
                let head = old.iter().zip(new).take_while(|(one, other)| one == other).count();
                let tail = old[head..]
                    .iter()
                    .rev()
                    .zip(new[head..].iter().rev())
                    .take_while(|(one, other)| one == other)
                    .count();
                if head + tail > 0 {
                    (parts[index], parts[other]) = (head..old.len() - tail, head..new.len() - tail);
                }
            }
        }
        start = next;
    }
    parts
}

pub fn highlighted(line: &[u8], extension: &str, edited: Range<usize>) -> Markup {
    let Ok(line) = std::str::from_utf8(line) else { return html! { span.hidden { (visible(line)) } } };
    let comment = match extension {
        "c" | "cc" | "cpp" | "cs" | "go" | "h" | "java" | "js" | "jsx" | "kt" | "php" | "rs" | "scala" | "swift"
        | "ts" | "tsx" | "zig" => Some("//"),
        "bash" | "Dockerfile" | "ex" | "Makefile" | "pl" | "py" | "rb" | "sh" | "tf" | "toml" | "yaml" | "yml" => {
            Some("#")
        }
        "hs" | "lua" | "sql" => Some("--"),
        "css" | "json" => Some("/*"),
        _ => None,
    };
    let mut pieces: Vec<(Range<usize>, &str, bool)> = Vec::new();
    let mut at = 0;
    while at < line.len() {
        let (length, class) = token(&line[at..], comment);
        let end = at + length;
        let marked = at < edited.end && edited.start < end && !edited.is_empty();
        match pieces.last_mut() {
            Some((last, same, also)) if (*same, *also) == (class, marked) => last.end = end,
            _ => pieces.push((at..end, class, marked)),
        }
        at = end;
    }
    let piece = |words: &str| {
        html! { @for part in words.split_inclusive(hides) {
            @let plain = part.trim_end_matches(hides);
            (plain) @if plain.len() < part.len() { span.hidden { (visible(&part[plain.len()..])) } }
        } }
    };
    html! { @for (range, class, marked) in pieces {
        @if class.is_empty() && !marked { (piece(&line[range])) } @else { span.(class).edited[marked] { (piece(&line[range])) } }
    } }
}

/// The length and class of what `rest` starts with. `comment`: `None` if the file is not code that we know.
fn token(rest: &str, comment: Option<&str>) -> (usize, &'static str) {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let first = rest.chars().next().unwrap_or(' ');
    let word = &rest[..rest.find(|c| !in_word(c)).unwrap_or(rest.len()).max(first.len_utf8())];
    let Some(comment) = comment else { return (word.len(), "") };
    match first {
        _ if rest.starts_with(comment) => (rest.len(), "comment"),
        '"' | '\'' | '`' => {
            let mut escaped = false;
            let closes = |(_, c): &(usize, char)| {
                let closes = *c == first && !escaped;
                escaped = *c == '\\' && !escaped;
                closes
            };
            // With no closing quote in reach, it is an apostrophe or a lifetime.
            rest.char_indices().skip(1).take(500).find(closes).map_or((1, ""), |(end, _)| (end + 1, "string"))
        }
        '0'..='9' => (word.len(), "number"),
        'A'..='z' if word.len() <= 9 && KEYWORDS.split(' ').any(|keyword| keyword == word) => (word.len(), "keyword"),
        _ => (word.len(), ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colouring_keeps_every_character_and_adds_no_markup_of_the_files() {
        let mut rng = fastrand::Rng::with_seed(5);
        let pieces = ["\"", "'", "\\", "//", "if", " ", "é", "<b>", "&", "\u{202e}", "\r", "12", "_"];
        for _ in 0..5000 {
            let line: String = (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let html = highlighted(line.as_bytes(), ["rs", "txt"][rng.usize(..2)], rng.usize(..9)..rng.usize(..20))
                .into_string();
            assert!(!html.contains("<b>"), "{html}");
            let words: String =
                html.split('<').map(|part| part.split_once('>').map_or(part, |(_, after)| after)).collect();
            assert_eq!(words, html! { (visible(&line)) }.into_string());
        }
    }
}
