//! What a user can see of a deferred result is what they see of a stored one.

use std::sync::{Arc, Mutex};

use rushlight::{DType, Generator, Result, Tensor, autograd};
use rushlight_dense::fuse::Mode;

use super::{by_default, leaf, normal};
use crate::common::{assert_fails, device, tensor};

#[test]
fn printouts_strides_hooks_and_anomalies() -> Result<()> {
    let seen = || -> Result<Vec<String>> {
        let (x, index) = (leaf([3, 6])?, tensor([2i64, 0, 2, 1]));
        let rows = x.index_select(0, &index)?.abs()?.floor()?.sqrt()?.mul(x.i(&index)?)?;
        let views =
            [rows.t()?, rows.t()?.reshape([24])?, rows.narrow(1, 2, 3)?, rows.t()?.contiguous()?];
        let mut seen = Vec::new();
        for view in
            views.iter().chain([&rows.unsqueeze(1)?.expand([4, 2, 6])?.to_dtype(DType::F64)?])
        {
            seen.push(format!("{:?} {} {view}", view.strides()?, view.storage_offset()?));
        }
        let hooked = Arc::new(Mutex::new(Vec::new()));
        let log = hooked.clone();
        let _hook = rows.register_hook(move |grad| {
            log.lock().unwrap().push(grad.to_string());
            Ok(None)
        })?;
        let loss = x.index_add(0, &index, &rows)?.square()?.sum_all()?;
        seen.push(autograd::detect_anomaly(|| loss.backward()).unwrap_err().to_string());
        seen.append(&mut hooked.lock().unwrap());
        Ok(seen)
    };
    let [deferred, stored] =
        [Mode::Always, Mode::Never].map(|mode| mode.scope(|| Generator::new(3).scope(seen)));
    assert_eq!(deferred?, stored?);
    Ok(())
}

#[test]
fn the_op_that_is_called_reports_a_bad_argument() -> Result<()> {
    by_default(|| {
        let (x, index) = (normal([10, 64])?, Tensor::randint(0, 10, [2000], device())?);
        let rows = x.index_select(0, &index)?.exp()?;
        assert_fails(rows.add(&x), &["add:", "don't broadcast"]);
        assert_fails(x.index_select(0, &index.add(1)?), &["index_select:", "index 10"]);
        let expanded = index.add(1)?.unsqueeze(1)?.expand(rows.shape())?;
        assert_fails(x.scatter_add(0, &expanded, &rows), &["scatter_add:", "index 10"]);
        assert_fails(
            x.index_add(0, &index, &rows.to_dtype(DType::F64)?),
            &["index_add:", "must be f32"],
        );
        Ok(())
    })
}

#[test]
fn saved_bytes_are_those_that_are_held() -> Result<()> {
    by_default(|| {
        let index = Tensor::randint(0, 16, [2048], device())?;
        let rows = leaf([16, 64])?.index_select(0, &index)?.exp()?;
        assert!(rows.graph().to_string().contains("4.0 KiB"), "{}", rows.graph());
        rows.compute()?;
        assert!(rows.graph().to_string().contains("512.0 KiB"), "{}", rows.graph());
        Ok(())
    })
}
