//! Stands in for `gpu.rs` in a build without the feature `cuda`.

use candle_core::Storage;

use super::{Entry, Gemm, PoolUsage};
use crate::{DType, Device, Result, bail};

/// There is none.
pub(crate) enum Gpu {}

impl Gpu {
    pub(crate) fn of(device: Device) -> Result<&'static Self> {
        bail!(Device, "{device} needs a build of rushlight with the feature `cuda`")
    }

    pub(crate) fn release_unused_memory() {}

    pub(crate) fn pool_usage() -> PoolUsage {
        PoolUsage::default()
    }

    pub(crate) fn reset_peak() {}

    pub(crate) fn bind(&self) {
        match *self {}
    }

    pub(super) fn kernel_count(&self) -> usize {
        match *self {}
    }

    pub(crate) fn allocate(&self, _: DType, _: usize) -> Result<(Storage, u64)> {
        match *self {}
    }

    pub(crate) fn candle(&self) -> candle_core::Device {
        match *self {}
    }

    pub(crate) fn extent(&self, _: &Storage) -> (u64, usize) {
        match *self {}
    }

    pub(crate) unsafe fn upload(&self, _: &[u8], _: u64) -> Result<()> {
        match *self {}
    }

    pub(crate) unsafe fn download(&self, _: u64, _: &mut [u8]) -> Result<()> {
        match *self {}
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        match *self {}
    }

    pub(crate) unsafe fn launch(&self, _: &Entry, _: &[u64], _: u32) -> Result<()> {
        match *self {}
    }

    pub(crate) unsafe fn gemm(&self, _: &Gemm) -> Result<()> {
        match *self {}
    }
}
