//! Reads a policy file, and names the line and column of whatever is wrong with it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

use super::{DEFAULT_EXPIRY, Key, Kind, Land, MAX_POLICY_BYTES, Pattern, Policy, Principal, Rule, parse_duration};
use crate::error::{Code, Refusal};
use crate::statement::{Action, AnyKey, KeyId, Proof, RefName, Remote};
use crate::text::{clip, hides, visible};

type Word = Spanned<String>;
type Words = Option<Spanned<Vec<Word>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Spanned<u32>,
    #[serde(default)]
    principals: BTreeMap<Word, PrincipalTable>,
    #[serde(default)]
    rules: Vec<RuleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PrincipalTable {
    kind: Word,
    roles: Words,
    emails: Words,
    accounts: Words,
    supervisor: Option<Word>,
    keys: Words,
    software_keys: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleTable {
    refs: Spanned<Vec<Word>>,
    repositories: Words,
    paths: Words,
    requesters: Words,
    #[serde(default)]
    min_changed_lines: u64,
    approvals: Option<Spanned<usize>>,
    role: Option<Word>,
    proof: Option<Word>,
    expires: Option<Word>,
    land: Option<Word>,
    reviewed_on: Words,
    #[serde(default)]
    supervisor_may_approve: bool,
    allow: Words,
}

struct Fault(Range<usize>, String);

impl Policy {
    /// Whether its rules can be met is a further question, for the judge.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let refuse = |fact: String| {
            Refusal::new(Code::InvalidPolicy, fact, "mend the file, then run `countersign policy check FILE`")
        };
        if bytes.len() > MAX_POLICY_BYTES {
            return Err(refuse(format!("a policy may have {MAX_POLICY_BYTES} bytes, and this one has more")));
        }
        let read = std::str::from_utf8(bytes)
            .map_err(|cause| {
                Fault(cause.valid_up_to()..bytes.len(), "the text is not UTF-8: save the file as UTF-8".to_owned())
            })
            .and_then(read);
        read.map_err(|Fault(span, cause)| {
            let before = String::from_utf8_lossy(&bytes[..span.start.min(bytes.len())]);
            let column = before.rsplit('\n').next().unwrap_or("").chars().count() + 1;
            let index = before.matches('\n').count();
            let line =
                bytes.split(|byte| *byte == b'\n').nth(index).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
            let quoted = line.map(|line| format!("| {}", clip(&visible(line), 80)));
            refuse(format!("line {}, column {column}: {cause}", index + 1)).with(quoted)
        })
    }
}

fn read(text: &str) -> Result<Policy, Fault> {
    let file: File =
        toml::from_str(text).map_err(|cause| Fault(cause.span().unwrap_or(0..0), cause.message().to_owned()))?;
    if *file.version.get_ref() != 1 {
        return Err(Fault(
            file.version.span(),
            format!("this release reads version 1, not {}", file.version.get_ref()),
        ));
    }
    let mut kinds = HashMap::new();
    for (name, table) in &file.principals {
        if kinds.insert(one(name, parse_name)?, one(&table.kind, str::parse::<Kind>)?).is_some() {
            return Err(Fault(
                name.span(),
                format!("`{}` is named twice: letter case does not tell names apart", name.get_ref()),
            ));
        }
    }
    let mut owners = HashMap::new();
    let principals = file.principals.iter().map(|(name, table)| principal(name, table, &kinds, &mut owners));
    let principals: Vec<Principal> = principals.collect::<Result<_, _>>()?;
    let rules: Vec<Rule> = file.rules.iter().map(|table| rule(table, &kinds)).collect::<Result<_, _>>()?;
    let policy = Policy::new(&principals, &rules).ok_or_else(|| Fault(0..0, "it cannot be stored".to_owned()))?;
    if policy.rules.is_empty() {
        return Err(Fault(
            text.len()..text.len(),
            "there is no [[rules]] table, so nothing would be protected".to_owned(),
        ));
    }
    for table in &file.rules {
        each(&table.reviewed_on, |name| match policy.protects(name) {
            true => Ok(()),
            false => Err(format!("no rule protects `{name}`, so what is on it has not been reviewed")),
        })?;
    }
    Ok(policy)
}

fn principal(
    word: &Word,
    table: &PrincipalTable,
    kinds: &HashMap<String, Kind>,
    owners: &mut HashMap<KeyId, String>,
) -> Result<Principal, Fault> {
    let name = one(word, parse_name)?;
    let kind = kinds[&name];
    let supervisor = maybe(&table.supervisor, |text| match kinds.get(&text.to_lowercase()) {
        _ if kind == Kind::Human => Err("a human has no supervisor".to_owned()),
        Some(Kind::Human) => Ok(text.to_lowercase()),
        _ => Err(format!("the supervisor `{text}` is not a human in this policy")),
    })?;
    if kind == Kind::Agent && supervisor.is_none() {
        return Err(Fault(
            word.span(),
            format!("the agent `{name}` needs a `supervisor`: the human who answers for it"),
        ));
    }
    let mut key = |text: &str, software: bool| {
        let public: AnyKey = text.parse()?;
        let id = public.id();
        if let Some(owner) = owners.insert(id.clone(), name.clone()) {
            return Err(format!("the key {id} is listed twice, for {owner} and for {name}"));
        }
        let hardware = public.can_prove_presence().then_some(Proof::Verified);
        let passkey = matches!(public, AnyKey::Passkey(_)).then(|| public.line());
        Ok(Key { id, passkey, best: if software { Some(Proof::Software) } else { hardware } })
    };
    let mut keys = each(&table.keys, |text| key(text, false))?;
    keys.extend(each(&table.software_keys, |text| key(text, true))?);
    Ok(Principal {
        kind,
        roles: each(&table.roles, parse_name)?,
        emails: each(&table.emails, parse_email)?,
        accounts: each(&table.accounts, parse_account)?,
        supervisor,
        keys,
        name,
    })
}

