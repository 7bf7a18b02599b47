//! The kernels of norms, softmax and cross-entropy against their composite forms, on a shape for each
//! way of laying out lines.

use rushlight::DType::{BF16, F32, F64, I64};
use rushlight::autograd::{self, BackwardOptions};
use rushlight::nn::{self, CrossEntropyOptions, NllOptions, Reduction, RmsNormOptions};
use rushlight::{DType, Device, Result, Tensor, optim};
use rushlight_dense::simd::Level;

use crate::common::{assert_fails, device, flat, tensor};

type Op<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// The lines lie along the second dimension.
fn shapes() -> Vec<&'static [usize]> {
    let mut shapes: Vec<&[usize]> =
        vec![&[3, 2], &[333, 7], &[70, 47], &[2, 4099], &[40, 5, 3], &[2, 300, 3], &[2, 40, 35]];
    shapes.extend(match device() {
        Device::Cpu => [&[1, 70_001][..], &[1, 33, 2100], &[4200, 17], &[2, 3, 2, 2100]],
        // Cut into pieces, and quick enough for a simulated GPU.
        _ => [&[1, 33_000][..], &[1, 1100, 17], &[1100, 17], &[2, 3, 2, 100]],
    });
    shapes
}

fn normal(shape: &[usize]) -> Result<Tensor> {
    Tensor::randn(shape, F64, device())?.mul(2)?.add(3)?.to_dtype(BF16)
}

/// The result and each input's gradient.
fn outcome(op: Op<'_>, inputs: &[Tensor], dtype: DType, records: bool) -> Result<Vec<Vec<f64>>> {
    let leaves = inputs.iter().map(|x| x.to_dtype(F64)?.to_dtype(dtype)?.requires_grad_(true));
    let leaves = leaves.collect::<Result<Vec<_>>>()?;
    let result = op(&leaves)?;
    let seed = Tensor::arange(0, result.numel()?, I64, device())?.remainder(13)?.sub(5)?;
    let seed = seed.to_dtype(dtype)?.reshape(result.shape())?;
    let options = BackwardOptions::new().gradient(&seed).create_graph(records);
    let gradients = autograd::grad_with(&[&result], &leaves, options)?;
    Ok([&result].into_iter().chain(&gradients).map(flat).collect())
}

fn assert_agree(name: &str, kernel: Op<'_>, composite: Op<'_>, inputs: &[Tensor]) -> Result<()> {
    let expected = outcome(composite, inputs, F64, false)?;
    let mut ways = vec![(F64, false, Level::current()), (F32, false, Level::current())];
    if device() == Device::Cpu {
        ways.extend([(F64, true, Level::current()), (BF16, false, Level::current())]);
        ways.push((F32, false, Level::Portable));
    }
    for (dtype, records, level) in ways {
        let tolerance =
            [(F64, 1e-11), (F32, 2e-5), (BF16, 1e-2)].iter().find(|it| it.0 == dtype).unwrap().1;
        let got = level.scope(|| outcome(kernel, inputs, dtype, records))?;
        for (nth, (got, expected)) in got.iter().zip(&expected).enumerate() {
            let bound = tolerance * expected.iter().fold(0f64, |most, x| most.max(x.abs()));
            let wrong =
                got.iter().zip(expected).position(|(a, b)| (a - b).abs() > bound || a.is_nan());
            let shape = inputs[0].shape();
            assert_eq!(
                (got.len(), wrong),
                (expected.len(), None),
                "{name} of {shape:?}, {dtype}, {nth}"
            );
        }
    }
    Ok(())
}

fn log_softmax(x: &Tensor) -> Result<Tensor> {
    x.sub(x.logsumexp_keepdim(1)?)
}

fn over_root(x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    x.div(x.square()?.mean_keepdim(dims)?.add(0.5)?.sqrt()?)
}

#[test]
fn softmax_agrees_with_its_composite() -> Result<()> {
    rushlight::manual_seed(0);
    for shape in shapes() {
        let x = [normal(shape)?];
        assert_agree("softmax", &|x| x[0].softmax(1), &|x| log_softmax(&x[0])?.exp(), &x)?;
        assert_agree("log_softmax", &|x| x[0].log_softmax(1), &|x| log_softmax(&x[0]), &x)?;
    }
    Ok(())
}

#[test]
fn layer_and_rms_norm_agree_with_their_composites() -> Result<()> {
    rushlight::manual_seed(1);
    for shape in shapes() {
        let (last, dims) = (&shape[1..], Vec::from_iter(1..shape.len()));
        let x = [normal(shape)?, normal(last)?, normal(last)?];
        let options = || nn::LayerNormOptions::new().eps(0.5);
        assert_agree(
            "layer_norm",
            &|x| nn::layer_norm_with(&x[0], last, Some(&x[1]), Some(&x[2]), options()),
            &|x| {
                over_root(&x[0].sub(x[0].mean_keepdim(&dims[..])?)?, &dims)?.mul(&x[1])?.add(&x[2])
            },
            &x,
        )?;
        assert_agree(
            "rms_norm",
            &|x| nn::rms_norm_with(&x[0], last, Some(&x[1]), RmsNormOptions::new().eps(0.5)),
            &|x| over_root(&x[0], &dims)?.mul(&x[1]),
            &x[..2],
        )?;
    }
    Ok(())
}

