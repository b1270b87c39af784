//! Whom the server authenticated, as each server says it. These only ever exclude an approver.

use std::env::{var, var_os};

use crate::error::{Context, Result};
use crate::statement::{KeyId, parse_public_key};

/// Gitea, GitLab, gitolite, GitHub Enterprise Server, a web server, and a label in authorized_keys.
const LOGINS: [&str; 6] =
    ["GITEA_PUSHER_NAME", "GL_USERNAME", "GL_USER", "GITHUB_USER_LOGIN", "REMOTE_USER", "COUNTERSIGN_PUSHER"];

pub fn authenticated() -> Result<Vec<String>> {
    let set = |name: &str| {
        var_os(name).map(|value| value.to_string_lossy().trim().to_lowercase()).filter(|value| !value.is_empty())
    };
    let mut known_as = Vec::new();
    // With a deploy key, Gitea gives the repository's owner as the pusher.
    if let Some(key) = set("GITEA_DEPLOY_KEY_ID").filter(|id| id != "0") {
        known_as.push(format!("gitea:deploy-key-{key}"));
    } else {
        known_as.extend(LOGINS.iter().filter_map(|name| set(name)).map(|login| format!("git:{login}")));
        if known_as.is_empty() && set("SSH_CONNECTION").is_some() {
            known_as.extend(set("USER").map(|login| format!("git:{login}")));
        }
        known_as.extend(set("GITEA_PUSHER_ID").map(|id| format!("gitea:{id}")));
    }
    // sshd's ExposeAuthInfo names the key itself.
    if let Ok(path) = var("SSH_USER_AUTH") {
        let methods = std::fs::read_to_string(&path).context(format_args!("cannot read SSH_USER_AUTH ({path})"))?;
        let keys = methods.lines().filter_map(|line| key_in(line.strip_prefix("publickey ")?));
        known_as.extend(keys.map(|key| key.to_string()));
    }
    Ok(known_as)
}

/// A certificate stands for the key that it certifies, which is what a policy lists.
fn key_in(line: &str) -> Option<KeyId> {
    match ssh_key::Certificate::from_openssh(line) {
        Ok(certificate) => Some(KeyId::of(certificate.public_key())),
        Err(_) => parse_public_key(line).ok().map(|key| KeyId::of(key.key_data())),
    }
}
