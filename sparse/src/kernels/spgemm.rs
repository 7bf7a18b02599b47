//! The numeric half of sparse times sparse.
//!
//! The sum of `left[i, k] * right[k, j] * result[i, j]` is linear in each of the three. Its
//! derivative by one of them is the product itself or one of its two gradients, and each costs the
//! same multiplications. So these are closed under differentiation.

use parking_lot::Mutex;
use rushlight_dense::threads::Disjoint;
use rushlight_dense::{Array, Device, Number, Result, with_number};

use super::matrix::Rows;
use super::{Factor, Matrix, Product, cuda};

/// Rows as wide as a matrix, of which each running task borrows one.
pub(super) struct Scratch<T> {
    fill: T,
    len: usize,
    idle: Mutex<Vec<Vec<T>>>,
}

impl<T: Copy> Scratch<T> {
    pub(super) fn new(fill: T, len: usize) -> Self {
        Self { fill, len, idle: Mutex::new(Vec::new()) }
    }

    /// Lends a row as the last borrower left it.
    pub(super) fn with<R>(&self, body: impl FnOnce(&mut [T]) -> R) -> R {
        let idle = self.idle.lock().pop();
        let mut row = idle.unwrap_or_else(|| vec![self.fill; self.len]);
        let result = body(&mut row);
        self.idle.lock().push(row);
        result
    }
}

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
    match method {
        _ if a.1.device() == Device::Cpu => {}
        Method::Accumulate => return cuda::accumulate(out, a, b),
        Method::Dots => return cuda::dots(out, a, b),
    }
    let dtype = a.1.dtype().widened();
    let (out_rows, a_rows, b_rows) = (out.rows()?, a.0.rows()?, b.0.rows()?);
    let (a_values, b_values) = (a_rows.sort_values(a.1, dtype)?, b_rows.sort_values(b.1, dtype)?);
    let mut result = Array::empty(&[out.entries()], dtype, a.1.device())?;
    let cost = b.0.entries() / b.0.height().max(1) + 1;
    with_number!(dtype, T => {
        let scratch = Scratch::new(T::ZERO, b.0.width());
        let values = Disjoint::new(result.as_mut_slice::<T>());
        let (a, b) = (Operand::<T>::new(a_rows, &a_values), Operand::new(b_rows, &b_values));
        let out_bounds = out_rows.offsets.list().ints();
        let (out_columns, b_rows) = (out_rows.columns.narrow(), b_rows.lookup());
        out_rows.segments().for_each_whole(8 * cost, |task| scratch.with(|dense| {
            for row in task.segments.clone() {
                let span = out_bounds.span(row);
                // SAFETY: each row belongs to one task.
                let values = unsafe { values.part(span.clone()) };
                let places = values.iter_mut().zip(&out_columns[span.clone()]);
                match method {
                    Method::Accumulate => {
                        for (entry, (k, weight)) in (a.bounds[row] as usize..).zip(a.row(row)) {
                            b_rows.fetch_ahead(a.columns, entry, b.values);
                            b.row(k).for_each(|(j, x)| dense[j] = dense[j].plus(weight.times(x)));
                        }
                        places.for_each(|(out, &j)| *out = std::mem::take(&mut dense[j as usize]));
                    }
                    Method::Dots => {
                        a.row(row).for_each(|(j, x)| dense[j] = x);
                        for (entry, (out, &k)) in span.zip(places) {
                            b_rows.fetch_ahead(out_columns, entry, b.values);
                            *out = b.row(k as usize).fold(T::ZERO, |sum, (j, x)| sum.plus(dense[j].times(x)));
                        }
                    }
                }
            }
        }));
    });
    out_rows.unsort_values(result.to_dtype(a.1.dtype())?)
}

struct Operand<'a, T> {
    bounds: &'a [i32],
    columns: &'a [i32],
    values: &'a [T],
}

impl<'a, T: Number> Operand<'a, T> {
    fn new(rows: &'a Rows, values: &'a Array) -> Self {
        Self {
            bounds: rows.offsets.bounds(),
            columns: rows.columns.narrow(),
            values: values.as_slice(),
        }
    }

    /// The column and value of each entry in `row`.
    #[inline(always)]
    fn row(&self, row: usize) -> impl Iterator<Item = (usize, T)> {
        let span = self.bounds[row] as usize..self.bounds[row + 1] as usize;
        self.columns[span.clone()].iter().zip(&self.values[span]).map(|(&j, &x)| (j as usize, x))
    }
}
