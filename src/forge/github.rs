//! github.com and GitHub Enterprise Server.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use super::api::{Api, DEFAULT_PATIENCE, escaped};
use super::app::App;
use super::{CHECK_NAME, Check, Conclusion, Forge, Identity, Pull, Required, Run, User};
use crate::error::{Error, Result};
use crate::statement::{ObjectId, RefName};
use crate::text::clip;

pub const GITHUB_API: &str = "https://api.github.com";

pub(super) struct GitHub(pub App);

/// What GitHub publishes of an account.
pub struct Profile {
    pub id: u64,
    pub login: String,
    pub is_bot: bool,
    /// Its authentication keys and its signing keys.
    pub keys: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Activity {
    after: String,
    activity_type: String,
    actor: Option<User>,
}

/// `token` is needed only where an Enterprise Server shows nothing to strangers.
pub fn profile(base: &str, token: Option<String>, login: &str) -> Result<Profile> {
    #[derive(Deserialize)]
    struct Account {
        id: u64,
        login: String,
        #[serde(rename = "type")]
        kind: String,
    }
    #[derive(Deserialize)]
    struct Key {
        key: String,
    }
    let (api, user) = (api(base, token, DEFAULT_PATIENCE), format!("/users/{}", escaped(login)));
    let reply = api.call(Method::GET, &user, None)?;
    if reply.status == StatusCode::NOT_FOUND {
        return Err(Error::Usage(format!("{base} has no account {login}")));
    }
    let (account, mut keys): (Account, BTreeSet<_>) = (reply.json()?, BTreeSet::new());
    for list in ["keys", "ssh_signing_keys"] {
        keys.extend(api.list::<Key>(&format!("{user}/{list}"), None)?.into_iter().map(|each| each.key));
    }
    Ok(Profile { id: account.id, login: account.login, is_bot: account.kind == "Bot", keys })
}

pub(super) fn api(base: &str, token: Option<String>, patience: Duration) -> Api {
    Api { base: base.to_owned(), quota: base.to_owned(), token, patience, page_size: "per_page=100" }
}

impl GitHub {
    /// The token reaches one repository, so this names it without our knowing what it is called.
    fn own_repository(&self) -> Result<Option<Identity>> {
        #[derive(Deserialize)]
        struct Reached {
            repositories: Vec<Identity>,
        }
        let reply = self.0.api().call(Method::GET, "/installation/repositories", None)?;
        match reply.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(None),
            _ => Ok(reply.json::<Reached>()?.repositories.pop()),
        }
    }

    /// Newest first, back to the first one for which `is_last` holds.
    fn activity(&self, name: &str, of: &str, is_last: impl Fn(&Activity) -> bool) -> Result<Option<Vec<Activity>>> {
        self.0.api().list_until(&format!("/repos/{name}/activity?ref={}", escaped(of)), None, is_last)
    }
}

impl Forge for GitHub {
    fn identify(&self, id: u64) -> Result<Identity> {
        if self.0.is_signed_in()
            && let Some(identity) = self.own_repository()?
        {
            return Ok(identity);
        }
        self.0.sign_in(id)?;
        self.own_repository()?.ok_or_else(|| Error::Unknown(format!("the App's token does not reach repository {id}")))
    }

    fn find(&self, name: &str) -> Result<Identity> {
        self.0.sign_in_by_name(name)?;
        self.own_repository()?.ok_or_else(|| Error::Unknown(format!("the App's token does not reach {name}")))
    }

    fn token(&self) -> Result<String> {
        self.0.api().token.ok_or_else(|| Error::Unknown("the App has not signed in".to_owned()))
    }

    fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.0.api().open_pulls(name)
    }

    fn pull(&self, name: &str, number: u64) -> Result<Option<Pull>> {
        self.0.api().pull(name, number)
    }

    fn pushers(&self, name: &str, pull: &Pull) -> Result<BTreeSet<u64>> {
        let Some(source) = &pull.head.repo else { return Ok(BTreeSet::new()) };
        let branch = format!("refs/heads/{}", pull.head.branch);
        match self.activity(&source.full_name, &branch, |each| each.activity_type == "branch_creation")? {
            Some(activity) => Ok(activity.iter().filter_map(|each| each.actor.as_ref()?.number()).collect()),
            // The App cannot look into a private fork. Deliveries still name those who push to it.
            None if source.full_name != name => Ok(BTreeSet::new()),
            None => Err(Error::Unknown(format!("GitHub does not say who pushed to pull request {}", pull.number))),
        }
    }

    fn movers(&self, name: &str, moved: &RefName, found: &ObjectId) -> Result<BTreeSet<u64>> {
        let is_it = |each: &Activity| each.after == found.as_str();
        let activity = self.activity(name, moved.as_str(), is_it)?.unwrap_or_default();
        Ok(activity.into_iter().filter(is_it).filter_map(|each| each.actor?.number()).collect())
    }

    fn required_checks(&self, name: &str, branch: &str) -> Result<Vec<Required>> {
        let rules: Vec<Value> =
            self.0.api().list(&format!("/repos/{name}/rules/branches/{}", escaped(branch)), None)?;
        let checks = rules.iter().filter_map(|rule| rule["parameters"]["required_status_checks"].as_array()).flatten();
        let required = |check: &Value| Required {
            name: check["context"].as_str().unwrap_or_default().to_owned(),
            is_glob: false,
            app: check["integration_id"].as_u64(),
        };
        Ok(checks.map(required).collect())
    }

    fn results(&self, name: &str, commit: &ObjectId) -> Result<Vec<Run>> {
        let (api, at) = (self.0.api(), format!("/repos/{name}/commits/{commit}"));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let runs: Vec<Value> = api.list(&format!("{at}/check-runs?filter=latest"), Some("check_runs"))?;
        let runs = runs.iter().map(|run| Run {
            name: text(&run["name"]),
            app: run["app"]["id"].as_u64(),
            // As GitHub's own rule reads them.
            passed: run["conclusion"].as_str().map(|end| matches!(end, "success" | "neutral" | "skipped")),
        });
        let statuses: Vec<Value> = api.list(&format!("{at}/status"), Some("statuses"))?;
        let statuses = statuses.iter().map(|status| Run {
            name: text(&status["context"]),
            app: None,
            passed: (status["state"] != "pending").then(|| status["state"] == "success"),
        });
        Ok(runs.chain(statuses).collect())
    }

    /// Always a new run: GitHub shows the latest of a name, and a completed one cannot be opened again.
    fn show(&self, name: &str, commit: &ObjectId, check: &Check) -> Result<()> {
        let mut run = json!({
            "name": CHECK_NAME, "head_sha": commit, "details_url": check.link, "status": "completed",
            "output": {"title": clip(&check.title, 200), "summary": check.markdown()},
        });
        match check.conclusion {
            Conclusion::Waiting => run["status"] = json!("in_progress"),
            Conclusion::Landed => run["conclusion"] = json!("success"),
            Conclusion::Refused => run["conclusion"] = json!("failure"),
            Conclusion::Ended => run["conclusion"] = json!("cancelled"),
        }
        self.0.api().send(Method::POST, &format!("/repos/{name}/check-runs"), &run).map(drop)
    }

    fn mark_merged(&self, _: &str, _: u64, _: &ObjectId) -> Result<bool> {
        Ok(false)
    }

    fn close(&self, name: &str, number: u64, comment: &str) -> Result<()> {
        self.0.api().close(name, number, comment)
    }

    fn pause(&self) -> Duration {
        self.0.api().pause()
    }
}
