//! Half precision, long sums, extreme magnitudes and masks.

use approx::assert_relative_eq;
use rushlight::DType::{BF16, Bool, F16, F32, F64, I64};
use rushlight::nn::{self, AttentionOptions, MaskOptions, Module, MultiheadWeights, ParamStore};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Layout, Result, Tensor};

use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

fn attend([q, k, v]: [&Tensor; 3], options: AttentionOptions) -> Result<Tensor> {
    nn::scaled_dot_product_attention_with(q, k, v, options)
}

/// The result of `op` on `inputs` in `dtypes`, and each input's gradient under uneven weights.
fn outcome(
    op: impl Fn(&[Tensor]) -> Result<Tensor>,
    inputs: &[Tensor],
    dtypes: impl Fn(usize) -> DType,
) -> Result<Vec<Tensor>> {
    let leaf = |(nth, x): (usize, &Tensor)| x.to_dtype(dtypes(nth))?.requires_grad_(true);
    let leaves = inputs.iter().enumerate().map(leaf).collect::<Result<Vec<_>>>()?;
    let result = op(&leaves)?.to_dense()?;
    assert_eq!(result.dtype(), dtypes(0));
    let weights = Tensor::arange(0, result.numel()?, I64, device())?.remainder(3)?.add(1)?;
    result.flatten_all()?.to_dtype(F64)?.mul(weights)?.mul(0.25)?.sum_all()?.backward()?;
    Ok([result].into_iter().chain(leaves.iter().map(|leaf| leaf.grad().unwrap())).collect())
}

/// Asserts that, on 16-bit inputs, `op` and its gradients are those in `F64`, rounded once.
/// Inputs from `parameters` on are `F32`.
fn assert_rounds_once(
    name: &str,
    op: impl Fn(&[Tensor]) -> Result<Tensor>,
    inputs: &[Tensor],
    parameters: usize,
) -> Result<()> {
    for (dtype, epsilon, largest) in [(F16, 1. / 1024., 65_504.), (BF16, 1. / 128., 1e38)] {
        let rounded = inputs.iter().map(|x| x.to_dtype(dtype)).collect::<Result<Vec<_>>>()?;
        let got = outcome(&op, &rounded, |nth| if nth < parameters { dtype } else { F32 })?;
        for (nth, (got, exact)) in got.iter().zip(outcome(&op, &rounded, |_| F64)?).enumerate() {
            let exact = flat(&exact);
            // What `F32` loses where terms cancel, and the step between subnormal numbers of `F16`.
            let noise = 1e-5 * exact.iter().fold(0f64, |most, x| most.max(x.abs().min(10.))) + 1e-7;
            let is_wide = got.dtype() == F32;
            for (got, exact) in flat(got).into_iter().zip(exact) {
                let bound = if is_wide { 1e-4 } else { epsilon } * exact.abs() + noise;
                let overflows = !is_wide && exact.abs() > largest && got.is_infinite();
                assert!(
                    overflows || (got - exact).abs() <= bound,
                    "{name} in {dtype}, tensor {nth}: {got} is not {exact}"
                );
            }
        }
    }
    Ok(())
}

fn normal(shape: &[usize], scale: f64) -> Result<Tensor> {
    Tensor::randn(shape, F64, device())?.mul(scale)
}

#[test]
fn attention_scores_neither_overflow_nor_round() -> Result<()> {
    let everywhere = tensor([[true; 2]; 2]);
    for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
        let options = || {
            Ok::<_, rushlight::Error>(
                AttentionOptions::new().attn_mask(&everywhere.to_layout(layout)?),
            )
        };
        let large = Tensor::full([1, 1, 2, 64], 100, F16, device())?;
        let v = tensor([[1f32], [3.]]);
        assert_eq!(flat(&attend([&large, &large, &v.to_dtype(F16)?], options()?)?), [2., 2.]);

        let [q, k] = [[[16f32, 1.]; 2], [[32., 0.], [32., 1.]]].map(|x| tensor(x).to_dtype(BF16));
        let mixed = attend([&q?, &k?, &v.to_dtype(BF16)?], options()?.scale(1.))?;
        assert_eq!((mixed.dtype(), flat(&mixed)), (BF16, vec![2.468_75; 2]));
    }
    // An offset beyond the range of `F16` is no reason to clear a row.
    let [x, far] = [tensor([[1f32], [3.]]).to_dtype(F16)?, tensor([[-1e5f32, -1e5]])];
    let zeros = x.zeros_like()?;
    assert_eq!(flat(&attend([&zeros, &x, &x], AttentionOptions::new().attn_mask(&far))?), [2., 2.]);
    Ok(())
}

