//! What the op table can't say about dense tensors: dtypes, constructors, edge values, bad input.

use rushlight::DType::{BF16, Bool, F16, F32, F64, I32, I64, U8};
use rushlight::{Device, ErrorKind, Generator, Result, Tensor, memory, nn};

use crate::common::{assert_fails, device, flat, in_own_process, tensor};

#[test]
fn dtypes_promote_as_in_pytorch() -> Result<()> {
    let of = |shape: &[usize], dtype| Tensor::ones(shape, dtype, device());
    for (a, b, expected) in
        [(Bool, U8, U8), (U8, I32, I32), (I64, F16, F16), (F16, BF16, F32), (F32, F64, F64)]
    {
        assert_eq!(of(&[2], a)?.add(of(&[2], b)?)?.dtype(), expected);
        assert_eq!(of(&[], b)?.mul(of(&[], a)?)?.dtype(), expected);
    }
    for (vector, scalar, expected) in
        [(F16, F64, F16), (U8, I64, U8), (I32, F64, F64), (Bool, I32, I32)]
    {
        assert_eq!(of(&[2], vector)?.add(of(&[], scalar)?)?.dtype(), expected);
    }
    let results = [
        of(&[], F16)?.mul(0.5),
        of(&[2], I32)?.mul(0.5),
        of(&[2], U8)?.add(1),
        of(&[2], Bool)?.add(1),
    ];
    assert_eq!(results.map(|x| x.unwrap().dtype()), [F16, F32, U8, I64]);
    let results = [
        of(&[2], I64)?.div(2),
        of(&[2], I32)?.exp(),
        of(&[2], U8)?.sum_all(),
        of(&[2], Bool)?.cumsum(0),
    ];
    assert_eq!(results.map(|x| x.unwrap().dtype()), [F32, F32, I64, I64]);
    Ok(())
}

#[test]
fn integers_are_exact_and_wrap() -> Result<()> {
    let big = (1i64 << 60) + 1;
    assert_eq!(tensor([big, -big, 1]).add(2)?.sum_all()?.item::<i64>()?, 7);
    assert_eq!(tensor([[big]]).matmul(&tensor([[3i64]]))?.item::<i64>()?, 3 * big);
    assert_eq!(tensor([250u8]).add(10)?.to_vec::<u8>()?, [4]);
    assert_eq!(tensor([i64::MIN, -3]).neg()?.to_vec::<i64>()?, [i64::MIN, 3]);
    assert_eq!(tensor([-7i32, 7]).remainder(3)?.pow(3)?.to_vec::<i32>()?, [8, 1]);
    assert_eq!(tensor([-1.9f32, 0., 1.9]).to_dtype(I32)?.to_vec::<i32>()?, [-1, 0, 1]);
    assert_fails(tensor([1i64]).remainder(0), &["zero"]);
    assert_fails(Tensor::full([1], 256, U8, device()), &["256 does not fit in u8"]);
    assert_fails(tensor([1.5f32]).to_vec::<i64>(), &["to_dtype"]);
    Ok(())
}

#[test]
fn operators_take_tensors_numbers_and_results() -> Result<()> {
    let (x, y) = (tensor([1f32, 2.]), tensor([[10f32], [20.]]));
    assert_eq!(flat(&(&x + &y * 2 - (&x / 0.5)?)?), [19., 18., 39., 38.]);
    assert_eq!(flat(&(((2. * &x)? + (1 - x.clone()) / &x)? + -x)?), [1., 1.5]);
    assert_fails(&y + (&y * tensor([[1f32; 3]; 3])), &["mul", "[2, 1]", "[3, 3]"]);
    Ok(())
}

#[test]
fn constructors() -> Result<()> {
    assert_eq!(flat(&Tensor::arange_step(5, 0, -2, I64, device())?), [5., 3., 1.]);
    assert_eq!(flat(&Tensor::arange_step(0., 1., 0.25, F32, device())?), [0., 0.25, 0.5, 0.75]);
    assert_eq!(flat(&Tensor::linspace(-1., 1., 5, F64, device())?), [-1., -0.5, 0., 0.5, 1.]);
    assert_eq!(flat(&Tensor::eye(2, Bool, device())?), [1., 0., 0., 1.]);
    assert_eq!(tensor([[0f32; 3]; 0]).shape(), [0, 3]);
    assert_eq!(Tensor::from_vec(vec![0u8; 6], (2usize, -1), device())?.shape(), [2, 3]);
    assert_fails(Tensor::new(vec![vec![1u8], vec![]], device()), &["differ in length"]);
    assert_fails(Tensor::from_vec(vec![1u8], [2], device()), &["from_vec", "[2]"]);
    assert_fails(Tensor::zeros([2, -3], F32, device()), &["size -3"]);
    assert_fails(Tensor::arange_step(0, 1, 0, I64, device()), &["steps of 0"]);
    Ok(())
}