#[test]
fn batch_norm_agrees_with_its_composite() -> Result<()> {
    rushlight::manual_seed(2);
    for shape in shapes().into_iter().chain([&[9, 70, 5][..]]).filter(|shape| shape[0] > 1) {
        let (channels, dims) =
            (&shape[1..2], Vec::from_iter((0..shape.len()).filter(|&dim| dim != 1)));
        let x = [normal(shape)?, normal(channels)?, normal(channels)?];
        let running = [normal(channels)?.to_dtype(F64)?, normal(channels)?.abs()?.to_dtype(F64)?];
        let view = |x: &Tensor| x.reshape(&[channels, &[1, 1]].concat()[..shape.len() - 1]);
        let kernel = |x: &[Tensor], running: Option<[&Tensor; 2]>| {
            let options = nn::BatchNormOptions::new().eps(0.5);
            nn::batch_norm_with(&x[0], running, Some(&x[1]), Some(&x[2]), false, options)
        };
        let affine = |y: Tensor, x: &[Tensor]| y.mul(view(&x[1])?)?.add(view(&x[2])?);
        let own =
            |x: &[Tensor]| affine(over_root(&x[0].sub(x[0].mean_keepdim(&dims[..])?)?, &dims)?, x);
        assert_agree("batch_norm", &|x| kernel(x, None), &own, &x)?;
        let root = view(&running[1].add(0.5)?.sqrt()?)?;
        let given = |x: &[Tensor]| affine(x[0].sub(view(&running[0])?)?.div(&root)?, x);
        assert_agree("evaluation", &|x| kernel(x, Some(running.each_ref())), &given, &x)?;
    }
    Ok(())
}

#[test]
fn cross_entropy_agrees_with_its_composite() -> Result<()> {
    rushlight::manual_seed(3);
    for shape in shapes() {
        let (x, classes) = ([normal(shape)?], shape[1]);
        let labels =
            Tensor::randint(0, classes as i64, [&shape[..1], &shape[2..]].concat(), device())?;
        let weight = normal(&[classes])?.abs()?.to_dtype(F64)?;
        let plain = |x: &[Tensor]| nn::nll_loss(&log_softmax(&x[0])?, &labels);
        assert_agree("cross_entropy", &|x| nn::cross_entropy(&x[0], &labels), &plain, &x)?;

        let options = CrossEntropyOptions::new().weight(&weight).ignore_index(1);
        let options = options.label_smoothing(0.25).reduction(Reduction::None);
        let smoothed = |x: &[Tensor]| {
            let options =
                NllOptions::new().weight(&weight).ignore_index(1).reduction(Reduction::None);
            let own = nn::nll_loss_with(&log_softmax(&x[0])?, &labels, options)?;
            let all =
                log_softmax(&x[0])?.transpose(1, -1)?.mul(&weight)?.transpose(1, -1)?.mean(1)?;
            own.mul(0.75)?.sub(all.mul(labels.ne(1)?)?.mul(0.25)?)
        };
        let kernel = |x: &[Tensor]| nn::cross_entropy_with(&x[0], &labels, options.clone());
        assert_agree("smoothed", &kernel, &smoothed, &x)?;
    }
    Ok(())
}

#[test]
fn strided_inputs_and_gradients_are_read_where_they_lie() -> Result<()> {
    rushlight::manual_seed(4);
    let x = [normal(&[40, 50])?, normal(&[40])?];
    let composite = |x: &[Tensor]| over_root(&x[0].t()?, &[1])?.mul(&x[1])?.sum(0);
    let options = || RmsNormOptions::new().eps(0.5);
    let kernel = |x: &[Tensor]| nn::rms_norm_with(&x[0].t()?, 40, Some(&x[1]), options())?.sum(0);
    assert_agree("rms_norm", &kernel, &composite, &x)
}

#[test]
fn special_values_stay_in_their_lines() -> Result<()> {
    for len in [3, 40] {
        let firsts = tensor([[f32::NAN], [f32::INFINITY], [f32::NEG_INFINITY], [3e38]]);
        let x = Tensor::cat(&[firsts, Tensor::zeros([4, len - 1], F32, device())?], 1)?;
        let shares = flat(&x.softmax(1)?.select(1, 1)?);
        assert!(shares[0].is_nan() && shares[1].is_nan() && shares[3] == 0.);
        approx::assert_relative_eq!(shares[2], 1. / (len - 1) as f64, max_relative = 1e-6);
        let standard = flat(&nn::layer_norm(&x, len, None, None)?.select(1, 0)?);
        assert!(standard[..3].iter().all(|x| x.is_nan()));
        approx::assert_relative_eq!(standard[3], ((len - 1) as f64).sqrt(), max_relative = 1e-5);
    }
    let huge = Tensor::full([1, 4], 2f64.powi(127), F32, device())?;
    assert_eq!(flat(&nn::layer_norm(&huge, 4, None, None)?), [0.; 4]);
    Ok(())
}

