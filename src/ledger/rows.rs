//! Typed records and blobs, read through from the store and written back to it all at once.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use crate::error::{Context, Error, Result};
use crate::statement::Digest;

pub trait Record: Serialize + DeserializeOwned + Clone + 'static {
    const KIND: &'static str;
    /// Whether it belongs to the whole gate, and not to one repository.
    const SHARED: bool = false;
}

/// Without a store it holds only what it is given.
#[derive(Clone)]
pub struct Rows<'s> {
    pub(super) store: Option<&'s Store>,
    scope: String,
    records: RefCell<BTreeMap<String, Row>>,
    /// The store's keys, by the prefix that was asked for.
    listed: RefCell<BTreeMap<String, Rc<[String]>>>,
    new_blobs: RefCell<BTreeMap<Digest, Rc<[u8]>>>,
}

#[derive(Clone)]
struct Row {
    value: Option<Rc<dyn Stored>>,
    shared: bool,
    changed: bool,
}

trait Stored: Any {
    fn json(&self) -> serde_json::Result<String>;
}

impl<T: Record> Stored for T {
    fn json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }
}

impl<'s> Rows<'s> {
    pub fn new(store: Option<&'s Store>, scope: &str) -> Self {
        let (records, listed, new_blobs) = Default::default();
        Self { store, scope: scope.to_owned(), records, listed, new_blobs }
    }

    pub fn get<T: Record>(&self, key: &str) -> Result<Option<Rc<T>>> {
        let key = full_key::<T>(key);
        if let Some(row) = self.records.borrow().get(&key) {
            return Ok(row.value.clone().and_then(|value| (value as Rc<dyn Any>).downcast().ok()));
        }
        let Some(json) = self.store.map(|store| store.record(self.scope_of(T::SHARED), &key)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let value: Rc<T> =
            Rc::new(serde_json::from_str(&json).context(format_args!("the ledger's record {key} is damaged"))?);
        self.records.borrow_mut().insert(key, Row { value: Some(value.clone()), shared: T::SHARED, changed: false });
        Ok(Some(value))
    }

    /// The keys that start with `prefix`, in order.
    pub fn keys<T: Record>(&self, prefix: &str) -> Result<Vec<String>> {
        let prefix = full_key::<T>(prefix);
        let mut keys: BTreeSet<String> = self.stored_keys(&prefix, T::SHARED)?.iter().cloned().collect();
        for (key, row) in self.records.borrow().range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix))
        {
            match row.value {
                Some(_) => keys.insert(key.clone()),
                None => keys.remove(key),
            };
        }
        Ok(keys.into_iter().map(|key| key[T::KIND.len() + 1..].to_owned()).collect())
    }

    pub fn all<T: Record>(&self, prefix: &str) -> Result<Vec<Rc<T>>> {
        self.keys::<T>(prefix)?.iter().filter_map(|key| self.get(key).transpose()).collect()
    }

    pub fn put<T: Record>(&self, key: &str, value: T) {
        self.set::<T>(key, Some(Rc::new(value)));
    }

    pub fn remove<T: Record>(&self, key: &str) {
        self.set::<T>(key, None);
    }

    pub fn blob(&self, digest: &Digest) -> Result<Rc<[u8]>> {
        if let Some(blob) = self.new_blobs.borrow().get(digest) {
            return Ok(blob.clone());
        }
        let stored = self.store.map(|store| store.blob(digest)).transpose()?.flatten();
        stored.map(Rc::from).ok_or_else(|| Error::Unknown(format!("the ledger lacks the blob {digest}")))
    }

    pub fn json_blob<T: DeserializeOwned>(&self, digest: &Digest) -> Result<T> {
        serde_json::from_slice(&self.blob(digest)?).context(format_args!("the ledger's blob {digest} is damaged"))
    }

    pub fn put_blob(&self, body: impl Into<Rc<[u8]>>) -> Digest {
        let body = body.into();
        let digest = Digest::of(&body);
        self.new_blobs.borrow_mut().insert(digest.clone(), body);
        digest
    }

    pub fn put_json_blob(&self, value: &impl Serialize) -> Result<Digest> {
        Ok(self.put_blob(serde_json::to_vec(value).context("cannot write a blob")?))
    }

    /// Writes what changed into the store's open transaction, and forgets all that was read.
    pub fn save(&self) -> Result<()> {
        let Some(store) = self.store else { return Ok(()) };
        self.listed.take();
        for (key, row) in self.records.take().into_iter().filter(|(_, row)| row.changed) {
            let json = row.value.map(|value| value.json()).transpose().context(&key)?;
            store.put_record(self.scope_of(row.shared), &key, json.as_deref())?;
        }
        self.new_blobs.take().iter().try_for_each(|(digest, body)| store.put_blob(digest, body))
    }

    fn stored_keys(&self, prefix: &str, shared: bool) -> Result<Rc<[String]>> {
        if let Some(keys) = self.listed.borrow().get(prefix) {
            return Ok(keys.clone());
        }
        let keys = self.store.map(|store| store.keys(self.scope_of(shared), prefix)).transpose()?.unwrap_or_default();
        Ok(self.listed.borrow_mut().entry(prefix.to_owned()).or_insert(keys.into()).clone())
    }

    fn set<T: Record>(&self, key: &str, value: Option<Rc<dyn Stored>>) {
        self.records.borrow_mut().insert(full_key::<T>(key), Row { value, shared: T::SHARED, changed: true });
    }

    fn scope_of(&self, shared: bool) -> &str {
        if shared { "" } else { &self.scope }
    }
}

fn full_key<T: Record>(key: &str) -> String {
    [T::KIND, "/", key].concat()
}
