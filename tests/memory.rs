//! The caches' budget, and memory that follows the job. Time is in the `growth` benchmark.

use rushlight::DType::{F32, F64, I64};
use rushlight::Device::Cpu;
use rushlight::nn::{
    self, AttentionOptions, Conv2d, ConvOptions, EmbeddingOptions, Module, ParamStore,
};
use rushlight::{Layout, Result, Tensor, autograd, check, memory, sparse};
use rushlight_dense::memory::requested_bytes;

use crate::common::{LAYOUTS, device, flat, in_own_process, tensor};

const MB: usize = 1 << 20;

fn random_matrix(size: i64, entries: usize) -> Result<Tensor> {
    rushlight::manual_seed(1);
    let edges = Tensor::randint(0, size, [2, entries], Cpu)?;
    sparse::from_edge_index(&edges, None, [size, size])?.to_layout(Layout::Csr)
}

/// The most that `body` adds to the live bytes.
fn peak_of<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    memory::reset_peak();
    let before = memory::stats().live_bytes;
    Ok((body()?, memory::stats().peak_bytes - before))
}

#[test]
fn inputs_of_drifting_sizes_take_the_memory_of_one() -> Result<()> {
    rushlight::manual_seed(1);
    in_own_process(|| {
        let store = ParamStore::new(F32, Cpu);
        let conv = Conv2d::new_with(&store, 3, 8, 7, ConvOptions::new().stride(2))?;
        let step = |width: usize| conv.forward(&Tensor::ones([1, 3, 800, width], F32, Cpu)?);
        let fixed = peak_of(|| step(1000))?.1;
        let drifting = peak_of(|| (1000..1070).try_for_each(|width| step(width).map(drop)))?.1;
        assert!(fixed < 20 * MB && drifting < fixed / 4 * 5, "{fixed} {drifting}");

        for len in 0..40 {
            nn::max_pool1d(&Tensor::ones([1, 1, 500_000 + len], F32, Cpu)?, 2)?;
        }
        assert_eq!(memory::stats().remembered_bytes, 0);
        Ok(())
    })
}

#[test]
fn attention_stores_no_scores_and_copies_no_head() -> Result<()> {
    rushlight::manual_seed(1);
    in_own_process(|| {
        let rows = Tensor::randn([1, 2048, 4, 32], F32, Cpu)?.compute()?.requires_grad_(true)?;
        let (heads, options) = (rows.transpose(1, 2)?, AttentionOptions::new().is_causal(true));
        let (joined, forward) = peak_of(|| {
            let mixed = nn::scaled_dot_product_attention_with(&heads, &heads, &heads, options)?;
            mixed.transpose(1, 2)?.flatten(2, 3)?.compute()
        })?;
        let backward = peak_of(|| joined.sum_all()?.backward())?.1;
        assert!(forward < 3 * MB / 2 && backward < 8 * MB, "{forward} {backward}");
        Ok(())
    })
}

#[test]
fn a_dropped_product_is_freed() -> Result<()> {
    in_own_process(|| {
        let a = random_matrix(100_000, 600_000)?;
        let alone = memory::stats().live_bytes;
        assert!(a.matmul(&a)?.matmul(&a)?.nnz()? > 20_000_000);
        assert!(memory::stats().live_bytes < alone + MB, "{:?}", memory::stats());

        // What a loop asks for again is remembered, counted, and can be emptied.
        a.matmul(&a)?;
        let stats = memory::stats();
        assert!(
            stats.remembered_bytes > 10 * MB
                && stats.remembered_bytes.abs_diff(stats.live_bytes - alone) < MB,
            "{stats:?}"
        );
        memory::empty_cache();
        let stats = memory::stats();
        assert_eq!((stats.live_bytes, stats.cached_bytes, stats.remembered_bytes), (alone, 0, 0));
        Ok(())
    })
}

#[test]
fn batches_of_shuffled_graphs_are_freed() -> Result<()> {
    rushlight::manual_seed(1);
    in_own_process(|| {
        let graphs = (0..20).map(|_| random_matrix(100, 500)).collect::<Result<Vec<_>>>()?;
        let before = memory::live_patterns();
        for batch in graphs.windows(4) {
            sparse::block_diag(batch)?;
        }
        assert_eq!(memory::live_patterns(), before);
        Ok(())
    })
}

