//! The numeric half of sparse times sparse.
//!
//! The sum of `left[i, k] * right[k, j] * result[i, j]` is linear in each of the three. Its
//! derivative by one of them is the product itself or one of its two gradients, and each costs the
//! same multiplications. So these are closed under differentiation.

use rushlight_dense::memory::FirstError;
use rushlight_dense::threads::Disjoint;
use rushlight_dense::{Array, Backend, DType, Number, Result, Scalar, with_number};

use super::rows::Rows;
use super::scratch::Scratch;
use super::{Factor, Matrix, Product, cuda};

/// A sum of more `f32` terms is taken in `f64`, since its error would grow like its length.
const LONG: usize = 1024;

impl Product {
    /// The values of `wanted` from those of the other two, which come in the order of [`Factor`].
    pub fn contract(&self, wanted: Factor, [first, second]: [&Array; 2]) -> Result<Array> {
        let Self { left, right, result, .. } = self;
        match wanted {
            Factor::Result => run(Method::Accumulate, result, (left, first), (right, second)),
            Factor::Left => run(Method::Dots, left, (result, second), (right, first)),
            Factor::Right => {
                run(Method::Dots, &right.t(), (&result.t(), second), (&left.t(), first))
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Method {
    /// `out = a * b`, where `out` stores every position that the product reaches.
    Accumulate,
    /// `out = a * transpose(b)`, where `a` stores every position that is read.
    Dots,
}

fn run(method: Method, out: &Matrix, a: (&Matrix, &Array), b: (&Matrix, &Array)) -> Result<Array> {
    match a.1.device().backend() {
        Backend::Cpu => {}
        Backend::Cuda => return run_on_gpu(method, out, a, b),
    }
    let dtype = a.1.dtype().widened();
    let (out_rows, a_rows, b_rows) = (out.rows()?, a.0.rows()?, b.0.rows()?);
    let (a_values, b_values) = (a_rows.sort_values(a.1, dtype)?, b_rows.sort_values(b.1, dtype)?);
    let mut result = Array::empty(&[out.entries()], dtype, a.1.device())?;
    let (cost, failure) = (b.0.entries() / b.0.height().max(1) + 1, FirstError::default());
    with_number!(dtype, T => {
        let (scratch, wide) = (Scratch::new(T::ZERO, b.0.width()), Scratch::new(0f64, b.0.width()));
        let is_long = |terms: usize| dtype == DType::F32 && terms > LONG;
        let values = Disjoint::new(result.as_mut_slice::<T>());
        let a = Operand::<T>::new(a_rows, &a_values, a.0.width());
        let b = Operand::new(b_rows, &b_values, b.0.width());
        let out_bounds = out_rows.offsets.list().ints();
        let (out_columns, b_rows) = (out_rows.columns.narrow(), b_rows.lookup());
        out_rows.segments().for_each_whole(8 * cost, |task| _ = failure.note(scratch.with(|dense| {
            for row in task.segments.clone() {
                let span = out_bounds.span(row);
                // SAFETY: each row belongs to one task.
                let values = unsafe { values.part(span.clone()) };
                let places = values.iter_mut().zip(&out_columns[span.clone()]);
                match method {
                    Method::Accumulate if is_long(a.row(row).len()) => wide.with(|dense| {
                        for (entry, (k, weight)) in (a.bounds[row] as usize..).zip(a.row(row)) {
                            b_rows.fetch_ahead(a.columns, entry, b.values);
                            b.add_row_to(k, dense, |sum, x| sum + wide_product(weight, x));
                        }
                        places.for_each(|(out, &j)| *out = T::from_scalar(std::mem::take(&mut dense[j as usize]).into()));
                        Ok(())
                    })?,
                    Method::Accumulate => {
                        for (entry, (k, weight)) in (a.bounds[row] as usize..).zip(a.row(row)) {
                            b_rows.fetch_ahead(a.columns, entry, b.values);
                            b.add_row_to(k, dense, |sum, x| sum.plus(weight.times(x)));
                        }
                        places.for_each(|(out, &j)| *out = std::mem::take(&mut dense[j as usize]));
                    }
                    Method::Dots => {
                        a.row(row).for_each(|(j, x)| dense[j] = x);
                        for (entry, (out, &k)) in span.zip(places) {
                            b_rows.fetch_ahead(out_columns, entry, b.values);
                            let terms = b.row(k as usize);
                            *out = match is_long(terms.len()) {
                                true => T::from_scalar(terms.map(|(j, x)| wide_product(dense[j], x)).sum::<f64>().into()),
                                false => terms.fold(T::ZERO, |sum, (j, x)| sum.plus(dense[j].times(x))),
                            };
                        }
                    }
                }
            }
            Ok(())
        })));
    });
    failure.check()?;
    out_rows.unsort_values(result.to_dtype(a.1.dtype())?)
}

#[inline(always)]
fn wide_product<T: Number>(a: T, b: T) -> f64 {
    let [a, b]: [Scalar; 2] = [a.into(), b.into()];
    a.to_f64() * b.to_f64()
}

/// A kernel has one type for its sums, so a single long one puts them all in `f64`.
fn run_on_gpu(
    method: Method,
    out: &Matrix,
    a: (&Matrix, &Array),
    b: (&Matrix, &Array),
) -> Result<Array> {
    let summed = if matches!(method, Method::Accumulate) { a.0 } else { b.0 };
    let dtype = a.1.dtype();
    let is_long = summed.rows()?.offsets.read_longest()? > LONG;
    let inner = if is_long && dtype.is_float() { DType::F64 } else { dtype };
    let (a, b) = ((a.0, &a.1.to_dtype(inner)?), (b.0, &b.1.to_dtype(inner)?));
    match method {
        Method::Accumulate => cuda::accumulate(out, a, b)?.to_dtype(dtype),
        Method::Dots => cuda::dots(out, a, b)?.to_dtype(dtype),
    }
}

struct Operand<'a, T> {
    bounds: &'a [i32],
    columns: &'a [i32],
    values: &'a [T],
    width: usize,
}

impl<'a, T: Number> Operand<'a, T> {
    fn new(rows: &'a Rows, values: &'a Array, width: usize) -> Self {
        Self {
            bounds: rows.offsets.bounds(),
            columns: rows.columns.narrow(),
            values: values.as_slice(),
            width,
        }
    }

    /// Sets the element of `sums` in the column of each entry of `row` to `add` of it and the value.
    #[inline(always)]
    fn add_row_to<S: Copy>(&self, row: usize, sums: &mut [S], add: impl Fn(S, T) -> S) {
        assert!(sums.len() == self.width);
        for (column, value) in self.row(row) {
            // SAFETY: columns are below the width (see `Rows`).
            let sum = unsafe { sums.get_unchecked_mut(column) };
            *sum = add(*sum, value);
        }
    }

    /// The column and value of each entry in `row`.
    #[inline(always)]
    fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, T)> {
        let span = self.bounds[row] as usize..self.bounds[row + 1] as usize;
        self.columns[span.clone()].iter().zip(&self.values[span]).map(|(&j, &x)| (j as usize, x))
    }
}
