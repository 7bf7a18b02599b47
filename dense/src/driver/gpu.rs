//! The calls into CUDA's driver and cuBLAS.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use candle_core::cuda::cudarc::cublas::{self, sys as blas};
use candle_core::cuda::cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DevicePtr, DriverError, LaunchConfig, PushKernelArg,
    result, sys,
};
use candle_core::cuda::{CudaStorage, CudaStorageSlice};
use candle_core::{CudaDevice, Storage};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::compiler::Compiler;
use super::{BLOCK, Entry, Gemm, Matrices, PoolUsage};
use crate::error::out_of_memory;
use crate::{DType, Device, Error, Result, bail, ensure, error};

/// Candle's handle of one GPU, and the kernels that were compiled for it.
pub(crate) struct Gpu {
    device: Device,
    candle: CudaDevice,
    stream: Arc<CudaStream>,
    compiler: Compiler,
    kernels: RwLock<Kernels>,
}

#[derive(Default)]
struct Kernels {
    loaded: HashMap<Entry, CudaFunction>,
    /// The size of their code.
    bytes: usize,
}

/// Beyond this much code all kernels are unloaded, since a program can fuse endless new ones.
const MAX_KERNEL_BYTES: usize = 256 << 20;

/// The GPUs in use. They stay open until the process ends.
static OPEN: RwLock<Vec<&'static Gpu>> = RwLock::new(Vec::new());

#[doc(hidden)]
impl From<DriverError> for Error {
    fn from(cause: DriverError) -> Self {
        match cause.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                error!(OutOfMemory, "the GPU is out of memory").caused_by(cause)
            }
            _ => error!(Device, "CUDA failed: {cause}").caused_by(cause),
        }
    }
}

#[doc(hidden)]
impl From<cublas::result::CublasError> for Error {
    fn from(cause: cublas::result::CublasError) -> Self {
        error!(Device, "cuBLAS failed: {cause}").caused_by(cause)
    }
}

