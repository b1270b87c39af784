//! A policy's principals. Those of a cached policy stay JSON until one is wanted: most runs of a hook want only the rules.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::OnceLock;

use serde::{Serialize, Serializer};

use super::Principal;

#[derive(Debug, Clone, Default)]
pub struct Roster {
    json: Rc<[u8]>,
    principals: OnceLock<Vec<Principal>>,
}

impl Roster {
    /// `json` must be what a roster was serialized to. Anything else names nobody, and so approves nothing.
    pub fn unread(json: Rc<[u8]>) -> Self {
        Self { json, ..Self::default() }
    }
}

impl FromIterator<Principal> for Roster {
    fn from_iter<I: IntoIterator<Item = Principal>>(principals: I) -> Self {
        Self { principals: Vec::from_iter(principals).into(), ..Self::default() }
    }
}

impl Deref for Roster {
    type Target = [Principal];

    fn deref(&self) -> &[Principal] {
        self.principals.get_or_init(|| serde_json::from_slice(&self.json).unwrap_or_default())
    }
}

impl Serialize for Roster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
