//! `completions` and `man`: what a package installs beside the program.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use super::Cli;
use super::output::{Output, print};
use crate::error::{Context, Result};

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

#[derive(Args)]
pub struct ManArgs {
    /// Where the pages go; it is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn completions(args: &CompletionsArgs) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "countersign", &mut script);
    print(script)
}

pub fn man(ManArgs { folder }: &ManArgs, output: &Output) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        // `git countersign --help` asks man for this name.
        .and_then(|()| std::fs::copy(folder.join("countersign.1"), folder.join("git-countersign.1")))
        .context(format_args!("cannot write to {}", folder.display()))?;
    output.result(&json!({"folder": folder}), || format!("wrote the man pages to {}\n", folder.display()))
}