#[test]
fn a_size_that_cannot_be_allocated_is_an_error() {
    rushlight::manual_seed(0);
    let huge = tensor(1f32).expand([1usize << 50]).unwrap();
    let results = [
        Tensor::zeros([1usize << 50], F32, device()),
        Tensor::randn([1usize << 62], F64, device()),
        Tensor::ones([1usize << 40, 1 << 40], U8, device()),
        Tensor::zeros([0, 1usize << 40, 1 << 40], U8, device()),
        Tensor::arange(0, i64::MAX, I64, device()),
        huge.exp(),
        huge.contiguous(),
        huge.cumsum(0),
        Tensor::cat(&[&huge, &huge], 0),
    ];
    assert_eq!(results.map(|result| result.unwrap_err().kind()), [ErrorKind::OutOfMemory; 9]);
}

#[test]
fn faults_are_named() -> Result<()> {
    let x = tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    assert_fails(x.matmul(&x), &["matmul", "[2, 3] and [2, 3]"]);
    assert_fails(x.matmul(&x.t()?.to_dtype(F64)?), &["f32 and f64", "to_dtype"]);
    assert_fails(x.sum(2), &["sum", "dimension 2", "2 dimensions"]);
    assert_fails(x.mean([1, -1]), &["listed twice"]);
    assert_fails(x.reshape([4, -1]), &["reshape", "6 elements"]);
    assert_fails(x.narrow(1, 2, 2), &["narrow", "size 3"]);
    assert_fails(x.narrow(1, 0, 0)?.amax(1), &["amax", "empty"]);
    assert_fails(x.topk(4, 1), &["k is 4"]);
    assert_fails(x.item::<f32>(), &["one element"]);
    assert_fails(x.dropout(1.5, true), &["between 0 and 1"]);
    assert_fails(x.index_select(0, &x), &["vector"]);
    assert_fails(x.index_select(0, &tensor([0f32])), &["i32 or i64"]);
    assert_fails("gpu".parse::<Device>(), &["cuda:N"]);
    // A GPU reports a bad index when the result is read.
    let read = |result: Result<Tensor>| result?.to_vec::<f32>();
    assert_fails(read(x.index_select(1, &tensor([0i64, 3]))), &["index_select", "out of range"]);
    assert_fails(read(x.gather(0, &tensor([[-1i32]]))), &["gather", "out of range"]);
    assert_fails(
        read(x.index_put(&[tensor([0i64]), tensor([3i64])], 0)),
        &["index_put", "out of range"],
    );
    Ok(())
}

#[test]
fn nan_infinity_and_ties() -> Result<()> {
    let x = tensor([2., f64::NAN, -0., 0., 2., f64::NEG_INFINITY]);
    assert_eq!(x.argsort(0, false)?.to_vec::<i64>()?, [5, 2, 3, 0, 4, 1]);
    assert_eq!(x.topk(3, 0)?.1.to_vec::<i64>()?, [1, 0, 4]);
    assert_eq!((x.argmax(0)?.item::<i64>()?, x.i(2..5)?.argmin(0)?.item::<i64>()?), (1, 0));
    assert!(
        x.amax_all()?.item::<f64>()?.is_nan()
            && flat(&x.relu()?)[1].is_nan()
            && flat(&x.softmax(0)?)[0].is_nan()
    );
    assert_eq!(
        flat(&tensor([[1e4f32, 1e4], [f32::NEG_INFINITY; 2]]).logsumexp(1)?),
        [f64::from(1e4 + 2f32.ln()), f64::NEG_INFINITY]
    );
    assert_eq!(flat(&tensor([-1e3f32, 1e3]).softplus()?), [0., 1e3]);
    assert_eq!(flat(&tensor([-1e3f32, 1e3]).logsigmoid()?), [-1e3, 0.]);

    let zeros = tensor([0f64, 0.]).requires_grad_(true)?;
    (zeros.norm_all(2.)? + zeros.std_all()? + &zeros.amax_all()?)?.backward()?;
    assert_eq!(flat(&zeros.grad().unwrap()), [0.5, 0.5]);
    Ok(())
}

