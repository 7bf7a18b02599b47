//! Reading whole files, and replacing them atomically.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use rushlight_dense::error;

use crate::Result;

/// A file that is being written.
pub(super) type Output<'a> = BufWriter<&'a File>;

/// Whether the file's name ends in the lower-case `ending`, in any case.
pub(super) fn ends_in(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(ending)
}

/// The bytes of a file, unpacked if it is named `.gz`.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    if !ends_in(path, ".gz") {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(&bytes[..])
        .read_to_end(&mut unpacked)
        .map_err(|cause| error!(Format, "can't unpack it as gzip: {cause}"))?;
    Ok(unpacked)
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
    // A link keeps pointing at the file.
    let path = if path.exists() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let folder = path.parent().unwrap_or(&path);
    // `create_new` gives the permissions of an ordinary file, where `tempfile`'s are private.
    let draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?;
    if let Ok(old) = fs::metadata(&path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    let mut out = BufWriter::new(draft.as_file());
    write(&mut out)?;
    out.into_inner().map_err(std::io::Error::from)?.sync_all()?;
    draft.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}
