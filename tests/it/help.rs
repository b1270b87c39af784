//! `--help`, and what is made from it: the command reference, the man pages and the completions.

use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};
use countersign::cli::Cli;

use crate::harness::{BINARY, Run, World};

const REFERENCE: &str = "docs/commands.md";

#[test]
fn each_command_has_an_example_that_runs_that_command() {
    for (name, command) in commands() {
        let help = Run::of(std::process::Command::new(BINARY).args(name.split(' ').skip(1)).arg("--help")).ok();
        let example = example(&command).unwrap_or_else(|| panic!("give `{name}` an after_help of `Example: {name} …`"));
        assert!(help.contains(&example), "{help}");
        assert!(format!("{example} ").starts_with(&format!("{name} ")), "`{example}` is no example of `{name}`");
        let words = shlex::split(&example).unwrap().into_iter().take_while(|word| !["<", ">", "|"].contains(&&**word));
        Cli::command().try_get_matches_from(words).unwrap_or_else(|cause| panic!("`{example}`: {cause}"));
    }
}

/// The doc comment of a flattened struct would silently take its place.
#[test]
fn each_commands_help_opens_with_its_line_in_the_list() {
    let about = |command: &Command| command.get_about().map(ToString::to_string);
    for listed in Cli::command().get_subcommands() {
        assert_eq!(about(program().find_subcommand(listed.get_name()).unwrap()), about(listed));
    }
}

#[test]
fn the_command_reference_says_what_the_program_takes() {
    let (path, reference) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(REFERENCE), reference());
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(&path, &reference).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|written| written == reference),
        "{REFERENCE} is out of date: run `UPDATE_REFERENCE=1 cargo test --test it help::`"
    );
}

#[test]
fn each_command_has_a_man_page_and_bash_completes_its_flags() {
    let world = World::ungated("");
    world.cs("", &["man", "../man1"]).ok();
    for (name, _) in commands() {
        let page = world.read(&format!("man1/{}.1", name.replace(' ', "-")));
        assert!(page.contains("Example: countersign"), "{page}");
    }
    assert_eq!(world.read("man1/git-countersign.1"), world.read("man1/countersign.1"));

    let complete = r#"eval "$(countersign completions bash)"; COMP_WORDS=(countersign approve --pro) COMP_CWORD=2
        _countersign countersign --pro approve; echo "${COMPREPLY[@]}""#;
    assert_eq!(Run::of(world.command("bash").args(["-c", complete])).ok(), "--promote");
}

#[test]
fn git_countersign_is_the_same_program() {
    let world = World::new();
    world.commit("a.txt", "a");
    world.sh("git countersign request --key ../keys/helper -m 'Two words'").ok();
    let listed = world.sh("cd .. && git -C work countersign list --json").json();
    assert_eq!(listed[0]["reason"], "Two words");
    world.sh(&format!("git countersign promote {}", listed[0]["id"])).refused("no-receipt");
}

/// Each command that does something itself, with its whole name.
fn commands() -> Vec<(String, Command)> {
    fn under(name: String, command: &Command) -> Vec<(String, Command)> {
        match command.has_subcommands() {
            true => command
                .get_subcommands()
                .flat_map(|sub| under(format!("{name} {sub}", sub = sub.get_name()), sub))
                .collect(),
            false => vec![(name, command.clone())],
        }
    }
    under("countersign".to_owned(), &program())
}

fn program() -> Command {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    program
}

fn example(command: &Command) -> Option<String> {
    command.get_after_help()?.to_string().lines().find_map(|line| line.strip_prefix("Example: ").map(str::to_owned))
}

fn reference() -> String {
    let mut page = "# Commands\n\n<!-- Made from the program's help by tests/it/help.rs. -->\n\n\
        `git countersign …` is the same as `countersign …`. \
        Exit status: 0 done, 1 refused, 2 wrong usage, 3 could not find out.\n\n| Command | What it does |\n|---|---|\n"
        .to_owned();
    let short = |name: &str| name.trim_start_matches("countersign ").to_owned();
    for (name, command) in commands() {
        let (name, about) = (short(&name), command.get_about().unwrap());
        writeln!(page, "| [`{name}`](#{}) | {about} |", name.replace(' ', "-")).unwrap();
    }
    page += &format!("\nEvery command takes:\n{}", table(program().get_arguments().filter(|arg| arg.is_global_set())));
    for (name, command) in commands() {
        let (about, example) = (command.get_about().unwrap(), example(&command).unwrap_or_default());
        let arguments = table(command.get_arguments().filter(|arg| !arg.is_global_set()));
        write!(page, "\n## {}\n\n{about}.\n\n```sh\n{example}\n```\n{arguments}", short(&name)).unwrap();
    }
    page
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let mut arguments: Vec<_> = arguments.filter(|arg| !arg.is_hide_set() && arg.get_id() != "help").collect();
    arguments.sort_by_key(|arg| (!arg.is_positional(), arg.get_index(), arg.get_display_order()));
    let rows: String = arguments.into_iter().map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn row(arg: &Arg) -> String {
    let mut meaning = arg.get_help().unwrap_or_else(|| panic!("{arg} has no help")).to_string();
    if arg.get_action().takes_values() {
        let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        meaning.extend((!choices.is_empty()).then(|| format!(": {}", choices.join(", "))));
        meaning.extend(arg.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    }
    meaning.extend(arg.get_env().map(|name| format!(" [env: {}]", name.display())));
    meaning.extend((arg.is_required_set() && !arg.is_positional()).then_some(" [required]"));
    let short = arg.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    format!("| `{short}{arg}` | {} |\n", meaning.replace('|', "\\|").replace('<', "\\<").replace('*', "\\*"))
}