#[test]
fn sums_over_lines_are_the_same_bits_on_any_number_of_threads() {
    let run = || -> Result<_> {
        rushlight::manual_seed(5);
        let draw = |shape: &[usize]| Tensor::randn(shape, F32, Device::Cpu)?.requires_grad_(true);
        let [x, weight] = [draw(&[5, 70_000])?, draw(&[70_000])?];
        let y = nn::layer_norm(&x, 70_000, Some(&weight), None)?.reshape([-1, 50])?;
        let y = nn::batch_norm(&y, None, None, None, true)?.softmax(0)?;
        nn::cross_entropy(&y, &Tensor::randint(0, 50, [7000], Device::Cpu)?)?.backward()?;
        let norm = optim::clip_grad_norm([&x, &weight], 1e-9)?;
        Ok([norm, x.grad().unwrap(), weight.grad().unwrap()].map(|x| flat(&x)))
    };
    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    assert!(pool(1).install(run).unwrap() == pool(3).install(run).unwrap());
}

#[test]
fn clipping_counts_each_gradient_once_and_leaves_other_handles_alone() -> Result<()> {
    for (dtype, unit) in [(F32, 1.), (F32, 2f64.powi(100)), (F64, 2f64.powi(900))] {
        let leaf = |len: usize, value: f64, dtype| -> Result<_> {
            let leaf = Tensor::zeros([len], dtype, device())?.requires_grad_(true)?;
            leaf.set_grad(&Tensor::full([len], value * unit, dtype, device())?).map(|()| leaf)
        };
        let (a, b, c) = (leaf(10_000, 0.25, dtype)?, leaf(9, 16., F64)?, leaf(1, 36., dtype)?);
        let before = c.grad().unwrap();
        assert_eq!(flat(&optim::clip_grad_norm([&a, &b, &c, &a], 65. * unit / 4.)?), [65. * unit]);
        let after = [&a, &b, &c].map(|x| flat(&x.grad().unwrap()).pop().unwrap() / unit);
        approx::assert_relative_eq!(after[..], [0.0625, 4., 9.][..], max_relative = 1e-6);
        assert_eq!(flat(&before), [36. * unit]);
    }
    Ok(())
}

#[test]
fn binary_cross_entropy_of_probabilities_is_that_of_their_logits() -> Result<()> {
    rushlight::manual_seed(6);
    let x = [normal(&[50])?.sub(3)?, normal(&[50])?.sigmoid()?];
    let of_logits = |x: &[Tensor]| nn::binary_cross_entropy_with_logits(&x[0], &x[1]);
    let of_probabilities = |x: &[Tensor]| nn::binary_cross_entropy(&x[0].sigmoid()?, &x[1]);
    assert_agree("binary", &of_logits, &of_probabilities, &x)?;
    let leaves = x.map(|x| x.to_dtype(F64).and_then(|x| x.requires_grad_(true)).unwrap());
    rushlight::check::gradgradcheck(of_probabilities, &leaves)?;
    assert_eq!(flat(&nn::binary_cross_entropy(&tensor([0., 1.]), &tensor([1., 1.]))?), [50.]);
    let stray = Tensor::new([1.5], Device::Cpu)?;
    assert_fails(nn::binary_cross_entropy(&stray, &stray), &["between 0 and 1", "with_logits"]);
    Ok(())
}

#[test]
fn a_norm_of_a_single_line_has_recorded_gradients() -> Result<()> {
    rushlight::manual_seed(0);
    let inputs = [normal(&[5])?, normal(&[5])?, normal(&[5])?];
    let running = [normal(&[5])?.to_dtype(F64)?, normal(&[5])?.abs()?.to_dtype(F64)?];
    let norms: [Op<'_>; 3] = [
        &|x| nn::layer_norm(&x[0], 5, Some(&x[1]), Some(&x[2])),
        &|x| nn::rms_norm(&x[0], 5, Some(&x[1]))?.add(&x[2]),
        &|x| {
            let (row, running) = (x[0].unsqueeze(0)?, Some(running.each_ref()));
            nn::batch_norm(&row, running, Some(&x[1]), Some(&x[2]), false)
        },
    ];
    for norm in norms {
        let [recorded, plain] = [true, false].map(|records| outcome(norm, &inputs, F64, records));
        approx::assert_abs_diff_eq!(recorded?.concat()[..], plain?.concat()[..], epsilon = 1e-12);
    }
    Ok(())
}
