use rushlight::{DType, Device, Generator, Tensor};
use rushlight_dense::random::{Distribution, Stream};
use rushlight_dense::{Array, IndexMap, Indices, sort_order};

use super::compare::*;

#[test]
fn reductions_of_short_and_long_runs() {
    let shapes = [
        [3, 5],
        [1, 20_000],
        [700, 36],
        [3, 5000],
        [2000, 3],
        [5, 9001],
        [1500, 40],
        [4, 1],
        [0, 3],
    ];
    for (shape, dtype) in shapes.into_iter().flat_map(|shape| NUMBERS.map(|dtype| (shape, dtype))) {
        let x = whole(&shape, dtype);
        for (dim, size) in shape.into_iter().enumerate() {
            assert_same([&x], |[x]| x.sum(dim));
            if size > 0 {
                assert_same([&x], |[x]| x.amax(dim)?.sub(x.amin(dim)?));
                assert_same([&x], |[x]| x.argmax(dim)?.sub(x.argmin(dim)?));
            }
        }
    }
}

#[test]
fn nan_and_infinity_reduce_and_sort_as_on_the_cpu() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows = [[1., nan, 3., nan], [-inf; 4], [-inf, 0., -0., -inf], [inf, 1., inf, -2.]];
    let x = Tensor::new(rows, Device::Cpu).unwrap();
    assert_same([&x], |[x]| x.isinf());
    assert_same([&x], |[x]| x.amax(1));
    assert_same([&x], |[x]| x.argmin(1));
    assert_near([&x], |[x]| x.softmax(1));
    assert_near([&x], |[x]| x.log_softmax(1));
    for (copies, dtype) in [(1, DType::F32), (70, DType::F32), (70, DType::F64)] {
        let long = Tensor::cat(&vec![&x; copies], 1).unwrap().to_dtype(dtype).unwrap();
        assert_same([&long], |[x]| x.argsort(1, false));
        assert_same([&long], |[x]| x.argsort(1, true));
    }
}

#[test]
fn softmax_and_its_gradient() {
    for (shape, dim) in [([9, 7], 1), ([2, 4500], 1), ([300, 33], 0)] {
        for (dtype, log) in FLOATS.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
            let softmax = |x: &Tensor| if log { x.log_softmax(dim) } else { x.softmax(dim) };
            let x = whole(&shape, dtype);
            assert_near([&x], |[x]| softmax(&x));
            assert_near([&x], |[x]| gradient(&x, softmax));
        }
    }
}

#[test]
fn running_sums_over_several_levels() {
    for (shape, dim) in
        [([2, 9000, 1], 1), ([1, 3000, 2], 1), ([2, 70, 5], 1), ([3, 4, 33], 2), ([1, 2, 0], 0)]
    {
        for dtype in NUMBERS {
            assert_same([&whole(&shape, dtype)], |[x]| x.cumsum(dim));
        }
        assert_same([&whole(&shape, DType::F32)], |[x]| gradient(&x, |x| x.cumsum(dim)));
    }
}

#[test]
fn sorting_is_stable_in_short_and_long_rows() {
    for (shape, dtype) in
        [[5, 9], [1, 2500], [3, 400]].into_iter().zip([DType::U8, DType::F16, DType::I64])
    {
        let x = whole(&shape, dtype);
        assert_same([&x], |[x]| x.argsort(1, false));
        assert_same([&x], |[x]| Ok(x.topk(4, 1)?.1));
    }
}

#[test]
fn lists_on_the_gpu_are_sorted_there() {
    for (len, bounds) in [
        (3000, [7, 1 << 60, 300]),
        (9000, [50, 3, 2]),
        (5000, [600, 600, 1]),
        (70_000, [5, 7, 3]),
        (1, [1; 3]),
    ] {
        let order = |device| {
            let list =
                |bound| Indices::from_fn(len, bound, |i| scramble(i / 2, bound))?.to_device(device);
            let lists = bounds.map(|bound| list(bound).unwrap());
            let order = sort_order(&Vec::from_iter(lists.iter().zip(bounds)), len).unwrap();
            order.map(|order| Vec::from_iter(order.to_host().unwrap().iter()))
        };
        assert_eq!(order(GPU), order(Device::Cpu));
    }
}

