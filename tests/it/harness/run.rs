//! What a command did.

use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
#[must_use]
pub struct Run {
    pub command: String,
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
        let status = output.status.code().unwrap_or(-1);
        Self { command: args.join(" "), status, out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "`{}` failed:\n{}{}", self.command, self.out, self.err);
        self.out.trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Returns what it printed on standard error.
    #[track_caller]
    pub fn fails(self, status: i32, saying: &str) -> String {
        assert!(
            self.status == status && self.err.contains(saying),
            "`{}` should exit {status} saying `{saying}`, but exits {}:\n{}{}",
            self.command,
            self.status,
            self.out,
            self.err
        );
        self.err
    }

    /// Returns the refusal, which must name a next step.
    #[track_caller]
    pub fn refused(self, code: &str) -> String {
        let said = self.fails(1, &format!("countersign: refused ({code}): "));
        let lines = said.lines().map(|line| line.trim_start_matches("remote: ").trim_end());
        let mut lines = lines.skip_while(|line| !line.starts_with("countersign: refused"));
        let refusal: Vec<&str> =
            lines.next().into_iter().chain(lines.take_while(|line| line.starts_with("  "))).collect();
        assert!(refusal.last().unwrap().starts_with("  next: "), "{said}");
        refusal.join("\n")
    }
}
