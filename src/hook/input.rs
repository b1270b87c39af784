//! The `<old> <new> <ref>` lines that git gives a hook.

use std::io::BufRead;

use crate::error::{Code, Context, Refusal, Result};
use crate::gate::Update;
use crate::text::visible;

/// Under a namespace git shortens each name, so the namespace is put back.
pub fn read(input: impl BufRead, namespace: &str) -> Result<Vec<Update>> {
    let prefix: String =
        namespace.split('/').filter(|part| !part.is_empty()).map(|part| format!("refs/namespaces/{part}/")).collect();
    let update = |line: &[u8]| -> Result<Update, String> {
        let line = std::str::from_utf8(line).map_err(|_| format!("`{}` is not UTF-8", visible(line)))?;
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [old, new, name] => {
                Ok(Update { name: format!("{prefix}{name}").parse()?, old: old.parse()?, new: new.parse()? })
            }
            _ => Err(format!("expected `<old> <new> <ref>`, found `{line}`")),
        }
    };
    let refuse = |cause| Refusal::new(Code::Malformed, cause, "rename the ref, then run `git push` again").into();
    input.split(b'\n').map(|line| update(&line.context("cannot read the hook's input")?).map_err(refuse)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_input_is_refused_or_read_as_exactly_what_it_says() {
        let line = format!("{} {} refs/heads/main\n", "1".repeat(40), "0".repeat(40));
        let mut rng = fastrand::Rng::with_seed(3);
        let mut refused = 0;
        for _ in 0..5000 {
            let mut damaged = line.clone().into_bytes();
            damaged[rng.usize(..line.len() - 1)] = rng.u8(..);
            match read(&damaged[..], "") {
                Ok(updates) => assert_eq!(
                    format!("{} {} {}\n", updates[0].old, updates[0].new, updates[0].name).as_bytes(),
                    damaged
                ),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 2500);
        assert_eq!(
            read(line.as_bytes(), "a/b").unwrap()[0].name.as_str(),
            "refs/namespaces/a/refs/namespaces/b/refs/heads/main"
        );
    }
}