#[test]
fn one_limit_bounds_all_caches_and_changes_no_result() -> Result<()> {
    in_own_process(|| {
        let a = random_matrix(20_000, 200_000)?;
        let (x, labels) =
            (Tensor::randn([20_000, 4], F32, Cpu)?, Tensor::zeros([20_000], I64, Cpu)?);
        let step = |offset: i64| {
            let x = x.clone().requires_grad_(true)?;
            let weights = sparse::softmax(&a.triu(offset)?.add(a.t()?)?, 0)?;
            nn::cross_entropy(&weights.matmul(&x)?, &labels)?.backward()?;
            Ok::<_, rushlight::Error>(x.grad().unwrap())
        };
        let expected = (0..6).map(step).collect::<Result<Vec<_>>>()?;
        let unbounded = memory::stats();
        assert!(unbounded.remembered_bytes > 32 * MB, "{unbounded:?}");
        let needed = unbounded.live_bytes - unbounded.remembered_bytes;
        for limit in [16 * MB, MB, 0] {
            memory::set_cache_limit(limit);
            assert_eq!(memory::cache_limit(), limit);
            memory::reset_peak();
            assert_eq!((0..6).map(step).collect::<Result<Vec<_>>>()?, expected);
            let stats = memory::stats();
            assert!(stats.cached_bytes + stats.remembered_bytes <= limit, "{stats:?}");
            assert!(stats.peak_bytes < needed + 32 * MB, "{stats:?}");
        }
        Ok(())
    })
}

#[test]
fn distances_never_lay_out_all_differences() -> Result<()> {
    in_own_process(|| {
        rushlight::manual_seed(1);
        let x = Tensor::randn([2000, 128], F32, Cpu)?;
        for p in [1., 2.] {
            let (distances, peak) = peak_of(|| x.cdist(&x, p))?;
            assert!(peak < 48 * MB, "{peak}");
            let expected = x.sub(x.select(0, 1234)?)?.norm(p, 1)?;
            check::assert_close(&distances.select(0, 1234)?, &expected)?;
        }

        let x = x.narrow(0, 0, 500)?.requires_grad_(true)?;
        let peak = peak_of(|| x.cdist(&x, 1.)?.sum_all()?.backward())?.1;
        assert!(peak < 32 * MB, "{peak}");
        Ok(())
    })
}

#[test]
fn distances_in_blocks_have_the_gradients_of_the_whole() -> Result<()> {
    rushlight::manual_seed(1);
    let leaf = |shape: &[usize]| Tensor::randn(shape, F64, Cpu)?.requires_grad_(true);
    let (a, b) = (leaf(&[70, 1, 3, 50])?, leaf(&[2, 53, 50])?);
    for p in [1., 2., 3., f64::INFINITY] {
        let whole = a.unsqueeze(-2)?.sub(b.unsqueeze(-3)?)?.norm(p, -1)?;
        let [got, expected] = [a.cdist(&b, p)?, whole].map(|distances| {
            let options = autograd::BackwardOptions::new().create_graph(true);
            let first = autograd::grad_with(&[distances.square()?.sum_all()?], &[&a], options)?;
            let second = autograd::grad(&[first[0].square()?.sum_all()?], &[&b])?;
            Ok::<_, rushlight::Error>([distances, first[0].clone(), second[0].clone()])
        });
        got?.iter()
            .zip(&expected?)
            .try_for_each(|(got, expected)| check::assert_close(got, expected))?;
    }
    Ok(())
}

