//! The commands. They parse, call the gate or the client, and print. They decide nothing.

mod admin;
mod approver;
mod args;
mod demo;
mod diff;
mod doctor;
mod drill;
mod forge;
mod log;
mod manual;
mod mcp;
mod move_gate;
mod operations;
mod output;
mod policy;
mod render;
mod report;
mod requester;
mod send;
mod serve;
mod sweep;
mod verify;

use std::process::ExitCode;

use clap::Parser;

pub use args::Cli;
use args::Command;
use output::Output;

use crate::error::Result;
use crate::gate::Gate;
use crate::hook::Stub;
use crate::statement::Decision;

pub fn main() -> ExitCode {
    if let Some(stub) = Stub::running() {
        return stub.run(Gate::of).into();
    }
    let cli = Cli::parse();
    let output = Output { json: cli.json, color: cli.color, pager: !cli.no_pager };
    let Err(failure) = run(cli.command, &output) else { return ExitCode::SUCCESS };
    let status = failure.tell();
    let _ = output.result(&failure.document(), String::new);
    status.into()
}

fn run(command: Command, output: &Output) -> Result<()> {
    match command {
        Command::Request(args) => requester::request(&args, output),
        Command::Wait(args) => requester::wait(&args, output),
        Command::Promote(args) => requester::promote(&args, output),
        Command::Mcp(args) => mcp::serve(args),
        Command::Enrol { person, signing } => requester::enrol(&person, &signing, output),
        Command::List(at) => approver::list(&at, output),
        Command::Show(args) => approver::show(&args, output),
        Command::Approve(args) => approver::approve(&args, output),
        Command::Withdraw(args) => approver::rule(Decision::Withdraw, &args, None, output),
        Command::Deny(args) => approver::rule(Decision::Deny, &args.ruling, None, output),
        Command::RequestChanges(args) => approver::rule(Decision::RequestChanges, &args.ruling, None, output),
        Command::Defer { ruling, lasts } => approver::rule(Decision::Defer, &ruling, Some(lasts), output),
        Command::Revoke(args) => approver::rule(Decision::Revoke, &args, None, output),
        Command::Lift(args) => approver::rule(Decision::Lift, &args, None, output),
        Command::RevokeKey { revoked, signing } => approver::revoke_key(&revoked, &signing, output),
        Command::Adopt(args) => approver::adopt(&args, output),
        Command::Submit(args) => send::submit(&args, output),
        Command::Log(args) => log::log(&args, output),
        Command::Verify(args) => verify::verify(&args, output),
        Command::Report(args) => report::report(&args, output),
        Command::Drill(args) => drill::drill(&args, output),
        Command::Doctor(args) => doctor::doctor(&args, output),
        Command::Policy(command) => policy::run(&command, output),
        Command::Init(args) => admin::init(args, output),
        Command::Manifest(args) => forge::manifest(&args),
        Command::Serve(args) => serve::serve(args),
        Command::Login(args) => serve::login(&args, output),
        Command::Backup(args) => operations::backup(&args, output),
        Command::Recover(args) => operations::recover(&args, output),
        Command::RotateKey(args) => operations::rotate_key(&args, output),
        Command::MoveGate(args) => move_gate::move_gate(&args, output),
        Command::Notify(args) => admin::notify(args, output),
        Command::Hook { hook, shared } => crate::hook::run(hook, shared, Gate::of),
        Command::Completions(args) => manual::completions(&args),
        Command::Man(args) => manual::man(&args, output),
        Command::Demo => demo::play(output),
    }
}
