//! `policy new`, `add`, `check` and `show`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Args, Subcommand};
use serde_json::json;

use super::args::{At, Person};
use super::output::{Output, print};
use crate::client::{Client, git, read_any_key};
use crate::disk::{self, Mode};
use crate::error::{Context, Error, Result};
use crate::judge::{Explanation, explain};
use crate::policy::{Enrolment, Kind, MAX_POLICY_BYTES, POLICY_PATH, Policy, enrol, template};
use crate::server::{Venue, make_passkey};
use crate::statement::AnyKey;
use crate::text::{listed, quoted};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Start a policy file
    #[command(after_help = "Example: countersign policy new --solo --key ~/.ssh/id_ed25519_sk.pub")]
    New(NewPolicyArgs),
    /// Add a person, an agent or a key to a policy file
    #[command(after_help = "Example: countersign policy add alice alice.pub --email alice@example.com --role admin")]
    #[command(mut_arg("name", |arg| arg.required(false).required_unless_present("github")))]
    #[command(mut_arg("public_key", |arg| arg.required_unless_present("github")))]
    Add {
        #[command(flatten)]
        person: Person,
        #[command(flatten)]
        lookup: super::forge::LookupArgs,
        /// The policy file
        #[arg(long, default_value = POLICY_PATH)]
        file: PathBuf,
    },
    /// Check a policy file, and say in plain words what it means
    #[command(after_help = "Example: countersign policy check")]
    Check {
        /// The policy file
        #[arg(default_value = POLICY_PATH)]
        file: PathBuf,
        /// The same, as `policy add` spells it
        #[arg(long = "file", value_name = "FILE", conflicts_with = "file", hide = true)]
        named: Option<PathBuf>,
    },
    /// Print the policy in force
    #[command(after_help = "Example: countersign policy show > .countersign/policy.toml")]
    Show(At),
}

#[derive(Args)]
pub struct NewPolicyArgs {
    /// The policy file
    #[arg(default_value = POLICY_PATH)]
    pub file: PathBuf,
    /// A branch or a full ref pattern to protect [default: in a clone, origin's default branch; else main]
    #[arg(long, value_name = "REF")]
    pub protect: Vec<String>,
    /// For one developer and her agent: makes the agent's key, and lets her approve what it requests
    #[arg(long, requires = "own_key")]
    pub solo: bool,
    /// With --solo: your security key's .pub file
    #[arg(long, value_name = "FILE", requires = "solo", group = "own_key")]
    pub key: Option<PathBuf>,
    /// With --solo: make a passkey in a browser, in place of a security key
    #[arg(long, requires = "solo", group = "own_key")]
    pub browser: bool,
    /// With --solo: your email [default: git's user.email]
    #[arg(long, requires = "solo")]
    pub email: Option<String>,
    /// With --solo: the agent's key, made if it is missing [default: ~/.ssh/countersign_agent]
    #[arg(long, value_name = "FILE", requires = "solo")]
    pub agent_key: Option<PathBuf>,
}

pub fn run(command: &PolicyCommand, output: &Output) -> Result<()> {
    match command {
        PolicyCommand::New(args) => new(args, output),
        PolicyCommand::Add { person, lookup, file } => {
            let file = &located(file);
            let (mut text, mut name) = (read(file)?, String::new());
            let enrolments = match &lookup.github {
                Some(login) => super::forge::enrolments(login, lookup, person, output)?,
                None => vec![enrolment(person, output)?],
            };
            for each in enrolments {
                (text, name) = (enrol(&text, &each)?.into_bytes(), each.name);
            }
            rewrite(file, &text)?;
            output.result(&json!({"file": file, "name": name}), || {
                format!(
                    "added {name} to {}\n  it takes effect by `init`, or once a change to {POLICY_PATH} lands\n",
                    file.display()
                )
            })
        }
        PolicyCommand::Check { file, named } => {
            let explanation = explain(&Policy::parse(&read(&located(named.as_ref().unwrap_or(file)))?)?)?;
            output.result(&explanation, || in_words(&explanation))
        }
        PolicyCommand::Show(at) => {
            let client = Client::open(&at.remote)?;
            let snapshot = client.sync()?;
            let digest = &snapshot.book.header().policy;
            let text = String::from_utf8_lossy(&client.blob(&snapshot, digest)?).into_owned();
            // Into a file it goes byte for byte, so that its digest holds.
            match output.json || std::io::IsTerminal::is_terminal(&std::io::stdout()) {
                true => output.result(
                    &json!({"sha256": digest, "text": text, "revoked": snapshot.book.header().revoked}),
                    || text.replace("\r\n", "\n"),
                ),
                false => print(text),
            }
        }
    }
}