#[test]
fn the_gradient_of_gelu_keeps_its_digits_near_its_zero() -> Result<()> {
    let x = tensor([-0.75f32]).to_dtype(BF16)?.requires_grad_(true)?;
    x.gelu()?.sum_all()?.backward()?;
    assert_relative_eq!(flat(&x.grad().unwrap())[0], 7.7e-4, max_relative = 0.01);
    Ok(())
}

#[test]
fn elementwise_gradients_round_once() -> Result<()> {
    type Unary = fn(&Tensor) -> Result<Tensor>;
    macro_rules! named {
        ($($name:ident)*) => { [$((stringify!($name), Tensor::$name as Unary)),*] };
    }
    let anywhere = Tensor::arange(-48, 48, F64, device())?.add(0.5)?.div(8)?;
    let (positive, within_one) = (anywhere.exp()?, anywhere.div(6)?);
    let others: [(&str, Unary); 3] =
        [("elu", |x| x.elu(0.7)), ("cube", |x| x.pow(3)), ("leaky_relu", |x| x.leaky_relu(0.1))];
    let families: [(&[(&str, Unary)], _); 4] = [
        (
            &named!(sigmoid softplus silu gelu logsigmoid tanh erf exp expm1 sin cos tan atan sinh cosh asinh),
            &anywhere,
        ),
        (&others, &anywhere),
        (&named!(sqrt rsqrt reciprocal log log2 log10 log1p), &positive),
        (&named!(asin acos atanh), &within_one),
    ];
    for (ops, x) in families {
        for (name, op) in ops {
            assert_rounds_once(name, |x| op(&x[0]), std::slice::from_ref(x), 1)?;
        }
    }
    Ok(())
}

#[test]
fn composite_ops_round_once() -> Result<()> {
    rushlight::manual_seed(1);
    let x = [normal(&[6, 6], 4.)?, normal(&[6, 6], 4.)?, normal(&[6, 6], 4.)?];
    let (labels, bags) = (tensor([0i64, 5, 2, 2, 1, 3]), tensor([[0i64, 1, 2], [5, 5, 3]]));
    let csr = |x: &Tensor| x.to_layout(Layout::Csr);
    let check = |name, count: usize, op: &dyn Fn(&[Tensor]) -> Result<Tensor>| {
        assert_rounds_once(name, op, &x[..count], count)
    };
    check("softmax", 1, &|x| x[0].softmax(1))?;
    check("log_softmax", 1, &|x| x[0].log_softmax(0))?;
    check("sparse softmax", 1, &|x| sparse::softmax(&csr(&x[0])?, 0))?;
    check("cross_entropy", 1, &|x| nn::cross_entropy(&x[0], &labels))?;
    check("soft cross_entropy", 2, &|x| nn::cross_entropy(&x[0], &x[1]))?;
    check("bce", 2, &|x| nn::binary_cross_entropy_with_logits(&x[0], &x[1]))?;
    check("mse", 2, &|x| nn::mse_loss(&x[0], &x[1]))?;
    check("layer_norm", 1, &|x| nn::layer_norm(&x[0], 6, None, None))?;
    check("batch_norm", 1, &|x| nn::batch_norm(&x[0], None, None, None, true))?;
    check("std", 1, &|x| x[0].std(1))?;
    check("logsumexp", 1, &|x| x[0].logsumexp(1))?;
    check("normalize", 1, &|x| csr(&x[0])?.normalize(3., 1))?;
    check("cdist", 2, &|x| x[0].cdist(&x[1], 3.))?;
    check("addmm", 3, &|x| x[0].addmm_with(&x[1], &x[2], 0.3, 0.1))?;
    check("sampled_addmm", 3, &|x| sparse::sampled_addmm(&csr(&x[0])?, &x[1], &x[2], 0.3, 0.1))?;
    check("mean of products", 2, &|x| sparse::mm(&csr(&x[0])?, &x[1], Reduce::Mean))?;
    check("embedding_bag", 1, &|x| nn::embedding_bag(&bags, &x[0], None))?;
    check("avg_pool", 1, &|x| nn::avg_pool1d(&x[0], 3))?;
    check("attention", 3, &|x| attend([&x[0].mul(0.25)?, &x[1], &x[2]], AttentionOptions::new()))
}

