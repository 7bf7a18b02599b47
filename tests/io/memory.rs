//! Every reader gives an error when memory runs out, wherever that happens.

use std::path::Path;
use std::process::Command;

use rushlight::{DType, Device, ErrorKind, Layout, Result, Tensor, io, memory};

use crate::common::with_room;

const CPU: Device = Device::Cpu;
const ENTRIES: usize = 40_000;
/// Less than any list of the entries takes, so that each allocation fails in some round.
const STEP: usize = 300 << 10;

fn write_files(folder: &Path) -> Result<()> {
    let lines = |line: fn(usize) -> String| (1..=ENTRIES).map(line).collect::<String>();
    let sizes = format!("{0} {0} {ENTRIES}\n", ENTRIES + 1);
    let banner = b"%%MatrixMarket matrix coordinate real symmetric\n% M\xfcller\n";
    let entries = lines(|at| format!("{at} {} 0.5\n", at + 1));
    std::fs::write(folder.join("a.mtx"), [banner, sizes.as_bytes(), entries.as_bytes()].concat())?;
    std::fs::write(folder.join("numbers.txt"), entries)?;
    std::fs::write(folder.join("wide.txt"), lines(|at| format!("{at}000 7\n")))?;
    std::fs::write(folder.join("names.txt"), lines(|at| format!("n{at} n1\n")))?;
    let matrix = Tensor::ones([ENTRIES / 100, 100], DType::F64, CPU)?;
    io::save(folder.join("a.mtx.gz"), &matrix)?;
    io::save(folder.join("a.npy"), &matrix)?;
    io::save(folder.join("a.npz"), &matrix.to_layout(Layout::Csr)?)?;
    io::save(folder.join("a.safetensors"), &matrix.to_layout(Layout::Coo)?)
}

#[test]
fn a_reader_without_memory_gives_an_error() -> Result<()> {
    const FOLDER: &str = "RUSHLIGHT_TEST_READS_FROM";
    let Some(folder) = std::env::var_os(FOLDER) else {
        let (folder, thread) = (tempfile::tempdir()?, std::thread::current());
        write_files(folder.path())?;
        let output = Command::new(std::env::current_exe()?)
            .args([thread.name().expect("tests run on named threads"), "--exact"])
            .env(FOLDER, folder.path())
            // Otherwise glibc serves a thread from 64 MB that it has already mapped.
            .envs([("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "32768")])
            .output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
        return Ok(());
    };
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let read = || match path.extension().is_some_and(|it| it == "txt") {
            true => io::load_edge_list(&path, CPU).map(drop),
            false => io::load(&path, CPU).map(drop),
        };
        // This starts the threads.
        read()?;
        let failures = (1..).map_while(|round| {
            memory::empty_cache();
            with_room(round * STEP, read).err()
        });
        let check = |error: &rushlight::Error| assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(failures.inspect(check).count() > 0, "{path:?} never ran out");
    }
    Ok(())
}
