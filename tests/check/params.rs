use rushlight::check::{gradcheck_params, gradcheck_params_with};
use rushlight::nn::{Dropout, Linear, Module, ParamStore};
use rushlight::{DType, Layout, Result, Tensor};

use super::gradcheck::modes;
use crate::common::{assert_fails, device, tensor};

#[test]
fn a_whole_model_is_checked_and_left_as_it_was() -> Result<()> {
    rushlight::manual_seed(0);
    let store = ParamStore::new(DType::F64, device());
    let edges = tensor([[0f64, 2.], [3., 4.]]).to_layout(Layout::Csr)?;
    let (edges, runs) =
        (store.parameter_from("edges", &edges)?, store.buffer("runs", &tensor(1f64))?);
    let (layer, dropout) = (Linear::new(&store.scope("layer"), 3, 2)?, Dropout::new(&store, 0.3)?);
    store.freeze("layer.bias")?;
    let x = Tensor::randn([2, 3], DType::F64, device())?;
    let model = || {
        runs.set_data(&runs.add(1)?)?;
        edges.matmul(&layer.forward(&dropout.forward(&x)?)?)?.mul(&runs)?.sin()
    };
    model()?.sum_all()?.backward()?;
    let before = (store.state_dict(), edges.grad());
    for options in modes() {
        assert_eq!(gradcheck_params_with(model, &store, options)?.checked(), 3 + 6);
    }
    let half_cut = || model()?.add(store.get("layer.weight")?.detach().select(1, 2)?);
    assert_fails(gradcheck_params(half_cut, &store), &["parameter layer.weight at [0, 2]"]);
    assert_eq!((store.state_dict(), edges.grad()), before);
    Ok(())
}

#[test]
fn misuse_is_explained() -> Result<()> {
    let store = ParamStore::new(DType::F32, device());
    assert_fails(gradcheck_params(|| Ok(tensor(1f64)), &store), &["no parameter"]);
    let w = store.parameter_from("w", &tensor(1f32))?;
    assert_fails(gradcheck_params(|| w.exp(), &store), &["parameter w is f32", "DType::F64"]);
    Ok(())
}
