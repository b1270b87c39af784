//! Writes and extends a policy file, keeping its comments and layout.

use toml_edit::{Array, DocumentMut, Item, RawString, Table, Value, value};

use super::parse::parse_name;
use super::{Kind, Policy};
use crate::error::{Context, Error, Result};
use crate::statement::{AnyKey, KeyId};

/// A principal to add, or what to add to one who is there.
#[derive(Debug, Clone)]
pub struct Enrolment {
    pub name: String,
    /// `None`: as she is, or a human if she is new.
    pub kind: Option<Kind>,
    pub key: AnyKey,
    pub software: bool,
    pub roles: Vec<String>,
    pub emails: Vec<String>,
    pub accounts: Vec<String>,
    pub supervisor: Option<String>,
}

/// A policy with one rule and nobody in it yet.
pub fn template(refs: &[String], solo: bool) -> String {
    let refs: Array = refs.iter().collect();
    let solo = if solo {
        "supervisor_may_approve = true  # only with a touch, and only what her own agent's key requested\n"
    } else {
        ""
    };
    format!(
        "# `countersign policy check` says in plain words what this file means.\nversion = 1\n\n[[rules]]\nrefs = {refs}\napprovals = 1\n{solo}"
    )
}

/// `text` with the enrolment added. Both are checked as policies.
pub fn enrol(text: &[u8], new: &Enrolment) -> Result<String> {
    let before = Policy::parse(text)?;
    let name = parse_name(&new.name).map_err(Error::Usage)?;
    let known = before.principal(&name);
    let kind = new.kind.or(known.map(|known| known.kind)).unwrap_or(Kind::Human);
    if let Some(known) = known.filter(|known| known.kind != kind) {
        return Err(Error::Usage(format!(
            "{name} is in the policy as kind {}, not {kind}: change that in the file itself",
            known.kind
        )));
    }
    if kind == Kind::Agent && known.is_none() && new.supervisor.is_none() {
        return Err(Error::Usage("an agent needs --supervisor NAME: the human who answers for it".to_owned()));
    }
    let key_id = new.key.id();
    let listed = before.owner(&key_id);
    if let Some((owner, _)) = listed.filter(|(owner, _)| owner.name != name) {
        return Err(Error::Usage(format!("the key {key_id} is already {}'s", owner.name)));
    }

    let text = String::from_utf8_lossy(text);
    let mut document: DocumentMut = text.parse().context("cannot edit the policy")?;
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let principals = document.entry("principals").or_insert(Item::Table(implicit));
    let mut names =
        principals.as_table_like().into_iter().flat_map(|table| table.iter()).map(|(written, _)| written.to_owned());
    let written = names.find(|written| written.trim().to_lowercase() == name).unwrap_or(name);
    drop(names);
    let is_table = principals.is_table();
    let entry = &mut principals[&written];
    if entry.is_none() {
        *entry = if is_table { Item::Table(Table::new()) } else { value(toml_edit::InlineTable::new()) };
        entry["kind"] = value(kind.as_str());
    }
    if let Some(supervisor) = &new.supervisor {
        entry["supervisor"] = value(supervisor);
    }
    let key = match listed {
        None => Some(new.key.line()),
        Some(_) if new.software => {
            entry.get_mut("keys").and_then(Item::as_array_mut).and_then(|keys| take(keys, &key_id))
        }
        Some(_) => None,
    };
    let keys = if new.software { "software_keys" } else { "keys" };
    for (field, items) in
        [("roles", &new.roles[..]), ("emails", &new.emails), ("accounts", &new.accounts), (keys, key.as_slice())]
    {
        for item in items {
            let list = entry[field].or_insert(value(Array::new())).as_array_mut();
            if let Some(list) = list.filter(|list| !list.iter().any(|there| there.as_str() == Some(item))) {
                list.push(item);
            }
        }
    }
    let mut edited = document.to_string();
    if text.contains("\r\n") {
        edited = edited.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    Policy::parse(edited.as_bytes())?;
    Ok(edited)
}

/// Takes a key out of a list, as it is written there. The comments around it stay, as they may be about its neighbours.
fn take(keys: &mut Array, id: &KeyId) -> Option<String> {
    let is_it = |line: &str| line.parse::<AnyKey>().is_ok_and(|key| key.id() == *id);
    let place = keys.iter().position(|key| key.as_str().is_some_and(is_it))?;
    let key = keys.remove(place);
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or_default().to_owned();
    let around = text(key.decor().prefix()) + &text(key.decor().suffix());
    if around.contains('#') {
        match keys.get_mut(place).map(Value::decor_mut) {
            Some(next) => next.set_prefix(around + &text(next.prefix())),
            None => keys.set_trailing(around + &text(Some(keys.trailing()))),
        }
    }
    key.as_str().map(str::to_owned)
}
