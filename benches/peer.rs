//! Python processes that time the peers on request.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use rushlight::{Device, Error, ErrorKind, Result, Tensor, io};
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

use crate::case::{Inputs, Timing, Work};
use crate::machine::resident_bytes;

/// A peer keeps some memory from case to case, and four of them would fill the machine.
const MAX_KEPT_BYTES: f64 = 1e9;

/// How to start a peer.
#[derive(Clone)]
pub struct Setup {
    pub python: PathBuf,
    pub scripts: PathBuf,
    pub device: Device,
    pub tuned_allocator: bool,
}

pub struct Peer {
    setup: Setup,
    process: Child,
    bytes_at_start: f64,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Peer {
    pub fn start(setup: Setup) -> Result<Self> {
        let mut command = Command::new(&setup.python);
        command.arg(setup.scripts.join("serve.py")).arg(setup.device.to_string());
        if setup.tuned_allocator {
            command.envs(crate::allocator::TUNED);
        }
        // These hold some BLAS builds to an older kernel.
        command.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let requests = process.stdin.take().expect("piped");
        let replies = BufReader::new(process.stdout.take().expect("piped"));
        let mut peer = Self { setup, process, bytes_at_start: 0., requests, replies };
        // Its imports must not run beside a measurement.
        peer.reply()?;
        peer.bytes_at_start = resident_bytes(peer.process.id());
        Ok(peer)
    }

    fn restart_if_spent(&mut self) -> Result<()> {
        let has_ended = self.process.try_wait()?.is_some();
        if has_ended || resident_bytes(self.process.id()) > self.bytes_at_start + MAX_KEPT_BYTES {
            *self = Self::start(self.setup.clone())?;
        }
        Ok(())
    }

    fn reply(&mut self) -> Result<Vec<Timing>> {
        let mut line = String::new();
        let failure = match self.replies.read_line(&mut line)? {
            0 => format!("a peer ended with {}", self.process.wait()?),
            _ => match serde_json::from_str(&line) {
                Ok(timings) => return Ok(timings),
                Err(_) => format!("a peer printed {line:?} in place of its timings"),
            },
        };
        Err(Error::new(ErrorKind::Check, failure))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A case as the peers read it. Each of their results must be the expected one.
pub struct Request<'a> {
    work: &'a Work,
    /// The inputs, if any peer takes part.
    file: Option<TempPath>,
}

impl<'a> Request<'a> {
    pub fn new(work: &'a Work, inputs: &Inputs, expected: &Tensor, peers: &[Peer]) -> Result<Self> {
        if work.peer.is_none() || peers.is_empty() {
            return Ok(Self { work, file: None });
        }
        let file = NamedTempFile::with_suffix(".safetensors")?.into_temp_path();
        let tensors = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor));
        io::save_all(&file, tensors.chain([("expected", expected)]))?;
        Ok(Self { work, file: Some(file) })
    }

    /// The timing of every way in which a peer does the work.
    pub fn time_all(&self, peers: &mut [Peer]) -> Result<Vec<Timing>> {
        let mut timings: Vec<Timing> = Vec::new();
        for process in 0..peers.len() {
            let best = timings.iter().map(|timing| timing.seconds).fold(f64::MAX, f64::min);
            timings.extend(self.send(peers, process, None, best)?);
        }
        Ok(timings)
    }

    /// Another timing of one `way`.
    pub fn time_again(&self, peers: &mut [Peer], process: usize, way: &str) -> Result<Vec<Timing>> {
        self.send(peers, process, Some(way), f64::MAX)
    }

    fn send(
        &self,
        peers: &mut [Peer],
        process: usize,
        way: Option<&str>,
        best: f64,
    ) -> Result<Vec<Timing>> {
        let Some(file) = self.file.as_deref() else { return Ok(Vec::new()) };
        let Work { peer: work, mode, .. } = self.work;
        let request = json!({ "work": work, "way": way, "mode": mode, "file": file, "best": best });
        peers.iter_mut().try_for_each(Peer::restart_if_spent)?;
        writeln!(peers[process].requests, "{request}")?;
        let timings = peers[process].reply()?.into_iter();
        Ok(timings.map(|timing| Timing { process: Some(process), ..timing }).collect())
    }
}
