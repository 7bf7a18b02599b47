//! Convolution and pooling on many shapes, against their definitions in plain ops.

use rushlight::check::gradgradcheck;
use rushlight::nn::{self, ConvOptions, PoolOptions};
use rushlight::{DType, Layout, Result, Tensor};

use super::random;
use super::reference::{agree, assert_repeats};
use crate::common::{device, flat, tensor};

/// The kernel, stride, padding and dilation along one dimension.
type Slide = [usize; 4];

const SINGLE: Slide = [1, 1, 0, 1];

/// `[batch, channels, taps, rows, columns]`, with `filler` as the padding.
fn unfolded(x: &Tensor, slides: [Slide; 2], filler: f64) -> Result<Tensor> {
    let [top, left] = slides.map(|slide| slide[2]);
    let mut taps = vec![x.pad([left, left, top, top], filler)?];
    for (dim, [kernel, stride, _, dilation]) in (2..).zip(slides) {
        let starts = (0..taps[0].shape()[dim] - (kernel - 1) * dilation).step_by(stride);
        let met = |tap: usize| {
            tensor(Vec::from_iter(starts.clone().map(|at| (at + tap * dilation) as i64)))
        };
        let all = taps.iter().flat_map(|x| (0..kernel).map(|tap| x.index_select(dim, &met(tap))));
        taps = all.collect::<Result<_>>()?;
    }
    Tensor::stack(&taps, 2)
}

fn definition(x: &[Tensor], groups: usize, slides: [Slide; 2]) -> Result<Tensor> {
    let (taps, outputs) = (unfolded(&x[0], slides, 0.)?, x[1].shape()[0]);
    let [batch, _, _, rows, columns] = std::array::from_fn(|dim| taps.shape()[dim]);
    let sums = x[1].reshape((groups, outputs / groups, -1))?.matmul(&taps.reshape((
        batch,
        groups,
        -1,
        rows * columns,
    ))?)?;
    sums.reshape([batch, outputs, rows, columns])?.add(x[2].reshape([outputs, 1, 1])?)
}

fn convolve(x: &[Tensor], groups: usize, slides: [Slide; 2]) -> Result<Tensor> {
    let [stride, padding, dilation] = [1, 2, 3].map(|nth| slides.map(|slide| slide[nth]));
    let options = ConvOptions::new().stride(stride).padding(padding).dilation(dilation);
    nn::conv2d_with(&x[0], &x[1], Some(&x[2]), options.groups(groups))
}

fn operands(
    [batch, groups, inputs, outputs, height, width]: [usize; 6],
    slides: [Slide; 2],
) -> [Tensor; 3] {
    let filters = random([groups * outputs, inputs, slides[0][0], slides[1][0]]);
    [random([batch, groups * inputs, height, width]), filters, random(groups * outputs)]
}

#[test]
fn convolutions_give_the_definition() -> Result<()> {
    rushlight::manual_seed(0);
    // The batch, groups, inputs and outputs of each, height and width.
    for (sizes, slides) in [
        ([2, 1, 19, 17, 9, 8], [[3, 1, 1, 1]; 2]),
        ([1, 2, 7, 3, 41, 37], [[3, 1, 1, 1], [2, 1, 0, 2]]),
        ([3, 5, 1, 1, 9, 18], [[3, 1, 1, 1]; 2]),
        ([43, 3, 1, 1, 5, 5], [[3, 1, 1, 1]; 2]),
        ([2, 3, 1, 2, 11, 23], [[3, 2, 1, 1], [5, 2, 2, 1]]),
        ([1, 1, 3, 20, 45, 41], [[7, 2, 3, 1], [3, 2, 3, 1]]),
        ([2, 1, 2, 16, 10, 10], [[3, 1, 1, 1]; 2]),
        ([31, 1, 17, 18, 3, 3], [[3, 1, 1, 1]; 2]),
        ([29, 2, 8, 16, 6, 5], [[3, 2, 1, 1]; 2]),
        ([1, 1, 150, 270, 3, 2], [SINGLE; 2]),
        ([2, 1, 5, 6, 33, 35], [SINGLE; 2]),
        ([2, 1, 5, 6, 9, 10], [[1, 2, 0, 1]; 2]),
        ([1, 1, 3, 6, 20, 22], [[4, 4, 0, 1], [2, 5, 4, 1]]),
        ([1, 1, 2, 2, 30, 9], [[4, 4, 5, 6], [2, 3, 1, 2]]),
        ([2, 1, 6, 3, 4, 4], [[4, 9, 0, 1], [2, 1, 5, 3]]),
        ([2, 1, 6, 4, 1, 1100], [SINGLE, [5, 1, 2, 1]]),
        ([1, 1, 2, 3, 1, 3300], [SINGLE, [4, 3, 7, 2]]),
        ([1, 1, 6, 2, 1, 2500], [SINGLE, [2, 1, 9, 1200]]),
    ] {
        let (x, groups) = (operands(sizes, slides), sizes[1]);
        agree(&x, |x| convolve(x, groups, slides), |x| definition(x, groups, slides))
            .unwrap_or_else(|error| panic!("{sizes:?} {slides:?}: {error}"));
    }
    Ok(())
}

