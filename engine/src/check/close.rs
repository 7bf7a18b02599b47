//! Comparing the numbers of two tensors.

use approx::{AbsDiffEq, RelativeEq};
use rushlight_dense::{bail, ensure};

use crate::tensor::call;
use crate::{DType, Device, Result, Tensor};

/// How far a number may be from the expected one: `atol + rtol * |expected|`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Tolerance {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Tolerance {
    /// A relative and an absolute tolerance.
    pub const fn new(rtol: f64, atol: f64) -> Self {
        Self { rtol, atol, equal_nan: false }
    }

    /// The default of PyTorch's `assert_close` for `dtype`. Integers must be equal.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::new(1e-3, 1e-5),
            DType::BF16 => Self::new(1.6e-2, 1e-5),
            DType::F32 => Self::new(1.3e-6, 1e-5),
            DType::F64 => Self::new(1e-7, 1e-7),
            _ => Self::new(0., 0.),
        }
    }

    /// Whether NaN is close to NaN. By default it is not.
    pub fn equal_nan(self, equal_nan: bool) -> Self {
        Self { equal_nan, ..self }
    }

    pub(super) fn validate(self) -> Result<()> {
        let Self { rtol, atol, .. } = self;
        ensure!(
            rtol >= 0. && atol >= 0. && (rtol + atol).is_finite(),
            Argument,
            "tolerances must be finite and not negative, got rtol {rtol} and atol {atol}"
        );
        Ok(())
    }

    /// The largest accepted distance from `expected`.
    pub(super) fn around(self, expected: f64) -> f64 {
        self.atol + self.rtol * expected.abs()
    }

    pub(super) fn accepts(self, actual: f64, expected: f64) -> bool {
        actual == expected
            || expected.is_finite() && (actual - expected).abs() <= self.around(expected)
            || self.equal_nan && actual.is_nan() && expected.is_nan()
    }
}

/// Fails unless two tensors of one shape hold nearly the same numbers, within the
/// [default tolerance](Tolerance::of) of the coarser dtype.
///
/// Layouts, dtypes and devices may differ. Two sparse tensors are never made dense.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, check};
/// let dense = Tensor::new([[0f32, 2.], [3., 0.]], Device::Cpu)?;
/// check::assert_close(&dense.to_layout(Layout::Csr)?, &dense)?;
/// let error = check::assert_close(&dense.t()?, &dense).unwrap_err();
/// assert!(error.message().starts_with("2 of 4 numbers differ"));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor) -> Result<()> {
    let [first, second] = [actual, expected].map(|tensor| Tolerance::of(tensor.dtype()));
    assert_close_with(actual, expected, if first.rtol > second.rtol { first } else { second })
}

/// [`assert_close`] within `tolerance`.
#[track_caller]
pub fn assert_close_with(actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Result<()> {
    call("assert_close", || {
        tolerance.validate()?;
        let [actual, expected] = on_same_entries(actual, expected)?;
        let numbers = [actual.stored_numbers::<f64>()?, expected.stored_numbers()?];
        let mut distances: Vec<f64> =
            numbers[0].iter().zip(&numbers[1]).map(|(a, b)| (a - b).abs()).collect();
        // Large integers that differ may round to the same float.
        let are_integers = !actual.dtype().is_float() && !expected.dtype().is_float();
        if are_integers {
            let pairs = actual.stored_numbers::<i64>()?.into_iter().zip(expected.stored_numbers()?);
            distances = pairs.map(|(a, b)| a.abs_diff(b) as f64).collect();
        }
        let is_wrong = |&index: &usize| match are_integers {
            true => distances[index] > tolerance.around(numbers[1][index]),
            false => !tolerance.accepts(numbers[0][index], numbers[1][index]),
        };
        let wrong: Vec<usize> = (0..distances.len()).filter(is_wrong).collect();
        let worst = wrong.iter().rev().max_by(|&&a, &&b| distances[a].total_cmp(&distances[b]));
        let Some(&worst) = worst else { return Ok(()) };
        bail!(
            Check,
            "{} of {} numbers differ by more than atol {:e} + rtol {:e} * |expected|; most at \
             {:?}, by {:e}: got {:?}, expected {:?}",
            wrong.len(),
            distances.len(),
            tolerance.atol,
            tolerance.rtol,
            actual.coordinates_of(worst)?,
            distances[worst],
            numbers[0][worst],
            numbers[1][worst]
        )
    })
}

/// Both tensors, in a form in which their stored numbers line up.
fn on_same_entries(actual: &Tensor, expected: &Tensor) -> Result<[Tensor; 2]> {
    let (got, wanted) = (actual.shape(), expected.shape());
    ensure!(got == wanted, Check, "got shape {got:?}, expected {wanted:?}");
    let [a, b] = [actual, expected].map(|tensor| tensor.detach().to_device(Device::Cpu));
    let (a, b) = (a?, b?);
    if !a.is_sparse() || !b.is_sparse() {
        return Ok([a.to_dense()?, b.to_dense()?]);
    }
    let union = a.to_dtype(DType::F32)?.add(b.to_dtype(DType::F32)?)?;
    Ok([a.sparse_mask(&union)?, b.sparse_mask(&union)?])
}

/// Whether the shapes are equal and `agree` holds at each position.
fn all_agree(a: &Tensor, b: &Tensor, agree: impl Fn(&f64, &f64) -> bool) -> bool {
    let compare = || -> Result<bool> {
        let [a, b] = on_same_entries(a, b)?;
        Ok(a.stored_numbers()?.iter().zip(&b.stored_numbers()?).all(|(a, b)| agree(a, b)))
    };
    compare().unwrap_or(false)
}

/// Equal shapes and numbers, whatever the layouts, dtypes and devices. The method
/// [`eq`](Tensor::eq) compares element by element.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        assert_close_with(self, other, Tolerance::new(0., 0.)).is_ok()
    }
}

impl AbsDiffEq for Tensor {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f64::default_epsilon()
    }

    fn abs_diff_eq(&self, other: &Self, epsilon: f64) -> bool {
        all_agree(self, other, |a, b| a.abs_diff_eq(b, epsilon))
    }
}

impl RelativeEq for Tensor {
    fn default_max_relative() -> f64 {
        f64::default_max_relative()
    }

    fn relative_eq(&self, other: &Self, epsilon: f64, max_relative: f64) -> bool {
        all_agree(self, other, |a, b| a.relative_eq(b, epsilon, max_relative))
    }
}