#[test]
fn layers_compute_in_f32_over_f32_parameters() -> Result<()> {
    rushlight::manual_seed(2);
    let x = [normal(&[6, 6], 1.)?, normal(&[6, 6], 1.)?, normal(&[6], 1.)?];
    let linear = |x: &[Tensor]| nn::linear(&x[0], &x[1], Some(&x[2]));
    assert_rounds_once("linear", linear, &x, 1)?;
    let sparse = |x: &[Tensor]| {
        linear(&[x[0].to_layout(Layout::Csr)?, x[1].to_layout(Layout::Coo)?, x[2].clone()])
    };
    assert_rounds_once("sparse linear", sparse, &x, 1)?;
    assert_rounds_once("sparse linear", sparse, &x, 3)?;
    let conv =
        |x: &[Tensor]| nn::conv2d(&x[0].unsqueeze(0)?, &x[1].reshape([6, 1, 2, 3])?, Some(&x[2]));
    assert_rounds_once("conv2d", conv, &x, 1)?;
    assert_rounds_once("conv2d", conv, &x, 3)?;
    let (fixed, masks) = (&x[0], || MaskOptions::new().is_causal(true));
    let attention = |x: &[Tensor]| {
        let weights = MultiheadWeights::new(&x[1], &x[1], &x[1], &x[1]).out_bias(&x[2]);
        let other = fixed.round()?.to_dtype(x[0].dtype())?;
        nn::multi_head_attention_with(
            &x[0],
            &other,
            &other,
            2,
            &weights,
            masks(),
            Default::default(),
        )
    };
    assert_rounds_once("multi_head_attention", attention, &x, 1)
}

#[test]
fn f32_parameters_get_gradients_beyond_the_range_of_f16() -> Result<()> {
    rushlight::manual_seed(1);
    let (store, x) = (ParamStore::new(F32, device()), Tensor::ones([100_000, 1], F16, device())?);
    let linear = nn::Linear::new(&store.scope("linear"), 1, 1)?;
    let conv = nn::Conv1d::new(&store.scope("conv"), 1, 1, 1)?;
    let scalar = |name| store.parameter(name, (), nn::Init::Ones);
    let scaled = x.mul(scalar("factor")?)?;
    for y in [linear.forward(&x)?, conv.forward(&x.t()?)?, scaled.add(scalar("offset")?)?] {
        assert_eq!(y.dtype(), F16);
        y.sum_all()?.backward()?;
    }
    for (name, parameter) in store.named_parameters() {
        assert_eq!(flat(&parameter.grad().unwrap()), [100_000.], "{name}");
    }
    Ok(())
}

#[test]
fn means_of_f16_do_not_overflow_on_the_way() -> Result<()> {
    let large = tensor([[60_000f32, -60_000.], [60_000., 60_000.]]).to_dtype(F16)?;
    let bag = nn::embedding_bag(&tensor([[0i64, 1]]), &large, None)?;
    assert_eq!(flat(&bag), [60_000., 0.]);
    let loss = nn::cross_entropy(&large, &tensor([1i64, 0]))?;
    assert_eq!(flat(&loss), [60_000.]);
    Ok(())
}

