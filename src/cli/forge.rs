//! Setting up on a forge: `manifest`, `init --github`, `init --gitea` and `policy add --github`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::output::{self, Output};
use crate::client::read_any_key;
use crate::error::{Context, Error, Result};
use crate::forge::{self, Credential, GITHUB_API, check_url, protection};
use crate::gate::Setup;
use crate::policy::{Enrolment, Kind};

pub const ADMIN_TOKEN: &str = "COUNTERSIGN_ADMIN_TOKEN";

#[derive(Args)]
#[command(next_help_heading = "On a forge")]
#[command(group(clap::ArgGroup::new("forge").requires("gate").conflicts_with_all(["repository", "remote", "moved_from"])))]
pub struct ForgeArgs {
    /// Gate this repository on GitHub, in place of a bare one
    #[arg(long, value_name = "OWNER/REPO", group = "forge", value_parser = parse_name, requires_all = ["app_id", "app_key"])]
    github: Option<String>,
    /// The GitHub App's id
    #[arg(long, value_name = "ID", requires = "github")]
    app_id: Option<u64>,
    /// The GitHub App's private key; the listener reads it from here
    #[arg(long, value_name = "FILE", requires = "github")]
    app_key: Option<PathBuf>,
    /// For Enterprise Server: https://HOST/api/v3 [default: github.com's]
    #[arg(long, value_name = "URL", value_parser = check_url, requires = "github")]
    api_url: Option<String>,
    /// Gate this repository on Gitea: https://HOST/OWNER/REPO
    #[arg(long, value_name = "URL", group = "forge", value_parser = check_url, requires = "token_file")]
    gitea: Option<String>,
    /// The access token of the gate's own Gitea user; the listener reads it from here
    #[arg(long, value_name = "FILE", requires = "gitea")]
    token_file: Option<PathBuf>,
    /// A check that CI must pass before a branch moves, for the forge's rules
    #[arg(long, value_name = "NAME", requires = "forge")]
    require_check: Vec<String>,
    /// Set the forge's rules with the admin's token in COUNTERSIGN_ADMIN_TOKEN, and do not just print them
    #[arg(long, requires = "forge")]
    apply_rules: bool,
}

#[derive(Args)]
pub struct ManifestArgs {
    /// Where GitHub reaches the listener
    #[arg(long, value_parser = check_url)]
    url: String,
    /// The App's name, which must be free on GitHub
    #[arg(long, default_value = "countersign")]
    name: String,
}

#[derive(Args)]
pub struct LookupArgs {
    /// Take the numeric id from this GitHub account, and its SSH keys unless KEY.pub is given
    #[arg(long, value_name = "LOGIN")]
    pub github: Option<String>,
    /// For Enterprise Server: https://HOST/api/v3; a token in GH_ENTERPRISE_TOKEN is then used [default: github.com's]
    #[arg(long, value_name = "URL", value_parser = check_url, requires = "github")]
    api_url: Option<String>,
}

pub fn manifest(args: &ManifestArgs) -> Result<()> {
    output::print(output::json(&protection::manifest(&args.name, &args.url))? + "\n")
}

pub fn init(args: ForgeArgs, gate: &Path, setup: Setup, output: &Output) -> Result<()> {
    let admin_token = args.apply_rules.then(|| std::env::var(ADMIN_TOKEN)).transpose();
    let admin_token = admin_token.map_err(|_| Error::Usage(format!("--apply-rules needs a token in {ADMIN_TOKEN}")))?;
    let (api, credential, name) = args.target()?;
    let (enrolled, policy) = forge::enrol(gate, &api, credential.clone(), &name, setup)?;
    let settings = protection::settings(&api, &credential, &name, &policy, &args.require_check)?;
    let mut text = super::admin::enrolled_in_words(&name, &enrolled);
    match admin_token {
        Some(token) => {
            protection::apply(&api, &credential, token, &settings)?;
            text += "  the forge's rules are set: only the gate moves protected refs\n";
        }
        None => {
            text += "  anyone with write access can still move protected refs until an admin makes these calls, or\n";
            text += "  repeats this command with --apply-rules:\n";
            text.extend(settings.iter().map(|each| format!("{} {api}{}\n{}\n", each.method, each.path, each.body)));
        }
    }
    let mut document = json!(enrolled);
    (document["rules"], document["rules_applied"]) = (json!(settings), json!(args.apply_rules));
    output.result(&document, || text)
}

/// One enrolment for each of the account's keys, or for the key that `person` names.
pub fn enrolments(
    login: &str,
    args: &LookupArgs,
    person: &super::args::Person,
    output: &Output,
) -> Result<Vec<Enrolment>> {
    let token = std::env::var("GH_ENTERPRISE_TOKEN").ok().filter(|_| args.api_url.is_some());
    let profile = forge::profile(args.api_url.as_deref().unwrap_or(GITHUB_API), token, login)?;
    let keys = match &person.public_key {
        Some(file) => vec![read_any_key(file)?],
        None => profile.keys.iter().filter_map(|key| key.parse().ok()).collect(),
    };
    if keys.is_empty() {
        let login = &profile.login;
        return Err(Error::Usage(format!("GitHub lists no usable SSH key for {login}: give NAME and KEY.pub")));
    }
    let name = person.name.clone().unwrap_or_else(|| profile.login.replace("[bot]", ""));
    let mut all = Vec::new();
    for key in keys {
        let software = person.software && (person.public_key.is_some() || !key.can_prove_presence());
        let mut each = Enrolment { software, ..super::policy::enrolment_of(person, &name, key, output) };
        if profile.is_bot && each.kind.is_none_or(|kind| kind == Kind::Human) {
            return Err(Error::Usage(format!(
                "{} is an App: pass --supervisor NAME, or --kind service",
                profile.login
            )));
        }
        each.accounts.push(format!("github:{}", profile.id));
        // What GitHub puts on the commits that she makes on its pages, or suggests in a review.
        if args.api_url.is_none() {
            each.emails.push(format!("{}+{}@users.noreply.github.com", profile.id, profile.login));
        }
        all.push(each);
    }
    Ok(all)
}

impl ForgeArgs {
    /// The API, how the gate signs in to it, and the repository's name there.
    fn target(&self) -> Result<(String, Credential, String)> {
        let file = |path: &Option<PathBuf>| {
            let path = path.clone().unwrap_or_default();
            std::fs::File::open(&path)
                .map_err(|cause| Error::Usage(format!("cannot read {}: {cause}", path.display())))?;
            std::path::absolute(&path).context(path.display())
        };
        if let (Some(name), Some(app_id)) = (&self.github, self.app_id) {
            let api = self.api_url.as_deref().unwrap_or(GITHUB_API).to_owned();
            return Ok((api, Credential::GitHub { app_id, key_file: file(&self.app_key)? }, name.clone()));
        }
        let url = self.gitea.as_deref().unwrap_or_default().trim_end_matches(".git");
        let root = url.rsplitn(3, '/').nth(2).and_then(|root| check_url(root).ok());
        let root = root.ok_or_else(|| Error::Usage(format!("expected https://HOST/OWNER/REPO, found {url}")))?;
        let name = parse_name(url.get(root.len() + 1..).unwrap_or_default()).map_err(Error::Usage)?;
        Ok((format!("{root}/api/v1"), Credential::Gitea { token_file: file(&self.token_file)? }, name))
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    let fits = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    match text.split_once('/') {
        Some((owner, repo)) if fits(owner) && fits(repo) => Ok(text.to_owned()),
        _ => Err(format!("expected OWNER/REPO, found `{text}`")),
    }
}
