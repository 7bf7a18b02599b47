use approx::{assert_abs_diff_eq, assert_relative_eq, assert_relative_ne};
use rushlight::check::{Tolerance, assert_close, assert_close_with};
use rushlight::{DType, Layout, Result, Tensor};

use crate::common::{LAYOUTS, assert_fails, tensor};

#[test]
fn layouts_and_dtypes_do_not_matter() -> Result<()> {
    let dense = tensor([[0.1f64, 0., 0., 0.], [0., 0., 0., 3.]]);
    let other = tensor([[0.1f64, 0., 0.5, 0.], [0., 0., 0., 1.]]);
    for first in LAYOUTS {
        let a = dense.to_layout(first)?;
        assert_close(&a.to_dtype(DType::F16)?, &dense)?;
        for second in LAYOUTS.into_iter().chain([Layout::Strided]) {
            assert_close(&a, &dense.to_layout(second)?)?;
            let words = ["assert_close: 2 of", "at [1, 3]", "got 3.0, expected 1.0"];
            assert_fails(assert_close(&a, &other.to_layout(second)?), &words);
        }
    }
    assert_fails(assert_close(&dense, &dense.t()?), &["[2, 4]", "[4, 2]"]);
    Ok(())
}

#[test]
fn huge_sparse_tensors_stay_sparse() -> Result<()> {
    let at =
        |row: i64| Tensor::sparse_coo(&tensor([[row], [5]]), &tensor([1f32]), [1usize << 30; 2]);
    assert_close(&at(7)?, &at(7)?)?;
    assert_fails(assert_close(&at(7)?, &at(8)?), &["2 of 2", "[7, 5]"]);
    Ok(())
}

#[test]
fn special_numbers() -> Result<()> {
    let (nan, infinity) = (tensor([f64::NAN]), tensor([f64::INFINITY]));
    assert_fails(assert_close(&nan, &nan), &["NaN"]);
    assert_close_with(&nan, &nan, Tolerance::new(0., 0.).equal_nan(true))?;
    assert_close(&infinity, &infinity)?;
    assert_fails(assert_close(&tensor([1f64]), &infinity), &["expected inf"]);
    assert_fails(assert_close(&tensor([i64::MAX]), &tensor([i64::MAX - 1])), &["by 1e0"]);
    assert_fails(assert_close_with(&nan, &nan, Tolerance::new(-1., 0.)), &["rtol -1"]);
    Ok(())
}

#[test]
fn approx_macros_take_tensors() -> Result<()> {
    let a = tensor([[1f64, 0.], [0., 200.]]);
    let near = a.mul(1.001)?.to_layout(Layout::Csc)?;
    assert_eq!(a, a.to_layout(Layout::Coo)?);
    assert_ne!(a, near);
    assert_relative_eq!(a, near, max_relative = 2e-3);
    assert_relative_ne!(a, near, max_relative = 5e-4);
    assert_abs_diff_eq!(a, near, epsilon = 0.21);
    assert_relative_ne!(a, a.reshape([4])?);
    Ok(())
}
