//! Attention over several tiles, against its definition in plain ops.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::check::assert_close;
use rushlight::nn::{self, AttentionOptions};
use rushlight::{DType, Generator, Layout, Result, Tensor};

use super::random;
use super::reference::{agree, assert_repeats};
use crate::common::{assert_fails, device, flat};

fn attend(x: &[Tensor], options: AttentionOptions) -> Result<Tensor> {
    nn::scaled_dot_product_attention_with(&x[0], &x[1], &x[2], options)
}

/// With `offsets` added to the scores, and weights only where `allowed` is true.
fn definition(x: &[Tensor], allowed: &Tensor, offsets: Option<&Tensor>) -> Result<Tensor> {
    let scores = x[0].matmul(&x[1].transpose(-1, -2)?)?.div((x[0].size(-1)? as f64).sqrt())?;
    let scores = offsets.map_or(Ok(scores.clone()), |offsets| scores.add(offsets))?;
    let powers = allowed.where_cond(scores.exp()?, 0)?;
    powers.div(powers.sum_keepdim(-1)?.clamp_min(1e-30)?)?.matmul(&x[2])
}

/// Heads that are cut out of rows, as a model's are.
fn heads([batch, heads]: [usize; 2], [queries, keys, width, out]: [usize; 4]) -> Vec<Tensor> {
    let cut =
        |[len, width]: [usize; 2]| random([batch, len, heads, width]).transpose(1, 2).unwrap();
    [[queries, width], [keys, width], [keys, out]].map(cut).into()
}

fn mask([queries, keys]: [usize; 2], allows: impl Fn(usize, usize) -> bool) -> Result<Tensor> {
    let pairs: Vec<_> = (0..queries * keys).map(|at| allows(at / keys, at % keys)).collect();
    Tensor::new(pairs, device())?.reshape([queries, keys])
}

#[test]
fn any_sizes_give_the_definition() -> Result<()> {
    rushlight::manual_seed(0);
    for sizes @ [queries, keys, ..] in
        [[1, 70, 16, 16], [67, 131, 5, 19], [130, 65, 32, 48], [17, 1, 1, 1]]
    {
        let x = heads([2, 2], sizes);
        for is_causal in [false, true] {
            let allowed = mask([queries, keys], |query, key| !is_causal || key <= query)?;
            let tiled = |x: &[Tensor]| attend(x, AttentionOptions::new().is_causal(is_causal));
            agree(&x, tiled, |x| definition(x, &allowed, None))?;
        }
    }
    // Columns that are contiguous, and keys that all matrices share.
    let x = [random([2, 7, 70]).transpose(1, 2)?, random([7, 66]).t()?, random([1, 66, 3])];
    let all = mask([70, 66], |_, _| true)?;
    agree(&x, |x| attend(x, AttentionOptions::new()), |x| definition(x, &all, None))
}

#[test]
fn one_long_sequence_is_shared_out_and_repeats() -> Result<()> {
    rushlight::manual_seed(1);
    let (x, allowed) =
        (heads([1, 1], [520, 515, 4, 3]), mask([520, 515], |query, key| key <= query)?);
    let causal = |x: &[Tensor]| attend(x, AttentionOptions::new().is_causal(true));
    agree(&x, causal, |x| definition(x, &allowed, None))?;
    assert_repeats(&x, causal)
}

#[test]
fn dense_masks_broadcast_and_combine() -> Result<()> {
    rushlight::manual_seed(2);
    let mut x = heads([2, 2], [70, 140, 8, 8]);
    let padding = mask([2, 140], |batch, key| key < [37, 0][batch])?.reshape([2, 1, 1, 140])?;
    for shape in [&[70, 140][..], &[2, 70, 140], &[2, 1, 1, 140], &[70, 1]] {
        let allowed = random(shape).gt(0)?;
        let options = AttentionOptions::new().attn_mask(&allowed);
        agree(&x, |x| attend(x, options.clone()), |x| definition(x, &allowed, None))?;

        x.push(random(shape));
        let options = |x: &[Tensor]| AttentionOptions::new().attn_mask(&x[3]).key_mask(&padding);
        agree(&x, |x| attend(x, options(x)), |x| definition(x, &padding, Some(&x[3])))?;
        x.pop();
    }
    let band = mask([140, 70], |key, query| key < query)?.t()?;
    let offsets = band.t()?.where_cond(0., f64::NEG_INFINITY)?.t()?;
    for given in [&band, &offsets, &offsets.contiguous()?] {
        let options = AttentionOptions::new().attn_mask(given);
        agree(&x, |x| attend(x, options.clone()), |x| definition(x, &band, None))?;
    }
    Ok(())
}

#[test]
fn sparse_masks_differ_by_head_and_combine_with_padding() -> Result<()> {
    rushlight::manual_seed(3);
    let (x, size) = (heads([2, 2], [96, 160, 4, 4]), [96, 160]);
    let padding = mask([2, 160], |batch, key| key < [160, 50][batch])?.reshape([2, 1, 1, 160])?;
    let causal = mask(size, |query, key| key <= query)?;
    // Blocks go to the tiles, and scattered pairs to the sparse products.
    let blocks = |shift| mask(size, move |q, k| (q / 16 + k / 16 + shift) % 2 == 0 && q != k);
    let scattered = |shift| mask(size, move |q, k| (7 * q + k + shift) % 80 == 0);
    let [blocks, scattered] = [[blocks(0)?, blocks(1)?], [scattered(0)?, scattered(1)?]]
        .map(|masks| Tensor::stack(&masks, 0).unwrap());
    for (both, layout) in [
        (&blocks, Layout::Bsr([16, 16])),
        (&blocks, Layout::Bsc([8, 16])),
        (&blocks, Layout::Coo),
        (&scattered, Layout::Csr),
    ] {
        for (allowed, is_causal) in
            [(both.select(0, 0)?, true), (both.clone(), false), (both.unsqueeze(1)?, true)]
        {
            let options = AttentionOptions::new().attn_mask(&allowed.to_layout(layout)?);
            let options = options.key_mask(&padding).is_causal(is_causal);
            let allowed = if is_causal { allowed.logical_and(&causal)? } else { allowed };
            let allowed = allowed.logical_and(&padding)?;
            agree(&x, |x| attend(x, options.clone()), |x| definition(x, &allowed, None))?;
        }
    }
    Ok(())
}

