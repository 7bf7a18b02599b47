//! Runs the same code on both devices.

use rushlight::{DType, Device, Result, Tensor};

use crate::common::flat;

pub const GPU: Device = Device::Cuda(0);
pub const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];
pub const NUMBERS: [DType; 5] = [DType::F32, DType::F64, DType::F16, DType::BF16, DType::I32];

/// A number below `bound` that looks random.
pub fn scramble(position: usize, bound: usize) -> usize {
    let mixed = (position as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 24) as usize % bound
}

/// Integers from -4 to 4. Their sums and products are exact in any order.
pub fn whole(shape: &[usize], dtype: DType) -> Tensor {
    let len: usize = shape.iter().product();
    let numbers: Vec<i64> = (0..len).map(|i| scramble(i + len, 9) as i64 - 4).collect();
    Tensor::from_slice(&numbers, shape, Device::Cpu).unwrap().to_dtype(dtype).unwrap()
}

/// A vector of `len` positions below `bound`.
pub fn positions(len: usize, bound: usize) -> Tensor {
    let numbers: Vec<i64> = (0..len).map(|i| scramble(i + bound, bound) as i64).collect();
    Tensor::from_slice(&numbers, [len], Device::Cpu).unwrap()
}

/// Asserts that `op` gives equal results on both devices.
#[track_caller]
pub fn assert_same<const N: usize>(
    inputs: [&Tensor; N],
    op: impl Fn([Tensor; N]) -> Result<Tensor>,
) {
    compare(inputs, op, 0.);
}

/// Asserts that `op` gives results on both devices that differ by rounding alone.
#[track_caller]
pub fn assert_near<const N: usize>(
    inputs: [&Tensor; N],
    op: impl Fn([Tensor; N]) -> Result<Tensor>,
) {
    compare(inputs, op, 1.);
}

#[track_caller]
fn compare<const N: usize>(
    inputs: [&Tensor; N],
    op: impl Fn([Tensor; N]) -> Result<Tensor>,
    slack: f64,
) {
    let expected = op(inputs.map(Tensor::clone)).unwrap();
    let got = op(inputs.map(|input| input.to_device(GPU).unwrap())).unwrap();
    let kind = (expected.shape(), expected.dtype(), expected.layout());
    assert_eq!((got.device(), (got.shape(), got.dtype(), got.layout())), (GPU, kind));
    let rounding = match got.dtype() {
        DType::F64 => 1e-13,
        DType::F32 => 1e-5,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => 0.,
    };
    for (i, (got, expected)) in flat(&got).into_iter().zip(flat(&expected)).enumerate() {
        let near = expected.is_finite()
            && (got - expected).abs() <= slack * rounding * expected.abs().max(0.1);
        let same = got == expected || (got.is_nan() && expected.is_nan());
        assert!(same || near, "element {i} of {kind:?} is {got}, and {expected} on the CPU");
    }
}

/// The gradient of `x` under a sum of `function(x)` with whole weights.
pub fn gradient(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = x.detach().requires_grad_(true)?;
    let y = function(&x)?.to_dense()?;
    y.mul(whole(y.shape(), y.dtype()).to_device(y.device())?)?.sum_all()?.backward()?;
    Ok(x.grad().expect("a gradient"))
}
