//! What the forge must be told: the App's permissions, and the rules that leave protected refs to the gate alone.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, escaped};
use super::{Credential, DEFAULT_PATIENCE, QUEUE, gitea, github};
use crate::error::{Error, Result};
use crate::policy::{DRILL_REF, Pattern, Policy};
use crate::statement::Action;

/// One call that an admin of the repository must make.
#[derive(Debug, Serialize)]
pub struct Setting {
    pub method: &'static str,
    pub path: String,
    pub body: Value,
}

/// The App has no `administration`, so it cannot change the rules that bind it.
pub fn manifest(name: &str, url: &str) -> Value {
    json!({
        "name": name,
        "url": url,
        "public": false,
        "hook_attributes": {"url": format!("{url}/webhook"), "active": true},
        "default_permissions": {
            "checks": "write", "contents": "write", "metadata": "read",
            "pull_requests": "write", "statuses": "read", "workflows": "write",
        },
        "default_events": ["check_run", "create", "delete", "pull_request", "push", "repository", "status"],
    })
}

/// `checks`: the names of those that must pass before a branch moves.
pub fn settings(
    api: &str,
    credential: &Credential,
    name: &str,
    policy: &Policy,
    checks: &[String],
) -> Result<Vec<Setting>> {
    match credential {
        Credential::GitHub { app_id, .. } => rulesets(name, *app_id, policy, checks),
        Credential::Gitea { token_file } => gitea_rules(name, &gitea_login(api, token_file)?, policy, checks),
    }
}

/// Makes the calls with an admin's token. A rule of the same name is replaced.
pub fn apply(api: &str, credential: &Credential, admin_token: String, settings: &[Setting]) -> Result<()> {
    let (api, replace): (Api, _) = match credential {
        Credential::GitHub { .. } => (github::api(api, Some(admin_token), DEFAULT_PATIENCE), Method::PUT),
        Credential::Gitea { .. } => (gitea::api(api, Some(admin_token), DEFAULT_PATIENCE), Method::PATCH),
    };
    for Setting { path, body, .. } in settings {
        let Some(key) = ["name", "rule_name", "name_pattern"].into_iter().find(|key| body[key].is_string()) else {
            api.send(Method::PATCH, path, body)?;
            continue;
        };
        let existing = api.list::<Value>(path, None)?.into_iter().find(|rule| rule[key] == body[key]);
        let id = |rule: Value| {
            rule.get("id").map_or_else(|| escaped(rule[key].as_str().unwrap_or_default()), Value::to_string)
        };
        match existing.map(id) {
            Some(id) => api.send(replace.clone(), &format!("{path}/{id}"), body)?,
            None => api.send(Method::POST, path, body)?,
        };
    }
    Ok(())
}

/// A bypass covers a whole ruleset, so what binds the App too stands in one of its own.
fn rulesets(name: &str, app: u64, policy: &Policy, checks: &[String]) -> Result<Vec<Setting>> {
    let ruleset = |title: &str, target: &str, folder: &str, bypass: Value, rules: Value| -> Result<Option<Setting>> {
        let mut include = Vec::new();
        for pattern in patterns(policy, folder)? {
            include.extend(fnmatch(&pattern)?.into_iter().map(|pattern| format!("{folder}{pattern}")));
        }
        // The drill's branch is locked like the others, and waits for no CI.
        include.extend((target == "branch" && bypass != json!([])).then(|| DRILL_REF.to_owned()));
        let exclude: Vec<_> = (target == "branch").then(|| format!("{QUEUE}*")).into_iter().collect();
        let body = json!({
            "name": title, "target": target, "enforcement": "active", "bypass_actors": bypass, "rules": rules,
            "conditions": {"ref_name": {"include": include, "exclude": exclude}},
        });
        Ok((!include.is_empty()).then(|| Setting { method: "POST", path: format!("/repos/{name}/rulesets"), body }))
    };
    let gate = json!([{"actor_type": "Integration", "actor_id": app, "bypass_mode": "always"}]);
    let locked = json!([
        {"type": "update", "parameters": {"update_allows_fetch_and_merge": false}},
        {"type": "creation"}, {"type": "deletion"}, {"type": "non_fast_forward"},
    ]);
    let mut binding: Vec<Value> = [(Action::Rewrite, "non_fast_forward"), (Action::Delete, "deletion")]
        .into_iter()
        .filter(|(action, _)| !allows(policy, *action))
        .map(|(_, rule)| json!({"type": rule}))
        .collect();
    if !checks.is_empty() {
        let checks: Vec<Value> = checks.iter().map(|check| json!({"context": check})).collect();
        let parameters = json!({"required_status_checks": checks, "strict_required_status_checks_policy": false});
        binding.push(json!({"type": "required_status_checks", "parameters": parameters}));
    }
    let all = [
        ruleset("countersign: only the gate moves branches", "branch", "refs/heads/", gate.clone(), locked.clone())?,
        ruleset("countersign: rules that bind the gate too", "branch", "refs/heads/", json!([]), json!(binding))?,
        ruleset("countersign: only the gate moves tags", "tag", "refs/tags/", gate, locked)?,
    ];
    Ok(all.into_iter().flatten().collect())
}