#[test]
fn ops_on_a_few_entries_cost_nothing_for_the_size() -> Result<()> {
    for size in [1i64 << 28, 1 << 40] {
        let indices = tensor([[0, 0, size - 1], [1, size - 1, 5]]);
        let a = Tensor::sparse_coo(&indices, &tensor([3f64, 4., 5.]), [size, size])?
            .requires_grad_(true)?;
        let before = requested_bytes();
        let (flipped, rolled, unit) = (a.flip([0, 1])?, a.roll(2, 1)?, a.normalize(2., 1)?);
        let end = size - 1;
        assert_eq!(flipped.indices()?.to_vec::<i64>()?, [0, end, end, end - 5, 0, end - 1]);
        assert_eq!(flat(&flipped.values()?), [5., 4., 3.]);
        assert_eq!(rolled.indices()?.to_vec::<i64>()?, [0, 0, end, 1, 3, 7]);
        assert_eq!(flat(&rolled.values()?), [4., 3., 5.]);
        assert_eq!(flat(&unit.values()?), [0.6, 0.8, 1.]);
        let others = [
            a.narrow(1, 1, 9)?,
            a.repeat_interleave(2, 0)?,
            a.pad([1, 1], 0)?,
            a.matmul(&a.t()?)?,
            a.std_all()?,
            sparse::softmax(&a, 0)?,
            sparse::topk(&a, 1, 1)?,
            Tensor::stack(&[&a, &a], 0)?.var(0)?,
        ];
        for result in [flipped, rolled, unit].iter().chain(&others) {
            result.sum_all()?.backward()?;
        }
        assert!(requested_bytes() - before < 4 * MB as u64);
    }
    Ok(())
}

/// Asserts that, at ten times the size, `job` allocates less than twenty times the bytes.
fn assert_allocates_linearly(name: &str, job: impl Fn(usize) -> Result<()>) -> Result<()> {
    let [small, large] = [100, 1000].map(|size| {
        let before = requested_bytes();
        job(size).map(|()| requested_bytes() - before)
    });
    let (small, large) = (small?, large?);
    assert!(large < 20 * small, "{name}: {small} and {large} bytes");
    Ok(())
}

