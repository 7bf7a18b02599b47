//! Negative pairs and labels, which splits and samplers for link prediction share.

use rushlight_dense::ensure;
use rushlight_sparse::sampling::{Links, SplitMix};

use crate::random::next_stream;
use crate::{DType, Device, Result, Tensor};

/// `[2, count]` different pairs that are no `links`, on the host.
pub(crate) fn draw_negatives(links: &Links, count: usize, way_out: &str) -> Result<Tensor> {
    let free = links.free();
    ensure!(
        count <= free,
        Argument,
        "{count} negative pairs are wanted, but only {free} are neither edges nor loops; {way_out}"
    );
    links.draw_free(count, &mut SplitMix::new(next_stream(), 0)).map(Tensor::constant)
}

/// So many ones, and then so many zeros.
pub(crate) fn link_labels(positive: usize, negative: usize, device: Device) -> Result<Tensor> {
    Tensor::ones(positive, DType::F32, device)?.padded(0, 0, positive + negative)
}

pub(crate) fn share_of(count: usize, share: f64) -> usize {
    (count as f64 * share).round() as usize
}