pub fn read(file: &Path) -> Result<Vec<u8>> {
    disk::read_at_most(file, MAX_POLICY_BYTES)
}

pub fn enrolment(person: &Person, output: &Output) -> Result<Enrolment> {
    let name = person.name.as_ref().ok_or_else(|| Error::Usage("give NAME and KEY.pub".to_owned()))?;
    let key = key_for(name, person.public_key.as_deref(), &Venue { listen: person.listen, url: person.url.clone() })?;
    Ok(enrolment_of(person, name, key, output))
}

/// In a subfolder of a clone, the usual path means the clone's policy.
fn located(file: &Path) -> PathBuf {
    let look_up = file == Path::new(POLICY_PATH) && !file.exists();
    let top = look_up.then(|| git(&["rev-parse", "--show-cdup"]).ok().flatten()).flatten();
    Path::new(&top.unwrap_or_default()).join(file)
}

/// The key in `file`, or else a passkey that a browser makes now.
fn key_for(name: &str, file: Option<&Path>, venue: &Venue) -> Result<AnyKey> {
    file.map_or_else(|| make_passkey(name, venue).map(AnyKey::Passkey), read_any_key)
}

/// With a name and a key from elsewhere.
pub fn enrolment_of(person: &Person, name: &str, key: AnyKey, output: &Output) -> Enrolment {
    let kind = person.kind.or(person.supervisor.as_ref().map(|_| Kind::Agent));
    if kind.is_none_or(|kind| kind == Kind::Human) && !person.software && !key.can_prove_presence() {
        output.progress("note: this is no security key, so it can request but not approve. An agent needs --supervisor NAME; a human may approve without proof of presence under --software");
    }
    Enrolment {
        name: name.to_owned(),
        kind,
        key,
        software: person.software,
        roles: person.roles.clone(),
        emails: person.emails.clone(),
        accounts: person.accounts.clone(),
        supervisor: person.supervisor.clone(),
    }
}

fn new(args: &NewPolicyArgs, output: &Output) -> Result<()> {
    if args.file.exists() {
        return Err(Error::Usage(format!(
            "{} is there already: edit it, extend it with `countersign policy add`, or delete it to start again",
            args.file.display()
        )));
    }
    let full = |name: &String| if name.starts_with("refs/") { name.clone() } else { format!("refs/heads/{name}") };
    let protect = if args.protect.is_empty() { vec![default_branch()] } else { args.protect.clone() };
    let mut text = template(&protect.iter().map(full).collect::<Vec<_>>(), args.solo);
    Policy::parse(text.as_bytes())?;
    let file = quoted(&args.file.to_string_lossy());
    let mut said = format!("wrote {file}, which protects {}\n", listed(&protect, "and"));
    let mut agent_key = None;
    if args.solo {
        let (policy, path) = solo(&text, args)?;
        said += &format!("the agent signs with {}\n", path.display());
        // Requests in this clone are then the agent's by default; the human passes --key to approve.
        if git(&["config", "--local", "countersign.key", &path.to_string_lossy()]).is_ok() {
            said += "set git's countersign.key to it in this clone\n";
        }
        said += &format!("  next: on the server, run `countersign init BARE-REPO --policy {file} --remote URL`\n");
        (text, agent_key) = (policy, Some(path));
    } else {
        said += "  next: run `countersign policy add NAME KEY.pub --email EMAIL --role admin` for each person\n";
    }
    disk::replace(&args.file, text.as_bytes(), Mode::Usual)?;
    output.result(&json!({"file": args.file, "agent_key": agent_key}), || said)
}

