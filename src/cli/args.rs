//! The command line.

use std::path::PathBuf;

use clap::{Args, ColorChoice, Parser, Subcommand};
use jiff::SignedDuration;

use crate::hook::Hook;
use crate::policy::{Kind, POLICY_PATH, parse_duration};
use crate::statement::{RefName, Remote, RepositoryId};

/// A protected git ref moves only on a signed human receipt.
#[derive(Parser)]
#[command(
    name = "countersign",
    version,
    after_help = "Exit status: 0 done, 1 refused, 2 wrong usage, 3 could not find out.\nExample: countersign demo"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// When to use colour [default: as git's color.diff]
    #[arg(long, global = true, value_name = "WHEN", display_order = 101)]
    pub color: Option<ColorChoice>,
    /// Do not send long output through git's pager
    #[arg(long, global = true, display_order = 102)]
    pub no_pager: bool,
}

// Deferred, so that a hook does not build the flags of every other command.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Ask for a commit or tag to be put on a protected ref
    #[command(after_help = "Example: countersign request -m \"Fix the checkout\" --evidence test.log --wait")]
    Request(RequestArgs),
    /// Wait until a request is approved, or has ended
    #[command(after_help = "Example: countersign wait 9c41d2e0 --timeout 1h")]
    Wait(WaitArgs),
    /// Land an approved request, after those queued before it
    #[command(after_help = "Example: countersign promote 9c41d2e0")]
    Promote(Named),
    /// Take back a request (its requester, her supervisor or an admin)
    #[command(after_help = "Example: countersign withdraw 9c41d2e0")]
    Withdraw(RulingArgs),
    /// List the open requests, each ref's queue first
    #[command(after_help = "Example: countersign list --json")]
    List(At),
    /// Show a request: where it goes, who may approve it, and the exact change
    #[command(after_help = "Example: countersign show 9c41d2e0")]
    Show(ShowArgs),
    /// Read one or more requests, and approve them with one signature
    #[command(after_help = "Example: countersign approve 9c41d2e0 51be07aa --promote")]
    Approve(ApproveArgs),
    /// Refuse a change for good, however it is reworded, rebased or added to
    #[command(after_help = "Example: countersign deny 9c41d2e0 -m \"This logs card numbers\"")]
    Deny(ObjectionArgs),
    /// Refuse a change as it is; different content may be requested again
    #[command(after_help = "Example: countersign request-changes 9c41d2e0 -m \"Add a test\"")]
    RequestChanges(ObjectionArgs),
    /// Block a change for a time
    #[command(after_help = "Example: countersign defer 9c41d2e0 --for 2d")]
    Defer {
        #[command(flatten)]
        ruling: RulingArgs,
        /// For how long, such as 4h or 2d
        #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
        lasts: SignedDuration,
    },
    /// Take back your approval of a request
    #[command(after_help = "Example: countersign revoke 9c41d2e0")]
    Revoke(RulingArgs),
    /// End an objection (whoever made it, or an uninvolved admin)
    #[command(after_help = "Example: countersign lift 9c41d2e0")]
    Lift(RulingArgs),
    /// Send a statement that was written with --out
    #[command(after_help = "Example: countersign submit receipt.json")]
    Submit(SubmitArgs),
    /// Sign in to a gate's listener, as a clone from GitHub or Gitea must
    #[command(after_help = "Example: countersign login https://gate.example.com --key ~/.ssh/id_ed25519")]
    Login(super::serve::LoginArgs),
    /// Print the ledger
    #[command(after_help = "Example: countersign log --export > ledger.jsonl")]
    Log(super::log::LogArgs),
    /// Judge the whole ledger again, compare it with the refs, and say who approved a commit
    #[command(after_help = "Example: countersign verify HEAD --ref main --gate-key SHA256:VGhlIGdhdGUncyBrZXk…")]
    Verify(super::verify::VerifyArgs),
    /// Show who approves, what is refused, and which rules do any work
    #[command(after_help = "Example: countersign report --since 30d --check")]
    Report(super::report::ReportArgs),
    /// Prove one refusal and one human approval, on a scratch branch
    #[command(after_help = "Example: countersign drill --timeout 4h")]
    Drill(super::drill::DrillArgs),
    /// Write, extend and explain a policy file
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Request the policy change that adds a person or a key
    #[command(after_help = "Example: countersign enrol dana dana.pub --email dana@example.com --role maintainer")]
    Enrol {
        #[command(flatten)]
        person: Person,
        #[command(flatten)]
        signing: Signing,
    },
    /// End a key at once and for good (its owner, her supervisor or an admin)
    #[command(after_help = "Example: countersign revoke-key SHA256:Qm9iJ3MgbG9zdCBrZXk… -m \"Laptop stolen\"")]
    RevokeKey {
        /// The key's fingerprint, or its .pub file
        #[arg(value_name = "KEY")]
        revoked: String,
        #[command(flatten)]
        signing: Signing,
    },
    /// Accept where a frozen ref now is (an uninvolved admin)
    #[command(after_help = "Example: countersign adopt main -m \"Hotfix made on the server\"")]
    Adopt(AdoptArgs),
    /// On the server: gate a bare repository, or one on GitHub or Gitea
    #[command(
        after_help = "Example: countersign init /srv/git/shop.git --policy policy.toml --remote git.example.com/shop"
    )]
    Init(InitArgs),
    /// Print the manifest of the GitHub App that a gate acts as
    #[command(after_help = "Example: countersign manifest --url https://gate.example.com")]
    Manifest(super::forge::ManifestArgs),
    /// On the server: listen for webhooks and clients, and land what is approved on each forge
    #[command(after_help = "Example: countersign serve --gate /var/lib/countersign --url https://gate.example.com")]
    Serve(super::serve::ServeArgs),
    /// On the server: test the hooks, permissions, rules, clock and ledger
    #[command(after_help = "Example: countersign doctor /srv/git/shop.git")]
    Doctor(super::doctor::DoctorArgs),
    /// On the server: void all approvals and take the refs as they are, optionally under a new policy
    #[command(after_help = "Example: countersign recover /srv/git/shop.git -m \"Restored Monday's backup\"")]
    Recover(RecoverArgs),
    /// On the server: set who is told of requests, decisions and alarms, or deliver what is due
    #[command(after_help = "Example: countersign notify /srv/git/shop.git --url https://hooks.example.com/T0/B0")]
    Notify(NotifyArgs),
    /// On the server: what the installed hooks run
    #[command(after_help = "Example: countersign hook pre-receive")]
    Hook {
        /// pre-receive or post-receive
        hook: Hook,
        /// Let through pushes to repositories that have no gate
        #[arg(long)]
        shared: bool,
    },
    /// Play the whole story in a temporary folder
    #[command(after_help = "Example: countersign demo")]
    Demo,
}

