//! Recurrent cells, and the norms that go with them and with graphs.

use rushlight::nn::{
    CellOptions, GraphNorm, GraphNormOptions, GruCell, LstmCell, Module, ParamStore, RmsNorm,
    RmsNormOptions,
};
use rushlight::{DType, Layout, Result, Tensor};

use super::fixtures::{Depth, compare, module, starts_like};
use super::{new_store, random};
use crate::common::{assert_fails, device, flat, tensor};

fn lstm_step(cell: &LstmCell, inputs: &[Tensor]) -> Result<Tensor> {
    let (hidden, cell) = cell.forward(&inputs[0], inputs.get(1).zip(inputs.get(2)))?;
    Tensor::stack(&[hidden, cell], 0)
}

#[test]
fn cells_match_pytorch() {
    rushlight::manual_seed(0);
    for (suffix, bias) in [("", true), ("_first", true), ("_single", false)] {
        let options = || CellOptions::new().bias(bias);
        let gru = |store: &ParamStore| GruCell::new_with(store, 3, 2, options());
        compare(&format!("gru{suffix}"), Depth::Whole, gru, |cell, x| {
            cell.forward(&x[0], x.get(1))
        });
        let lstm = |store: &ParamStore| LstmCell::new_with(store, 3, 2, options());
        compare(&format!("lstm{suffix}"), Depth::Whole, lstm, lstm_step);
    }
    starts_like("gru", |store| GruCell::new(store, 20, 200));
    starts_like("lstm", |store| LstmCell::new(store, 20, 200));
}

#[test]
fn rms_norm_matches_pytorch() {
    let options = RmsNormOptions::new;
    module("rms_norm", |store| RmsNorm::new(store, 4));
    module("rms_norm_matrix", |store| RmsNorm::new_with(store, [2, 3], options().eps(0.1)));
    // So small an input shows the default of `eps`.
    let bare =
        |store: &ParamStore| RmsNorm::new_with(store, 3, options().elementwise_affine(false));
    compare("rms_norm_tiny", Depth::FirstOrder, bare, |norm, x| norm.forward(&x[0]));
    let huge = RmsNorm::new(&new_store(), 2).unwrap().forward(&tensor([3e200, -3e200])).unwrap();
    assert!(flat(&huge).iter().all(|x| (x.abs() - 1.).abs() < 1e-12), "{huge}");
    starts_like("rms_norm", |store| RmsNorm::new(store, 400));
}

#[test]
fn graph_norm_matches_pyg() {
    for (name, eps) in [("graph_norm", 1e-5), ("graph_norm_single", 0.1)] {
        let build =
            |store: &ParamStore| GraphNorm::new_with(store, 3, GraphNormOptions::new().eps(eps));
        compare(name, Depth::Whole, build, |norm, x| norm.forward(&x[0], x.get(1)));
    }
    starts_like("graph_norm", |store| GraphNorm::new(store, 400));
}

#[test]
fn half_precision_is_the_f32_result_rounded_once() -> Result<()> {
    rushlight::manual_seed(0);
    for (dtype, stored) in [(DType::F16, DType::F32), (DType::BF16, DType::BF16)] {
        let store = ParamStore::new(stored, device());
        let gru = GruCell::new(&store.scope("gru"), 4, 4)?;
        let lstm = LstmCell::new(&store.scope("lstm"), 4, 4)?;
        let rms = RmsNorm::new(&store.scope("rms"), 4)?;
        let by_graph = GraphNorm::new(&store.scope("graph"), 4)?;
        let run = |x: &Tensor| {
            // These squares are beyond f16.
            let large = x.mul(512)?;
            let (hidden, cell) = lstm.forward(x, Some((x, x)))?;
            let normed = [rms.forward(&large)?, by_graph.forward(&large, None)?];
            Tensor::stack(&[&gru.forward(x, Some(x))?, &hidden, &cell, &normed[0], &normed[1]], 0)
        };
        let x = random([6, 4]).to_dtype(dtype)?;
        let (narrow, wide) = (run(&x)?, run(&x.to_dtype(DType::F32)?)?);
        assert_eq!((narrow.dtype(), flat(&narrow)), (dtype, flat(&wide.to_dtype(dtype)?)));
    }
    Ok(())
}

#[test]
fn sparse_and_empty_inputs_pass() -> Result<()> {
    rushlight::manual_seed(0);
    let (gru, x) = (GruCell::new(&new_store(), 2, 3)?, tensor([[0f64, 1.], [2., 0.]]));
    let from_sparse = gru.forward(&x.to_layout(Layout::Csr)?, None)?;
    rushlight::check::assert_close(&from_sparse, &gru.forward(&x, None)?)?;
    let (none, norm) = (random([0, 2]), GraphNorm::new(&new_store(), 2)?);
    assert_eq!(gru.forward(&none, None)?.shape(), [0, 3]);
    assert_eq!(RmsNorm::new(&new_store(), 2)?.forward(&none)?.shape(), [0, 2]);
    assert_eq!(
        norm.forward(&none, Some(&Tensor::zeros(0, DType::I64, device())?))?.shape(),
        [0, 2]
    );
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, gru) = (random([4, 3]), GruCell::new(&new_store(), 3, 2)?);
    assert_fails(gru.forward(&x, Some(&random([1, 2]))), &["GruCell", "hidden state", "[4, 2]"]);
    assert_fails(gru.forward(&random([4, 2]), None), &["takes 3 features"]);
    assert_fails(gru.forward(&tensor([1i64, 2, 3]), None), &["to_dtype"]);
    let lstm = LstmCell::new(&new_store(), 3, 2)?;
    assert_fails(lstm.forward(&x, Some((&random([4, 2]), &x))), &["cell state", "[4, 3]"]);
    assert_fails(RmsNorm::new(&new_store(), 2)?.forward(&x), &["rms_norm", "end in [2]"]);
    let norm = GraphNorm::new(&new_store(), 3)?;
    assert_fails(norm.forward(&random([3]), None), &["[nodes, 3]"]);
    assert_fails(norm.forward(&x, Some(&tensor([0i64, 1]))), &["GraphNorm", "`batch`"]);
    assert_fails(norm.forward(&x, Some(&tensor([0i64, -1, 0, 0]))), &["out of range"]);
    Ok(())
}
