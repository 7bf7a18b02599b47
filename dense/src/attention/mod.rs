//! Attention a tile of scores at a time, so that no matrix of them is ever stored (Dao et al., 2022).
//!
//! Forward keeps each query's largest score so far and the sum of its exponentials, and rescales
//! its mix of values when the largest changes. Backward computes the weights again from those two.

mod backward;
mod blocks;
mod cuda;
mod forward;
mod operands;
mod piece;
mod scores;

use std::sync::Arc;

pub use blocks::BlockMask;

use crate::random::Stream;
use crate::{Array, Backend, Device, Dims, Result, shape};

/// The queries and the keys of a tile. A `u64` has a bit for each.
const TILE: usize = 64;

/// The widest rows whose sums a GPU's block holds. On the CPU, wider ones take more memory in tiles
/// than in scores, unless the keys are as many.
const WIDE: usize = 256;

/// How scores become weights. The arrays have the shape of the scores, `[batch..., queries, keys]`.
#[derive(Clone)]
pub struct Attention {
    /// The factor on the dot products.
    pub scale: f64,
    /// Whether query `i` sees only the keys up to `i`.
    pub is_causal: bool,
    /// Bool arrays that are true where a query may attend.
    pub allowed: Vec<Array>,
    /// The only pairs that may attend.
    pub blocks: Option<Arc<BlockMask>>,
    /// The draws that drop weights, and the probability.
    pub dropout: Option<(Stream, f64)>,
}

/// What attention reads: `f32` or `f64` arrays of any strides, with one batch shape and no size 0.
pub struct Inputs {
    /// `[batch..., queries, width]`
    pub query: Array,
    /// `[batch..., keys, width]`
    pub key: Array,
    /// `[batch..., keys, out]`
    pub value: Array,
    /// What is added to the scores, in their shape.
    pub offsets: Option<Array>,
}

#[derive(Clone, Copy)]
struct Sizes {
    matrices: usize,
    queries: usize,
    keys: usize,
    width: usize,
    value_width: usize,
}

impl Inputs {
    fn batch(&self) -> &[usize] {
        &self.query.shape()[..self.query.rank() - 2]
    }

    fn sizes(&self) -> Sizes {
        let [[queries, width], [keys, value_width]] =
            [&self.query, &self.value].map(|x| *x.shape().last_chunk().expect("a matrix"));
        Sizes { matrices: self.batch().iter().product(), queries, keys, width, value_width }
    }
}

/// Where the draw for a pair lies in the stream of dropout: a tile's queries are side by side.
fn draw_position([queries, keys]: [usize; 2], [matrix, query, key]: [usize; 3]) -> usize {
    let band = matrix * queries.div_ceil(TILE) + query / TILE;
    (band * keys.next_multiple_of(2) + key) * TILE + query % TILE
}

/// An array whose dimensions lie in memory in the order of another's. Heads that were cut out of a
/// model's rows can then be joined again without a copy.
struct OrderedLike {
    stored: Array,
    order: Dims,
}

impl OrderedLike {
    /// In the shape of `model`, but with rows of `width`.
    fn new(
        model: &Array,
        width: usize,
        allocate: fn(&[usize], crate::DType, Device) -> Result<Array>,
    ) -> Result<Self> {
        let (last, strides) = (model.rank() - 1, model.strides());
        let mut order: Dims = (0..=last).collect();
        if !strides.contains(&0) && strides[last] == 1 {
            order[..last].sort_by_key(|&dim| std::cmp::Reverse(strides[dim]));
        }
        let sizes = shape::pick(&shape::resized(model.shape(), last, width), &order);
        Ok(Self { stored: allocate(&sizes, model.dtype(), model.device())?, order })
    }

    fn view(&self) -> Array {
        self.stored.permute(&shape::inverse(&self.order))
    }
}

impl Attention {
    /// Whether tiles beat stored scores on `device`, for inputs whose rows have these `widths`.
    pub fn suits(
        device: Device,
        [queries, keys]: [usize; 2],
        widths: [usize; 3],
        has_blocks: bool,
    ) -> bool {
        let widest = match device.backend() {
            Backend::Cpu => WIDE.max(keys),
            // A few queries would go through all their keys on one of its processors.
            Backend::Cuda if queries < 16 && keys > 1024 && !has_blocks => return false,
            Backend::Cuda => WIDE,
        };
        widths.iter().all(|width| (1..=widest).contains(width))
    }

    /// The mixed values, and what [`backward`](Self::backward) needs besides.
    pub fn forward(&self, inputs: &Inputs) -> Result<[Array; 2]> {
        let Sizes { matrices, queries, value_width, .. } = inputs.sizes();
        let query = &inputs.query;
        let mut out = OrderedLike::new(query, value_width, Array::empty)?;
        let mut norms = Array::empty(&[matrices, queries, 2], query.dtype(), query.device())?;
        let run = match query.device().backend() {
            Backend::Cpu => forward::run,
            Backend::Cuda => cuda::forward,
        };
        run(self, inputs, &mut out, &mut norms)?;
        Ok([out.view(), norms])
    }

    /// The gradients of the query, the key and the value, and of the scores if it is `wanted`.
    pub fn backward(
        &self,
        inputs: &Inputs,
        results: [&Array; 2],
        gradient: &Array,
        wanted: bool,
    ) -> Result<([Array; 3], Option<Array>)> {
        let Inputs { query, key, value, .. } = inputs;
        let Sizes { queries, keys, .. } = inputs.sizes();
        let allocate = match query.device().backend() {
            Backend::Cpu => Array::zeros,
            Backend::Cuda => Array::empty,
        };
        let alike = |x: &Array| OrderedLike::new(x, x.shape()[x.rank() - 1], allocate);
        let mut gradients = [alike(query)?, alike(key)?, alike(value)?];
        let pairs = shape::join(&[inputs.batch(), &[queries, keys]]);
        let of_scores = wanted.then(|| Array::zeros(&pairs, query.dtype(), query.device()));
        let mut of_scores = of_scores.transpose()?;
        let run = match query.device().backend() {
            Backend::Cpu => backward::run,
            Backend::Cuda => cuda::backward,
        };
        run(self, inputs, results, gradient, &mut gradients, of_scores.as_mut())?;
        Ok((gradients.each_ref().map(OrderedLike::view), of_scores))
    }

    /// What dropout multiplies the weight of one `[matrix, query, key]` by, among `[queries, keys]`.
    pub fn dropout_factor(&self, sizes: [usize; 2], pair: [usize; 3]) -> f64 {
        self.dropout.map_or(1., |(stream, p)| stream.dropout_factor(draw_position(sizes, pair), p))
    }
}
