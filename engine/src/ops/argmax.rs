//! Where the extremes are. NaN counts as both extremes, and ties go to the lowest index.

use rushlight_dense::{Extent, Fold, Groups, IndexMap, Indices, Segments, ensure, rule, shape};

use super::Reducer;
use super::reduce::extreme;
use crate::args::dim_of;
use crate::tensor::call;
use crate::{DType, Int, Result, Tensor};

macro_rules! extreme_positions {
    ($($(#[$doc:meta])* $name:ident, $keepdim:ident, $all:ident, $fold:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, dim: impl Int) -> Result<Self> {
                call(stringify!($name), || self.extreme_positions(dim, false, $fold))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") that keeps `dim`, with size 1.")]
            #[track_caller]
            pub fn $keepdim(&self, dim: impl Int) -> Result<Self> {
                call(stringify!($keepdim), || self.extreme_positions(dim, true, $fold))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") among all elements, in row-major order.")]
            #[track_caller]
            pub fn $all(&self) -> Result<Self> {
                call(stringify!($all), || self.detach().flatten_all()?.extreme_positions(0, false, $fold))
            }
        )*}
    };
}

extreme_positions! {
    /// The position of the first largest element along `dim`, or of the first NaN, as `I64`.
    ///
    /// Unstored zeros count too. The result's layout is that of [`sum`](Self::sum).
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[-1f32, 0., -3.], [0., 2., 5.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.argmax(1)?.to_vec::<i64>()?, [1, 2]);
    /// assert_eq!(a.argmin_all()?.item::<i64>()?, 2);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    argmax, argmax_keepdim, argmax_all, Fold::Max;
    /// The position of the first smallest element along `dim`, or of the first NaN, as `I64`.
    argmin, argmin_keepdim, argmin_all, Fold::Min;
}

impl Tensor {
    fn extreme_positions(&self, dim: impl Int, keepdim: bool, fold: Fold) -> Result<Self> {
        let (whole, dim) = (self.detach(), dim_of(dim, self.dim())?);
        ensure!(self.shape()[dim] > 0, Shape, "dimension {dim} of {:?} is empty", self.shape());
        whole.reduce(&dim, keepdim, &|x, over| match &over.groups {
            None => along_dense(x, over.dims[0], fold),
            Some(lines) => {
                along_sparse(x, over, lines, &whole.parts()?.pattern.coordinates(dim)?, fold)
            }
        })
    }
}

fn along_dense(x: &Tensor, dim: usize, fold: Fold) -> Result<Tensor> {
    let [count, len, width] = shape::around(x.shape(), dim);
    let rows = x.array()?.reshape(&[count * len, width])?;
    let found = Segments::Even { count, len }.find_extremes(&rows, fold)?;
    found.reshape(&shape::resized(x.shape(), dim, 1)).map(Tensor::constant)
}

/// The first place in each of `lines` that holds its extreme. Row `i` of `values` is at `places[i]`.
fn along_sparse(
    values: &Tensor,
    over: &Reducer,
    lines: &IndexMap,
    places: &Indices,
    fold: Fold,
) -> Result<Tensor> {
    let (rank, device) = (values.dim(), values.device());
    // In every layout, the entries of one line come in the order of their places.
    let (Groups { offsets, members }, len) = (lines.groups()?, places.len());
    let sorted = places.reordered(members.as_ref())?;
    // A place less its entry's number stays the same until the line's first gap, and then rises.
    let lead = rule!([sorted, len], |entry| min(sorted.at(entry), len) + len - entry);
    let leads = Indices::map(len, Extent::Below(2 * len + 1), lead)?;
    let gap = rule!([leads, offsets, len], |line| {
        let start = offsets.at(line);
        leads.search(start, offsets.at(line + 1), len - start + 1) - start
    });
    let gaps = Indices::map(lines.bound(), Extent::Below(len + 1), gap)?;
    let first_gaps = Tensor::of_ids(&gaps, device)?.as_column(rank)?;
    let places = Tensor::constant(places.export(DType::I64, device)?).as_column(rank)?;

    let extremes = extreme(values, over, fold)?;
    let wins = values.eq(over.spread(&extremes)?)?.logical_or(&values.isnan()?)?;
    let first_stored = Tensor::constant(over.fold(&wins.where_cond(places, i64::MAX)?, Fold::Min)?);
    extremes.eq(0)?.where_cond(first_gaps.minimum(&first_stored)?, &first_stored)
}