impl Gpu {
    /// The GPU that `device` names, opened on first use.
    pub(crate) fn of(device: Device) -> Result<&'static Self> {
        let find = |open: &[&'static Self]| open.iter().copied().find(|gpu| gpu.device == device);
        if let Some(gpu) = find(&OPEN.read()) {
            return Ok(gpu);
        }
        let mut open = OPEN.write();
        if let Some(gpu) = find(&open) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(device)?));
        open.push(gpu);
        Ok(gpu)
    }

    fn open(device: Device) -> Result<Self> {
        let Device::Cuda(ordinal) = device else { bail!(Device, "{device} is not a GPU") };
        let count = CudaContext::device_count().map_err(|cause| {
            error!(Device, "{device} is not available: CUDA's driver did not start ({:?})", cause.0)
                .caused_by(cause)
        })?;
        ensure!(
            ordinal < count as usize,
            Device,
            "{device} is not available: the number of GPUs is {count}"
        );
        // Candle's plain constructor would give each thread a stream of its own.
        let candle = CudaDevice::new_with_stream(ordinal)?;
        let stream = candle.cuda_stream();
        let compiler = Compiler::new(stream.context())?;
        let gpu = Self { device, candle, stream, compiler, kernels: RwLock::default() };
        // SAFETY: with one stream, no buffer needs events to order its uses. The handles are live.
        unsafe {
            gpu.candle.disable_event_tracking();
            let mode = blas::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            blas::cublasSetMathMode(*gpu.candle.cublas_handle().handle(), mode).result()?;
            // By default the driver gives freed memory back at each synchronisation.
            if let Some(pool) = gpu.memory_pool() {
                let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
                let mut bytes = u64::MAX;
                sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut bytes).cast()).result()?;
            }
        }
        Ok(gpu)
    }

    /// Where buffers come from, on a GPU that has pools.
    fn memory_pool(&self) -> Option<sys::CUmemoryPool> {
        let mut pool = std::ptr::null_mut();
        // SAFETY: the device is open.
        let status =
            unsafe { sys::cuDeviceGetMemPool(&raw mut pool, self.stream.context().cu_device()) };
        status.result().ok().map(|()| pool)
    }

    /// Gives back the memory that waits for reuse on any GPU. A failed GPU reports at its next use.
    pub(crate) fn release_unused_memory() {
        OPEN.read().iter().for_each(|gpu| _ = gpu.trim());
    }

    /// Waits for the frees that are queued, and empties the pool.
    fn trim(&self) -> Result<(), DriverError> {
        self.stream.synchronize()?;
        // SAFETY: the pool is live, and only memory that nothing uses is released.
        self.memory_pool().map_or(Ok(()), |pool| unsafe { sys::cuMemPoolTrimTo(pool, 0) }.result())
    }

    pub(crate) fn pool_usage() -> PoolUsage {
        use sys::CUmemPool_attribute::{
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as RESERVED,
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT as USED, CU_MEMPOOL_ATTR_USED_MEM_HIGH as PEAK,
        };
        let mut usage = PoolUsage::default();
        for pool in OPEN.read().iter().filter_map(|gpu| gpu.memory_pool()) {
            let [reserved, used, peak] = [RESERVED, USED, PEAK].map(|attribute| {
                let mut bytes = 0u64;
                // SAFETY: the pool is live, and these attributes have 64 bits.
                unsafe { sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()) };
                bytes as usize
            });
            usage.live += used;
            usage.peak += peak.max(used);
            usage.cached += reserved.saturating_sub(used);
        }
        usage
    }

    /// Starts a new peak on all GPUs.
    pub(crate) fn reset_peak() {
        for pool in OPEN.read().iter().filter_map(|gpu| gpu.memory_pool()) {
            let (peak, mut zero) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0u64);
            // SAFETY: the pool is live, and the attribute has 64 bits.
            unsafe { sys::cuMemPoolSetAttribute(pool, peak, (&raw mut zero).cast()) };
        }
    }

    /// Makes the GPU's context this thread's, which cudarc leaves out before it frees memory.
    pub(crate) fn bind(&self) {
        let context = self.stream.context();
        // SAFETY: the context is live. `bind_to_thread` would take an error that awaits its report.
        context.record_err(unsafe { result::ctx::set_current(context.cu_ctx()) });
    }

    /// Storage for `len` stale elements, and its address.
    pub(crate) fn allocate(&self, dtype: DType, len: usize) -> Result<(Storage, u64)> {
        let explain = |cause: DriverError| match cause.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                let shortage = out_of_memory(len, dtype.size_in_bytes());
                error!(OutOfMemory, "{shortage} on {}", self.device).caused_by(cause)
            }
            _ => cause.into(),
        };
        macro_rules! allocate {
            ($variant:ident) => {{
                // SAFETY: kernels write an element before they read it.
                let attempt = || unsafe { self.stream.alloc(len.max(1)) };
                let slice = attempt().or_else(|cause| match cause.0 {
                    // The pool may hold enough in pieces, or in frees that are still queued.
                    sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => self.trim().and_then(|()| attempt()),
                    _ => Err(cause),
                });
                CudaStorageSlice::$variant(slice.map_err(explain)?)
            }};
        }
        let slice = match dtype {
            DType::Bool | DType::U8 => allocate!(U8),
            DType::I32 => allocate!(I32),
            DType::I64 => allocate!(I64),
            DType::F16 => allocate!(F16),
            DType::BF16 => allocate!(BF16),
            DType::F32 => allocate!(F32),
            DType::F64 => allocate!(F64),
        };
        let storage = Storage::Cuda(CudaStorage { slice, device: self.candle.clone() });
        let (address, _) = self.extent(&storage);
        Ok((storage, address))
    }

    /// Candle's handle, whose tensors are on our stream.
    pub(crate) fn candle(&self) -> candle_core::Device {
        candle_core::Device::Cuda(self.candle.clone())
    }

    /// The address and the bytes of a storage on this GPU that has one of our dtypes.
    pub(crate) fn extent(&self, storage: &Storage) -> (u64, usize) {
        macro_rules! extent {
            ($($variant:ident),*) => {
                match storage {
                    $(Storage::Cuda(CudaStorage { slice: CudaStorageSlice::$variant(slice), .. }) => {
                        (slice.device_ptr(&self.stream).0, slice.num_bytes())
                    })*
                    _ => unreachable!("the caller has checked the device and the dtype"),
                }
            };
        }
        extent!(U8, I32, I64, F16, BF16, F32, F64)
    }

    /// # Safety
    /// As many bytes at `address` are the caller's to write.
    pub(crate) unsafe fn upload(&self, bytes: &[u8], address: u64) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: the caller's word. Pageable memory is staged before the call returns.
        Ok(unsafe { result::memcpy_htod_async(address, bytes, self.stream.cu_stream()) }?)
    }

    /// # Safety
    /// As many bytes at `address` are allocated.
    pub(crate) unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: the caller's word, and `bytes` stays borrowed until the copy has ended.
        unsafe { result::memcpy_dtoh_async(bytes, address, self.stream.cu_stream()) }?;
        self.synchronize()
    }

    /// Waits for all work that was issued.
    pub(crate) fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    /// # Safety
    /// With `words` for its parameters, the kernel touches only memory that it may.
    pub(crate) unsafe fn launch(&self, entry: &Entry, words: &[u64], blocks: u32) -> Result<()> {
        // Held until the kernel is issued, so that it is not unloaded before.
        let mut kernels = self.kernels.read();
        if !kernels.loaded.contains_key(entry) {
            drop(kernels);
            kernels = self.load(entry)?;
        }
        let mut call = self.stream.launch_builder(&kernels.loaded[entry]);
        for start in entry.parameter_starts() {
            call.arg(&words[start]);
        }
        let (grid_dim, block_dim) = ((blocks, 1, 1), (BLOCK as u32, 1, 1));
        // SAFETY: the caller's word. The words of each parameter follow its first.
        unsafe { call.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }?;
        Ok(())
    }

    fn load(&self, entry: &Entry) -> Result<RwLockReadGuard<'_, Kernels>> {
        let (kernel, bytes) = self.compiler.load(entry)?;
        let mut kernels = self.kernels.write();
        if kernels.bytes > MAX_KERNEL_BYTES {
            self.synchronize()?;
            *kernels = Kernels::default();
        }
        kernels.bytes += bytes;
        // Another thread may have been quicker, and be running its copy.
        kernels.loaded.entry(entry.clone()).or_insert(kernel);
        Ok(RwLockWriteGuard::downgrade(kernels))
    }

    /// How many kernels are loaded.
    pub(super) fn kernel_count(&self) -> usize {
        self.kernels.read().loaded.len()
    }

    /// # Safety
    /// The matrices are allocated, and those of `out` are the caller's to write.
    pub(crate) unsafe fn gemm(&self, gemm: &Gemm) -> Result<()> {
        use blas::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
        use blas::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use blas::cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};

        let Gemm { dtype, batches, sizes: [m, n, k], a, b, out, adds } = gemm;
        let doubles = [1., f64::from(*adds)];
        let singles = doubles.map(|factor| factor as f32);
        let stored = match dtype {
            DType::F16 => CUDA_R_16F,
            DType::BF16 => CUDA_R_16BF,
            DType::F32 => CUDA_R_32F,
            DType::F64 => CUDA_R_64F,
            DType::Bool | DType::U8 | DType::I32 | DType::I64 => {
                bail!(DType, "cuBLAS does not multiply {dtype}")
            }
        };
        let (compute, [alpha, beta]): (_, [*const c_void; 2]) = match stored == CUDA_R_64F {
            true => (CUBLAS_COMPUTE_64F, [0, 1].map(|i| (&raw const doubles[i]).cast())),
            false => (CUBLAS_COMPUTE_32F, [0, 1].map(|i| (&raw const singles[i]).cast())),
        };
        let form = |x: &Matrices| if x.transposed { CUBLAS_OP_T } else { CUBLAS_OP_N };
        self.stream.context().bind_to_thread()?;
        // SAFETY: the caller's word; `alpha` and `beta` point to numbers of the compute type.
        #[rustfmt::skip]
        let done = unsafe {
            cublas::result::gemm_strided_batched_ex(
                *self.candle.cublas_handle().handle(), form(a), form(b), *m, *n, *k,
                alpha,
                a.address as *const c_void, stored, a.pitch, a.step,
                b.address as *const c_void, stored, b.pitch, b.step,
                beta,
                out.address as *mut c_void, stored, out.pitch, out.step,
                *batches, compute, blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        Ok(done?)
    }
}
