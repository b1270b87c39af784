//! Makes other people's text safe to show.

use std::fmt::{Display, Write};

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory};
use icu_properties::{CodePointMapData, CodePointSetData};

/// One line of text in which nothing can move the cursor, reorder what is shown, or go unseen.
pub fn visible(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::with_capacity(text.as_ref().len());
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if hides(c) {
                let _ = write!(shown, "<U+{:04X}>", u32::from(c));
            } else {
                shown.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "<0x{byte:02X}>");
        }
    }
    shown
}

/// Whether a reader could miss `c`, or be misled by it about the text around it.
pub fn hides(c: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator, SpaceSeparator};
    if c.is_ascii() {
        return c.is_ascii_control() && c != '\t';
    }
    matches!(
        CodePointMapData::<GeneralCategory>::new().get(c),
        Control | Format | LineSeparator | ParagraphSeparator | SpaceSeparator
    ) || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
}

/// At most `most` characters of `text`, with a mark where it was cut.
pub fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// "a", "a or b", "a, b or c". A long list ends in a count.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>, joint: &str) -> String {
    const MOST: usize = 10;
    let mut items = items.into_iter();
    let mut words: Vec<String> = items.by_ref().take(MOST).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        more => words.push(format!("{more} more")),
    }
    match words.pop() {
        None => "nobody".to_owned(),
        Some(only) if words.is_empty() => only,
        Some(last) => format!("{} {joint} {last}", words.join(", ")),
    }
}

/// "1 commit", "2 commits".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `word` as it can be pasted into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| visible(word), Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_act_on_or_skip_is_spelled_out() {
        assert_eq!(
            visible("a\x1b[2K\r\u{202e}\u{200b}\u{3164}\u{e0041}"),
            "a<U+001B>[2K<U+000D><U+202E><U+200B><U+3164><U+E0041>"
        );
        assert_eq!(visible(b"caf\xe9"), "caf<0xE9>");
        assert_eq!(visible("café\t日本 שלום"), "café\t日本 שלום");
    }
}
