//! Reading whole files, and replacing them atomically.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use rushlight_dense::memory::{try_reserve, try_with_capacity};
use rushlight_dense::{bail, ensure, error};

use crate::{Error, Result};

/// How the name of a file starts and ends until it is whole. It is not hidden, since a killed
/// program leaves it behind.
const DRAFT_NAME: [&str; 2] = ["rushlight-", ".partial"];

/// No running save leaves its draft untouched for so long. Locks would tell sooner, but not on
/// every file system that machines share.
const ABANDONED_AFTER: Duration = Duration::from_hours(1);

/// A file that is being written.
pub(super) type Output<'a> = BufWriter<&'a File>;

/// Whether the file's name ends in the lower-case `ending`, in any case.
pub(super) fn ends_in(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(ending)
}

/// The bytes of a file, unpacked if it is named `.gz`.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    if ends_in(path, ".gz") {
        let damaged = |cause| error!(Format, "can't unpack it as gzip: {cause}").caused_by(cause);
        return read_all(MultiGzDecoder::new(file), 0, damaged);
    }
    read_all(&file, file.metadata()?.len() as usize, Error::from)
}

/// All bytes of `source`, of which there are at least `known`.
pub(super) fn read_all(
    mut source: impl Read,
    known: usize,
    failed: impl Fn(std::io::Error) -> Error,
) -> Result<Vec<u8>> {
    const STEP: usize = 1 << 16;
    let mut bytes = try_with_capacity(known.saturating_add(STEP))?;
    loop {
        // With the room made here, a lack of memory is not taken for damage to the file.
        try_reserve(&mut bytes, STEP)?;
        if source.by_ref().take(STEP as u64).read_to_end(&mut bytes).map_err(&failed)? == 0 {
            return Ok(bytes);
        }
    }
}

/// Runs `write` on `out`, through gzip if the file is named `.gz`.
pub(super) fn compress_for(
    path: &Path,
    out: &mut Output,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    if !ends_in(path, ".gz") {
        return write(out);
    }
    let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
    write(&mut packed)?;
    packed.into_inner().map_err(std::io::Error::from)?.finish()?;
    Ok(())
}

/// Writes a new file beside `path`, and gives it that name once it is whole and on the disk.
pub(super) fn replace(path: &Path, write: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    let (path, folder) = locate(path)?;
    let [prefix, suffix] = DRAFT_NAME;
    // `create_new` gives the permissions of an ordinary file, where `tempfile`'s are private.
    let draft = tempfile::Builder::new()
        .prefix(prefix)
        .suffix(suffix)
        .make_in(&folder, |draft| File::create_new(draft))?;
    if let Ok(old) = fs::metadata(&path) {
        ensure!(old.is_file(), Io, "is not a regular file, so it can't be replaced");
        // A rename asks only the folder for leave, so ask the file too.
        ensure!(!old.permissions().readonly(), Io, "is read-only; save under another name");
        File::options().write(true).open(&path)?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    let mut out = BufWriter::new(draft.as_file());
    write(&mut out)?;
    out.into_inner().map_err(std::io::Error::from)?.sync_all()?;
    draft.persist(&path).map_err(|failure| failure.error)?;
    sync_folder(&folder)
}

/// Puts a new name on the disk, or a power cut could bring the old file back.
fn sync_folder(folder: &Path) -> Result<()> {
    use std::io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Windows opens no folder so, and some shared file systems sync none.
        Err(cause) if matches!(cause.kind(), PermissionDenied | InvalidInput | Unsupported) => {
            Ok(())
        }
        synced => Ok(synced?),
    }
}

/// Removes the drafts that killed programs left beside `path`, as far as it may.
pub(super) fn clear_abandoned_drafts(path: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| {
        let ([prefix, suffix], name) = (DRAFT_NAME, entry.file_name());
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        name.to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(suffix))
            && age().is_some_and(|age| age > ABANDONED_AFTER)
    };
    let entries = locate(path).and_then(|(_, folder)| Ok(fs::read_dir(folder)?));
    for entry in entries.into_iter().flatten().flatten().filter(is_abandoned) {
        // Another process may have been quicker, or own the draft.
        let _ = fs::remove_file(entry.path());
    }
}

/// The file that a save writes and its folder. A link keeps pointing at it, also if it is new.
fn locate(path: &Path) -> Result<(PathBuf, PathBuf)> {
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MOST_LINKS {
        let folder = path.parent().unwrap_or(&path).to_owned();
        if !path.is_symlink() {
            return Ok((path, folder));
        }
        path = folder.join(fs::read_link(&path)?);
    }
    bail!(Io, "its symbolic links form a loop")
}
