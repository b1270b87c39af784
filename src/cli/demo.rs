//! `demo`: the whole story, with real git, the real hook and throwaway keys.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::json;

use super::output::Output;
use crate::error::{Code, Context, Error, Refusal, Result};
use crate::text::quoted;

struct Stage<'a> {
    root: PathBuf,
    /// Where commands run, under `root`.
    folder: &'a str,
    output: &'a Output,
    refused: Vec<Code>,
}

pub fn play(output: &Output) -> Result<()> {
    let root =
        tempfile::Builder::new().prefix("countersign-demo").tempdir().context("cannot make a temporary folder")?;
    let mut stage = Stage { root: root.path().to_owned(), folder: ".", output, refused: Vec::new() };

    stage.scene(
        "Two humans and two agents. Real approvers would use security keys; these throwaway keys are plain files.",
    );
    for name in ["alice", "bob", "helper", "reviewbot"] {
        stage.run(&format!("ssh-keygen -q -t ed25519 -N '' -C {name} -f {name}"))?;
    }
    stage.run("countersign policy new")?;
    stage.run("countersign policy add alice alice.pub --software --role admin --email alice@example.com")?;
    stage.run("countersign policy add bob bob.pub --software --role admin --email bob@example.com")?;
    stage.run("countersign policy add helper helper.pub --supervisor alice --email helper@example.com")?;
    stage.run("countersign policy add reviewbot reviewbot.pub --supervisor bob")?;

    stage.scene("A repository with one commit gets its gate.");
    stage.run("git init -q --bare -b main shop.git")?;
    stage.run("git init -q -b main work")?;
    stage.folder = "work";
    stage.run("git remote add origin ../shop.git")?;
    stage.commit("README", "A shop.", "Open the shop")?;
    stage.run("git push -q origin main")?;
    stage.run("countersign init ../shop.git --policy ../.countersign/policy.toml --remote git.example.com/shop")?;

    stage.scene("1. Alice's agent pushes to main with no receipt.");
    stage.run("git switch -q -c prices")?;
    stage.commit("prices.txt", "apple 3", "Add prices")?;
    stage.refuse(Code::NoReceipt, "git push -q origin HEAD:main")?;

    stage.scene("2. So it asks. Alice answers for it, and tries to approve.");
    let prices = stage.request()?;
    stage.refuse(Code::SelfApproval, &format!("countersign approve {prices} --key ../alice --yes"))?;

    stage.scene("3. Another agent tries to approve.");
    stage.refuse(Code::NotHuman, &format!("countersign approve {prices} --key ../reviewbot --yes"))?;

    stage.scene("4. Bob signs a receipt but holds it back. Meanwhile another change lands, and the head moves.");
    stage.run(&format!("countersign approve {prices} --key ../bob --yes --out ../held.json"))?;
    stage.run("git switch -q -c hours main")?;
    stage.commit("hours.txt", "9 to 5", "Add opening hours")?;
    let hours = stage.request()?;
    stage.run(&format!("countersign approve {hours} --key ../bob --yes --out ../spent.json"))?;
    stage.run("countersign submit ../spent.json")?;
    stage.run("git push -q origin HEAD:main")?;
    stage.refuse(Code::StaleHead, "countersign submit ../held.json")?;

    stage.scene("5. The agent replays the receipt that was spent.");
    stage.refuse(Code::AlreadyUsed, "countersign submit ../spent.json")?;

    stage.scene("6. Bob reads the change on the head as it now is, and approves. It lands.");
    stage.run(&format!("countersign show {prices}"))?;
    stage.run(&format!("countersign approve {prices} --key ../bob --yes"))?;
    stage.run(&format!("countersign promote {prices}"))?;
    if stage.run("git -C ../shop.git show main:prices.txt")?.trim() != "apple 3" {
        return Err(went_otherwise("main does not hold the approved change"));
    }

    stage.scene("The ledger has it all.");
    stage.run("countersign log")?;
    output.result(&json!({"refused": stage.refused, "landed": [hours, prices]}), || {
        "\nFive refusals and two approved landings, each as expected.\n".to_owned()
    })
}

impl Stage<'_> {
    fn scene(&self, words: &str) {
        self.output.progress("");
        self.output.progress(&format!("# {words}"));
    }

    fn commit(&self, file: &str, text: &str, message: &str) -> Result<()> {
        self.run(&format!("echo {} > {file} && git add {file} && git commit -q -m {}", quoted(text), quoted(message)))
            .map(drop)
    }

    fn request(&self) -> Result<String> {
        let said = self.run("countersign request --key ../helper")?;
        said.split(' ').nth(1).map(str::to_owned).ok_or_else(|| went_otherwise("`request` gave no id"))
    }

    fn run(&self, line: &str) -> Result<String> {
        match self.shell(line)? {
            (true, said) => Ok(said),
            (false, _) => Err(went_otherwise(&format!("`{line}` failed"))),
        }
    }

    fn refuse(&mut self, code: Code, line: &str) -> Result<()> {
        let head = || {
            self.command("git -C ../shop.git rev-parse refs/heads/main")?
                .output()
                .context("cannot run sh")
                .map(|output| output.stdout)
        };
        let before = head()?;
        let (succeeded, said) = self.shell(line)?;
        if succeeded || !said.contains(&format!("countersign: refused ({code}): ")) || head()? != before {
            return Err(went_otherwise(&format!("`{line}` was not refused as {code}")));
        }
        self.refused.push(code);
        Ok(())
    }

    fn shell(&self, line: &str) -> Result<(bool, String)> {
        self.output.progress(&format!("$ {line}"));
        let done = self.command(line)?.output().context("cannot run sh")?;
        let (out, err) = (String::from_utf8_lossy(&done.stdout), String::from_utf8_lossy(&done.stderr));
        // `approve` prints the whole change, as `show` does; once in the story is enough.
        let result = out.rsplit("\n\n").next().filter(|_| line.contains(" approve ")).unwrap_or(&out);
        result.lines().chain(err.lines()).for_each(|said| self.output.progress(format!("  {said}").trim_end()));
        Ok((done.status.success(), format!("{out}{err}")))
    }

    /// Nothing of the user's own git configuration or keys reaches the story.
    fn command(&self, line: &str) -> Result<Command> {
        let program = crate::program::whole()?;
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("countersign() {{ \"$0\" \"$@\"; }}; {line}")).arg(program);
        command.current_dir(self.root.join(Path::new(self.folder))).stdin(Stdio::null()).env_clear();
        command
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"))
            .env("HOME", &self.root)
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Helper").env(format!("GIT_{role}_EMAIL"), "helper@example.com");
        }
        Ok(command)
    }
}

fn went_otherwise(what: &str) -> Error {
    Refusal::new(
        Code::Declined,
        format!("the demo did not go as it should: {what}"),
        "check that git and ssh-keygen work, then run `countersign demo` again",
    )
    .into()
}
