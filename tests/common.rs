//! What all tests share.

use std::fmt::Debug;
use std::path::PathBuf;

use rushlight::{Device, Layout, Nested, Result, Tensor};

/// The five sparse layouts, with blocks that tile any matrix of even sizes.
pub const LAYOUTS: [Layout; 5] =
    [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr([2, 2]), Layout::Bsc([2, 2])];

/// The device that `RUSHLIGHT_TEST_DEVICE` names, or the CPU.
pub fn device() -> Device {
    std::env::var("RUSHLIGHT_TEST_DEVICE").map_or(Device::Cpu, |name| name.parse().unwrap())
}

/// A file in the folder of reference data that `RUSHLIGHT_DATA` names.
pub fn data_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("RUSHLIGHT_DATA").expect("RUSHLIGHT_DATA is set")).join(name)
}

/// A literal on the test device.
pub fn tensor(data: impl Nested) -> Tensor {
    Tensor::new(data, device()).unwrap()
}

/// All elements of a tensor of any layout, in row-major order.
pub fn flat(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dense().and_then(|dense| dense.to_vec()).unwrap()
}

/// Asserts that `result` is an error whose text holds each of `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, words: &[&str]) {
    // A GPU reports an index out of range at the next read.
    let result = result.and_then(|value| device().synchronize().map(|()| value));
    let text = result.expect_err("an error").to_string();
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// Runs the calling test's `body` in a process of its own, for checks of process-wide counts.
pub fn in_own_process(body: impl FnOnce() -> Result<()>) -> Result<()> {
    const MARK: &str = "RUSHLIGHT_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let name = std::thread::current().name().expect("tests run on named threads").to_owned();
    let mut command = std::process::Command::new(std::env::current_exe()?);
    let output = command.args([&name, "--exact", "--include-ignored"]).env(MARK, "1").output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(" 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Runs `body` with `room` bytes of address space to spare, as under `ulimit -v`.
#[cfg(target_os = "linux")]
pub fn with_room<T>(room: usize, body: impl FnOnce() -> T) -> T {
    let sizes = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = sizes.lines().find(|line| line.starts_with("VmSize")).unwrap();
    let used: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls read and write only the limit that they are given.
    unsafe {
        libc::getrlimit(libc::RLIMIT_AS, &raw mut limit);
        let tight = libc::rlimit { rlim_cur: used * 1024 + room as u64, ..limit };
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &raw const tight), 0);
        let result = body();
        libc::setrlimit(libc::RLIMIT_AS, &raw const limit);
        result
    }
}
