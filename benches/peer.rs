//! Python processes that time the peers on request.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use rushlight::{Device, Error, ErrorKind, Result, Tensor, io};

use crate::case::{Inputs, Timing, Work};

/// These halve some of the peers' times, by keeping freed memory and asking for huge pages.
const TUNED_ALLOCATOR: [(&str, &str); 3] = [
    ("MALLOC_MMAP_MAX_", "0"),
    ("MALLOC_TRIM_THRESHOLD_", "17179869184"),
    ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
];

pub struct Peer {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Peer {
    pub fn start(
        python: &Path,
        scripts: &Path,
        device: Device,
        tuned_allocator: bool,
    ) -> Result<Self> {
        let mut command = Command::new(python);
        command.arg(scripts.join("serve.py")).arg(device.to_string());
        command.envs(if tuned_allocator { &TUNED_ALLOCATOR[..] } else { &[] }.iter().copied());
        // These hold some BLAS builds to an older kernel.
        command.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (requests, replies) =
            (process.stdin.take().expect("piped"), process.stdout.take().expect("piped"));
        let mut peer = Self { process, requests, replies: BufReader::new(replies) };
        // Its imports must not run beside a measurement.
        peer.reply()?;
        Ok(peer)
    }

    fn reply(&mut self) -> Result<Vec<Timing>> {
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        serde_json::from_str(&line)
            .map_err(|_| Error::new(ErrorKind::Check, "a peer failed; its error is above"))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The timing of every way in which a peer does the work. Each must give `expected`.
pub fn measure(
    peers: &mut [Peer],
    work: &Work,
    inputs: &Inputs,
    expected: &Tensor,
) -> Result<Vec<Timing>> {
    let mut timings: Vec<Timing> = Vec::new();
    let Some(name) = work.peer.filter(|_| !peers.is_empty()) else { return Ok(timings) };
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("case.safetensors");
    io::save_all(
        &file,
        inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)).chain([("expected", expected)]),
    )?;
    for peer in peers {
        let best = timings.iter().map(|timing| timing.seconds).fold(f64::MAX, f64::min);
        let request =
            serde_json::json!({ "work": name, "mode": work.mode, "file": file, "best": best });
        writeln!(peer.requests, "{request}")?;
        timings.extend(peer.reply()?);
    }
    Ok(timings)
}