#[test]
fn the_rows_of_a_key_mask_are_the_batch_even_with_as_many_queries() -> Result<()> {
    rushlight::manual_seed(0);
    let x = heads([3, 3], [3, 5, 4, 4]);
    let padding = mask([3, 5], |batch, key| key < [5, 2, 1][batch])?;
    let allowed = padding.reshape([3, 1, 1, 5])?;
    let options = |mask: &Tensor| AttentionOptions::new().key_mask(mask);
    agree(&x, |x| attend(x, options(&padding)), |x| definition(x, &allowed, None))?;
    assert_fails(attend(&x, options(&padding.unsqueeze(0)?)), &["key_mask", "all queries"]);
    Ok(())
}

#[test]
fn groups_of_queries_share_their_keys() -> Result<()> {
    rushlight::manual_seed(4);
    let x = [random([2, 6, 20, 4]), random([2, 2, 32, 4]), random([1, 2, 32, 5])];
    let (allowed, options) = (random([6, 20, 32]).gt(0)?, AttentionOptions::new().enable_gqa(true));
    let repeated = |x: &Tensor| x.index_select(1, &Tensor::new([0i64, 0, 0, 1, 1, 1], device())?);
    for layout in [Layout::Strided, Layout::Coo] {
        let options = options.clone().attn_mask(&allowed.to_layout(layout)?);
        agree(
            &x,
            |x| attend(x, options.clone()),
            |x| definition(&[x[0].clone(), repeated(&x[1])?, repeated(&x[2])?], &allowed, None),
        )?;
    }
    let padding = mask([1, 32], |_, key| key < 30)?;
    for x in [x.clone(), [x[0].narrow(2, 0, 1)?, x[1].clone(), x[2].clone()]] {
        agree(
            &x,
            |x| attend(x, options.clone().key_mask(&padding)),
            |x| definition(&[x[0].clone(), repeated(&x[1])?, repeated(&x[2])?], &padding, None),
        )?;
    }
    assert_fails(attend(&x, AttentionOptions::new()), &["[2, 6, 20, 4]"]);
    let uneven = [random([3, 2, 4]), random([2, 2, 4]), random([2, 2, 4])];
    assert_fails(attend(&uneven, options), &["3 for queries", "2 for keys"]);
    Ok(())
}

#[test]
fn dropout_drops_the_same_weights_in_every_pass() -> Result<()> {
    rushlight::manual_seed(5);
    let x = heads([2, 2], [70, 67, 4, 4]);
    let window = |shift| mask([70, 67], move |query, key| query.abs_diff(key + shift) < 21);
    let windows = Tensor::stack(&[window(0)?, window(3)?], 0)?;
    for layout in [Layout::Strided, Layout::Coo] {
        let options =
            AttentionOptions::new().attn_mask(&windows.to_layout(layout)?).dropout_p(0.25);
        let dropping = |x: &[Tensor]| Generator::new(9).scope(|| attend(x, options.clone()));
        // With the identity as values, the result is the weights.
        let shown = |x: &[Tensor]| {
            Ok::<_, rushlight::Error>([
                x[0].clone(),
                x[1].clone(),
                Tensor::eye(67, x[0].dtype(), device())?,
            ])
        };
        let kept = dropping(&shown(&x)?)?.ne(0)?;
        let share = flat(&kept.sum_all()?)[0] / (2. * flat(&windows.sum_all()?)[0]);
        assert!((share - 0.75).abs() < 0.02, "{share}");
        agree(&x, dropping, |x| {
            kept.where_cond(definition(&shown(x)?, &windows, None)?, 0)?.div(0.75)?.matmul(&x[2])
        })?;
    }
    Ok(())
}

#[test]
fn one_tensor_in_three_places_has_second_derivatives() -> Result<()> {
    rushlight::manual_seed(6);
    let (x, all) = (random([5, 3]).requires_grad_(true)?, mask([5, 5], |_, _| true)?);
    let curvature = |y: Tensor| {
        let options = BackwardOptions::new().create_graph(true);
        let slope = autograd::grad_with(&[y.square()?.sum_all()?], &[&x], options)?.remove(0);
        Ok::<_, rushlight::Error>(autograd::grad(&[slope.square()?.sum_all()?], &[&x])?.remove(0))
    };
    let inputs = [x.clone(), x.clone(), x.clone()];
    let tiled = curvature(attend(&inputs, AttentionOptions::new())?)?;
    assert_close(&tiled, &curvature(definition(&inputs, &all, None)?)?)?;
    Ok(())
}

#[test]
fn a_huge_offset_on_a_whole_row_leaves_its_gradient_right() -> Result<()> {
    let zeros = Tensor::zeros([4, 1], DType::F32, device())?;
    let (value, far) = (zeros.add(1)?.requires_grad_(true)?, zeros.t()?.add(f32::MIN)?);
    let x = [zeros.clone(), zeros, value.clone()];
    attend(&x, AttentionOptions::new().attn_mask(&far))?.sum_all()?.backward()?;
    assert_eq!(flat(&value.grad().unwrap()), [1.; 4]);
    Ok(())
}