#[derive(Args)]
pub struct At {
    /// The git remote
    #[arg(long, default_value = "origin", display_order = 90)]
    pub remote: String,
}

#[derive(Args)]
pub struct Named {
    /// The request's id, or its first digits
    pub id: String,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct Signing {
    /// The reason, which is signed and kept in the ledger
    #[arg(short, long, value_name = "TEXT")]
    pub message: Option<String>,
    /// The SSH key to sign with; a .pub file means its key in ssh-agent [default: git's countersign.key]
    #[arg(long, env = "COUNTERSIGN_KEY", value_name = "FILE", hide_env_values = true, display_order = 80)]
    pub key: Option<PathBuf>,
    /// Write the signed statement here and do not send it
    #[arg(long, value_name = "FILE", display_order = 81)]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct RequestArgs {
    /// The commit or tag
    #[arg(default_value = "HEAD")]
    pub rev: String,
    /// The protected ref [default: the tag itself if it is protected, else the default branch]
    #[arg(long, value_name = "REF")]
    pub to: Option<String>,
    /// Ask to delete the ref
    #[arg(long, requires = "to", conflicts_with_all = ["rev", "rewrite"])]
    pub delete: bool,
    /// Ask to replace the ref's history, as in a rollback
    #[arg(long)]
    pub rewrite: bool,
    /// Attach a file, such as a test log; it is bound by digest and shown to the approver
    #[arg(long, value_name = "FILE")]
    pub evidence: Vec<PathBuf>,
    /// Block until it is approved, then land it
    #[arg(long, conflicts_with = "out")]
    pub wait: bool,
    /// Give up waiting after this long, with exit status 3
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "wait")]
    pub timeout: Option<SignedDuration>,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Args)]
pub struct WaitArgs {
    #[command(flatten)]
    pub named: Named,
    /// Land it once it is approved
    #[arg(long)]
    pub promote: bool,
    /// Give up after this long, with exit status 3
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<SignedDuration>,
}

#[derive(Args)]
pub struct ShowArgs {
    #[command(flatten)]
    pub named: Named,
    /// Show only its attachments, in full
    #[arg(long)]
    pub evidence: bool,
}

