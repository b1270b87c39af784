//! A policy's principals. Those of a cached policy stay JSON until one is wanted: most runs of a hook want only the rules.

use std::ops::Deref;
use std::sync::OnceLock;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::Principal;
use crate::statement::Digest;

#[derive(Debug, Clone)]
pub struct Roster {
    json: Box<RawValue>,
    principals: OnceLock<Vec<Principal>>,
}

impl Roster {
    pub(super) fn new(principals: Vec<Principal>) -> serde_json::Result<Self> {
        Ok(Self { json: to_raw_value(&principals)?, principals: principals.into() })
    }
}

impl Deref for Roster {
    type Target = [Principal];

    fn deref(&self) -> &[Principal] {
        // Its digest showed that it is what `new` wrote. Even if it were not, an empty roster approves nothing.
        self.principals.get_or_init(|| serde_json::from_str(self.json.get()).unwrap_or_default())
    }
}

impl Serialize for Roster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (Digest::of(self.json.get()), &self.json).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Roster {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (digest, json) = <(Digest, Box<RawValue>)>::deserialize(deserializer)?;
        match Digest::of(json.get()) == digest {
            true => Ok(Self { json, principals: OnceLock::new() }),
            false => Err(D::Error::custom("its principals do not match their digest")),
        }
    }
}
