//! A product's dense result, which is computed in panels of columns and stored in either order.

use std::ops::Range;

use rushlight_dense::simd::{CACHE_LINE, vectorized};
use rushlight_dense::threads::{self, Grid};
use rushlight_dense::{Array, DType, Device, Number, Result, transpose};

/// The order in which a dense result is best stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Major {
    /// Row by row.
    Row,
    /// Column by column, since its transpose is wanted, as that of a linear layer's product is.
    Column,
}

pub(super) struct Panels<'a, T> {
    /// The result, or its transpose if that is stored by rows.
    stored: Grid<'a, T>,
    major: Major,
}

/// Where a kernel writes some columns of the result, as rows.
pub(super) struct Panel<'a, T> {
    pub(super) rows: Grid<'a, T>,
    /// What each row starts from.
    pub(super) bias: Option<&'a [T]>,
    /// The shape of the array that it is a part of, which an [`Output`](super::output::Output) goes by.
    pub(super) whole: [usize; 2],
}

impl<T: Number> Panels<'_, T> {
    /// The `[height, heads, width]` result of `dtype`, all of whose columns `body` fills, and what
    /// that gives.
    pub(super) fn build<R>(
        [height, heads, width]: [usize; 3],
        (dtype, major): (DType, Major),
        body: impl FnOnce(&Panels<'_, T>) -> Result<R>,
    ) -> Result<(Array, R)> {
        let (shape, order, pitch) = match major {
            Major::Row => ([height, heads, width], [0, 1, 2], heads * width),
            Major::Column => ([heads, width, height], [2, 0, 1], height),
        };
        let mut out = Array::empty(&shape, T::DTYPE, Device::Cpu)?;
        let result = body(&Panels { stored: Grid::new(out.as_mut_slice(), pitch), major })?;
        Ok((out.to_dtype(dtype)?.permute(&order), result))
    }

    /// Lets `kernel` write these `columns`. The `bias` is added to each row as it is stored.
    ///
    /// # Safety
    /// No other task uses these columns.
    pub(super) unsafe fn fill<R>(
        &self,
        columns: Range<usize>,
        bias: Option<&[T]>,
        kernel: impl FnOnce(Panel<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let whole = self.stored.shape();
        if self.major == Major::Row {
            let bias = bias.map(|bias| &bias[columns.clone()]);
            // SAFETY: the caller's word.
            let rows = unsafe { self.stored.part(0..whole[0], columns) };
            return kernel(Panel { rows, bias, whole });
        }
        let (height, width) = (whole[1], columns.len());
        let mut panel = Array::empty(&[height, width], T::DTYPE, Device::Cpu)?;
        let rows = Grid::new(panel.as_mut_slice(), width);
        let result = kernel(Panel { rows, bias: None, whole: [height, width] })?;
        // SAFETY: the caller's word.
        let out = unsafe { self.stored.part(columns, 0..height) }.into_slice();
        // The panel is in the cache and the result is not, so few rows of that are written at once.
        threads::for_each_chunk(out, CACHE_LINE / size_of::<T>() * height, |start, out| {
            let source = (&panel.as_slice::<T>()[start / height..], width);
            transpose(source, [height, out.len() / height], (out, height));
            let Some(bias) = bias else { return };
            vectorized(
                #[inline(always)]
                || {
                    for row in out.chunks_exact_mut(height) {
                        row.iter_mut().zip(bias).for_each(|(sum, &bias)| *sum = sum.plus(bias));
                    }
                },
            );
        });
        Ok(result)
    }
}
