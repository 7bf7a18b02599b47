//! Files: what other programs write, what people type, and what we write ourselves.

mod binary;
mod checkpoint;
mod edge_list;
mod graph;
mod matrix_market;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod pytorch;
mod reference;

use std::path::{Path, PathBuf};

use rushlight::Result;

/// A file that `record.py` wrote, or that an earlier release did.
fn fixture(name: &str) -> PathBuf {
    Path::new("io/fixtures").join(name)
}

/// Runs `read` on a file of this name and contents.
fn with_file<R>(
    name: &str,
    contents: impl AsRef<[u8]>,
    read: impl FnOnce(&Path) -> Result<R>,
) -> Result<R> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(name);
    std::fs::write(&path, contents)?;
    read(&path)
}
