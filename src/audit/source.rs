//! Where a ledger's lines come from. Each source gives the same stream: blobs and entries, then the signed checkpoint.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::broken;
use crate::error::{Code, Context, Error, Result};
use crate::gate::{Gate, SEGMENT_FILE};
use crate::git::Repo;
use crate::ledger::{Book, Rows, blob_line};
use crate::statement::{Checkpoint, ObjectId, Statement};

/// Well above the longest line that a gate writes, which is the listing of the largest move that it admits.
const MAX_LINE_BYTES: u64 = 1 << 30;
const FIRST_BYTES: u64 = 1 << 16;
/// libgit2 keeps up to 256 MB of what it has read, so a long run opens the repository afresh this often.
const READS_PER_OPENING: usize = 2048;

pub enum Source {
    /// What `log --export` wrote.
    File(PathBuf),
    Published(Published),
    /// A gate's own tables, up to this checkpoint, which the gate signs.
    Stored {
        gate: PathBuf,
        end: Checkpoint,
    },
}

/// The segments of a ledger that a repository holds.
pub struct Published {
    repository: PathBuf,
    /// The ids of their trees, newest first. They are on disk because there is one for every push.
    segments: File,
    count: u64,
    width: usize,
    checkpoint: String,
    /// Whether they start after the commit that was asked for, and not at the first entry.
    pub resumes: bool,
}

/// A repository that forgets what it has read from time to time.
pub(super) struct Forgetful {
    repo: Repo,
    reads: usize,
}

type Each<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

impl Source {
    /// Gives `each` every line, without its ending.
    pub fn lines(self, each: &mut Each) -> Result<()> {
        match self {
            Self::File(path) => file_lines(&path, each),
            Self::Published(published) => published.lines(each),
            Self::Stored { gate, end } => stored_lines(&Gate::open(&gate)?, end, each),
        }
    }
}

impl Published {
    /// Finds the segments up to the commit `tip`: those after `since`, or all if `tip` does not descend from it.
    pub fn find(repository: &Path, tip: &ObjectId, since: Option<&ObjectId>) -> Result<Self> {
        let mut repo = Forgetful::open(repository)?;
        let checkpoint = repo.get()?.objects.commit(tip)?.message.trim_end().to_owned();
        // A second thread that opened the trees meanwhile would only wait for libgit2's locks, and make this one wait.
        let failed = "cannot write a temporary file";
        let mut list = BufWriter::new(tempfile::tempfile().context(failed)?);
        let (mut count, mut next) = (0, Some(tip.clone()));
        while let Some(commit) = next.take_if(|commit| Some(&*commit) != since) {
            let (tree, parent) = repo.get()?.objects.links(&commit)?;
            list.write_all(tree.as_str().as_bytes()).context(failed)?;
            (count, next) = (count + 1, parent);
        }
        let (segments, width) = (list.into_inner().context(failed)?, tip.as_str().len());
        Ok(Self { repository: repository.to_owned(), segments, count, width, checkpoint, resumes: next.is_some() })
    }

    /// The envelope of the checkpoint that closes them.
    pub fn checkpoint(&self) -> &str {
        &self.checkpoint
    }

    fn lines(self, each: &mut Each) -> Result<()> {
        let mut repo = Forgetful::open(&self.repository)?;
        let mut id = vec![0; self.width];
        for index in (0..self.count).rev() {
            self.segments.read_exact_at(&mut id, index * self.width as u64).context("cannot read a temporary file")?;
            let (objects, tree) = (&repo.get()?.objects, String::from_utf8_lossy(&id).parse().map_err(Error::Unknown)?);
            let lacking = || broken(Code::BadSignature, format!("the ledger's tree {tree} holds no {SEGMENT_FILE}"));
            let segment = objects.read(&objects.only_file(&tree, SEGMENT_FILE)?.ok_or_else(lacking)?)?;
            split(segment.as_slice(), "a segment", each)?;
        }
        each(self.checkpoint.as_bytes())
    }
}

impl Forgetful {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { repo: Repo::open(path)?, reads: 0 })
    }

    pub fn get(&mut self) -> Result<&Repo> {
        if self.reads == READS_PER_OPENING {
            *self = Self::open(self.repo.path())?;
        }
        self.reads += 1;
        Ok(&self.repo)
    }
}

fn file_lines(path: &Path, each: &mut Each) -> Result<()> {
    let unusable = |cause: &dyn std::fmt::Display| Error::Usage(format!("cannot read {}: {cause}", path.display()));
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).map_err(|cause| unusable(&cause))?);
    match file.fill_buf().map_err(|cause| unusable(&cause))? {
        [0xef, 0xbb, 0xbf, ..] => file.consume(3),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
            return Err(unusable(&"it is UTF-16, as PowerShell's `>` writes: save it as UTF-8"));
        }
        _ => {}
    }
    split(file, path.display(), each)
}

/// The gate writes no space around a line and no empty one, so an editor's are no part of what was hashed.
fn split(mut text: impl BufRead, name: impl std::fmt::Display, each: &mut Each) -> Result<()> {
    let mut line = Vec::new();
    loop {
        let mut read_on = |line: &mut Vec<u8>, most: u64| {
            let read = (&mut text).take(most).read_until(b'\n', line).context(format_args!("cannot read {name}"))?;
            Ok::<_, Error>(read as u64 == most && !line.ends_with(b"\n"))
        };
        // What does not even start as JSON is not worth a gigabyte of memory.
        if read_on(&mut line, FIRST_BYTES)?
            && (!line.trim_ascii_start().starts_with(b"{") || read_on(&mut line, MAX_LINE_BYTES - FIRST_BYTES)?)
        {
            let fact = format!("{name} is no ledger: each line must be JSON of at most {MAX_LINE_BYTES} bytes");
            return Err(broken(Code::BadSignature, fact));
        }
        if line.is_empty() {
            return Ok(());
        }
        Some(line.trim_ascii()).filter(|line| !line.is_empty()).map_or(Ok(()), &mut *each)?;
        line.clear();
    }
}

fn stored_lines(gate: &Gate, end: Checkpoint, each: &mut Each) -> Result<()> {
    const BATCH: u64 = 1000;
    let rows = Rows::new(Some(gate.store()), "");
    for seq in (0..end.seq).step_by(BATCH as usize) {
        for (line, blobs) in gate.store().entries(end.repository.as_str(), seq, BATCH.min(end.seq - seq) as usize)? {
            blobs.iter().try_for_each(|digest| each(blob_line(&rows.blob(digest)?).as_bytes()))?;
            each(line.as_bytes())?;
        }
    }
    let book = Book::open(gate.store(), &end.repository)?.ok_or("it is empty").context("cannot read the ledger")?;
    each(gate.sign(book.site(), &Statement::Checkpoint(end))?.to_json().as_bytes())
}
