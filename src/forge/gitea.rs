//! Gitea. It has no Apps, so the gate acts as a user of its own, and shows its check as a commit status.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::api::{Api, escaped};
use super::{CHECK_NAME, Check, Conclusion, Forge, Identity, Pull, Required, Run, User};
use crate::error::{Context, Result};
use crate::statement::{ObjectId, RefName};
use crate::text::{clip, visible};

pub(super) struct Gitea {
    pub api: Api,
    pub token_file: PathBuf,
}

pub(super) fn api(base: &str, token: Option<String>, patience: Duration) -> Api {
    Api { page_size: "limit=50", ..super::github::api(base, token, patience) }
}

impl Gitea {
    /// The file is read each time, so that a new token takes effect without a restart.
    pub fn signed_in(&self) -> Result<Api> {
        Ok(Api { token: Some(self.token()?), ..self.api.clone() })
    }

    /// For the lists that Gitea pages without saying whether there is a next one.
    fn every_page<T: serde::de::DeserializeOwned>(&self, path: &str, field: Option<&str>) -> Result<Vec<T>> {
        let (api, mut all) = (self.signed_in()?, Vec::new());
        for page in 1..=super::api::MAX_PAGES {
            let mut reply: Value = api.get(&format!("{path}?{}&page={page}", api.page_size))?;
            let items = field.and_then(|field| reply.get_mut(field).map(Value::take)).unwrap_or(reply);
            match serde_json::from_value::<Option<Vec<T>>>(items).context(path)? {
                Some(items) if !items.is_empty() => all.extend(items),
                _ => return Ok(all),
            }
        }
        Err(super::api::too_long(path))
    }
}

impl Forge for Gitea {
    fn identify(&self, id: u64) -> Result<Identity> {
        self.signed_in()?.get(&format!("/repositories/{id}"))
    }

    fn find(&self, name: &str) -> Result<Identity> {
        self.signed_in()?.get(&format!("/repos/{name}"))
    }

    fn token(&self) -> Result<String> {
        let token = std::fs::read_to_string(&self.token_file);
        Ok(token.context(format_args!("cannot read the token {}", self.token_file.display()))?.trim().to_owned())
    }

    fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.signed_in()?.open_pulls(name)
    }

    fn pull(&self, name: &str, number: u64) -> Result<Option<Pull>> {
        self.signed_in()?.pull(name, number)
    }

    fn pushers(&self, name: &str, pull: &Pull) -> Result<BTreeSet<u64>> {
        #[derive(Deserialize)]
        struct Happening {
            #[serde(rename = "type")]
            kind: String,
            user: Option<User>,
        }
        let timeline = self.every_page::<Happening>(&format!("/repos/{name}/issues/{}/timeline", pull.number), None)?;
        Ok(timeline
            .iter()
            .filter(|each| each.kind == "pull_push")
            .filter_map(|each| each.user.as_ref()?.number())
            .collect())
    }

    fn movers(&self, name: &str, moved: &RefName, found: &ObjectId) -> Result<BTreeSet<u64>> {
        let feed: Vec<Value> = self.signed_in()?.get(&format!("/repos/{name}/activities/feeds?limit=50"))?;
        let is_it = |each: &&Value| {
            let pushed: Value = serde_json::from_str(each["content"].as_str().unwrap_or_default()).unwrap_or_default();
            each["ref_name"] == moved.as_str() && pushed["HeadCommit"]["Sha1"] == found.as_str()
        };
        Ok(feed.iter().filter(is_it).filter_map(|each| each["act_user_id"].as_u64()).collect())
    }

    fn required_checks(&self, name: &str, branch: &str) -> Result<Vec<Required>> {
        #[derive(Deserialize)]
        struct Branch {
            enable_status_check: bool,
            status_check_contexts: Option<Vec<String>>,
        }
        let reply =
            self.signed_in()?.call(Method::GET, &format!("/repos/{name}/branches/{}", escaped(branch)), None)?;
        // Gitea tells of rules for existing branches only.
        if reply.status == ureq::http::StatusCode::NOT_FOUND {
            return Ok(Vec::new());
        }
        let branch: Branch = reply.json()?;
        let names = branch.status_check_contexts.into_iter().flatten().filter(|_| branch.enable_status_check);
        Ok(names.map(|name| Required { name, is_glob: true, app: None }).collect())
    }

    fn results(&self, name: &str, commit: &ObjectId) -> Result<Vec<Run>> {
        #[derive(Deserialize)]
        struct Status {
            context: String,
            status: String,
        }
        let statuses =
            self.every_page::<Status>(&format!("/repos/{name}/commits/{commit}/status"), Some("statuses"))?;
        let run = |Status { context, status }| Run {
            name: context,
            app: None,
            passed: (status != "pending").then_some(matches!(status.as_str(), "success" | "skipped")),
        };
        Ok(statuses.into_iter().map(run).collect())
    }

    fn show(&self, name: &str, commit: &ObjectId, check: &Check) -> Result<()> {
        let state = match check.conclusion {
            Conclusion::Waiting => "pending",
            Conclusion::Landed => "success",
            Conclusion::Refused => "failure",
            Conclusion::Ended => "error",
        };
        let next = check.next.as_ref().map(|next| format!("; next: {next}")).unwrap_or_default();
        let description = clip(&visible(format!("{}{next}", check.title)), 600);
        let status =
            json!({"context": CHECK_NAME, "state": state, "description": description, "target_url": check.link});
        self.signed_in()?.send(Method::POST, &format!("/repos/{name}/statuses/{commit}"), &status).map(drop)
    }

    /// Gitea declines unless the repository allows manual merges.
    fn mark_merged(&self, name: &str, number: u64, commit: &ObjectId) -> Result<bool> {
        let merge = json!({"Do": "manually-merged", "MergeCommitID": commit});
        let reply =
            self.signed_in()?.call(Method::POST, &format!("/repos/{name}/pulls/{number}/merge"), Some(&merge))?;
        Ok(reply.status.is_success())
    }

    fn close(&self, name: &str, number: u64, comment: &str) -> Result<()> {
        self.signed_in()?.close(name, number, comment)
    }

    fn pause(&self) -> Duration {
        self.api.pause()
    }
}