#[test]
fn writes_and_counts() -> Result<()> {
    let (x, index) = (tensor([0f32; 3]), tensor([2i64, 0, 2]));
    let source = tensor([1f32, 2., 3.]).requires_grad_(true)?;
    let written = x.scatter(0, &index, &source)?;
    written.sum_all()?.backward()?;
    assert_eq!([flat(&written), flat(&source.grad().unwrap())], [[2., 0., 3.], [0., 1., 1.]]);
    assert_eq!(flat(&x.index_put_with(&[tensor([-1i64, 2])], 5, true)?), [0., 0., 10.]);
    assert_eq!(flat(&index.one_hot(3)?), [0., 0., 1., 1., 0., 0., 0., 0., 1.]);
    assert_eq!(flat(&index.bincount_with(4, &source)?), [2., 0., 4., 0.]);
    assert_eq!(flat(&source.repeat_interleave(&index, 0)?), [1., 1., 3., 3.]);
    let unique = index.unique_with_counts()?;
    assert_eq!(
        [unique.values, unique.inverse, unique.counts].map(|x| flat(&x)),
        [&[0., 2.][..], &[1., 0., 1.], &[1., 2.]]
    );
    assert_eq!(index.i(..0)?.unique()?.shape(), [0]);
    assert_eq!(source.chunk(2, 0)?.iter().map(flat).collect::<Vec<_>>(), [&[1., 2.][..], &[3.]]);
    Ok(())
}

#[test]
fn many_distances_agree_with_the_differences() -> Result<()> {
    let points = Generator::new(0).scope(|| Tensor::randn([200, 3], F32, device()))?.add(1e3)?;
    let exact = points.unsqueeze(1)?.sub(&points)?.norm(2., -1)?;
    assert!(points.cdist(&points, 2.)?.sub(exact)?.abs()?.amax_all()?.item::<f32>()? < 2e-6);
    Ok(())
}

#[test]
fn random_numbers_have_their_distributions() -> Result<()> {
    rushlight::manual_seed(1);
    let near = |x: Result<Tensor>, expected: f64| {
        (x.unwrap().item::<f64>().unwrap() - expected).abs() < 0.02
    };
    let (uniform, normal) =
        (Tensor::rand([40_000], BF16, device())?, Tensor::randn([40_000], F32, device())?);
    assert!(near(uniform.mean_all(), 0.5) && uniform.amax_all()?.item::<f32>()? < 1.);
    assert!(near(normal.mean_all(), 0.) && near(normal.std_all(), 1.));
    assert!(near(normal.i(1..)?.mul(normal.i(..-1)?)?.mean_all(), 0.));
    assert_eq!(flat(&Tensor::randint(-1, 2, [100], device())?.unique()?), [-1., 0., 1.]);

    let kept = normal.ones_like()?.dropout(0.25, true)?;
    assert!(near(kept.mean_all(), 1.) && near(kept.eq(0)?.to_dtype(F32)?.mean_all(), 0.25));
    assert_eq!(flat(&kept.dropout(1., true)?.amax_all()?), [0.]);

    let weights = tensor([[0f32, 1., 0., 3., 0.]]);
    let with = weights.multinomial(10_000, true)?.flatten_all()?;
    let without = weights.expand([10_000, 5])?.multinomial(2, false)?.select(1, 0)?;
    for draws in [with, without] {
        assert_eq!(flat(&draws.unique()?), [1., 3.]);
        assert!(near(draws.eq(1)?.to_dtype(F32)?.mean_all(), 0.25));
    }
    assert_fails(weights.multinomial(3, false), &["3 weights above 0"]);
    Ok(())
}

#[test]
fn a_seed_repeats_and_a_generator_leaves_the_default_alone() -> Result<()> {
    let draw = || Tensor::randn([4], F64, device()).map(|x| flat(&x));
    rushlight::manual_seed(3);
    let (first, second) = (draw()?, draw()?);
    rushlight::manual_seed(3);
    let mut own = Generator::new(3);
    assert_eq!(
        [own.scope(draw)?, draw()?, own.scope(draw)?],
        [&first, &first, &second].map(Vec::clone)
    );
    assert_ne!(first, second);
    Ok(())
}

#[test]
fn large_buffers_are_reused_within_a_bound() -> Result<()> {
    in_own_process(|| {
        let make = |len: usize| Tensor::zeros([len], F32, Device::Cpu);
        for _ in 0..10 {
            assert_eq!(make(1 << 20)?.add(1)?.compute()?.sum_all()?.item::<i64>()?, 1 << 20);
        }
        assert_eq!(memory::stats().misses, 2);
        for step in 1..200 {
            make(step * 50_000)?;
        }
        let stats = memory::stats();
        assert!(
            stats.live_bytes == 0 && stats.cached_bytes <= stats.peak_bytes * 9 / 8,
            "{stats:?}"
        );
        memory::empty_cache();
        assert_eq!(memory::stats().cached_bytes, 0);
        Ok(())
    })
}

#[test]
fn remembered_index_lists_are_freed() -> Result<()> {
    in_own_process(|| {
        let labels = Tensor::zeros([50_000], I64, Device::Cpu)?;
        let bytes = memory::stats().live_bytes;
        nn::cross_entropy(&Tensor::zeros([50_000, 2], F32, Device::Cpu)?, &labels)?;
        assert!(memory::stats().live_bytes > bytes);
        drop(labels);
        assert_eq!(memory::stats().live_bytes, 0);
        Ok(())
    })
}
