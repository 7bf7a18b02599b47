//! The files of `torch.save`: a pickle of nested containers, and the storages that it refers to.

mod names;
mod pickle;
mod tensors;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use pickle::{Object, Pickle, malformed};
use rushlight_dense::{bail, ensure, error};
use tensors::{element_type, storage_of};
use zip::ZipArchive;

use super::{Named, Wanted, file, try_collect};
use crate::{Error, Result};

/// What a file from before PyTorch 1.6 starts with, after the pickle protocol.
const OLD_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// The tensors whose dotted names are `wanted`.
pub(super) fn read(path: &Path, wanted: Wanted) -> Result<Named> {
    let mut start = Vec::new();
    File::open(path)?.take(32).read_to_end(&mut start)?;
    match start[..] {
        [b'P', b'K', ..] => read_archive(File::open(path)?, wanted),
        [0x80, ..] if start.windows(OLD_MAGIC.len()).any(|bytes| bytes == OLD_MAGIC) => {
            read_old(&file::read(path)?, wanted)
        }
        _ => bail!(Format, "does not start like a file of `torch.save`"),
    }
}

/// A zip archive of one folder, with `data.pkl` and a file for each storage.
fn read_archive(file: File, wanted: Wanted) -> Result<Named> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let folder_of = |name: &str| name.strip_suffix("/data.pkl").map(String::from);
    let folder = archive.file_names().flatten().find_map(|name| folder_of(&name));
    let folder = folder.ok_or_else(malformed)?;
    let has_order = archive.index_for_name(&format!("{folder}/byteorder")).is_some();
    let mut unpack = |name: &str| {
        file::read_all(archive.by_name(&format!("{folder}/{name}")).map_err(damaged)?, 0, damaged)
    };
    ensure!(!has_order || unpack("byteorder")? == b"little", Format, "is not little-endian");
    let bytes = unpack("data.pkl")?;
    let pickle = Pickle::take(&mut &bytes[..])?;
    names::collect(&pickle, &mut |key| unpack(&format!("data/{key}")), wanted)
}

/// Five pickles: a magic number, a version, the machine's sizes, the object, and the keys of its
/// storages. Each of those follows as a count and so many little-endian elements.
fn read_old(mut rest: &[u8], wanted: Wanted) -> Result<Named> {
    (0..3).try_for_each(|_| Pickle::take(&mut rest).map(drop))?;
    let (pickle, keys) = (Pickle::take(&mut rest)?, Pickle::take(&mut rest)?);
    let mut sizes = HashMap::new();
    for object in &pickle.objects {
        // A whole model also refers to its source code so, and is refused later by its name.
        if let Object::Persistent(reference) = *object
            && let Ok((key, class)) = storage_of(&pickle, reference)
        {
            sizes.insert(key, element_type(&pickle, class)?.1.size());
        }
    }
    let mut storages = HashMap::new();
    for &key in keys.list(keys.root)? {
        let key = keys.text(key)?;
        let mut take = || {
            let count = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?) as usize;
            rest.split_off(..count.checked_mul(*sizes.get(key)?)?)
        };
        storages.insert(key, take().ok_or_else(malformed)?);
    }
    let mut source =
        |key: &str| try_collect(storages.get(key).ok_or_else(malformed)?.iter().copied());
    names::collect(&pickle, &mut source, wanted)
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!(Format, "can't unpack it as an archive of `torch.save`: {cause}").caused_by(cause)
}
