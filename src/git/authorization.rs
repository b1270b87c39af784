//! Hands a token to a git that is about to run.

use std::process::Command;

/// Makes `git` send this Authorization header, and neither follow a redirect with it nor ask anyone for another.
pub fn with_authorization(git: &mut Command, value: &str) {
    let header = format!("Authorization: {value}");
    // An empty value drops those that the user has set, as CI's checkout steps do.
    let settings = [
        ("http.extraHeader", ""),
        ("http.extraHeader", &header),
        ("credential.helper", ""),
        ("http.followRedirects", "false"),
    ];
    let had: usize = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0);
    for ((key, value), index) in settings.into_iter().zip(had..) {
        git.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    git.env("GIT_CONFIG_COUNT", (had + settings.len()).to_string()).env("GIT_TERMINAL_PROMPT", "0");
}
