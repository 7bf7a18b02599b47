//! Compiled kernels on disk, so that a program's second run compiles nothing.
//!
//! A file appears whole, by a rename, and ends with a checksum of its key and its code. So processes
//! need no lock, and a damaged file is a miss. No failure here is an error.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// Only files that end so are ever removed, since a user may name a folder that holds others.
const SUFFIX: &str = ".rushlight-kernel";

/// Room for thousands of kernels.
const LIMIT: u64 = 256 << 20;

/// The folder is measured each time that a process has written this share of the limit.
const MEASURED_EVERY: u64 = 16;

/// A folder of kernels, from which those that were used longest ago go first.
pub struct KernelCache {
    folder: PathBuf,
    limit: u64,
    /// The bytes that may still be written before the next measurement.
    allowance: AtomicU64,
}

impl KernelCache {
    /// A cache of at most `limit` bytes.
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, allowance: AtomicU64::new(0) }
    }

    /// The one in `RUSHLIGHT_CUDA_CACHE`, or else in the user's cache folder. An empty variable
    /// turns it off.
    pub fn of_user() -> Option<Self> {
        let usual = || {
            let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
            let home = || Some(std::env::home_dir()?.join(".cache"));
            Some(named.filter(|path| path.is_absolute()).or_else(home)?.join("rushlight/kernels"))
        };
        let folder = std::env::var_os("RUSHLIGHT_CUDA_CACHE").map(PathBuf::from).or_else(usual)?;
        (!folder.as_os_str().is_empty()).then(|| Self::new(folder, LIMIT))
    }

    /// The code under `key`, which holds all that it depends on; or else what `compile` gives.
    pub fn get_or_compile<E>(
        &self,
        key: &str,
        compile: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        match self.read(key) {
            Some(code) => Ok(code),
            None => compile().inspect(|code| _ = self.write(key, code)),
        }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}{SUFFIX}", hash(key)))
    }

    fn read(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.path(key);
        fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= self.limit)?;
        let bytes = fs::read(&path).ok()?;
        let (code, checksum) = bytes.split_last_chunk()?;
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (u64::from_le_bytes(*checksum) == hash((key, code))).then(|| code.to_vec())
    }

    fn write(&self, key: &str, code: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)?;
        let bytes = [code, &hash((key, code)).to_le_bytes()].concat();
        file.write_all(&bytes)?;
        file.persist(self.path(key))?;
        let spend = |left: u64| left.checked_sub(bytes.len() as u64);
        match self.allowance.try_update(Relaxed, Relaxed, spend) {
            Ok(_) => Ok(()),
            Err(_) => self.trim(),
        }
    }

    /// Removes the oldest files until a new allowance fits within the limit.
    fn trim(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            entry.file_name().to_str().filter(|name| name.ends_with(SUFFIX))?;
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len(), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let (allowance, mut total) = (self.limit / MEASURED_EVERY, 0);
        for (_, len, path) in files.into_iter().rev() {
            total += len;
            if total > self.limit - allowance {
                // Another process may have been quicker.
                _ = fs::remove_file(path);
            }
        }
        self.allowance.store(allowance, Relaxed);
        Ok(())
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
