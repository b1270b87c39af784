//! gittuf at its fastest: with its cache, verifying one new approved change.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::harness::Run;
use super::timing::Times;

pub struct Gittuf {
    folder: PathBuf,
    pub times: Times,
}

impl Gittuf {
    /// `history` is the script that unpacks gittuf and gives it a repository.
    pub fn new(history: &Path) -> Option<Self> {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gittuf");
        let made = Run::of(Command::new(history).arg(&folder).arg("10"));
        if made.status != 0 {
            println!("SKIPPED gittuf: {}", made.err.trim());
            return None;
        }
        let gittuf = Self { folder, times: Times::default() };
        gittuf.sh("gittuf cache init; gittuf verify-ref refs/heads/main");
        Some(gittuf)
    }

    pub fn play(&mut self, round: usize) {
        let sign_as = |who: &str| format!("git config user.signingkey {}/keys/{who}", self.folder.display());
        let (agent, alice) = (sign_as("agent"), sign_as("alice"));
        self.sh(&format!(
            "{agent}; echo round {round} > file; git commit -qam round; gittuf rsl record --local-only refs/heads/feature
             {alice}; gittuf attest authorize --create-rsl-entry -k ../keys/alice --from-ref refs/heads/feature refs/heads/main
             {agent}; git branch -f main feature; gittuf rsl record --local-only refs/heads/main"
        ));
        let mut verify = self.command("gittuf");
        self.times.time("verify", verify.args(["verify-ref", "refs/heads/main"]));
    }

    fn sh(&self, script: &str) {
        Run::of(self.command("sh").args(["-ec", script])).ok();
    }

    fn command(&self, program: &str) -> Command {
        let path = format!("{}/usr/bin:{}", self.folder.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.current_dir(self.folder.join("repo")).env("PATH", path).env("GIT_CONFIG_GLOBAL", "/dev/null");
        command
    }
}
