//! The caches, their one budget, and counts of what is alive.
//!
//! ```
//! # use rushlight::{DType, Device, Tensor, memory};
//! let x = Tensor::zeros([1 << 20], DType::F32, Device::Cpu)?;
//! assert!(memory::stats().live_bytes >= 4 << 20);
//! drop(x);
//! memory::empty_cache();
//! assert_eq!(memory::stats().cached_bytes, 0);
//! # Ok::<(), rushlight::Error>(())
//! ```

pub use rushlight_autograd::live_nodes;
pub use rushlight_dense::memory::{
    Stats, cache_limit, empty_cache, reset_peak, set_cache_limit, stats,
};
pub use rushlight_sparse::live_patterns;
