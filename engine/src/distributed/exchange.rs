//! Moving numbers between ranks that have agreed on their sizes, in messages of bounded length.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rushlight_dense::Array;

use super::World;
use crate::{DType, Device, Result, Tensor};

/// The longest message. Longer ones hide more latency, and take more memory to reduce. MPI counts
/// in 32 bits, so it must stay below 2 GiB.
const BUCKET_BYTES: usize = 16 << 20;

impl World {
    fn count_to_each_other_rank(&self, bytes: usize) {
        self.bytes_sent.update(|sent| sent + bytes as u64 * (self.size() as u64 - 1));
    }

    /// Each rank's short list, one after another.
    pub(super) fn gather<T: Pod>(&self, own: &[T]) -> Vec<T> {
        let mut all = own.repeat(self.size());
        self.link.all_gather(cast_slice(own), cast_slice_mut(&mut all));
        self.count_to_each_other_rank(size_of_val(own));
        all
    }

    /// Overwrites `bytes` with those of rank `root`.
    pub(super) fn copy_bytes(&self, root: usize, bytes: &mut [u8]) {
        bytes.chunks_mut(BUCKET_BYTES).for_each(|bucket| self.link.broadcast(root, bucket));
        if root == self.rank() {
            self.count_to_each_other_rank(bytes.len());
        }
    }

    /// The dense tensor that rank `root` gets from `source`, on every rank's CPU.
    pub(super) fn copy_from(
        &self,
        root: usize,
        shape: &[usize],
        dtype: DType,
        source: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut array = match root == self.rank() {
            true => staged(source()?)?,
            false => Array::empty(shape, dtype, Device::Cpu)?,
        };
        self.copy_bytes(root, array.as_mut_bytes());
        Ok(Tensor::constant(array))
    }

    /// Combines each of the dense `tensors`, which share a dtype and a device, with those of the
    /// other ranks. `combine` turns `[ranks, n]` numbers into `[n]`.
    ///
    /// MPI's own reductions promise neither an order nor the same bits on all ranks. Here one rank
    /// combines a slice of each bucket, and the others get a copy of its result.
    pub(super) fn reduce(
        &self,
        tensors: &[Tensor],
        combine: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let Some(first) = tensors.first() else { return Ok(vec![]) };
        let (ranks, dtype) = (self.size(), first.dtype());
        let flatten = |tensor: &Tensor| tensor.to_device(Device::Cpu)?.flatten_all();
        let mut pieces = tensors.iter().map(flatten).collect::<Result<Vec<_>>>()?;
        let mut lens: Vec<_> = pieces.iter().map(|piece| piece.shape()[0]).collect();
        let total: usize = lens.iter().sum();
        let padding = total.next_multiple_of(ranks) - total;
        pieces.push(Tensor::zeros([padding], dtype, Device::Cpu)?);
        lens.push(padding);
        let mut joined = staged(Tensor::cat(&pieces, 0)?)?;
        drop(pieces);

        // A column is one element for each rank.
        let column = ranks * dtype.size_in_bytes();
        for bucket in joined.as_mut_bytes().chunks_mut(BUCKET_BYTES.next_multiple_of(column)) {
            let mut slices = Array::empty(&[ranks, bucket.len() / column], dtype, Device::Cpu)?;
            self.link.all_to_all(bucket, slices.as_mut_bytes());
            let mut combined = staged(combine(&Tensor::constant(slices))?.to_dtype(dtype)?)?;
            self.link.all_gather(combined.as_mut_bytes(), bucket);
            self.count_to_each_other_rank(2 * bucket.len() / ranks);
        }

        let results = Tensor::constant(joined).to_device(first.device())?;
        let results = results.split_with_sizes(&lens, 0)?;
        tensors.iter().zip(results).map(|(own, result)| result.reshape(own.shape())).collect()
    }
}

/// The elements of a dense tensor, in main memory that nothing else holds.
fn staged(tensor: Tensor) -> Result<Array> {
    let mut array = tensor.into_array()?.to_device(Device::Cpu)?;
    array.make_writable()?;
    Ok(array)
}
