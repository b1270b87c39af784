//! A policy's principals, each unpacked when it is first wanted. A judgment wants a handful, however many there are.

use std::cell::OnceCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Principal;

#[derive(Debug, Clone)]
pub struct Roster {
    /// It ends with the principals, one after another.
    pub(super) packed: Rc<[u8]>,
    /// Where the first of them begins.
    origin: usize,
    index: Index,
    unpacked: Vec<OnceCell<Box<Principal>>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Index {
    /// Where each principal begins.
    starts: Vec<usize>,
    /// A principal's place and the number of one of her words, in the order of those words.
    words: Vec<(u32, u32)>,
}

impl Index {
    /// With the bytes that it leads into.
    pub fn of(principals: &[Principal]) -> Option<(Self, Vec<u8>)> {
        let (mut starts, mut words, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        for (principal, place) in principals.iter().zip(0..) {
            starts.push(bytes.len());
            bytes.extend(postcard::to_vec(principal).ok()?);
            words.extend(principal.words().zip(0..).map(|(word, number)| (word, (place, number))));
        }
        words.sort_unstable();
        Some((Self { starts, words: words.into_iter().map(|(_, at)| at).collect() }, bytes))
    }
}

impl Roster {
    pub(super) fn new(packed: Rc<[u8]>, origin: usize, index: Index) -> Self {
        Self { packed, origin, unpacked: vec![OnceCell::new(); index.starts.len()], index }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Principal> {
        (0..self.unpacked.len()).map(|place| self.at(place))
    }

    /// Those who have `word` as a name, an email, an account or a key's fingerprint, in the policy's order.
    pub fn with(&self, word: &str) -> impl Iterator<Item = &Principal> {
        let word_at = |(place, number): &(u32, u32)| self.at(*place as usize).words().nth(*number as usize);
        let from = &self.index.words[self.index.words.partition_point(|at| word_at(at) < Some(word))..];
        let count = from.iter().take_while(|at| word_at(at) == Some(word)).count();
        from[..count].iter().map(|(place, _)| self.at(*place as usize))
    }

    /// To pass over a principal could let her supervisor approve her work, so this stops the program instead.
    fn at(&self, place: usize) -> &Principal {
        self.unpacked[place].get_or_init(|| {
            let bytes = &self.packed[self.origin + self.index.starts[place]..];
            postcard::from_bytes(bytes).expect("a packed policy is held to its digest before it is unpacked")
        })
    }
}

impl Principal {
    /// What a commit or a server may call her: her emails, her accounts and her keys' fingerprints.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        let keys = self.keys.iter().map(|key| key.id.as_str());
        self.emails.iter().chain(&self.accounts).map(String::as_str).chain(keys)
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        [self.name.as_str()].into_iter().chain(self.aliases())
    }
}
