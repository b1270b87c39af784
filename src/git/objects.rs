//! The object store alone, cut off from the refs, grafts, index and attributes that could change what it shows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use git2::{ObjectFormat, ObjectType, Odb, OdbLookupFlags, Oid, Repository};
use serde::Serialize;

use crate::error::{Code, Context, Error, Refusal, Result};
use crate::judge::Part;
use crate::statement::ObjectId;

pub struct Objects {
    pub(super) store: Repository,
    git_dir: PathBuf,
    quarantine: Option<PathBuf>,
    format: ObjectFormat,
    sync: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct CommitInfo {
    pub id: ObjectId,
    pub author: String,
    pub committer: String,
    pub parents: usize,
    pub message: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct TagInfo {
    pub id: ObjectId,
    pub name: String,
    pub tagger: String,
    pub target: ObjectId,
    pub message: String,
}

impl Objects {
    pub(super) fn of(repository: &Repository) -> Result<Self> {
        let store = Repository::from_odb(repository.odb()?)?;
        let (git_dir, format) = (repository.commondir().to_owned(), repository.object_format());
        let sync = repository.config()?.get_bool("core.fsyncObjectFiles").unwrap_or_default();
        Ok(Self { store, git_dir, quarantine: None, format, sync })
    }

    /// The same objects, for another thread: libgit2 lets one at a time read from each opening.
    pub(super) fn reopen(&self) -> Result<Self> {
        let mut other = super::Repo::open(&self.git_dir)?.objects;
        self.quarantine.iter().try_for_each(|folder| other.add_quarantine(folder))?;
        Ok(other)
    }

    /// Also reads the objects of a push that git has not yet accepted.
    pub fn add_quarantine(&mut self, folder: &Path) -> Result<()> {
        self.quarantine = Some(folder.to_owned());
        self.add_folder(folder)
    }

    /// What the repository held before the push. Unlike opening it again, this reads no configuration.
    pub fn without_quarantine(&self) -> Result<Self> {
        let store = Repository::from_odb(Odb::new_ext(self.format)?)?;
        let before = Self { store, git_dir: self.git_dir.clone(), quarantine: None, ..*self };
        before.add_folder(&self.git_dir.join("objects")).map(|()| before)
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        id.is_zero() || self.store.odb().is_ok_and(|odb| odb.exists(oid(id)))
    }

    /// As [`Self::has`], without looking for packs that arrived since the store was opened.
    pub(super) fn had(&self, id: Oid) -> bool {
        self.store.odb().is_ok_and(|odb| odb.exists_ext(id, OdbLookupFlags::NO_REFRESH))
    }

    pub fn size(&self, id: &ObjectId) -> Result<usize> {
        Ok(self.store.odb()?.read_header(oid(id))?.0)
    }

    pub fn read(&self, id: &ObjectId) -> Result<Vec<u8>> {
        Ok(self.store.odb()?.read(oid(id))?.data().to_vec())
    }

    /// The annotated tags on the way from `id` to a commit, and that commit.
    pub fn peel(&self, id: &ObjectId) -> Result<(Vec<TagInfo>, ObjectId)> {
        let mut tags: Vec<TagInfo> = Vec::new();
        while tags.len() < 16 {
            let at = tags.last().map_or(id, |tag| &tag.target).clone();
            let object = self.store.find_object(oid(&at), None)?;
            let Some(tag) = object.as_tag() else {
                if object.kind() == Some(ObjectType::Commit) {
                    return Ok((tags, at));
                }
                break;
            };
            tags.push(TagInfo {
                id: at,
                name: text(tag.name_bytes()),
                tagger: tag.tagger().map(|tagger| ident(&tagger)).unwrap_or_default(),
                target: ObjectId::from_git(tag.target_id()),
                message: text(tag.message_bytes().unwrap_or_default()),
            });
        }
        let fact = format!("{} is neither a commit nor a tag of one", id.short());
        Err(Refusal::new(Code::Malformed, fact, "run `countersign request` on a commit").into())
    }

    pub fn commit(&self, id: &ObjectId) -> Result<CommitInfo> {
        let commit = self.store.find_commit(oid(id))?;
        Ok(CommitInfo {
            id: id.clone(),
            author: ident(&commit.author()),
            committer: ident(&commit.committer()),
            parents: commit.parent_count(),
            message: text(commit.message_raw_bytes()),
        })
    }

    pub fn first_parent(&self, id: &ObjectId) -> Result<Option<ObjectId>> {
        Ok(self.store.find_commit(oid(id))?.parent_ids().next().map(ObjectId::from_git))
    }

    /// The blobs at the top of a commit's tree, by name.
    pub fn files(&self, commit: &ObjectId) -> Result<BTreeMap<String, ObjectId>> {
        let tree = self.store.find_commit(oid(commit))?.tree()?;
        let blobs = tree.iter().filter(|entry| entry.kind() == Some(ObjectType::Blob));
        Ok(blobs.map(|entry| (text(entry.name_bytes()), ObjectId::from_git(entry.id()))).collect())
    }

    /// A commit's tree and first parent, from its first two lines. A ledger has a commit for every push, so none is parsed whole.
    pub fn links(&self, commit: &ObjectId) -> Result<(ObjectId, Option<ObjectId>)> {
        let odb = self.store.odb()?;
        let object = odb.read(oid(commit))?;
        let mut lines = object.data().split(|byte| *byte == b'\n');
        let mut id = |field: &str| std::str::from_utf8(lines.next()?).ok()?.strip_prefix(field)?.parse().ok();
        let tree = id("tree ").filter(|_| object.kind() == ObjectType::Commit);
        Ok((tree.ok_or_else(|| Error::Unknown(format!("{commit} is not a commit")))?, id("parent ")))
    }

    /// The blob of the file `name`, if that is all that `tree` holds.
    pub fn only_file(&self, tree: &ObjectId, name: &str) -> Result<Option<ObjectId>> {
        let odb = self.store.odb()?;
        let tree = odb.read(oid(tree))?;
        let id =
            tree.data().strip_prefix(format!("100644 {name}\0").as_bytes()).and_then(|id| Oid::from_bytes(id).ok());
        Ok(id.map(ObjectId::from_git))
    }

    pub fn write_blob(&self, bytes: &[u8]) -> Result<ObjectId> {
        self.write(ObjectType::Blob, bytes)
    }

    /// A commit that only carries `files`: a statement on its way in, or a view on its way out.
    pub fn write_parcel(
        &self,
        files: &BTreeMap<String, ObjectId>,
        parent: Option<&ObjectId>,
        at: i64,
        message: &str,
    ) -> Result<ObjectId> {
        let entry =
            |(name, id): (&String, &ObjectId)| [b"100644 ", name.as_bytes(), b"\0", oid(id).as_bytes()].concat();
        let tree = self.write(ObjectType::Tree, &files.iter().flat_map(entry).collect::<Vec<u8>>())?;
        self.write_commit(&tree, parent.as_slice(), COMMITTER, at, message)
    }

    /// A commit with `base`'s tree and one file replaced.
    pub fn write_edit(
        &self,
        base: Option<&ObjectId>,
        path: &str,
        content: &[u8],
        author: &str,
        at: i64,
        message: &str,
    ) -> Result<ObjectId> {
        let tree = match base {
            Some(base) => self.store.find_commit(oid(base))?.tree()?,
            None => self.store.find_tree(oid(&self.write(ObjectType::Tree, b"")?))?,
        };
        let blob = oid(&self.write_blob(content)?);
        let edited = git2::build::TreeUpdateBuilder::new()
            .upsert(path, blob, git2::FileMode::Blob)?
            .create_updated(&self.store, &tree)?;
        self.write_commit(&ObjectId::from_git(edited), base.as_slice(), author, at, message)
    }

    /// Spelled out here, so that the same arguments give the same id under any release of libgit2.
    pub(super) fn write_commit(
        &self,
        tree: &ObjectId,
        parents: &[&ObjectId],
        author: &str,
        at: i64,
        message: &str,
    ) -> Result<ObjectId> {
        let parents: String = parents.iter().map(|parent| format!("parent {parent}\n")).collect();
        let commit = format!(
            "tree {tree}\n{parents}author {author} {at} +0000\ncommitter {COMMITTER} {at} +0000\n\n{message}\n"
        );
        self.write(ObjectType::Commit, commit.as_bytes())
    }

    fn add_folder(&self, folder: &Path) -> Result<()> {
        let folder = folder.to_str().ok_or_else(|| Error::Unknown("the repository's path is not UTF-8".to_owned()))?;
        Ok(self.store.odb()?.add_disk_alternate(folder)?)
    }

    fn write(&self, kind: ObjectType, bytes: &[u8]) -> Result<ObjectId> {
        let id = Oid::hash_object_ext(kind, bytes, self.format)?;
        let folder = self.git_dir.join("objects");
        super::loose::write(&folder, id, kind, bytes, self.sync)
            .context(format_args!("cannot write an object in {}", folder.display()))?;
        Ok(ObjectId::from_git(id))
    }
}

impl CommitInfo {
    /// Everyone that the commit names, each as `Name <email>`.
    pub fn people(&self) -> impl Iterator<Item = (Part, &str)> {
        let co_authors = self.message.lines().filter_map(|line| {
            let (trailer, who) = line.split_once(':')?;
            trailer.trim().eq_ignore_ascii_case("co-authored-by").then(|| (Part::CoAuthor, who.trim()))
        });
        [(Part::Author, self.author.as_str()), (Part::Committer, &self.committer)].into_iter().chain(co_authors)
    }
}

pub(super) const COMMITTER: &str = "countersign <countersign@invalid>";

/// The address in `Name <email>`, or a bare address, as the policy spells it.
pub(super) fn email(ident: &str) -> String {
    let address = ident.rsplit_once('<').map_or(ident, |(_, rest)| rest.split('>').next().unwrap_or(rest));
    crate::text::clip(address.trim(), 254).to_lowercase()
}

pub(super) fn oid(id: &ObjectId) -> Oid {
    let format = if id.as_str().len() == 64 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 };
    Oid::from_str_ext(id.as_str(), format).unwrap_or(Oid::ZERO_SHA1)
}

fn ident(signature: &git2::Signature) -> String {
    format!("{} <{}>", text(signature.name_bytes()), text(signature.email_bytes()))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
