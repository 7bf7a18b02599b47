//! What the machine can do at best, and how much memory a run takes.

use std::process;
use std::time::Instant;

use rushlight::{DType, Device, Result, Tensor, memory};

/// The best rates of all cores together.
pub struct Limits {
    pub bytes_per_second: f64,
    pub flops_per_second: f64,
}

fn best_seconds(mut work: impl FnMut() -> Result<Tensor>) -> Result<f64> {
    (0..7).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work()?;
        Ok(best.min(start.elapsed().as_secs_f64()))
    })
}

impl Limits {
    /// From a sum over far more than the caches hold, and from a large dense product.
    pub fn measure() -> Result<Self> {
        let (len, side) = (1 << 26, 1536);
        let long = Tensor::ones([len], DType::F32, Device::Cpu)?;
        let square = Tensor::ones([side, side], DType::F32, Device::Cpu)?;
        Ok(Self {
            bytes_per_second: 4. * f64::from(len) / best_seconds(|| long.sum_all())?,
            flops_per_second: 2. * f64::from(side).powi(3)
                / best_seconds(|| square.matmul(&square))?,
        })
    }

    /// The least time for this many bytes and floating-point operations.
    pub fn floor(&self, [bytes, flops]: [f64; 2]) -> f64 {
        (bytes / self.bytes_per_second).max(flops / self.flops_per_second)
    }
}

/// Watches the peak of the resident memory. It reads NaN where there is no `/proc`.
pub struct PeakMemory(f64);

fn status_bytes(process: u32, key: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.trim_end_matches("kB").trim().parse().ok());
    1024. * kibibytes.unwrap_or(f64::NAN)
}

pub fn resident_bytes(process: u32) -> f64 {
    status_bytes(process, "VmRSS:")
}

impl PeakMemory {
    pub fn start() -> Self {
        memory::empty_cache();
        memory::reset_peak();
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it only returns free memory to the system.
        unsafe {
            libc::malloc_trim(0);
        }
        let is_reset = std::fs::write("/proc/self/clear_refs", "5").is_ok();
        Self(if is_reset { resident_bytes(process::id()) } else { f64::NAN })
    }

    pub fn growth(&self) -> f64 {
        status_bytes(process::id(), "VmHWM:") - self.0
    }
}
