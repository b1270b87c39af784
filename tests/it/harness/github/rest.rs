//! The part of GitHub's REST API that the gate calls.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::PrivatePkcs1KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::schema::shaped;
use super::state::{APP, REPOSITORY, State, account, user};

/// Small, so that every list is paged.
const PAGE: usize = 2;

pub struct Call<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub token: &'a str,
    pub body: &'a Value,
}

/// The status, the body, and the query of the next page.
type Answer = (u16, Value, Option<String>);

impl Call<'_> {
    pub fn answer(&self, state: &mut State) -> Answer {
        let is_installed = state.tokens.contains(&(self.token.to_owned(), state.installation));
        let own = format!("/repos/{}/", state.name);
        let manifest = countersign::forge::protection::manifest("", "");
        let (mut permissions, events) = (manifest["default_permissions"].clone(), &manifest["default_events"]);
        state.permissions.iter().for_each(|(name, level)| permissions[name] = json!(level));
        let installation = |id: u64| {
            shaped("installation", json!({"id": id, "app_id": APP, "permissions": permissions, "events": events}))
        };
        match (self.method, &self.path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            ("GET", ["users", login, rest @ ..]) => self.profile(state, &login.replace("%5Bbot%5D", "[bot]"), rest),
            (_, ["app", ..] | ["repos", _, _, "installation"]) if !self.is_the_app() => failure(401, "Bad JWT"),
            ("GET", ["app", "installations"]) => self.page((1..=3).map(installation).collect()),
            ("POST", ["app", "installations", id, "access_tokens"]) => self.grant(state, id.parse().unwrap()),
            ("GET", ["repos", _, _, "installation"]) if self.path.starts_with(&own) => {
                ok(installation(state.installation))
            }
            (_, ["repos", _, _, "installation"]) => failure(404, "Not Found"),
            (_, ["repos", _, _, "rulesets", rest @ ..]) if self.token == "an-admins-token" => {
                self.rulesets(state, rest)
            }
            _ if !is_installed => failure(401, "Bad credentials"),
            ("GET", ["installation", "repositories"]) => {
                ok(json!({"total_count": 1, "repositories": [state.repository()]}))
            }
            ("GET", ["repos", "private", "fork", "activity"]) => failure(404, "Not Found"),
            ("GET", ["repos", owner, "fork", "activity"]) => self.activity(state, &format!("refs/forks/{owner}/")),
            (_, ["repos", _, _, rest @ ..]) if self.path.starts_with(&own) => self.repository(state, rest),
            _ => failure(404, "Not Found"),
        }
    }

    fn repository(&self, state: &mut State, path: &[&str]) -> Answer {
        let number = path.get(1).and_then(|number| number.parse::<u64>().ok()).unwrap_or(0);
        let comment = |text: &str| shaped("issue-comment", json!({"body": text}));
        match (self.method, path) {
            (_, ["pulls" | "issues", _, ..]) if !(1..=state.pulls.len() as u64).contains(&number) => {
                failure(404, "Not Found")
            }
            ("GET", ["pulls"]) => {
                let open = (1..).zip(&state.pulls).filter(|(_, pull)| !pull.closed);
                self.page(open.map(|(number, _)| state.pull(number, "pull-request-simple")).collect())
            }
            ("GET", ["pulls", _]) => ok(state.pull(number, "pull-request")),
            ("PATCH", ["pulls", _]) => {
                state.change(number, "countersign[bot]", "closed", |pull| pull.closed = self.body["state"] == "closed");
                ok(state.pull(number, "pull-request"))
            }
            ("GET", ["issues", _, "comments"]) => self
                .page(state.comments.iter().filter(|(on, _)| *on == number).map(|(_, text)| comment(text)).collect()),
            ("POST", ["issues", _, "comments"]) => {
                let text = self.body["body"].as_str().unwrap();
                state.comments.push((number, text.to_owned()));
                (201, comment(text), None)
            }
            ("GET", ["rulesets", rest @ ..]) => {
                // Who can bypass a ruleset is shown only to those who may write it.
                let (status, mut reply, next) = self.rulesets(state, rest);
                reply.as_object_mut().map(|ruleset| ruleset.remove("bypass_actors"));
                (status, reply, next)
            }
            ("GET", ["activity"]) => self.activity(state, "refs/heads/"),
            ("GET", ["rules", "branches", _]) => self.page(state.required()),
            ("POST", ["check-runs"]) => {
                state.check_runs.push(self.body.clone());
                (201, shaped("check-run", self.body.clone()), None)
            }
            ("GET", ["commits", commit, "check-runs"]) => {
                let run = |end| json!({"name": "ci", "head_sha": commit, "status": "completed", "conclusion": end});
                let ours = state.check_runs.iter().rfind(|run| run["head_sha"] == *commit).cloned();
                let runs: Vec<_> =
                    state.ci_on(commit).map(run).into_iter().chain(ours).map(|run| shaped("check-run", run)).collect();
                ok(json!({"total_count": runs.len(), "check_runs": runs}))
            }
            ("GET", ["commits", commit, "status"]) => ok(shaped("combined-commit-status", json!({"sha": commit}))),
            _ => failure(403, "Resource not accessible by integration"),
        }
    }

    /// `folder`: where the bare repository keeps the branches of the repository that is asked about.
    fn activity(&self, state: &State, folder: &str) -> Answer {
        let name = self.parameter("ref").unwrap().replacen("refs/heads/", folder, 1);
        self.page_by("after", state.activity.iter().rev().filter(|each| each["ref"] == name).cloned().collect())
    }

    fn profile(&self, state: &State, login: &str, path: &[&str]) -> Answer {
        // Its first key is for signing, and the rest are for logging in.
        let keys =
            state.keys.get(login).into_iter().flatten().map(|key| shaped("ssh-signing-key", json!({"key": key})));
        match path {
            _ if account(login) == 0 => failure(404, "Not Found"),
            ["ssh_signing_keys"] => self.page(keys.take(1).collect()),
            ["keys"] => self.page(keys.skip(1).collect()),
            _ => ok(shaped("public-user", user(login))),
        }
    }

    fn rulesets(&self, state: &mut State, path: &[&str]) -> Answer {
        let mut ruleset = match (self.method, path) {
            ("GET", [id]) => return ok(state.rulesets[id.parse::<usize>().unwrap() - 1].clone()),
            ("GET", _) => return self.page(state.rulesets.clone()),
            _ => self.body.clone(),
        };
        let index = path.first().map_or(state.rulesets.len(), |id| id.parse::<usize>().unwrap() - 1);
        (ruleset["id"], ruleset["source"]) = (json!(index + 1), json!(state.name));
        state.rulesets.splice(index..state.rulesets.len().min(index + 1), [ruleset.clone()]);
        (if path.is_empty() { 201 } else { 200 }, ruleset, None)
    }

    /// Only a token that is narrowed to the one repository is given.
    fn grant(&self, state: &mut State, installation: u64) -> Answer {
        let names = json!([state.name.split('/').next_back()]);
        if installation != state.installation
            || (self.body["repository_ids"] != json!([REPOSITORY]) && self.body["repositories"] != names)
        {
            return (422, json!({"message": "Not accessible to the installation", "documentation_url": ""}), None);
        }
        let token = format!("ghs_{:032x}", fastrand::u128(..));
        state.tokens.push((token.clone(), installation));
        (201, json!({"token": token, "expires_at": Timestamp::now() + SignedDuration::from_hours(1)}), None)
    }

    fn is_the_app(&self) -> bool {
        let key = PrivatePkcs1KeyDer::from_pem_slice(super::app_key().as_bytes()).unwrap();
        let key = RsaKeyPair::from_der(key.secret_pkcs1_der()).unwrap();
        let [header, claims, signature] = self.token.split('.').collect::<Vec<_>>()[..] else { return false };
        let read = |part: &str| serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap();
        let time = |name: &str| read(claims)[name].as_i64().unwrap() - Timestamp::now().as_second();
        let (key, signed) =
            (UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public()), format!("{header}.{claims}"));
        key.verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()).is_ok()
            && read(header)["alg"] == "RS256"
            && read(claims)["iss"].as_str() == Some(&APP.to_string())
            && time("iat") <= 0
            && (1..=600).contains(&time("exp"))
    }

    fn page(&self, all: Vec<Value>) -> Answer {
        self.page_by("page", all)
    }

    fn page_by(&self, parameter: &str, all: Vec<Value>) -> Answer {
        let number: usize = self.parameter(parameter).map_or(1, |number| number.parse().unwrap());
        let others: Vec<_> = self.query.split('&').filter(|pair| !pair.starts_with(&format!("{parameter}="))).collect();
        let next = (all.len() > number * PAGE).then(|| format!("{}&{parameter}={}", others.join("&"), number + 1));
        (200, all.into_iter().skip((number - 1) * PAGE).take(PAGE).collect(), next)
    }

    fn parameter(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }
}

fn ok(body: Value) -> Answer {
    (200, body, None)
}

fn failure(status: u16, message: &str) -> Answer {
    (status, json!({"message": message}), None)
}