/// `X^T X` for a column of this `value`, and the gradient of a factor that each row shares.
fn assert_long_sums(len: usize, value: f32) -> Result<()> {
    let x = Tensor::full([len, 1], value, F32, device())?.to_layout(Layout::Csc)?;
    let exact = len as f64 * f64::from(value);
    let square = flat(&x.t()?.matmul(&x)?)[0];
    assert_relative_eq!(square, exact * f64::from(value), max_relative = 1e-7);
    let factor = tensor([[1f32]]).to_layout(Layout::Csr)?.requires_grad_(true)?;
    x.matmul(&factor)?.sum_all()?.backward()?;
    assert_relative_eq!(flat(&factor.grad().unwrap())[0], exact, max_relative = 1e-7);
    Ok(())
}

#[test]
fn long_sums_of_sparse_products_keep_their_digits() -> Result<()> {
    assert_long_sums(20_000, 0.1)
}

#[test]
fn a_sparse_product_counts_past_the_integers_of_f32() -> Result<()> {
    let ones =
        Tensor::ones([1, 20_000_000], F32, rushlight::Device::Cpu)?.to_layout(Layout::Csr)?;
    assert_eq!(flat(&ones.matmul(&ones.t()?)?), [20_000_000.]);
    Ok(())
}

#[test]
fn norms_and_deviations_survive_extreme_magnitudes() -> Result<()> {
    let units = [
        (F32, 1e20),
        (F32, 1e-30),
        (F32, 1e38),
        (BF16, 2f64.powi(70)),
        (F64, 1e200),
        (F64, 1e-200),
    ];
    for (dtype, unit) in units {
        let near = |got: Tensor, expected: &[f64]| {
            let tolerance = if dtype == BF16 { 1e-2 } else { 1e-6 };
            assert_relative_eq!(
                flat(&got)[..],
                expected[..],
                max_relative = tolerance,
                epsilon = 0.
            );
        };
        let dense = tensor([[unit, -unit], [3., -3.]]).to_dtype(dtype)?;
        let root = 2f64.sqrt();
        for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
            let x = dense.to_layout(layout)?.requires_grad_(true)?;
            near(x.std(1)?, &[root * unit, root * 3.]);
            near(x.norm(2., 1)?, &[root * unit, root * 3.]);
            near(x.norm(50., 1)?, &[unit, 3.].map(|size| size * 2f64.powf(0.02)));
            x.std(1)?.sum_all()?.backward()?;
            near(x.grad().unwrap(), &[1., -1., 1., -1.].map(|sign| sign / root));
        }
        near(dense.cdist(&dense.zeros_like()?, 2.)?.select(1, 0)?, &[root * unit, root * 3.]);
        if unit > 1. {
            near(dense.normalize(2., 1)?.select(0, 0)?, &[1. / root, -1. / root]);
            let rms = nn::RmsNorm::new(&ParamStore::new(dtype, device()), 2)?;
            near(rms.forward(&dense)?.select(0, 0)?, &[1., -1.]);
            near(nn::layer_norm(&dense, 2, None, None)?.select(0, 0)?, &[1., -1.]);
        }
    }
    let many = tensor([1e19f32, -1e19]).repeat(50)?;
    assert_relative_eq!(flat(&many.var_all()?)[0], 1e38 * 100. / 99., max_relative = 1e-6);
    Ok(())
}

#[test]
fn the_padding_of_a_block_never_attends() -> Result<()> {
    let (q, v) = (tensor([[0f32], [0.]]), tensor([[1f32], [5.]]));
    for layout in LAYOUTS {
        let masked = |dtype| {
            let mask = Tensor::eye(2, dtype, device())?.to_layout(layout)?;
            attend([&q, &v, &v], AttentionOptions::new().attn_mask(&mask))
        };
        assert_eq!(flat(&masked(Bool)?), [1., 5.]);
        match layout {
            Layout::Bsr(_) | Layout::Bsc(_) => assert_fails(masked(F32), &["bool mask", "Bool"]),
            _ => assert_eq!(flat(&masked(F32)?), [1., 5.]),
        }
        assert_fails(masked(I64), &["DType::Bool"]);
    }
    let dense = AttentionOptions::new().attn_mask(&tensor([1i64, 0]));
    assert_fails(attend([&q, &v, &v], dense), &["DType::Bool"]);
    Ok(())
}
