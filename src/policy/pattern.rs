//! Globs over refs, paths and remotes. As in git's refspecs and pathspecs, `*` also matches `/`.

use std::sync::OnceLock;

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

/// Compiled only once a name gets past its literal start and end, so that a push pays for the rules that concern it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// Where its literal start stops, and where its literal end begins.
    start: usize,
    end: usize,
    compiled: OnceLock<Option<GlobSet>>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('!') {
            return Err(format!("`{text}` is not a pattern: it may not be empty or negated"));
        }
        if text.contains('\\') {
            return Err(format!("`{text}` holds a backslash: separate folders with `/`"));
        }
        Glob::new(text).map_err(|cause| cause.to_string())?;
        Ok(Self::from(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_literal(&self) -> bool {
        self.start == self.text.len()
    }

    pub fn matches(&self, name: &str) -> bool {
        let (start, rest) = self.text.split_at(self.start);
        match rest {
            "" => name == start,
            _ if !agree(start.bytes(), name.bytes()) => false,
            "*" | "**" => true,
            _ if !agree(self.text[self.end..].bytes().rev(), name.bytes().rev()) => false,
            _ => {
                let compile = || GlobSet::builder().add(Glob::new(&self.text).ok()?).build().ok();
                // A pattern that cannot be compiled selects everything, which only ever asks for more approval.
                self.compiled.get_or_init(compile).as_ref().is_none_or(|glob| glob.is_match(name))
            }
        }
    }

    /// Whether it matches `path` or a folder that holds it.
    pub fn covers(&self, path: &str) -> bool {
        let mut ends = path.bytes().zip(0..).filter(|(byte, _)| *byte == b'/').map(|(_, end)| end).chain([path.len()]);
        agree(self.text[..self.start].bytes(), path.bytes()) && ends.any(|end| self.matches(&path[..end]))
    }
}

/// Whether `whole` starts with `part`. Most differ at their first byte, which this finds faster than a call of `memcmp`.
fn agree(mut part: impl Iterator<Item = u8>, mut whole: impl Iterator<Item = u8>) -> bool {
    part.all(|byte| whole.next() == Some(byte))
}

/// For text that [`Pattern::new`] has accepted before.
impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let start = text.find(['*', '?', '[', '{']).unwrap_or(text.len());
        // `**/` also matches nothing at all, so its slash is no part of the literal end.
        let end = text[text.rfind(['*', '?', ']', '}']).map_or(0, |at| at + 1)..].trim_start_matches('/');
        Self { start, end: text.len() - end.len(), text, compiled: OnceLock::new() }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcuts_agree_with_the_compiled_glob() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut text =
            |pieces: &[&str]| -> String { (0..rng.usize(1..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect() };
        for _ in 0..1500 {
            let glob = text(&["a", "b/", "*", "?", "{a,b}", "[ab]", ".sql", "**/", "/**"]);
            let (ours, theirs) = (Pattern::new(&glob).unwrap(), Glob::new(&glob).unwrap().compile_matcher());
            for _ in 0..10 {
                let name = text(&["a", "b/", "b", ".sql"]) + "a";
                assert_eq!(ours.matches(&name), theirs.is_match(&name), "{glob} on {name}");
                let in_folder = name.match_indices('/').any(|(end, _)| theirs.is_match(&name[..end]));
                assert_eq!(ours.covers(&name), theirs.is_match(&name) || in_folder, "{glob} over {name}");
            }
        }
    }
}
