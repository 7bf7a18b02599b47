//! From an entry to a loaded kernel, through NVRTC or the cache on disk.

use std::ffi::{CStr, CString};
use std::io::Write;
use std::sync::{Arc, LazyLock};

use candle_core::cuda::cudarc::driver::{CudaContext, CudaFunction, sys::CUresult};
use candle_core::cuda::cudarc::nvrtc::result::{self as nvrtc, NvrtcError};
use candle_core::cuda::cudarc::nvrtc::{Ptx, sys};
use parking_lot::Mutex;

use super::entry::Entry;
use super::{KernelCache, Target};
use crate::{Error, Result, error};

/// What comes before every kernel's source.
const HEADERS: &str = concat!(
    include_str!("../cuda/prelude.cuh"),
    include_str!("../cuda/split.cuh"),
    include_str!("../index/lists.cuh"),
    include_str!("../pointwise/formulas.cuh"),
    include_str!("../random/philox.cuh"),
);

static CACHE: LazyLock<Option<KernelCache>> = LazyLock::new(KernelCache::of_user);

#[doc(hidden)]
impl From<NvrtcError> for Error {
    fn from(cause: NvrtcError) -> Self {
        error!(Device, "NVRTC failed: {cause}").caused_by(cause)
    }
}

/// Compiles for one GPU.
pub(super) struct Compiler {
    context: Arc<CudaContext>,
    version: [i32; 2],
    target: Mutex<Target>,
}

impl Compiler {
    pub(super) fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let (mut count, mut version) = (0, [0; 2]);
        // SAFETY: each call writes as many numbers as it is given room for.
        let architectures = unsafe {
            sys::nvrtcVersion(&raw mut version[0], &raw mut version[1]).result()?;
            sys::nvrtcGetNumSupportedArchs(&raw mut count).result()?;
            let mut architectures = vec![0; count as usize];
            sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr()).result()?;
            architectures
        };
        let (major, minor) = context.compute_capability()?;
        let target = Target::new(10 * major + minor, &architectures)?.into();
        Ok(Self { context: context.clone(), version, target })
    }

    /// The kernel, and the bytes of its code.
    pub(super) fn load(&self, entry: &Entry) -> Result<(CudaFunction, usize)> {
        let (name, definition) = (entry.name(), entry.definition());
        if let Some(path) = std::env::var_os("RUSHLIGHT_CUDA_LOG") {
            let mut log = std::fs::File::options().create(true).append(true).open(path)?;
            log.write_all(definition.as_bytes())?;
        }
        let source = [HEADERS, entry.source, &definition].concat();
        loop {
            let target = *self.target.lock();
            let code = self.code(&name, &source, target, entry.contracts)?;
            let bytes = code.len();
            match (self.context.load_module(Ptx::from_binary(code)), target) {
                (Ok(module), _) => return Ok((module.load_function(&name)?, bytes)),
                // A driver may take PTX alone, as it does under `CUDA_FORCE_PTX_JIT`.
                (Err(cause), Target::Cubin(card)) if is_refusal(cause.0) => {
                    *self.target.lock() = Target::Ptx(card);
                }
                (Err(cause), _) => return Err(cause.into()),
            }
        }
    }

    fn code(&self, name: &str, source: &str, target: Target, contracts: bool) -> Result<Vec<u8>> {
        let (architecture, contraction) = (target.option(), format!("-fmad={contracts}"));
        let options = ["-std=c++20", "-default-device", "-w", &architecture, &contraction];
        let compile = || compile(name, source, &options, target);
        let Some(cache) = &*CACHE else { return compile() };
        cache.get_or_compile(&format!("{:?} {options:?} {source}", self.version), compile)
    }
}

fn is_refusal(status: CUresult) -> bool {
    use CUresult::{
        CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU,
    };
    matches!(
        status,
        CUDA_ERROR_NO_BINARY_FOR_GPU | CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_INVALID_PTX
    )
}

/// An image for the driver: a cubin, or PTX that ends with a NUL.
fn compile(name: &str, source: &str, options: &[&str], target: Target) -> Result<Vec<u8>> {
    let source = CString::new(source).expect("C++ has no NUL");
    let program = nvrtc::create_program(&source, None)?;
    // SAFETY: the program is live until the last call, and the image has the size that it reports.
    unsafe {
        let image = || {
            if let Err(cause) = nvrtc::compile_program(program, options) {
                let log = nvrtc::get_program_log(program)?;
                let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
                return Err(
                    error!(Device, "NVRTC can't compile {name} ({cause}): {log}").caused_by(cause)
                );
            }
            if let Target::Ptx(_) = target {
                return Ok(bytemuck::cast_vec(nvrtc::get_ptx(program)?));
            }
            let mut len = 0;
            sys::nvrtcGetCUBINSize(program, &raw mut len).result()?;
            let mut cubin = vec![0u8; len];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
            Ok(cubin)
        };
        let image = image();
        nvrtc::destroy_program(program)?;
        image
    }
}
