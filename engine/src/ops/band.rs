//! Triangles and diagonals of matrices.

use rushlight_dense::{Extent, IndexMap, Indices, Kernel, ensure, rule, shape};

use crate::args::dims_of;
use crate::tensor::{Derivative, Record, op};
use crate::{DType, Int, Result, Tensor};

impl Tensor {
    /// The elements on and below the diagonal at `offset` above the main one, in the last two
    /// dimensions. The others become zero.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 2.], [3., 4.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.tril(0)?.values()?.to_vec::<f32>()?, [1., 3., 4.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn tril(&self, offset: i64) -> Result<Self> {
        op("tril", "TrilBackward0", &[self], || self.band(i64::MIN, offset))
    }

    /// The elements on and above the diagonal at `offset` above the main one.
    #[track_caller]
    pub fn triu(&self, offset: i64) -> Result<Self> {
        op("triu", "TriuBackward0", &[self], || self.band(offset, i64::MAX))
    }

    /// The sizes of the last two dimensions.
    pub(crate) fn matrix_shape(&self) -> Result<[usize; 2]> {
        ensure!(
            self.dim() >= 2,
            Shape,
            "needs a matrix or a batch of them, got shape {:?}",
            self.shape()
        );
        Ok([self.shape()[self.dim() - 2], self.shape()[self.dim() - 1]])
    }

    fn band(&self, low: i64, high: i64) -> Result<Self> {
        let [rows, columns] = self.matrix_shape()?;
        if self.is_sparse() && self.dense_dim() < 2 {
            return self
                .parts()?
                .with_dense_dim(0)?
                .apply(|pattern| pattern.band(low, high, true))?
                .build();
        }
        if self.is_sparse() {
            return self.parts()?.map(|values| values.band(low, high))?.build();
        }
        if self.device().has(Kernel::Band) {
            let rule = move |grad: &Self, _: &[Self; 0]| match low {
                i64::MIN => grad.tril(high),
                _ => grad.triu(low),
            };
            let record = Record::new(self.array()?.band(low, high)?);
            return record.input(self, [], rule).finish_as(|| Derivative::Choice);
        }
        let positions = |size: usize| Self::arange(0, size, DType::I64, self.device());
        let distance = positions(columns)?.sub(positions(rows)?.unsqueeze(1)?)?;
        distance.ge(low)?.mul(distance.le(high)?)?.where_cond(self, false)
    }

    /// The diagonal at `offset` above the main one of the first two dimensions. As in PyTorch, it
    /// becomes the last dimension.
    #[track_caller]
    pub fn diagonal(&self, offset: i64) -> Result<Self> {
        self.diagonal_with(offset, 0, 1)
    }

    /// [`diagonal`](Self::diagonal) with `dim1` as the rows and `dim2` as the columns.
    #[track_caller]
    pub fn diagonal_with(&self, offset: i64, dim1: impl Int, dim2: impl Int) -> Result<Self> {
        self.diagonal_of(offset, [dim1.widen(), dim2.widen()])
    }

    #[track_caller]
    fn diagonal_of(&self, offset: i64, dims: [i128; 2]) -> Result<Self> {
        op("diagonal", "DiagonalBackward0", &[self], || {
            let dims = dims_of(dims, self.dim())?;
            let matrices =
                self.permuted(&shape::join(&[&shape::others(self.dim(), &dims), &dims]))?;
            let [rows, columns] = matrices.matrix_shape()?;
            let skipped = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
            let first = if offset < 0 { [skipped, 0] } else { [0, skipped] };
            let len = rows.saturating_sub(first[0]).min(columns.saturating_sub(first[1]));
            if self.is_sparse() {
                return matrices
                    .parts()?
                    .with_dense_dim(0)?
                    .apply(|pattern| pattern.diagonal(offset, len))?
                    .build();
            }
            let (batch, area) = (&matrices.shape()[..self.dim() - 2], rows * columns);
            let [row, column] = first;
            let place = rule!([row, column, columns], |at| (row + at) * columns + column + at);
            let places = Indices::map(len, Extent::Below(area), place.near(self.device()))?;
            matrices
                .view_as(&shape::join(&[batch, &[area]]))?
                .gather_by(&IndexMap::injective(places, area), batch.len())
        })
    }
}