#[test]
fn convolutions_repeat_on_any_threads() -> Result<()> {
    rushlight::manual_seed(1);
    for slides in [[[2, 1, 1, 1]; 2], [[2, 2, 1, 1]; 2]] {
        assert_repeats(&operands([2, 1, 70, 130, 9, 9], slides), |x| convolve(x, 1, slides))?;
    }
    Ok(())
}

#[test]
fn other_kinds_of_operand_give_the_definition() -> Result<()> {
    rushlight::manual_seed(2);
    let slides = [[3, 2, 1, 1], [2, 1, 0, 1]];
    let x = operands([2, 2, 9, 8, 5, 6], slides).map(|x| x.mul(3).and_then(|x| x.round()).unwrap());
    let expected = definition(&x, 2, slides)?;
    let whole = x.each_ref().map(|x| x.to_dtype(DType::I32).unwrap());
    assert_eq!(flat(&convolve(&whole, 2, slides)?), flat(&expected));
    let channels_last = x[0].permute([0, 2, 3, 1])?.contiguous()?.permute([0, 3, 1, 2])?;
    assert!(convolve(&[channels_last, x[1].clone(), x[2].clone()], 2, slides)? == expected);
    for least in [0, 8] {
        let pruned = x[1].mul(x[1].gt(least)?)?;
        let with = |filters| [x[0].clone(), filters, x[2].clone()];
        let sparse = with(pruned.to_layout(Layout::Coo)?);
        assert!(convolve(&sparse, 2, slides)? == definition(&with(pruned), 2, slides)?);
    }
    let unread = tensor([f64::INFINITY, 2.]).reshape([1, 1, 2])?;
    let second = tensor([0., 3.]).reshape([1, 1, 2])?.to_layout(Layout::Coo)?;
    assert_eq!(flat(&nn::conv1d(&unread, &second, None)?), [6.]);
    let no_inputs = [random([1, 0, 1, 2]), random([2, 0, 1, 1]), tensor([1., 2.])];
    assert_eq!(flat(&convolve(&no_inputs, 1, [SINGLE; 2])?), [1., 1., 2., 2.]);
    Ok(())
}

#[test]
fn pooling_gives_the_definition() -> Result<()> {
    rushlight::manual_seed(3);
    for (size, slides) in [
        ([6, 70], [[2, 2, 0, 1]; 2]),
        ([7, 19], [[3, 2, 1, 1]; 2]),
        ([4, 23], [[3, 1, 1, 1]; 2]),
        ([11, 30], [[2, 4, 0, 1], [4, 5, 2, 1]]),
        ([1, 200], [SINGLE, [40, 30, 7, 1]]),
    ] {
        let x = [random([2, 3, size[0], size[1]])];
        let [kernel, stride, padding] = [0, 1, 2].map(|nth| slides.map(|slide| slide[nth]));
        let options = || PoolOptions::new().stride(stride).padding(padding);
        let largest = |x: &[Tensor]| unfolded(&x[0], slides, f64::NEG_INFINITY)?.amax(2);
        agree(&x, |x| nn::max_pool2d_with(&x[0], kernel, options()), largest)?;
        let mean = |x: &Tensor| unfolded(x, slides, 0.)?.mean(2);
        agree(&x, |x| nn::avg_pool2d_with(&x[0], kernel, options()), |x| mean(&x[0]))?;
        let inner =
            |x: &[Tensor]| nn::avg_pool2d_with(&x[0], kernel, options().count_include_pad(false));
        agree(&x, inner, |x| mean(&x[0])?.div(mean(&x[0].ones_like()?)?))?;
    }
    Ok(())
}

#[test]
fn the_first_largest_or_nan_takes_the_gradient() -> Result<()> {
    let (low, nan) = (f64::NEG_INFINITY, f64::NAN);
    let x = tensor([[low, low, 1., 1., nan, 2., 3., nan, nan, nan]]).requires_grad_(true)?;
    let largest = nn::max_pool1d(&x, 2)?;
    assert_eq!(format!("{:?}", flat(&largest)), "[-inf, 1.0, NaN, NaN, NaN]");
    largest.sum_all()?.backward()?;
    assert_eq!(flat(&x.grad().unwrap()), [1., 0., 1., 0., 1., 0., 0., 1., 1., 0.]);
    let whole = Tensor::new([[i64::MIN, i64::MIN, 3, -1]], device())?;
    assert_eq!(nn::max_pool1d(&whole, 2)?.to_vec::<i64>()?, [i64::MIN, 3]);
    Ok(())
}

#[test]
fn second_derivatives_hold() -> Result<()> {
    rushlight::manual_seed(4);
    let slides = [[2, 2, 1, 1], [2, 1, 0, 1]];
    let x = operands([1, 2, 1, 1, 3, 3], slides).map(|x| x.requires_grad_(true).unwrap());
    gradgradcheck(|x| convolve(x, 2, slides), &x)?;
    let pooled = |x: &[Tensor]| {
        let largest = nn::max_pool2d_with(&x[0], 2, PoolOptions::new().stride(1))?;
        largest.mul(nn::adaptive_avg_pool2d(&x[0], 2)?)
    };
    gradgradcheck(pooled, &x[..1]).map(drop)
}