#[derive(Args)]
pub struct ApproveArgs {
    /// The requests, in the order that they should land
    #[arg(required = true, value_name = "ID")]
    pub ids: Vec<String>,
    /// Let the approval die sooner than the rules would, such as 30m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub expires: Option<SignedDuration>,
    /// Sign without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Go to the front of the queue; the moves that were there need approving again
    #[arg(long)]
    pub next: bool,
    /// Read and decide in a browser, and sign with a passkey
    #[arg(long, conflicts_with_all = ["expires", "yes", "next", "promote", "out", "message"])]
    pub browser: bool,
    /// Land them at once if the quorum is met
    #[arg(long, conflicts_with = "out")]
    pub promote: bool,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Args)]
pub struct RulingArgs {
    /// The request's id, or its first digits
    pub id: String,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Args)]
#[command(mut_arg("message", |arg| arg.required(true)))]
pub struct ObjectionArgs {
    #[command(flatten)]
    pub ruling: RulingArgs,
}

#[derive(Args)]
pub struct SubmitArgs {
    /// The signed statement
    pub file: PathBuf,
    /// A file that the request binds
    #[arg(long, value_name = "FILE")]
    pub evidence: Vec<PathBuf>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Args)]
pub struct AdoptArgs {
    /// The frozen ref
    #[arg(value_name = "REF")]
    pub name: String,
    /// Sign without asking
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub signing: Signing,
}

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

#[derive(Args)]
pub struct Person {
    /// The principal's name
    #[arg(required = true, index = 1)]
    pub name: Option<String>,
    /// The .pub file of the key, or a file with a passkey's line
    #[arg(required_unless_present = "browser", index = 2, value_name = "KEY.pub")]
    pub public_key: Option<PathBuf>,
    /// Make a passkey in a browser, and take that
    #[arg(long, conflicts_with_all = ["public_key", "software"])]
    pub browser: bool,
    /// With --browser: the URL at which the passkey is to work, and which leads to --listen [default: localhost]
    #[arg(long, requires_all = ["browser", "listen"])]
    pub url: Option<String>,
    /// With --browser: where to serve its page [default: any port of 127.0.0.1]
    #[arg(long, value_name = "ADDR", requires = "browser")]
    pub listen: Option<std::net::SocketAddr>,
    /// human, agent or service [default: human; agent with --supervisor]
    #[arg(long)]
    pub kind: Option<Kind>,
    /// Let this key approve although it cannot prove that a human was present
    #[arg(long)]
    pub software: bool,
    /// A role, such as admin or maintainer
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    pub roles: Vec<String>,
    /// An address that her commits carry
    #[arg(long = "email", value_name = "EMAIL")]
    pub emails: Vec<String>,
    /// Her account on the server, such as git:alice
    #[arg(long = "account", value_name = "ACCOUNT")]
    pub accounts: Vec<String>,
    /// The human who answers for this agent
    #[arg(long, value_name = "NAME")]
    pub supervisor: Option<String>,
}

#[derive(Args)]
pub struct InitArgs {
    /// The bare repository
    #[arg(value_name = "BARE-REPO", required_unless_present = "forge")]
    pub repository: Option<PathBuf>,
    /// The first policy; a gate that has one needs none
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The URL that people clone, which every receipt names
    #[arg(long, value_name = "URL", value_parser = Remote::from_url)]
    pub remote: Option<Remote>,
    /// The gate's folder; repositories that name the same one share one policy [default: BARE-REPO/countersign]
    #[arg(long, value_name = "DIR")]
    pub gate: Option<PathBuf>,
    /// The ref that carries changes to the policy [default: the default branch]
    #[arg(long, value_name = "REF")]
    pub policy_ref: Option<RefName>,
    /// Keep the identity that the repository had at this path
    #[arg(long, value_name = "PATH")]
    pub moved_from: Option<PathBuf>,
    #[command(flatten)]
    pub forge: super::forge::ForgeArgs,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// The bare repository
    #[arg(value_name = "BARE-REPO", default_value = ".")]
    pub repository: PathBuf,
    /// Why, for the ledger
    #[arg(short, long, value_name = "TEXT")]
    pub message: String,
    /// Put this policy in force for the whole gate, without approval
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
pub struct NotifyArgs {
    /// Any bare repository of the gate
    #[arg(value_name = "BARE-REPO", default_value = ".")]
    pub bare: PathBuf,
    /// The gate's folder, in place of a repository
    #[arg(long, value_name = "DIR", conflicts_with = "bare")]
    pub gate: Option<PathBuf>,
    /// POST each message to this URL
    #[arg(long, group = "receiver")]
    pub url: Option<String>,
    /// Run this shell command with each message on its standard input
    #[arg(long, group = "receiver")]
    pub command: Option<String>,
    /// Tell nobody
    #[arg(long, group = "receiver")]
    pub off: bool,
    /// Deliver only this repository's messages
    #[arg(long, value_name = "ID", conflicts_with = "receiver")]
    pub repository: Option<RepositoryId>,
}
