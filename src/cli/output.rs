//! Where results go: one JSON document, or text with colour and a pager as in git.

use std::io::{BufRead, ErrorKind, IsTerminal, Write, stderr, stdin, stdout};
use std::process::{Command, Stdio};

use anstyle::Style;
use clap::ColorChoice;
use serde::Serialize;

use crate::client::git;
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::text::{hides, visible};

pub struct Output {
    pub json: bool,
    pub color: Option<ColorChoice>,
    pub pager: bool,
}

/// Text on its way to a terminal. All that is written to it is made visible first.
#[derive(Default)]
pub struct Page {
    colour: bool,
    text: String,
}

impl Output {
    /// Prints a command's result. Each line of `text` is made visible.
    pub fn result(&self, document: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.json {
            true => print(format!("{}\n", json(document)?)),
            false => print(text().split_terminator('\n').map(|line| visible(line) + "\n").collect::<String>()),
        }
    }

    /// Says what is going on, apart from the result.
    pub fn progress(&self, line: &str) {
        if self.json { eprintln!("{}", visible(line)) } else { drop(print(visible(line) + "\n")) }
    }

    pub fn page(&self) -> Result<Page> {
        let colour = match self.color {
            Some(ColorChoice::Always) => true,
            Some(ColorChoice::Never) => false,
            _ if !stdout().is_terminal() || std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty()) => false,
            _ => git(&["config", "--get-colorbool", "color.diff", "true"])?.is_some_and(|answer| answer == "true"),
        };
        Ok(Page { colour, text: String::new() })
    }

    pub fn show(&self, page: &Page) -> Result<()> {
        if self.json {
            return stderr().write_all(page.text.as_bytes()).context("cannot print");
        }
        let pager = if self.pager && stdout().is_terminal() { git(&["var", "GIT_PAGER"])? } else { None };
        let Some(pager) = pager.filter(|pager| !pager.is_empty() && pager != "cat") else { return print(&page.text) };
        let mut command = Command::new("sh");
        for (name, value) in
            [("LESS", "FRX"), ("LV", "-c")].into_iter().filter(|(name, _)| std::env::var_os(name).is_none())
        {
            command.env(name, value);
        }
        let mut child = command.args(["-c", &pager]).stdin(Stdio::piped()).spawn().context("cannot run the pager")?;
        // The reader may quit before the end.
        let _ = child.stdin.take().map(|mut input| input.write_all(page.text.as_bytes()));
        // No one may be asked to sign what a missing pager never showed.
        match child.wait().context("cannot run the pager")?.code() {
            Some(126 | 127) => print(&page.text),
            _ => Ok(()),
        }
    }

    /// Stops unless someone could be asked.
    pub fn check_can_ask(&self, yes: bool) -> Result<()> {
        match yes || (stdin().is_terminal() && (self.json || stdout().is_terminal())) {
            true => Ok(()),
            false => Err(Error::Usage("there is no terminal to show the change on and ask at, so nothing was signed: read it, then pass --yes".to_owned())),
        }
    }

    /// Shows `page`, then asks, unless the answer was given already.
    pub fn confirm(&self, page: &Page, question: &str, yes: bool) -> Result<()> {
        if yes {
            return if self.json { Ok(()) } else { print(&page.text) };
        }
        self.show(page)?;
        eprint!("{} [y/N] ", visible(question));
        let answer = stdin().lock().lines().next().transpose().context("cannot read the answer")?.unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Refusal::new(
                Code::Declined,
                "you did not say yes, so nothing was signed",
                "to say no for good, run `countersign deny ID -m TEXT`",
            )
            .into()),
        }
    }
}

impl Page {
    pub fn line(&mut self, style: Style, text: impl AsRef<[u8]>) {
        self.part(style, text);
        self.text.push('\n');
    }

    pub fn part(&mut self, style: Style, text: impl AsRef<[u8]>) {
        let style = if self.colour { style } else { Style::new() };
        self.text += &format!("{style}{}{style:#}", visible(text));
    }
}

/// serde_json leaves bidirectional and C1 characters as they are, and a terminal may be what reads this.
pub fn json(document: &impl Serialize) -> Result<String> {
    let mut safe = String::new();
    for c in serde_json::to_string_pretty(document).context("cannot write JSON")?.chars() {
        match c != '\n' && hides(c) {
            true => safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => safe.push(c),
        }
    }
    Ok(safe)
}

/// Ends a command whose result is printed already, so that `--json` gives no second document.
pub fn exit(status: i32, why: &str) -> ! {
    let _ = stdout().flush();
    eprintln!("countersign: {}", visible(why));
    std::process::exit(status)
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match stdout().lock().write_all(text.as_ref()) {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print"),
    }
}
