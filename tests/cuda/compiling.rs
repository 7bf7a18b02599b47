//! What is compiled for which card, and the kernels on disk.

use std::fs;
use std::path::{Path, PathBuf};

use rushlight::Result;
use rushlight_dense::driver::{KernelCache, Target};

use crate::common::assert_fails;

#[test]
fn a_known_card_gets_machine_code_and_a_newer_one_the_newest_ptx() -> Result<()> {
    let known = [75, 80, 90];
    assert_eq!(Target::new(80, &known)?.option(), "-arch=sm_80");
    assert_eq!(Target::new(86, &known)?.option(), "-arch=compute_80");
    assert_eq!(Target::new(120, &known)?.option(), "-arch=compute_90");
    assert_fails(Target::new(70, &known), &["sm_70", "older CUDA toolkit"]);
    Ok(())
}

/// Asks for a kernel of 1,000 bytes, and tells whether it had to be compiled.
fn compiles(cache: &KernelCache, kernel: u8) -> bool {
    let mut was_compiled = false;
    let code = cache.get_or_compile(&kernel.to_string(), || {
        was_compiled = true;
        Ok::<_, ()>(vec![kernel; 1000])
    });
    assert_eq!(code, Ok(vec![kernel; 1000]));
    was_compiled
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_kernel_is_compiled_once_unless_its_file_is_damaged() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let cache = || KernelCache::new(folder.path().into(), 1 << 20);
    assert!(compiles(&cache(), 1));
    let path = files(folder.path()).remove(0);
    let whole = fs::read(&path)?;
    for damaged in [&[], &whole[..500], &[&[9], &whole[1..]].concat()[..]] {
        assert!(!compiles(&cache(), 1));
        fs::write(&path, damaged)?;
        assert!(compiles(&cache(), 1));
    }
    let unwritable = KernelCache::new(path.join("within a file"), 1 << 20);
    assert!(compiles(&unwritable, 1) && compiles(&unwritable, 1));
    Ok(())
}

#[test]
fn caches_that_share_a_folder_stay_right_and_within_their_limit() -> Result<()> {
    let (folder, limit) = (tempfile::tempdir()?, 40_000);
    let (cache, other) =
        (|| KernelCache::new(folder.path().into(), limit), folder.path().join("a"));
    fs::write(&other, "")?;
    let fill = || {
        let cache = cache();
        (0..200).for_each(|kernel| _ = compiles(&cache, kernel));
    };
    std::thread::scope(|scope| _ = [(); 3].map(|()| scope.spawn(fill)));
    assert!(compiles(&cache(), 255));
    let bytes: u64 = files(folder.path()).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((limit / 2..=limit).contains(&bytes) && other.exists());
    Ok(())
}
