//! Reads how a forge is set up, for `doctor`: what the gate may do there, and who else may move a protected ref.

use std::collections::BTreeSet;
use std::path::Path;

use globset::GlobBuilder;
use serde_json::{Value, json};

use super::api::Api;
use super::app::App;
use super::protection::manifest;
use super::{Credential, DEFAULT_PATIENCE, Link, User, gitea, github};
use crate::error::{Error, Result};
use crate::statement::RefName;
use crate::text::listed;

/// Each kind of move has a rule of its own on GitHub.
const MOVES: [&str; 4] = ["update", "creation", "deletion", "non_fast_forward"];
const NEEDS_ADMIN: &str = "the forge shows this only to an admin: put an admin's token in COUNTERSIGN_ADMIN_TOKEN";

pub struct Inspection {
    link: Link,
    name: String,
    default_branch: String,
    /// Under the admin's token, if one was given.
    api: Api,
}

/// One of the forge's rules that keeps a ref from moving in one way.
pub struct Lock {
    pub title: String,
    /// Who gets past it besides the gate. `None`: the forge would not say.
    pub others: Option<Vec<String>>,
}

/// For each ref and each way of moving it, the rules against that.
pub type Locks = Vec<(RefName, &'static str, Vec<Lock>)>;

impl Inspection {
    pub fn of(mirror: &Path, admin_token: Option<String>) -> Result<Self> {
        let link = Link::read(mirror)?;
        let forge = link.credential.connect(&link.api, DEFAULT_PATIENCE);
        let identity = forge.identify(link.id)?;
        let token = Some(admin_token.map_or_else(|| forge.token(), Ok)?);
        let api = match link.credential {
            Credential::GitHub { .. } => github::api(&link.api, token, DEFAULT_PATIENCE),
            Credential::Gitea { .. } => gitea::api(&link.api, token, DEFAULT_PATIENCE),
        };
        Ok(Self { link, name: identity.full_name, default_branch: identity.default_branch, api })
    }

    /// What the gate lacks on the forge, and any power that it has over the rules that bind it.
    pub fn permission_faults(&self) -> Result<Vec<String>> {
        let Credential::GitHub { app_id, key_file } = &self.link.credential else {
            let own = self.as_gitea_user()?.get::<Value>(&format!("/repos/{}", self.name))?["permissions"].take();
            let faults = [(own["push"] != true, "lacks write access"), (own["admin"] == true, "is an admin")];
            return Ok(faults
                .iter()
                .filter(|(is, _)| *is)
                .map(|(_, fault)| format!("the gate's user {fault}"))
                .collect());
        };
        let app = App::new(github::api(&self.link.api, None, DEFAULT_PATIENCE), *app_id, key_file);
        let installation: Value = app.as_app()?.get(&format!("/repos/{}/installation", self.name))?;
        let (wanted, granted, mut faults) = (manifest("", ""), &installation["permissions"], Vec::new());
        for (permission, level) in wanted["default_permissions"].as_object().into_iter().flatten() {
            if granted[permission] != *level && granted[permission] != "write" {
                faults.push(format!("the App lacks {permission}: {}", level.as_str().unwrap_or_default()));
            }
        }
        let unheard = &strings(&wanted["default_events"]) - &strings(&installation["events"]);
        faults.extend((!unheard.is_empty()).then(|| format!("the App is not told of {}", listed(unheard, "or"))));
        faults.extend((granted["administration"] == "write").then(|| "the App has administration: write".to_owned()));
        Ok(faults)
    }

    pub fn locks(&self, refs: &BTreeSet<RefName>) -> Result<Locks> {
        match self.link.credential {
            Credential::GitHub { app_id, .. } => self.github_locks(refs, app_id),
            Credential::Gitea { .. } => self.gitea_locks(refs),
        }
    }

    fn github_locks(&self, refs: &BTreeSet<RefName>, app: u64) -> Result<Locks> {
        let path = format!("/repos/{}/rulesets", self.name);
        let listed = self.rules(&path)?.into_iter().filter(|ruleset| ruleset["enforcement"] == "active");
        let rulesets: Vec<Value> =
            listed.map(|each| self.api.get(&format!("{path}/{}", each["id"]))).collect::<Result<_>>()?;
        let is_gate = |actor: &&Value| actor["actor_type"] == "Integration" && actor["actor_id"] == app;
        let named = |actor: &Value| {
            let kind = actor["actor_type"].as_str().unwrap_or_default();
            actor["actor_id"].as_u64().map_or(kind.to_owned(), |id| format!("{kind} {id}"))
        };
        let lock = |ruleset: &Value| Lock {
            title: ruleset["name"].as_str().unwrap_or_default().to_owned(),
            others: ruleset["bypass_actors"]
                .as_array()
                .map(|all| all.iter().filter(|each| !is_gate(each)).map(named).collect()),
        };
        let mut locks = Vec::new();
        for name in refs {
            let names = |patterns: &Value| {
                strings(patterns).into_iter().any(|pattern| match pattern {
                    "~ALL" => true,
                    "~DEFAULT_BRANCH" => name.short() == self.default_branch,
                    // In a ruleset, a closing `**` stops at a slash as `*` does.
                    _ => matches(
                        &pattern.strip_suffix("**").map_or(pattern.to_owned(), |start| format!("{start}*")),
                        name.as_str(),
                    ),
                })
            };
            let applies = |ruleset: &&Value| {
                let refs = &ruleset["conditions"]["ref_name"];
                ruleset["target"] == if name.is_tag() { "tag" } else { "branch" }
                    && names(&refs["include"])
                    && !names(&refs["exclude"])
            };
            for way in MOVES {
                let forbids = |ruleset: &&Value| {
                    ruleset["rules"].as_array().into_iter().flatten().any(|rule| rule["type"] == way)
                };
                locks.push((name.clone(), way, rulesets.iter().filter(applies).filter(forbids).map(lock).collect()));
            }
        }
        Ok(locks)
    }

    fn gitea_locks(&self, refs: &BTreeSet<RefName>) -> Result<Locks> {
        let login = self.as_gitea_user()?.get::<User>("/user")?.login;
        let mut branches = self.rules(&format!("/repos/{}/branch_protections", self.name))?;
        branches.sort_by_key(|rule| rule["priority"].as_i64());
        let tags = self.rules(&format!("/repos/{}/tag_protections", self.name))?;
        // There, a `**` that follows anything crosses slashes; globset's does only as a whole part of the path.
        let names = |pattern: &Value, short: &str| {
            let pattern = pattern.as_str().unwrap_or_default();
            matches(&pattern.replace("**", "*"), short) || matches(&pattern.replace("**", "*/**/*"), short)
        };
        let others = |rule: &Value, list: &str| -> Vec<String> {
            let users = strings(&rule[format!("{list}_usernames")]).into_iter().filter(|user| *user != login);
            let teams = strings(&rule[format!("{list}_teams")]).into_iter().map(|team| format!("the team {team}"));
            let keys = (rule[format!("{list}_deploy_keys")] == true).then(|| "any deploy key".to_owned());
            let all = (rule[format!("enable_{list}")] == false).then(|| "anyone with write access".to_owned());
            users.map(str::to_owned).chain(teams).chain(keys).chain(all).collect()
        };
        let lock =
            |title: &Value, others| Lock { title: title.as_str().unwrap_or_default().to_owned(), others: Some(others) };
        let mut locks = Vec::new();
        for name in refs {
            if let Some(tag) = name.as_str().strip_prefix("refs/tags/") {
                // Whoever any matching rule lists may move the tag.
                let rules: Vec<&Value> = tags.iter().filter(|rule| names(&rule["name_pattern"], tag)).collect();
                let all = rules.iter().flat_map(|rule| others(rule, "whitelist")).collect();
                locks.push((
                    name.clone(),
                    "push",
                    Vec::from_iter(rules.first().map(|rule| lock(&rule["name_pattern"], all))),
                ));
                continue;
            }
            // Only the first rule that matches a branch applies to it.
            let rule = branches.iter().find(|rule| names(&rule["rule_name"], name.short()));
            for (way, list) in [("push", "push_whitelist"), ("merge", "merge_whitelist")] {
                let past = |rule: &Value| {
                    let files =
                        rule["unprotected_file_patterns"].as_str().filter(|files| way == "push" && !files.is_empty());
                    let open = rule[format!("enable_{way}")] != json!(false);
                    let listed = if open { others(rule, list) } else { Vec::new() };
                    listed.into_iter().chain(files.map(|files| format!("anyone who changes only {files}"))).collect()
                };
                locks.push((name.clone(), way, Vec::from_iter(rule.map(|rule| lock(&rule["rule_name"], past(rule))))));
            }
        }
        Ok(locks)
    }

    fn rules(&self, path: &str) -> Result<Vec<Value>> {
        self.api.list_until(path, None, |_| false)?.ok_or_else(Self::needs_admin)
    }

    pub fn needs_admin() -> Error {
        Error::Unknown(NEEDS_ADMIN.to_owned())
    }

    fn as_gitea_user(&self) -> Result<Api> {
        let token = self.link.credential.connect(&self.link.api, DEFAULT_PATIENCE).token()?;
        Ok(Api { token: Some(token), ..self.api.clone() })
    }
}

/// As both forges read a pattern: `*` stops at a slash.
fn matches(pattern: &str, name: &str) -> bool {
    GlobBuilder::new(pattern).literal_separator(true).build().is_ok_and(|glob| glob.compile_matcher().is_match(name))
}

fn strings(list: &Value) -> BTreeSet<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}