fn gitea_rules(name: &str, login: &str, policy: &Policy, checks: &[String]) -> Result<Vec<Setting>> {
    let post = |kind: &str, body| Setting { method: "POST", path: format!("/repos/{name}/{kind}_protections"), body };
    // There, `*` stops at a slash and `**` does not.
    let globs =
        |folder| Ok::<_, Error>(patterns(policy, folder)?.into_iter().map(|pattern| pattern.replace('*', "**")));
    let drill = (DRILL_REF.trim_start_matches("refs/heads/").to_owned(), &[][..]);
    let branches = globs("refs/heads/")?.map(|glob| (glob, checks)).chain([drill]).map(|(glob, checks)| {
        let rule = json!({
            "rule_name": glob, "enable_push": true,
            "enable_push_whitelist": true, "push_whitelist_usernames": [login],
            "enable_merge_whitelist": true, "merge_whitelist_usernames": [login],
            "enable_force_push": allows(policy, Action::Rewrite),
            "enable_force_push_allowlist": true, "force_push_allowlist_usernames": [login],
            "enable_status_check": !checks.is_empty(), "status_check_contexts": checks,
        });
        post("branch", rule)
    });
    let tags =
        globs("refs/tags/")?.map(|glob| post("tag", json!({"name_pattern": glob, "whitelist_usernames": [login]})));
    let merges = json!({"has_pull_requests": true, "allow_manual_merge": true});
    Ok(branches
        .chain(tags)
        .chain([Setting { method: "PATCH", path: format!("/repos/{name}"), body: merges }])
        .collect())
}

fn gitea_login(api: &str, token_file: &Path) -> Result<String> {
    let forge = gitea::Gitea { api: gitea::api(api, None, DEFAULT_PATIENCE), token_file: token_file.to_owned() };
    Ok(forge.signed_in()?.get::<super::User>("/user")?.login)
}

fn allows(policy: &Policy, action: Action) -> bool {
    policy.rules.iter().any(|rule| rule.allow.contains(&action))
}

/// The policy's patterns under `folder`, without it, and with each run of stars as one.
fn patterns(policy: &Policy, folder: &str) -> Result<std::collections::BTreeSet<String>> {
    let mut found = std::collections::BTreeSet::new();
    for text in policy.rules.iter().flat_map(|rule| &rule.refs).map(Pattern::as_str) {
        let start = &text[..text.find(['*', '?', '[', '{']).unwrap_or(text.len())];
        match text.strip_prefix(folder) {
            Some(rest) => found.insert(rest.replace("**", "*")),
            None if start == text || !folder.starts_with(start) => continue,
            None if text[start.len()..].bytes().all(|byte| byte == b'*') => found.insert("*".to_owned()),
            None => return Err(untranslatable(text)),
        };
    }
    Ok(found)
}

/// In a ruleset `*` stops at a slash, so each of ours is either that or `*/**/*`.
fn fnmatch(pattern: &str) -> Result<Vec<String>> {
    if pattern.contains('{') || pattern.matches('*').count() > 4 {
        return Err(untranslatable(pattern));
    }
    let Some((start, rest)) = pattern.split_once('*') else { return Ok(vec![pattern.to_owned()]) };
    Ok(fnmatch(rest)?.iter().flat_map(|rest| ["*", "*/**/*"].map(|star| format!("{start}{star}{rest}"))).collect())
}

fn untranslatable(pattern: &str) -> Error {
    Error::Usage(format!("the forge's rules cannot say `{pattern}`: write them by hand, or spell it out in the policy"))
}
