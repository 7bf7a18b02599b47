//! The distance of each row of one matrix from each row of another, and its gradient.
//!
//! Both have the loops of a matrix product, with a difference in each term. So nothing cancels, as
//! it does in `a² - 2ab + b²`, and no array of differences exists.

mod cpu;

use crate::cuda::{BLOCK, Launch};
use crate::{Array, Backend, Fold, Result, Segments, shape};

/// The terms of a gradient that one task adds up. Fewer give more tasks, and more sums to merge.
const PIECE: usize = 4096;

/// The side of a block's results on a GPU, as in `distance.cu`.
const SIDE: usize = 64;

/// A way to measure distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// The sum of the absolute differences.
    Manhattan,
    /// The root of the sum of the squared differences.
    Euclidean,
}

/// Sums over the middle size of `[batch, height, len]` and `[batch, len, width]`.
struct Sums<'a> {
    metric: Metric,
    left: Array,
    right: &'a Array,
    /// For a gradient, the `[batch, height, width]` from which `right` is subtracted. Without it,
    /// `right` is subtracted from `left`.
    own: Option<Array>,
    /// The terms in each of the sums that are merged afterwards.
    piece: usize,
}

impl Metric {
    /// The `[batch, m, n]` distances of `[batch, m, d]` and `[batch, n, d]`, both `F32` or `F64`.
    pub fn distances(self, a: &Array, b: &Array) -> Result<Array> {
        let (left, right, piece) = (a.contiguous()?, &b.transpose(1, 2), a.shape()[2]);
        Sums { metric: self, left, right, own: None, piece }.run()
    }

    /// The gradient of `a`. The `weights` are that of the distances: for the Euclidean metric,
    /// divided by those.
    pub fn gradient(self, weights: &Array, a: &Array, b: &Array) -> Result<Array> {
        let (left, own) = (weights.packed(a.dtype())?.into_owned(), Some(a.contiguous()?));
        Sums { metric: self, left, right: b, own, piece: PIECE.max(a.shape()[2]) }.run()
    }
}

impl Sums<'_> {
    /// The batch, the height, the length and the width.
    fn sizes(&self) -> [usize; 4] {
        let (left, right) = (self.left.shape(), self.right.shape());
        [left[0], left[1], left[2], right[2]]
    }

    fn run(self) -> Result<Array> {
        let ([batch, height, len, width], dtype, device) =
            (self.sizes(), self.left.dtype(), self.left.device());
        let shape = [batch, height, width];
        assert!(self.right.shape()[..2] == [batch, len] && self.right.dtype() == dtype);
        assert!(self.own.iter().all(|own| own.shape() == shape && own.dtype() == dtype));
        if len == 0 || shape::count(&shape)? == 0 {
            return Array::zeros(&shape, dtype, device);
        }
        let pieces = len.div_ceil(self.piece);
        let mut out = Array::empty(&[pieces, batch, height, width], dtype, device)?;
        match device.backend() {
            Backend::Cpu => cpu::run(&self, &mut out)?,
            Backend::Cuda => self.launch(pieces, &mut out)?,
        }
        if pieces > 1 {
            out = Segments::Even { count: 1, len: pieces }.fold(&out, Fold::Sum)?;
        }
        out.reshape(&shape)
    }

    fn launch(&self, pieces: usize, out: &mut Array) -> Result<()> {
        let [batch, height, len, width] = self.sizes();
        let (right, launch) =
            (self.right.contiguous()?, Launch::new(include_str!("distance.cu"), "pair_sums"));
        let launch = launch.constant(self.metric == Metric::Euclidean).output(out);
        let launch = launch.input(&self.left).input(&right).optional(self.own.as_ref());
        let launch = [batch, height, len, width, self.piece].into_iter().fold(launch, Launch::int);
        let blocks = pieces * batch * height.div_ceil(SIDE) * width.div_ceil(SIDE);
        // SAFETY: the sizes are those of the arrays, and a block writes its own square.
        unsafe { launch.run(blocks * BLOCK) }
    }
}
