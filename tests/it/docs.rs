//! The pages name only commands, files, headings and tests that exist.

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use countersign::cli::Cli;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_program_takes_each_command_line_that_a_page_shows() {
    let mut lines = 0;
    for (page, text) in pages() {
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""));
        for line in blocks.collect::<String>().lines().map(str::trim).filter(|line| line.starts_with("countersign ")) {
            let words = shlex::split(line).unwrap().into_iter();
            let words = words.take_while(|word| !["<", ">", "|", "&&", "&"].contains(&word.as_str()));
            Cli::command().try_get_matches_from(words).unwrap_or_else(|cause| panic!("{page:?}: {line}\n{cause}"));
            lines += 1;
        }
    }
    assert!(lines > 50, "only {lines} were found");
}

#[test]
fn each_link_leads_somewhere_and_the_readme_links_every_page() {
    let readme = std::fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    for (page, text) in pages() {
        let name = page.strip_prefix(ROOT).unwrap().display().to_string();
        assert!(name == "README.md" || readme.contains(&format!("]({name})")), "README.md does not list {name}");
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.exists() && (anchor.is_empty() || has_heading(&file, anchor)), "{name} links to {link}");
        }
    }
}

#[test]
fn each_test_that_a_claim_cites_exists() {
    let claims = std::fs::read_to_string(Path::new(ROOT).join("docs/claims.md")).unwrap();
    let cited =
        claims.lines().filter_map(|row| row.rsplit('|').nth(1)).flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let source: String = ["src", "tests"]
        .iter()
        .flat_map(|folder| files(&Path::new(ROOT).join(folder), "rs"))
        .map(|(_, text)| text)
        .collect();
    let missing: Vec<_> = cited.filter(|name| !source.contains(&format!("fn {name}("))).collect();
    assert_eq!(missing, [""; 0]);
}

fn pages() -> Vec<(PathBuf, String)> {
    ["README.md", "ARCHITECTURE.md", "CHANGELOG.md", "docs"]
        .iter()
        .flat_map(|name| files(&Path::new(ROOT).join(name), "md"))
        .collect()
}

fn files(path: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path(), extension)).collect(),
        Err(_) if path.extension().is_some_and(|end| end == extension) => {
            vec![(path.to_owned(), std::fs::read_to_string(path).unwrap())]
        }
        Err(_) => Vec::new(),
    }
}

fn has_heading(file: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    std::fs::read_to_string(file).unwrap().lines().any(|line| line.starts_with('#') && slug(line) == anchor)
}
