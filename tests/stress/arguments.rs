//! The arguments that hostile calls are drawn from.

use std::fmt;

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Layout, LayoutOptions, Result, Tensor};

use super::pick;

pub const CPU: Device = Device::Cpu;

/// More than any machine can allocate, so that no case takes real memory.
const HUGE: usize = 1 << 45;
const MAX: usize = i64::MAX as usize;

const DIMS: [i64; 13] = [0, 0, 0, 1, 1, -1, -1, 2, -2, 7, HUGE as i64, i64::MIN, i64::MAX];
const SIZES: [usize; 9] = [0, 1, 1, 2, 2, 3, HUGE, MAX, usize::MAX];
const NUMBERS: [f64; 11] =
    [0., 0.5, 0.5, 1., 2., -0.5, 1e-320, f64::MAX, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const DTYPES: [DType; 8] = {
    use DType::*;
    [Bool, U8, I32, I64, F16, BF16, F32, F64]
};
const LAYOUTS: [Layout; 9] = [
    Layout::Strided,
    Layout::Coo,
    Layout::Csr,
    Layout::Csc,
    Layout::Bsr([1, 1]),
    Layout::Bsr([2, 1]),
    Layout::Bsc([2, 2]),
    Layout::Bsr([HUGE, HUGE]),
    Layout::Bsc([0, usize::MAX]),
];
const SMALL_SHAPES: [&[usize]; 13] = [
    &[],
    &[0],
    &[1],
    &[2],
    &[0, 0],
    &[0, 2],
    &[2, 0],
    &[1, 2],
    &[2, 2],
    &[2, 2, 2],
    &[0, 2, 2],
    &[2, 2, 0],
    &[2, 1, 2, 2],
];
const HUGE_SHAPES: [&[usize]; 9] = [
    &[HUGE],
    &[2, HUGE],
    &[HUGE, 2],
    &[HUGE, 0],
    &[0, HUGE],
    &[HUGE, HUGE],
    &[MAX, MAX],
    &[HUGE, 0, HUGE],
    &[2, 2, HUGE],
];

/// The tensors to draw from.
pub struct Pool {
    /// Few and valid, so that each op accepts some draw of them.
    plain: Vec<Tensor>,
    odd: Vec<Tensor>,
    huge: Vec<Tensor>,
}

impl Pool {
    pub fn new() -> Result<Self> {
        let matrix = Tensor::new([[2f64, 1.], [1., 3.]], CPU)?;
        let plain = vec![
            matrix.to_layout(Layout::Csr)?,
            matrix.to_layout(Layout::Csc)?,
            matrix.triu(0)?.to_layout(Layout::Coo)?,
            matrix.reshape([4, 1, 1])?.narrow(0, 0, 2)?,
            matrix,
            Tensor::new(0.5f64, CPU)?,
            Tensor::new([0.25f64, 0.75], CPU)?,
            Tensor::new([1i64, 0], CPU)?,
            Tensor::new([0i64, 1, 2], CPU)?,
            Tensor::new([[0i64, 1], [1, 0]], CPU)?,
            Tensor::new([true, false], CPU)?,
            Tensor::new([true, false, true], CPU)?,
        ];
        Ok(Self { plain, odd: odd_tensors()?, huge: huge_tensors()? })
    }

    /// The tensors that have a dense form.
    pub fn small(&self) -> impl Iterator<Item = &Tensor> {
        self.plain.iter().chain(&self.odd)
    }

    fn draw(&self, rng: &mut TestRng) -> Tensor {
        let kind = *pick(&[&self.plain, &self.odd, &self.odd, &self.huge], rng);
        pick(kind, rng).clone()
    }
}

fn odd_tensors() -> Result<Vec<Tensor>> {
    let mut all = Vec::new();
    for (shape, dtype) in SMALL_SHAPES
        .into_iter()
        .flat_map(|shape| [DType::F64, DType::I64, DType::Bool].map(|dtype| (shape, dtype)))
    {
        let dense = Tensor::ones(shape, dtype, CPU)?;
        for (layout, dense_dim) in [
            (Layout::Strided, 0),
            (Layout::Coo, 0),
            (Layout::Coo, 1),
            (Layout::Csr, 0),
            (Layout::Bsr([2, 1]), 0),
            (Layout::Bsc([2, 2]), 1),
        ] {
            all.extend(dense.to_layout_with(layout, LayoutOptions::new().dense_dim(dense_dim)));
        }
    }
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let special = Tensor::new([[nan, infinity], [-infinity, 0.]], CPU)?;
    let repeated = Tensor::new([[1i64, 0, 1], [1, 0, 1]], CPU)?;
    all.extend([
        special.to_layout(Layout::Csc)?,
        special.select(0, 0)?,
        special.t()?,
        Tensor::new([[f64::MAX, 1e-320], [1e-320, f64::MAX]], CPU)?.to_layout(Layout::Csr)?,
        Tensor::new([i64::MIN, i64::MAX], CPU)?,
        Tensor::new([i64::MAX, i64::MAX], CPU)?,
        Tensor::new([[-1i32, 0], [i32::MIN, 2]], CPU)?,
        Tensor::sparse_coo(&repeated, &Tensor::new([1f64, 0., -1.], CPU)?, [2, 2])?,
        sparse::zeros([2, 2], Layout::Csr, DType::F64, CPU)?,
        Tensor::ones([1; 9], DType::F64, CPU)?,
    ]);
    Ok(all)
}

fn huge_tensors() -> Result<Vec<Tensor>> {
    let mut all = Vec::new();
    for (shape, dtype) in HUGE_SHAPES
        .into_iter()
        .flat_map(|shape| [DType::F64, DType::I64, DType::Bool].map(|dtype| (shape, dtype)))
    {
        all.extend(Tensor::ones((), dtype, CPU)?.expand(shape));
        let nnz = if shape.contains(&0) { 0 } else { 2 };
        let corners: Vec<_> = shape.iter().map(|&size| [0, size as i64 - 1]).collect();
        let corners = Tensor::new(corners, CPU)?.narrow(1, 0, nnz)?;
        let coo = Tensor::sparse_coo(&corners, &Tensor::ones(nnz, dtype, CPU)?, shape)?;
        all.extend(
            [Layout::Coo, Layout::Csr, Layout::Csc].into_iter().flat_map(|to| coo.to_layout(to)),
        );
    }
    // No entries, but each would be huge.
    let (none, values) =
        (Tensor::zeros([1, 0], DType::I64, CPU)?, Tensor::zeros([0, HUGE], DType::F64, CPU)?);
    all.push(Tensor::sparse_coo(&none, &values, [2, HUGE])?);
    Ok(all)
}

/// One of everything that an op may take.
#[derive(Clone)]
pub struct Arguments {
    pub a: Tensor,
    pub b: Tensor,
    pub c: Tensor,
    pub dim: i64,
    pub other: i64,
    pub size: usize,
    pub shape: &'static [usize],
    pub number: f64,
    pub flag: bool,
    pub dtype: DType,
    pub layout: Layout,
    pub how: Reduce,
}

impl Arguments {
    /// Arguments that make sense for some ops.
    pub fn plain(pool: &Pool, rng: &mut TestRng) -> Self {
        let [a, b, c] = [(); 3].map(|()| pick(&pool.plain, rng).clone());
        let [dim, other] = [(); 2].map(|()| rng.random_range(0..2));
        let (size, shape, flag) = (rng.random_range(0..3), &[2, 2], rng.random());
        let (dtype, layout) = (DType::F64, *pick(&LAYOUTS[1..4], rng));
        Self {
            a,
            b,
            c,
            dim,
            other,
            size,
            shape,
            number: 0.5,
            flag,
            dtype,
            layout,
            how: Reduce::Sum,
        }
    }

    /// Changes one argument, or the tensors together so that they still fit each other.
    pub fn change(&mut self, pool: &Pool, rng: &mut TestRng) {
        let (dtype, layout) = (*pick(&DTYPES, rng), *pick(&LAYOUTS, rng));
        let shape = *pick(if rng.random() { &SMALL_SHAPES[..] } else { &HUGE_SHAPES }, rng);
        let (choice, end): (_, i64) = (rng.random_range(0..24), *pick(&[0, -1], rng));
        let mut convert = |to: &dyn Fn(&Tensor) -> Result<Tensor>| {
            for x in [&mut self.a, &mut self.b, &mut self.c] {
                if rng.random_bool(0.7)
                    && let Ok(converted) = to(x)
                {
                    *x = converted;
                }
            }
        };
        match choice {
            0 => convert(&|x| x.to_dtype(if x.dtype().is_float() { dtype } else { DType::I32 })),
            1 => convert(&|x| x.to_layout(layout)),
            2 => convert(&|x| Tensor::zeros((), x.dtype(), CPU)?.expand(shape)),
            3 => convert(&|x| x.narrow(0, 0, 0)),
            4 => convert(&|x| x.narrow(-1, 0, 0)),
            5..=7 => self.a = pool.draw(rng),
            8 | 9 => self.b = pool.draw(rng),
            10 => self.c = pool.draw(rng),
            11 => {
                self.a = pool.draw(rng);
                self.b = self.a.clone();
            }
            12 | 13 => self.dim = *pick(&DIMS, rng),
            14 => self.other = *pick(&DIMS, rng),
            15 => self.size = *pick(&SIZES, rng),
            16 => self.number = *pick(&NUMBERS, rng),
            17 => (self.shape, self.flag) = (shape, rng.random()),
            18 => {
                (self.dtype, self.how) =
                    (dtype, *pick(&[Reduce::Mean, Reduce::Max, Reduce::Min], rng))
            }
            19 => convert(&|x| x.transpose(0, -1)),
            20 => convert(&|x| x.unsqueeze(if x.dim() < 4 { end } else { i64::MAX })),
            21 => convert(&|x| x.to_layout_with(layout, LayoutOptions::new().dense_dim(1))),
            // Longer than a SIMD register, with a tail.
            22 => convert(&|x| x.repeat_interleave(if x.size(end)? == 2 { 9 } else { 1 }, end)),
            _ => self.layout = layout,
        }
    }

    /// The same with a new leaf for each float, so that no call sees what another did.
    pub fn tracked(&self) -> Self {
        let [a, b, c] = [&self.a, &self.b, &self.c]
            .map(|x| x.clone().requires_grad_(x.dtype().is_float()).unwrap());
        Self { a, b, c, ..*self }
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { a, b, c, dim, other, size, shape, number, flag, dtype, layout, how } = self;
        for (name, x) in [("a", a), ("b", b), ("c", c)] {
            let (dtype, shape, layout) = (x.dtype(), x.shape(), x.layout());
            write!(f, "{name}: {dtype} {shape:?} {layout:?} with {} dense, ", x.dense_dim())?;
        }
        write!(f, "dim {dim}, other {other}, size {size}, shape {shape:?}, number {number:?}, ")?;
        write!(f, "{flag}, {dtype}, {layout:?}, {how:?}")
    }
}
