//! The cross and Kronecker products.

use rushlight_dense::Extent::Below;
use rushlight_dense::{Dims, Indices, Kernel, ensure, rule, shape};
use rushlight_sparse::Pattern;

use super::{Parts, check_alike};
use crate::args::dim_of;
use crate::tensor::{Record, is_tracing, op};
use crate::{Int, Result, Tensor};

impl Tensor {
    /// The cross product of the vectors along `dim`, which has size 3. The other sizes broadcast.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let (x, y) = (Tensor::new([1f32, 0., 0.], Device::Cpu)?, Tensor::new([0f32, 2., 0.], Device::Cpu)?);
    /// assert_eq!(x.cross(&y, -1)?.to_vec::<f32>()?, [0., 0., 2.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn cross(&self, other: &Self, dim: impl Int) -> Result<Self> {
        op("cross", "LinalgCrossBackward0", &[self, other], || {
            check_alike(self, other)?;
            let dim = dim_of(dim, self.dim())?;
            ensure!(
                self.dim() == other.dim() && [self, other].iter().all(|x| x.shape()[dim] == 3),
                Shape,
                "needs equally many dimensions and size 3 in dimension {dim}, got shapes {:?} and {:?}",
                self.shape(),
                other.shape()
            );
            let is_plain = dim + 1 == self.dim() && !self.is_sparse() && !other.is_sparse();
            if is_plain
                && self.dtype().is_float()
                && self.device().has(Kernel::Cross)
                && !is_tracing()
            {
                let shape = shape::broadcast(self.shape(), other.shape())?;
                let [a, b] = [self, other].map(|x| x.array()?.expand(&shape));
                return Record::new(a?.cross(&b?)?)
                    .input(self, [other], |grad, [other]| other.cross(grad, -1))
                    .input(other, [self], |grad, [own]| grad.cross(own, -1))
                    .finish();
            }
            let (a, b) = (self.widen()?, other.widen()?);
            let turned = a.mul(b.roll(-1, dim)?)?.sub(a.roll(-1, dim)?.mul(&b)?)?;
            turned.roll(-1, dim)?.to_dtype(self.dtype())
        })
    }

    /// The Kronecker product: a copy of `other` for each element, times that element. The sizes
    /// multiply, and missing leading ones count as 1.
    ///
    /// With a sparse operand it is sparse, in the layout of the first such, but without blocks.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Layout, Tensor, sparse};
    /// let block = Tensor::new([[1f32, 2.]], Device::Cpu)?;
    /// let both = sparse::eye(2, Layout::Csr, DType::F32, Device::Cpu)?.kron(&block)?;
    /// assert_eq!(both.to_dense()?.to_vec::<f32>()?, [1., 2., 0., 0., 0., 0., 1., 2.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn kron(&self, other: &Self) -> Result<Self> {
        op("kron", "ViewBackward0", &[self, other], || {
            let rank = self.dim().max(other.dim());
            let [outer, inner] =
                [self, other].map(|x| shape::join(&[&vec![1; rank - x.dim()], x.shape()]));
            let sizes = outer.iter().zip(&inner).map(|(&a, &b)| shape::count(&[a, b]));
            let sizes = sizes.collect::<Result<Dims>>()?;
            let Some(first) = self.as_sparse().or(other.as_sparse()) else {
                return dense_kron([self, other], [&outer, &inner])?.view_as(&sizes);
            };
            let [a, b] = [self, other].map(|x| x.parts()?.with_dense_dim(0)?.with_rank(rank));
            let (a, b) = (a?, b?);
            let count = b.pattern.entries();
            let len = shape::count(&[a.pattern.entries(), count])?;
            Indices::check_len(len)?;
            let coordinates = |dim: usize| {
                let (high, low, step) =
                    (a.pattern.coordinates(dim)?, b.pattern.coordinates(dim)?, inner[dim]);
                let place = rule!([high, low, count, step], |at| high.at(at / count) * step
                    + low.at(at % count));
                Indices::map(len, Below(sizes[dim]), place)
            };
            let lists = (0..rank).map(coordinates).collect::<Result<_>>()?;
            let values = a.values.unsqueeze(1)?.mul(&b.values)?.view_as(&[len])?;
            let (layout, index_dtype) = (first.pattern.layout(), first.pattern.index_dtype());
            Parts { pattern: Pattern::from_coordinates(lists, len, &sizes), values }
                .apply(Pattern::coalesce)?
                .apply(|pattern| pattern.fit_to(layout.unblocked(), index_dtype))?
                .build()
        })
    }
}

/// The products of all pairs of elements, for tensors with these sizes.
fn dense_kron([a, b]: [&Tensor; 2], [outer, inner]: [&[usize]; 2]) -> Result<Tensor> {
    /// The rows that both need for a copy of each to cost little beside the result.
    const MANY_ROWS: usize = 8;
    let left: Dims = outer.iter().flat_map(|&size| [size, 1]).collect();
    let right: Dims = inner.iter().flat_map(|&size| [1, size]).collect();
    let (a, b) = (a.view_as(&left)?, b.view_as(&right)?);
    let last = outer.len().saturating_sub(1);
    if [outer, inner].iter().any(|sizes| sizes[..last].iter().product::<usize>() < MANY_ROWS) {
        return a.mul(b);
    }
    // A product runs faster along one long row than along many short ones.
    let [a, b] = [a, b].map(|x| {
        let rows = &x.shape()[..2 * last];
        x.expand_to(&shape::join(&[rows, &[outer[last], inner[last]]]))?.flatten(-2, -1)?.compute()
    });
    a?.mul(b?)
}