#[test]
fn the_gradients_of_many_slices_add_up_in_place() -> Result<()> {
    for layout in [Layout::Strided, Layout::Coo, Layout::Csr] {
        assert_allocates_linearly(&layout.to_string(), |rows| {
            let x = Tensor::ones([rows, 4], F32, Cpu)?.to_layout(layout)?.requires_grad_(true)?;
            let term = |row| {
                let again = x.index_select(0, &Tensor::new([row as i64, 0], Cpu)?)?;
                x.select(0, row)?.sum_all()?.mul(row)?.add(again.sum_all()?)
            };
            Tensor::stack(&(0..rows).map(term).collect::<Result<Vec<_>>>()?, 0)?
                .sum_all()?
                .backward()?;
            let expected = (0..rows).flat_map(|row| [1 + if row == 0 { rows } else { row }; 4]);
            assert_eq!(flat(&x.grad().unwrap()), Vec::from_iter(expected.map(|sum| sum as f64)));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_gradients_of_many_columns_and_elements_add_up_in_place() -> Result<()> {
    assert_allocates_linearly("columns", |size| {
        let x = Tensor::ones([2, 2 * size], F32, Cpu)?.requires_grad_(true)?;
        let term = |at: i64| {
            let columns = x.index_select(1, &Tensor::new([2 * at, 2 * at], Cpu)?)?;
            columns
                .sum_all()?
                .add(x.gather(1, &Tensor::new([[2 * at + 1], [2 * at]], Cpu)?)?.sum_all()?)
        };
        Tensor::stack(&(0..size as i64).map(term).collect::<Result<Vec<_>>>()?, 0)?
            .sum_all()?
            .backward()?;
        assert_eq!(
            flat(&x.grad().unwrap()),
            [[2., 1.].repeat(size), [3., 0.].repeat(size)].concat()
        );
        Ok(())
    })
}

#[test]
fn the_gradients_of_many_boxes_add_up_in_place() -> Result<()> {
    assert_allocates_linearly("boxes", |size| {
        let x = Tensor::ones([3, size + 1, 32], F32, Cpu)?.requires_grad_(true)?;
        let term = |at: usize| x.i((-1, at))?.sum_all()?.add(x.i((1.., at..at + 2, 5))?.sum_all()?);
        let terms = (0..size).map(term).collect::<Result<Vec<_>>>()?;
        Tensor::stack(&terms, 0)?.sum_all()?.backward()?;
        let expected = (0..3 * (size + 1) * 32).map(|place| {
            let (slab, row, column) =
                (place / 32 / (size + 1), place / 32 % (size + 1), place % 32);
            let windows = u8::from(row < size) + u8::from(row > 0);
            u8::from(slab == 2 && row < size) + u8::from(slab > 0 && column == 5) * windows
        });
        assert_eq!(flat(&x.grad().unwrap()), Vec::from_iter(expected.map(f64::from)));
        Ok(())
    })
}

#[test]
fn recorded_gradients_of_many_slices_add_up_in_place() -> Result<()> {
    type Row = fn(&Tensor, i64) -> Result<Tensor>;
    let select: Row = |x, row| x.select(0, row);
    let listed: Row = |x, row| x.index_select(0, &Tensor::new([row], Cpu)?);
    let cases: [(&str, Layout, Row); 9] = [
        ("select", Layout::Strided, select),
        ("CSR select", Layout::Csr, select),
        ("CSC select", Layout::Csc, select),
        ("index_select", Layout::Strided, listed),
        ("CSR index_select", Layout::Csr, listed),
        ("boxes", Layout::Strided, |x, row| Tensor::cat(&[x.i((row, ..1))?, x.i((row, 1..))?], 0)),
        ("gather", Layout::Strided, |x, row| x.gather(0, &Tensor::new([[row; 4]], Cpu)?)),
        ("a part of gather", Layout::Strided, |x, row| {
            let first = x.gather(0, &Tensor::new([[row; 3]], Cpu)?)?;
            Tensor::cat(&[first, x.i((row..=row, 3..))?], 1)
        }),
        ("embedding", Layout::Strided, |x, row| {
            let options = EmbeddingOptions::new().padding_idx(0);
            let rows = nn::embedding_with(&Tensor::new([0, row], Cpu)?, x, options)?;
            if row == 0 { x.select(0, 0) } else { Ok(rows) }
        }),
    ];
    for (name, layout, row_of) in cases {
        assert_allocates_linearly(name, |rows| {
            let start = Tensor::arange(1, 4 * rows + 1, F64, Cpu)?.reshape([rows, 4])?;
            let x = start.to_layout(layout)?.requires_grad_(true)?;
            let terms = (0..rows as i64).map(|row| row_of(&x, row)?.pow(3)?.sum_all());
            let mut loss = Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?;
            // Each order weighs the last, so that no row can stand in for another.
            for factor in [3, 6, 6] {
                let options = autograd::BackwardOptions::new().create_graph(true);
                let grad = autograd::grad_with(&[loss], &[&x], options)?.remove(0);
                assert_eq!(flat(&grad), flat(&start.square()?.mul(factor)?), "{name}");
                loss = grad.mul(&start)?.sum_all()?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_few_slices_of_a_transpose_copy_no_others() -> Result<()> {
    let x = Tensor::arange(0, 40_000, F32, Cpu)?.reshape([200, 200])?;
    let (index, before) = (Tensor::new([7i64, 199, 7], Cpu)?, requested_bytes());
    let picked = [x.t()?.index_select(0, &index)?, x.t()?.index_select(1, &index)?];
    assert_eq!(picked.each_ref().map(|part| flat(part)[0]), [7., 1400.]);
    assert!(requested_bytes() - before < 40_000);
    assert_eq!(picked, [x.index_select(1, &index)?.t()?, x.index_select(0, &index)?.t()?]);
    Ok(())
}

#[test]
fn narrow_parts_of_every_layout_put_the_whole_together() -> Result<()> {
    rushlight::manual_seed(1);
    let dense = Tensor::randint(0, 2, [70, 70], device())?.to_dtype(F64)?.tril(20)?;
    for layout in LAYOUTS {
        let a = dense.to_layout(layout)?.requires_grad_(true)?;
        for (dim, len) in [(0, 2), (0, 3), (1, 2), (1, 3), (1, 30)] {
            let whole = Tensor::cat(&a.split(len, dim)?, dim)?;
            assert_eq!(whole, dense);
            assert_eq!(autograd::grad(&[whole.square()?.sum_all()?], &[&a])?[0], dense.mul(2)?);
        }
    }
    Ok(())
}

#[test]
fn row_gradients_add_up_at_the_cost_of_their_rows() -> Result<()> {
    for (is_sparse, at_once) in [(true, true), (true, false), (false, true)] {
        assert_allocates_linearly("lookups", |steps| {
            let table = Tensor::zeros([steps + 1, 8], F32, Cpu)?.requires_grad_(true)?;
            let look_up = |step: usize| {
                let rows =
                    Tensor::new([step as i64, (steps - 1 - step) as i64, steps as i64], Cpu)?;
                let options = EmbeddingOptions::new().sparse(is_sparse).padding_idx(steps);
                nn::embedding_with(&rows, &table, options)?.sum_all()
            };
            let losses = (0..steps).map(look_up).collect::<Result<Vec<_>>>()?;
            match at_once {
                true => Tensor::stack(&losses, 0)?.sum_all()?.backward()?,
                false => losses.iter().try_for_each(Tensor::backward)?,
            }
            let grad = table.grad().unwrap();
            assert_eq!(grad.is_sparse(), is_sparse);
            assert_eq!(flat(&grad), [vec![2.; 8 * steps], vec![0.; 8]].concat());
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_row_gradient_that_was_read_stays_as_it_was() -> Result<()> {
    let table = Tensor::zeros([4, 1], F32, device())?.requires_grad_(true)?;
    let (mut seen, mut counts) = (Vec::new(), [0.; 4]);
    for (step, row) in [3, 1, 1, 0, 2, 3].repeat(20).into_iter().enumerate() {
        let options = EmbeddingOptions::new().sparse(true);
        nn::embedding_with(&tensor([row as i64]), &table, options)?.sum_all()?.backward()?;
        counts[row] += 1.;
        assert!(table.grad().unwrap().nnz()? <= 16);
        if step % 7 == 0 {
            seen.push((table.grad().unwrap(), counts));
        }
    }
    seen.iter().for_each(|(grad, counts)| assert_eq!(flat(grad), counts));
    Ok(())
}

#[test]
fn the_largest_of_a_long_row_are_those_of_its_sort() -> Result<()> {
    rushlight::manual_seed(1);
    let random = Tensor::randint(0, 500, [2, 9000], Cpu)?;
    for x in [random.sort(1, false)?.0, random] {
        for (k, largest) in [(1, true), (7, false), (2000, true), (8999, true)] {
            assert_eq!(x.topk_with(k, 1, largest)?.1, x.argsort(1, largest)?.narrow(1, 0, k)?);
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod when_memory_is_short {
    use rushlight::{ErrorKind, linalg};

    use super::*;
    use crate::common::with_room;

    #[test]
    fn ops_fail_with_an_error() -> Result<()> {
        in_own_process(|| {
            let x = Tensor::arange(0, 20_000_000, F32, Cpu)?;
            let (rows, row) = (x.reshape([2, -1])?, x.unsqueeze(0)?.to_layout(Layout::Csr)?);
            let square = sparse::eye(5_000_000, Layout::Csc, F64, Cpu)?;
            let side = Tensor::ones([5_000_000], F64, Cpu)?;
            type Op<'a> = &'a dyn Fn() -> Result<Tensor>;
            let ops: [(&str, &[usize], Op); 9] = [
                ("sort", &[50, 200, 400], &|| Ok(x.sort(0, true)?.0)),
                ("unique", &[50, 200, 400], &|| x.unique()),
                ("topk", &[50, 200], &|| Ok(x.topk(10_000_000, 0)?.0)),
                ("nonzero", &[30, 110], &|| x.nonzero()),
                ("softmax", &[50, 70], &|| x.softmax(0)),
                ("cumsum", &[50], &|| rows.cumsum(0)),
                ("sparse::topk", &[100, 200], &|| sparse::topk(&row, 5, 1)),
                ("matmul", &[100, 170], &|| row.narrow(1, 1, 1)?.matmul(&row)),
                ("solve", &[100, 200], &|| linalg::solve(&square, &side)),
            ];
            for (name, rooms, op) in ops {
                for room in rooms {
                    memory::empty_cache();
                    let outcome = with_room(room * MB, op).map(drop).map_err(|error| error.kind());
                    assert_eq!(outcome, Err(ErrorKind::OutOfMemory), "{name} in {room} MB");
                }
            }
            Ok(())
        })
    }

    #[test]
    fn caches_give_way() -> Result<()> {
        in_own_process(|| {
            let a = sparse::eye(20_000_000, Layout::Csr, F32, Cpu)?;
            memory::empty_cache();
            a.tril(0)?;
            assert!(memory::stats().remembered_bytes > 300 * MB);
            let cached = memory::stats().cached_bytes;
            with_room(10 * MB, || Tensor::zeros([(cached + 150 * MB) / 4], F32, Cpu))?;
            assert_eq!(memory::stats().remembered_bytes, 0);
            Ok(())
        })
    }
}
