//! Values, gradients and node names against PyTorch's and SciPy's, from `record_factors.py`.

use rushlight::linalg::{self, EigshOptions, SvdOptions};
use rushlight::{DType, Layout, Result, Tensor, autograd};
use serde_json::Value;

use super::{assert_near, flipped, laplacian, numbers};
use crate::common::{device, tensor};

fn recorded(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("factors.json")).unwrap()[name].take()
}

fn list(value: &Value) -> Tensor {
    tensor(serde_json::from_value::<Vec<f64>>(value.clone()).unwrap())
}

fn positive(a: &Tensor) -> Result<Tensor> {
    a.matmul(&flipped(a)?)?.add(Tensor::eye(4, DType::F64, device())?)
}

#[test]
fn dense_functions_agree_with_pytorch() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Vec<Tensor>>;
    // Vectors are squared, since their signs are a matter of choice.
    let functions: [(&str, Function); 10] = [
        ("inv", |a| Ok(vec![linalg::inv(a)?])),
        ("det", |a| Ok(vec![linalg::det(a)?])),
        ("slogdet", |a| linalg::slogdet(a).map(|(sign, log)| vec![log, sign])),
        ("logdet", |a| Ok(vec![linalg::logdet(&positive(a)?)?])),
        ("solve", |a| Ok(vec![linalg::solve(a, &numbers(&[2, 4], 5)?)?])),
        ("lstsq", |a| Ok(vec![linalg::lstsq(&a.narrow(-1, 0, 3)?, &numbers(&[2, 4, 2], 5)?)?])),
        ("cholesky", |a| Ok(vec![linalg::cholesky(&positive(a)?)?])),
        ("qr", |a| linalg::qr(&a.narrow(-1, 0, 3)?).map(|(q, r)| vec![q, r])),
        ("eigh", |a| {
            linalg::eigh(&positive(a)?).and_then(|(values, v)| Ok(vec![values, v.square()?]))
        }),
        ("svd", |a| {
            let (u, s, vh) =
                linalg::svd_with(&a.narrow(-2, 0, 3)?, SvdOptions::new().full_matrices(false))?;
            Ok(vec![s, u.square()?, vh.square()?])
        }),
    ];
    for (name, function) in functions {
        let (a, case) = (numbers(&[2, 4, 4], 3)?.requires_grad_(true)?, recorded(name));
        let outputs = function(&a)?;
        assert_eq!(outputs[0].grad_fn().unwrap().name(), case["node"]);
        let all =
            Tensor::cat(&outputs.iter().map(Tensor::flatten_all).collect::<Result<Vec<_>>>()?, 0)?;
        assert_near(&all, &list(&case["values"]), 1e-10)?;
        let gradient =
            autograd::grad(&[all.mul(numbers(all.shape(), 7)?)?.sum_all()?], &[&a])?.remove(0);
        assert_near(&gradient.flatten_all()?, &list(&case["gradient"]), 1e-9)?;
    }
    Ok(())
}

#[test]
fn sparse_functions_agree_with_scipy() -> Result<()> {
    let (a, b) = (laplacian(10, 0.1, device())?.to_layout(Layout::Csc)?, numbers(&[100], 0)?);
    let (drifting, options) = (a.add(a.triu(1)?.mul(-0.3)?)?, EigshOptions::new());
    for (name, got) in [
        ("smallest", linalg::eigsh(&a, 4)?.0),
        ("largest", linalg::eigsh_with(&a, 4, options.largest(true))?.0),
        ("nearest", linalg::eigsh_with(&a, 4, options.shift(5.))?.0),
        ("splu_logdet", linalg::logdet(&drifting)?.unsqueeze(0)?),
        ("gmres", linalg::gmres(&drifting, &b)?.narrow(0, 0, 10)?),
        ("lsqr", linalg::lstsq(&drifting.narrow(1, 0, 10)?, &b)?),
    ] {
        assert_near(&got, &list(&recorded(name)), if name == "gmres" { 1e-6 } else { 1e-10 })?;
    }
    Ok(())
}