#[test]
fn the_top_of_a_long_row_is_selected_with_its_ties() {
    for (shape, k, dtype) in [([1, 33_000], 5, DType::F32), ([2, 1300], 300, DType::F64)] {
        let x = whole(&shape, dtype);
        let distinct =
            positions(shape[0] * shape[1], 1000).reshape(shape).unwrap().to_dtype(dtype).unwrap();
        assert_same([&x], |[x]| Ok(x.topk(k, 1)?.1));
        assert_same([&distinct], |[x]| Ok(x.neg()?.topk(k, 1)?.1));
    }
}

#[test]
fn rows_move_and_add_up_by_an_index() {
    for (len, bound, width) in [(5, 9, 1), (2500, 3, 8), (600, 700, 3), (0, 4, 2)] {
        for dtype in NUMBERS {
            let (x, index) = (whole(&[bound, width], dtype), positions(len, bound));
            let source = whole(&[len, width], dtype);
            assert_same([&x, &index], |[x, index]| x.index_select(0, &index));
            assert_same([&x, &index], |[x, index]| {
                x.t()?.index_select(1, &index.to_dtype(DType::I32)?)
            });
            assert_same([&x, &index, &source], |[x, index, source]| {
                x.index_add(0, &index, &source)
            });
        }
    }
    for picks in [1, 4] {
        let index = positions(6 * picks, 5).reshape([3, picks, 2]).unwrap();
        let x = whole(&[4, 5, 3], DType::F32);
        assert_same([&x, &index], |[x, index]| x.gather(1, &index));
        assert_same([&x, &index], |[x, index]| gradient(&x, |x| x.gather(1, &index)));
    }
}

#[test]
fn dense_products_of_any_strides() {
    for dtype in NUMBERS {
        let (a, b) = (whole(&[2, 5, 7], dtype), whole(&[7, 3], dtype));
        assert_same([&a, &b], |[a, b]| a.matmul(&b));
        assert_same([&a, &b], |[a, b]| b.t()?.matmul(&a.transpose(1, 2)?));
        assert_same([&a, &b], |[a, b]| a.narrow(2, 1, 1)?.matmul(&b.narrow(0, 2, 1)?));
        assert_same([&a], |[a]| a.permute([2, 1, 0])?.matmul(&a.permute([2, 0, 1])?));
        assert_same([&b], |[b]| b.narrow(0, 0, 1)?.expand([4, 3])?.matmul(&b.t()?));
        assert_same([&b], |[b]| b.narrow(0, 0, 1)?.addmm(&b.t()?, &b));
        assert_same([&b], |[b]| b.narrow(1, 0, 0)?.matmul(&b.t()?.narrow(0, 0, 0)?));
    }
}

#[test]
fn both_devices_draw_the_same_numbers() {
    let stream = Stream { seed: u64::MAX - 5, number: 1 << 40 };
    let integers = Distribution::Integers { low: -7, count: 1 << 50 };
    let floats =
        FLOATS.map(|dtype| [Distribution::Uniform, Distribution::Normal].map(|d| (d, dtype)));
    for (distribution, dtype) in floats.into_iter().flatten().chain([(integers, DType::I64)]) {
        let draw = |device| stream.sample(distribution, &[301], dtype, device)?.to_vec::<f64>();
        let slack = if matches!(distribution, Distribution::Normal) { 1e-14 } else { 0. };
        for (got, expected) in draw(GPU).unwrap().into_iter().zip(draw(Device::Cpu).unwrap()) {
            assert!((got - expected).abs() <= slack, "{distribution:?} {dtype}: {got}, {expected}");
        }
    }
    for dtype in FLOATS {
        assert_same([&whole(&[7, 131], dtype)], |[x]| {
            Generator::new(3).scope(|| x.dropout(0.3, true))
        });
    }
}

#[test]
fn a_map_that_lives_on_the_gpu_can_be_read_by_the_host() {
    let index = Array::from_slice(&[2i64, 0, 2]).unwrap().to_device(GPU).unwrap();
    let map = IndexMap::from_index(&index, 4).unwrap();
    assert_eq!(map.sources().home(), GPU);
    assert_eq!(
        map.groups().unwrap().offsets.to_device(Device::Cpu).unwrap().bounds(),
        [0, 1, 1, 3, 3]
    );
    assert_eq!(map.sources().to_host().unwrap().narrow(), [2, 0, 2]);
}