fn default_branch() -> String {
    let ask = |args: &[&str]| git(args).ok().flatten();
    let has = |name: &str| ask(&["rev-parse", "--verify", "--quiet", &format!("refs/heads/{name}")]).is_some();
    let origins = ask(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]);
    let origins = origins.and_then(|name| Some(name.strip_prefix("refs/remotes/origin/")?.to_owned()));
    origins.unwrap_or_else(|| if has("master") && !has("main") { "master" } else { "main" }.to_owned())
}

/// Adds the developer and her agent. Returns the policy, and where the agent's key is.
fn solo(template: &str, args: &NewPolicyArgs) -> Result<(String, PathBuf)> {
    let email = args.email.clone().map_or_else(|| git(&["config", "user.email"]), |email| Ok(Some(email)))?;
    let email = email.ok_or_else(|| Error::Usage("git has no user.email: pass --email".to_owned()))?;
    let name: String =
        email.chars().take_while(|c| *c != '@').filter(|c| c.is_alphanumeric() || "._-".contains(*c)).collect();
    let key = key_for(&name, args.key.as_deref(), &Venue::default())?;
    if !key.can_prove_presence() {
        let why = "--solo needs a security key: your agent could use any other kind as you. Make one with `ssh-keygen -t ed25519-sk`, or pass --browser";
        return Err(Error::Usage(why.to_owned()));
    }
    let agent = if name.eq_ignore_ascii_case("agent") { "helper" } else { "agent" };
    let default = || std::env::home_dir().map(|home| home.join(".ssh/countersign_agent"));
    let path = args
        .agent_key
        .clone()
        .or_else(default)
        .ok_or_else(|| Error::Usage("there is no home folder: pass --agent-key".to_owned()))?;
    let path = std::path::absolute(path).context("--agent-key")?;
    if !path.exists() {
        let failed = format!("cannot make the key {}", path.display());
        let mut folders = std::fs::DirBuilder::new();
        std::os::unix::fs::DirBuilderExt::mode(folders.recursive(true), 0o700)
            .create(path.parent().unwrap_or(&path))
            .context(&failed)?;
        let made = Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-C", "countersign agent", "-f"])
            .arg(&path)
            .status()
            .context(&failed)?;
        made.success().then_some(()).ok_or(Error::Unknown(failed))?;
    }
    let (roles, accounts) = (vec!["admin".to_owned()], Vec::new());
    let human = Enrolment {
        name: name.clone(),
        kind: Some(Kind::Human),
        key,
        software: false,
        roles,
        emails: vec![email],
        accounts,
        supervisor: None,
    };
    let agent = Enrolment {
        name: agent.to_owned(),
        kind: Some(Kind::Agent),
        key: read_any_key(&path)?,
        roles: Vec::new(),
        emails: Vec::new(),
        supervisor: Some(name),
        ..human.clone()
    };
    Ok((enrol(enrol(template.as_bytes(), &human)?.as_bytes(), &agent)?, path))
}

fn in_words(explanation: &Explanation) -> String {
    let mut text = String::new();
    for (rule, number) in explanation.rules.iter().zip(1..) {
        text += &format!("rule {number}: {}\n", rule.selects);
        text.extend(rule.says.iter().map(|line| format!("  {line}\n")));
    }
    text += "Whoever wrote, committed or pushed a change cannot approve it either, nor can an agent's supervisor.\n";
    text += &format!("could land alone: {}\n", listed(&explanation.could_land_alone, "and"));
    text += &format!("whose loss would lock the policy: {}\n", listed(&explanation.loss_would_lock, "and"));
    text.extend(explanation.warnings.iter().map(|warning| format!("warning: {warning}\n")));
    text
}

/// Keeps the file's mode, and any link to it.
fn rewrite(file: &Path, text: &[u8]) -> Result<()> {
    let file = file.canonicalize().context(file.display())?;
    disk::replace(&file, text, Mode::Exactly(file.metadata().context(file.display())?.permissions().mode()))
}
