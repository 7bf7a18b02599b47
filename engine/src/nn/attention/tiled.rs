//! Attention as one kernel each way, which stores no scores.

use std::sync::Arc;

use rushlight_autograd::{grad_since, next_sequence};
use rushlight_dense::attention::{Attention, BlockMask, Inputs};
use rushlight_dense::{Indices, shape};

use super::Scores;
use super::composite::{self, Dropped};
use crate::random::next_stream;
use crate::tensor::{Joint, is_grad_enabled, is_tracing, record_joint};
use crate::{DType, Device, Result, Tensor};

/// Attention with the dense `offsets` added to the scores, unless the composite form suits better.
pub(super) fn attend(
    inputs: [&Tensor; 3],
    offsets: Option<&Tensor>,
    scores: &Scores,
    dropout_p: f64,
) -> Result<Option<Tensor>> {
    let widths = inputs.map(|x| x.shape()[x.dim() - 1]);
    let suits =
        Attention::suits(inputs[0].device(), scores.matrix(), widths, scores.sparse.is_some());
    if is_tracing() || !suits || scores.shape.contains(&0) {
        return Ok(None);
    }
    let blocks = match scores.sparse.as_ref().map(in_tiles).transpose()? {
        Some(None) => return Ok(None),
        blocks => blocks.flatten(),
    };
    let allowed = scores.allowed.iter().map(|mask| mask.array()?.expand(&scores.shape));
    let kernel = Attention {
        scale: scores.scale,
        is_causal: scores.is_causal,
        allowed: allowed.collect::<Result<_>>()?,
        blocks,
        dropout: (dropout_p > 0.).then(|| (next_stream(), dropout_p)),
    };
    let [query, key, value] = inputs.map(|x| scores.batched(x));
    let (query, key, value) = (query?, key?, value?);
    let inputs: Vec<_> = [&query, &key, &value].into_iter().chain(offsets).collect();
    let [out, norms] = kernel.forward(&arrays(&inputs, scores)?)?;

    let (scores, result) = (scores.detach(), vec![out.clone().into()]);
    let (out, norms) = (Tensor::constant(out), Tensor::constant(norms));
    let rule = move |Joint { gradients, saved, needed, .. }: Joint<'_>| {
        let (inputs, [out, norms]) = saved.split_last_chunk().expect("both were saved");
        let inputs: Vec<_> = inputs.iter().collect();
        if is_grad_enabled() {
            return recorded_backward(&inputs, &gradients[0], &scores, &kernel);
        }
        let (results, gradient) = ([&out.array()?, &norms.array()?], gradients[0].array()?);
        let (of_inputs, of_scores) = kernel.backward(
            &arrays(&inputs, &scores)?,
            results,
            &gradient,
            needed[3..] == [true],
        )?;
        let all = of_inputs.map(Some).into_iter().chain([of_scores]).zip(needed);
        Ok(all.map(|(array, &needed)| array.filter(|_| needed).map(Tensor::constant)).collect())
    };
    let saves = [&inputs[..], &[&out, &norms]].concat();
    Ok(record_joint("ScaledDotProductAttentionBackward0", &inputs, result, (&saves, false), rule)
        .pop())
}

fn arrays(inputs: &[&Tensor], scores: &Scores) -> Result<Inputs> {
    let offsets =
        inputs.get(3).map(|offsets| offsets.array()?.expand(&scores.shape)).transpose()?;
    Ok(Inputs {
        query: inputs[0].array()?,
        key: inputs[1].array()?,
        value: inputs[2].array()?,
        offsets,
    })
}

/// The gradients of the composite form, which can be differentiated again.
fn recorded_backward(
    inputs: &[&Tensor],
    gradient: &Tensor,
    scores: &Scores,
    kernel: &Attention,
) -> Result<Vec<Option<Tensor>>> {
    let (first, offsets) = (next_sequence(), inputs.get(3).copied());
    let result = composite::attend(
        [0, 1, 2].map(|nth| inputs[nth]),
        offsets,
        scores,
        Dropped::AsBy(kernel),
    )?;
    // A tensor that is given twice gets its whole gradient the first time.
    let is_new =
        |nth: usize| !inputs[..nth].iter().any(|x| x.has_edge(inputs[nth].edge().as_ref()));
    let edges: Vec<_> =
        (0..inputs.len()).map(|nth| inputs[nth].edge().filter(|_| is_new(nth))).collect();
    let roots = result.edge().map(|edge| (edge, gradient.clone())).into_iter().collect();
    let targets: Vec<_> = edges.iter().flatten().cloned().collect();
    let mut found = grad_since(first, roots, &targets, true)?.into_iter();
    Ok(edges.iter().map(|edge| edge.as_ref().and_then(|_| found.next()?)).collect())
}

/// The tiles of a sparse mask, if it is bool and its pairs lie close together.
fn in_tiles(mask: &Tensor) -> Result<Option<Arc<BlockMask>>> {
    if mask.dtype() != DType::Bool {
        return Ok(None);
    }
    mask.expect_sparse()?.remembered("tiles", || {
        let parts = mask.parts()?.with_dense_dim(0)?;
        let (batch, block) = (&mask.shape()[..mask.dim() - 2], parts.pattern.layout().block());
        let (block, steps) = (block.unwrap_or([1, 1]), shape::row_major_strides(batch));
        let lists = parts.pattern.to_device(Device::Cpu)?.of_blocks().all_coordinates()?;
        let lists: Vec<_> = lists.iter().map(Indices::ints).collect();
        let corner = |at: usize| {
            let matrix = lists.iter().zip(&steps).map(|(list, step)| list.at(at) * step).sum();
            let [row, column] = [0, 1].map(|axis| lists[batch.len() + axis].at(at) * block[axis]);
            [matrix, row, column]
        };
        Ok(BlockMask::new(batch, block, corner, &parts.values.array()?)?.map(Arc::new))
    })
}