fn rule(table: &RuleTable, kinds: &HashMap<String, Kind>) -> Result<Rule, Fault> {
    if let Some(zero) = table.approvals.as_ref().filter(|count| *count.get_ref() == 0) {
        return Err(Fault(
            zero.span(),
            "`approvals` is at least 1: to leave a ref open, name it in no rule".to_owned(),
        ));
    }
    let requester = |text: &str| match text.to_lowercase() {
        name if name.parse::<Kind>().is_ok() || kinds.contains_key(&name) => Ok(name),
        _ => Err(format!("`{text}` is neither human, agent, service nor a principal's name")),
    };
    let proof = |text: &str| match text.parse() {
        Ok(proof @ (Proof::Presence | Proof::Verified)) => Ok(proof),
        _ => Err(format!("expected presence or verified, found `{text}`")),
    };
    let allowed = |text: &str| match text.parse() {
        Ok(action @ (Action::Rewrite | Action::Delete)) => Ok(action),
        _ => Err(format!("expected rewrite or delete, found `{text}`")),
    };
    Ok(Rule {
        refs: selector(&Some(table.refs.clone()), ref_pattern)?,
        repositories: selector(&table.repositories, |text| {
            Pattern::new(&Remote::from_url(text)?.as_str().to_lowercase())
        })?,
        paths: selector(&table.paths, |text| Pattern::new(text.trim_start_matches("./").trim_matches('/')))?,
        requesters: selector(&table.requesters, requester)?,
        min_changed_lines: table.min_changed_lines,
        approvals: table.approvals.as_ref().map_or(1, |count| *count.get_ref()),
        role: maybe(&table.role, parse_name)?,
        proof: maybe(&table.proof, proof)?.unwrap_or(Proof::Software),
        expires: maybe(&table.expires, parse_duration)?.unwrap_or(DEFAULT_EXPIRY),
        land: maybe(&table.land, str::parse)?.unwrap_or(Land::Merge),
        reviewed_on: table
            .reviewed_on
            .is_some()
            .then(|| each(&table.reviewed_on, str::parse::<RefName>))
            .transpose()?,
        supervisor_may_approve: table.supervisor_may_approve,
        allow: each(&table.allow, allowed)?,
    })
}

/// A mistyped ref would quietly protect nothing, so the likely slips are errors.
fn ref_pattern(text: &str) -> Result<Pattern, String> {
    let Some(rest) = text.strip_prefix("refs/") else {
        return Err(format!("`{text}` is not a full ref name: write refs/heads/{text} or refs/tags/{text}"));
    };
    let folder = rest.split('/').next().unwrap_or(rest);
    if !matches!(folder, "heads" | "tags") && matches!(folder.to_lowercase().trim_end_matches('s'), "head" | "tag") {
        return Err(format!("`{text}` is no branch or tag: those are under refs/heads/ and refs/tags/"));
    }
    match text.replace(['*', '?', '['], "x").parse::<RefName>() {
        Ok(_) => Pattern::new(text),
        Err(_) => Err(format!("no ref can be named `{text}`")),
    }
}

pub(super) fn parse_name(text: &str) -> Result<String, String> {
    let fits = |c: char| c.is_alphanumeric() || "._-@".contains(c);
    match (1..=64).contains(&text.len()) && text.chars().all(fits) && !text.contains(hides) {
        true => Ok(text.to_lowercase()),
        false => Err(format!("`{text}` is not a name: use up to 64 letters, digits and . _ - @")),
    }
}

/// An address that matched no commit would let its owner approve her own work.
fn parse_email(text: &str) -> Result<String, String> {
    let address =
        text.strip_suffix('>').and_then(|rest| rest.rsplit_once('<')).map_or(text, |(_, address)| address.trim());
    match address.contains('@') && !address.contains([' ', ',', ';', '<', '>', '*']) && !address.contains(hides) {
        true => Ok(address.to_lowercase()),
        false => Err(format!("`{text}` is not one email address")),
    }
}

fn parse_account(text: &str) -> Result<String, String> {
    match text.to_lowercase().split_once(':').map(|(server, login)| (server.trim(), login.trim())) {
        Some(("git", login)) if !login.is_empty() => Ok(format!("git:{login}")),
        // A forge names people by number. A login here would match no one, and its owner could approve her own push.
        Some((forge @ ("github" | "gitea"), id)) if id.trim_start_matches("deploy-key-").parse::<u64>().is_ok() => {
            Ok(format!("{forge}:{id}"))
        }
        _ => Err(format!("expected an account such as git:alice, github:583231 or gitea:7, found `{text}`")),
    }
}

fn one<T>(word: &Word, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Fault> {
    read(word.get_ref().trim()).map_err(|cause| Fault(word.span(), cause))
}

fn maybe<T>(word: &Option<Word>, read: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Fault> {
    word.as_ref().map(|word| one(word, read)).transpose()
}

fn each<T>(words: &Words, mut read: impl FnMut(&str) -> Result<T, String>) -> Result<Vec<T>, Fault> {
    words.iter().flat_map(Spanned::get_ref).map(|word| one(word, &mut read)).collect()
}

fn selector<T>(words: &Words, read: impl FnMut(&str) -> Result<T, String>) -> Result<Vec<T>, Fault> {
    match words {
        Some(list) if list.get_ref().is_empty() => Err(Fault(
            list.span(),
            "an empty list could mean all or none: name something, or leave the key out".to_owned(),
        )),
        _ => each(words, read),
    }
}
