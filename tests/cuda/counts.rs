//! What the simulator counts.

use std::ffi::{CStr, c_char, c_void};

use rushlight::Result;

/// What this thread has asked of the GPU. `gemm` is not counted.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub launches: u64,
    /// Copies to the host, each of which waits for the GPU.
    pub reads: u64,
    /// Those copied to and from the host.
    pub bytes: u64,
    /// The pieces of 32 bytes that kernels touched.
    pub sectors: u64,
}

impl Counts {
    pub fn of<T>(work: impl FnOnce() -> Result<T>) -> Result<Self> {
        let events = [c"launches", c"dtoh_copies", c"htod_bytes", c"dtoh_bytes", c"global_sectors"];
        let before = events.map(|event| (event, count(event)));
        work()?;
        let [launches, reads, up, down, sectors] = before.map(|(event, old)| count(event) - old);
        Ok(Self { launches, reads, bytes: up + down, sectors })
    }
}

fn count(event: &CStr) -> u64 {
    unsafe extern "C" {
        fn dlsym(
            handle: *mut c_void,
            name: *const c_char,
        ) -> Option<unsafe extern "C" fn(*const c_char) -> u64>;
    }
    // SAFETY: a null handle searches the whole process, and the simulator's function has this type.
    unsafe {
        let count = dlsym(std::ptr::null_mut(), c"cuda_sim_count".as_ptr());
        count.expect("the simulator is loaded")(event.as_ptr())
    }
}
