//! The list of commands, and the arguments that several share. A command's own arguments stand beside its code.

use std::path::PathBuf;

use clap::{Args, ColorChoice, Parser, Subcommand};
use jiff::SignedDuration;

use crate::hook::Hook;
use crate::policy::{Kind, parse_duration};

/// A protected git ref moves only on a signed human receipt.
#[derive(Parser)]
#[command(
    name = "countersign",
    bin_name = "countersign",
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
    Request(super::requester::RequestArgs),
    /// Wait until a request is approved, or has ended
    #[command(after_help = "Example: countersign wait 9c41d2e0 --timeout 1h")]
    Wait(super::requester::WaitArgs),
    /// Land an approved request, after those queued before it
    #[command(after_help = "Example: countersign promote 9c41d2e0")]
    Promote(Named),
    /// Take back a request (its requester, her supervisor or an admin)
    #[command(after_help = "Example: countersign withdraw 9c41d2e0")]
    Withdraw(super::approver::RulingArgs),
    /// Offer request, status, wait and promote to an agent, as an MCP server on standard input and output
    #[command(after_help = "Example: countersign mcp ~/shop --key ~/.ssh/countersign_agent")]
    Mcp(super::mcp::McpArgs),
    /// List the open requests, each ref's queue first
    #[command(after_help = "Example: countersign list --json")]
    List(At),
    /// Show a request: where it goes, who may approve it, and the exact change
    #[command(after_help = "Example: countersign show 9c41d2e0")]
    Show(super::approver::ShowArgs),
    /// Read one or more requests, and approve them with one signature
    #[command(after_help = "Example: countersign approve 9c41d2e0 51be07aa --promote")]
    Approve(super::approver::ApproveArgs),
    /// Refuse a change for good, however it is reworded, rebased or added to
    #[command(after_help = "Example: countersign deny 9c41d2e0 -m \"This logs card numbers\"")]
    Deny(super::approver::ObjectionArgs),
    /// Refuse a change as it is; different content may be requested again
    #[command(after_help = "Example: countersign request-changes 9c41d2e0 -m \"Add a test\"")]
    RequestChanges(super::approver::ObjectionArgs),
    /// Block a change for a time
    #[command(after_help = "Example: countersign defer 9c41d2e0 --for 2d")]
    Defer {
        #[command(flatten)]
        ruling: super::approver::RulingArgs,
        /// For how long, such as 4h or 2d
        #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
        lasts: SignedDuration,
    },
    /// Take back your approval of a request
    #[command(after_help = "Example: countersign revoke 9c41d2e0")]
    Revoke(super::approver::RulingArgs),
    /// End an objection (whoever made it, or an uninvolved admin)
    #[command(after_help = "Example: countersign lift 9c41d2e0")]
    Lift(super::approver::RulingArgs),
    /// Send a statement that was written with --out
    #[command(after_help = "Example: countersign submit receipt.json")]
    Submit(super::send::SubmitArgs),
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
    Policy(super::policy::PolicyCommand),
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
    Adopt(super::approver::AdoptArgs),
    /// On the server: gate a bare repository, or one on GitHub or Gitea
    #[command(
        after_help = "Example: countersign init /srv/git/shop.git --policy policy.toml --remote git.example.com/shop"
    )]
    Init(super::admin::InitArgs),
    /// Print the manifest of the GitHub App that a gate acts as
    #[command(after_help = "Example: countersign manifest --url https://gate.example.com")]
    Manifest(super::forge::ManifestArgs),
    /// On the server: listen for webhooks and clients, and land what is approved on each forge
    #[command(after_help = "Example: countersign serve --gate /var/lib/countersign --url https://gate.example.com")]
    Serve(super::serve::ServeArgs),
    /// On the server: test the hooks, permissions, rules, clock and ledger
    #[command(after_help = "Example: countersign doctor /srv/git/shop.git")]
    Doctor(super::doctor::DoctorArgs),
    /// On the server: copy the gate's ledgers and key into a new folder, while pushes go on
    #[command(after_help = "Example: countersign backup /srv/git/shop.git --to /var/backups/countersign/monday")]
    Backup(super::operations::BackupArgs),
    /// On the server: give the gate a new key, which its old one vouches for
    #[command(after_help = "Example: countersign rotate-key /srv/git/shop.git")]
    RotateKey(super::operations::RotateArgs),
    /// On the server: void all approvals and take the refs as they are, optionally under a new policy
    #[command(after_help = "Example: countersign recover /srv/git/shop.git -m \"Restored Monday's backup\"")]
    Recover(super::operations::RecoverArgs),
    /// On the server: move a gate's ledger from SQLite to PostgreSQL
    #[command(
        after_help = "Example: countersign move-gate --gate /var/lib/countersign --to postgres://gate@db.example.com/gate"
    )]
    MoveGate(super::move_gate::MoveGateArgs),
    /// On the server: set who is told of requests, decisions and alarms, or deliver what is due
    #[command(after_help = "Example: countersign notify /srv/git/shop.git --url https://hooks.example.com/T0/B0")]
    Notify(super::admin::NotifyArgs),
    /// On the server: what the installed hooks run
    #[command(after_help = "Example: countersign hook pre-receive")]
    Hook {
        /// pre-receive or post-receive
        hook: Hook,
        /// Let through pushes to repositories that have no gate
        #[arg(long)]
        shared: bool,
    },
    /// Print the script that completes commands and flags in a shell
    #[command(
        after_help = "Example: countersign completions bash > ~/.local/share/bash-completion/completions/countersign"
    )]
    Completions(super::manual::CompletionsArgs),
    /// Write the man pages into a folder
    #[command(after_help = "Example: countersign man ~/.cargo/share/man/man1")]
    Man(super::manual::ManArgs),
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
