//! Spoils the arguments of a valid call of each layer, loss, optimizer, schedule and sampler.
//!
//! No call may panic or hang, and a setting that is NaN must be an error.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rushlight::graph::Graph;
use rushlight::nn::{self, *};
use rushlight::optim::{
    self, Adagrad, Adam, AdamW, ClipOptions, Optimizer, ParamGroup, Schedule, Sgd,
};
use rushlight::sparse::Reduce;
use rushlight::{DType, IntList, Layout, LayoutOptions, Result, Tensor, sample};

use crate::common::device;

const HUGE: usize = 1 << 45;
const SIZES: [usize; 5] = [0, 1, HUGE, usize::MAX >> 1, usize::MAX];
const NUMBERS: [f64; 6] = [f64::NAN, 0., -1., 1e300, f64::INFINITY, f64::NEG_INFINITY];
/// How many calls spoil several arguments at once, for each entry of [`CALLS`].
const MIXTURES: usize = 60;

/// Ways to spoil a tensor.
const SPOILERS: &[fn(&Tensor) -> Result<Tensor>] = &[
    |x| x.to_dense()?.sum_all()?.to_dtype(x.dtype()),
    |x| x.unsqueeze(0),
    |x| x.to_dense()?.unsqueeze(-1)?.to_layout_with(Layout::Coo, LayoutOptions::new().dense_dim(1)),
    |x| x.select(0, 0),
    |x| x.narrow(0, 0, 0),
    |x| x.narrow(-1, 0, 0),
    |x| x.narrow(0, 0, 1),
    |x| x.narrow(-1, 0, 1),
    |x| x.neg(),
    |x| x.mul(f64::NAN),
    |x| x.mul(i64::MAX),
    |x| x.to_dtype(DType::Bool),
    |x| x.to_dtype(DType::I32),
    |x| x.to_dtype(DType::BF16),
    |x| x.to_dtype(DType::F64),
    |x| x.to_dense(),
    |x| x.to_layout(Layout::Coo),
    |x| x.to_layout(Layout::Bsc([2, 1])),
    |x| Tensor::zeros([0, HUGE], x.dtype(), device()),
    |x| Tensor::zeros([HUGE, 0], x.dtype(), device()),
    |x| x.to_dense()?.narrow(0, 0, 1)?.expand([&[HUGE], &x.shape()[1..]].concat()),
    |x| rushlight::sparse::zeros(vec![HUGE; x.dim()], Layout::Coo, x.dtype(), device()),
];

/// Hands out a call's arguments, and spoils those that the plan names by their turn.
struct Arguments {
    store: ParamStore,
    plan: Vec<(usize, usize)>,
    /// For each argument so far, the number of ways to spoil it.
    ways: RefCell<Vec<usize>>,
    gave_nan: Cell<bool>,
}

impl Arguments {
    fn next<T: Copy>(&self, ways: &[T]) -> Option<T> {
        let turn = self.ways.borrow().len();
        self.ways.borrow_mut().push(ways.len());
        self.plan.iter().find(|step| step.0 == turn).map(|step| ways[step.1])
    }

    fn size(&self, valid: usize) -> usize {
        self.next(&SIZES).unwrap_or(valid)
    }

    fn number(&self, valid: f64) -> f64 {
        let number = self.next(&NUMBERS).unwrap_or(valid);
        self.gave_nan.set(self.gave_nan.get() || number.is_nan());
        number
    }

    fn flag(&self) -> bool {
        self.next(&[true]).is_some()
    }

    fn reduce(&self) -> Reduce {
        self.next(&[Reduce::Mean, Reduce::Max]).unwrap_or(Reduce::Sum)
    }

    fn tensor(&self, valid: Result<Tensor>) -> Tensor {
        let valid = valid.unwrap();
        let given = self.next(SPOILERS).and_then(|spoil| spoil(&valid).ok()).unwrap_or(valid);
        given.clone().requires_grad_(given.dtype().is_float()).unwrap()
    }

    fn floats(&self, shape: impl IntList) -> Tensor {
        self.tensor(Tensor::rand(shape, DType::F32, device()))
    }

    fn ids(&self, shape: impl IntList) -> Tensor {
        self.tensor(Tensor::randint(0, 2, shape, device()))
    }

    fn graph(&self) -> Tensor {
        self.tensor(
            Tensor::ones([4, 4], DType::F32, device())
                .and_then(|x| x.tril(-1)?.to_layout(Layout::Csr)),
        )
    }

    fn convolution(&self) -> ConvOptions {
        ConvOptions::new()
            .stride(self.size(2))
            .padding(self.size(1))
            .dilation(self.size(1))
            .groups(self.size(2))
    }

    fn pooling(&self) -> PoolOptions {
        PoolOptions::new().stride(self.size(2)).padding(self.size(1)).ceil_mode(self.flag())
    }

    /// Two steps of the optimizer that `make` builds for a parameter, and a reload of its state.
    fn steps<O: Optimizer>(&self, make: impl FnOnce([&Tensor; 1]) -> O) -> Result<Tensor> {
        let (weight, grad) = (self.floats([4, 2]), self.floats([4, 2]));
        let mut optimizer = make([&weight]);
        weight.set_grad(&grad)?;
        (0..2).try_for_each(|_| optimizer.step())?;
        optimizer.load_state_dict(&optimizer.state_dict())?;
        Ok(weight)
    }

    fn scheduled(&self, make: impl FnOnce(&Sgd) -> Schedule) -> Result<Tensor> {
        let mut optimizer = Sgd::new([self.floats(1)], 0.1);
        make(&optimizer)
            .warmup(self.size(2), self.number(0.5))
            .apply(&mut optimizer, self.size(3))?;
        let rates = optimizer.learning_rates();
        assert!(rates[0].is_finite());
        Tensor::new(rates, device())
    }

    fn with_gradient(&self) -> Result<[Tensor; 1]> {
        let weight = self.floats([4, 2]);
        weight.set_grad(&self.floats([4, 2])).map(|()| [weight])
    }
}

type Call = fn(&Arguments) -> Result<Tensor>;

macro_rules! calls {
    (|$it:ident| $($call:expr;)*) => {
        const CALLS: &[(&str, Call)] = &[$((stringify!($call), |$it| $call)),*];
    };
}

calls! { |a|
    a.store.parameter("w", [a.size(2), a.size(2)], Init::Uniform(a.number(0.), a.number(1.)));
    a.store.parameter("w", [a.size(2)], Init::Normal(a.number(0.), a.number(1.)));
    a.store.parameter("w", [a.size(2)], Init::Constant(a.number(0.)));
    a.store.parameter("w", [a.size(2), a.size(2), a.size(2)], Init::KaimingNormal);
    a.store.parameter_from("w", &a.floats([2, 2]));
    Dropout::new(&a.store, a.number(0.5))?.forward(&a.floats([4, 2]));
    Linear::new(&a.store, a.size(2), a.size(3))?.forward(&a.floats([4, 2]));
    nn::linear(&a.floats([2, 4, 2]), &a.floats([4, 2]), Some(&a.floats(4)));

    Embedding::new_with(&a.store, a.size(4), a.size(2), EmbeddingOptions::new().padding_idx(a.size(1)))?
        .forward(&a.ids([2, 2]));
    nn::embedding_with(&a.ids(3), &a.floats([4, 2]), EmbeddingOptions::new().sparse(a.flag()));
    EmbeddingBag::new_with(&a.store, a.size(4), a.size(2), EmbeddingBagOptions::new().mode(a.reduce()))?
        .forward(&a.ids([2, 2]));
    nn::embedding_bag_with(
        &a.ids(3), &a.floats([4, 2]), Some(&a.tensor(Tensor::new([0i64, 2], device()))), Some(&a.floats(3)),
        EmbeddingBagOptions::new().mode(a.reduce()).padding_idx(a.size(3)).include_last_offset(a.flag()),
    );

    LayerNorm::new_with(&a.store, a.size(2), LayerNormOptions::new().eps(a.number(0.1)))?.forward(&a.floats([4, 2]));
    nn::layer_norm(&a.floats([4, 2]), a.size(2), Some(&a.floats(2)), Some(&a.floats(2)));
    BatchNorm::new_with(&a.store, a.size(2), BatchNormOptions::new().eps(a.number(0.1)).momentum(a.number(0.1)))?
        .forward(&a.floats([4, 2]));
    nn::batch_norm(
        &a.floats([4, 2, 2]), Some([&a.floats(2), &a.floats(2)]), Some(&a.floats(2)), Some(&a.floats(2)), !a.flag(),
    );

    Conv1d::new_with(&a.store, a.size(2), a.size(4), a.size(2), a.convolution())?.forward(&a.floats([2, 4]));
    Conv2d::new_with(&a.store, a.size(2), a.size(4), a.size(2), a.convolution())?.forward(&a.floats([2, 3, 3]));
    nn::conv2d_with(&a.floats([2, 2, 3, 3]), &a.floats([2, 1, 2, 2]), Some(&a.floats(2)), a.convolution());
    nn::max_pool1d_with(&a.floats([2, 4]), a.size(2), a.pooling());
    nn::avg_pool2d_with(&a.floats([2, 2, 3, 3]), a.size(2), a.pooling());
    nn::adaptive_avg_pool1d(&a.floats([2, 4]), a.size(3));
    nn::adaptive_max_pool2d(&a.floats([2, 3, 3]), a.size(2));

    nn::scaled_dot_product_attention_with(
        &a.floats([2, 4, 2]), &a.floats([4, 2]), &a.floats([4, 2]),
        AttentionOptions::new().attn_mask(&a.graph()).dropout_p(a.number(0.1)).scale(a.number(1.)).is_causal(a.flag()),
    );
    MultiheadAttention::new_with(
        &a.store, a.size(4), a.size(2),
        MultiheadAttentionOptions::new().kdim(a.size(2)).dropout(a.number(0.1)).batch_first(a.flag()),
    )?.forward_with(
        &a.floats([4, 2, 4]), &a.floats([4, 2, 2]), &a.floats([4, 2, 4]),
        MaskOptions::new().attn_mask(&a.floats([4, 4])).key_padding_mask(&a.floats([2, 4])).sparse_mask(&a.graph()),
    );
    nn::multi_head_attention(
        &a.floats([4, 2]), &a.floats([4, 2]), &a.floats([4, 2]), a.size(2),
        &MultiheadWeights::new(&a.floats([2, 2]), &a.floats([2, 2]), &a.floats([2, 2]), &a.floats([2, 2]))
            .key_bias(&a.floats(2)),
    );

    nn::gcn_norm_with(&a.graph(), GcnNormOptions::new().add_self_loops(!a.flag()));
    GcnConv::new(&a.store, a.size(2), a.size(3))?.forward(&a.floats([4, 2]), &a.graph());
    nn::gcn_conv(&a.floats([4, 2]), &a.graph(), &a.floats([2, 2]), Some(&a.floats(2)));
    SageConv::new_with(&a.store, a.size(2), a.size(3), SageConvOptions::new().aggr(a.reduce()).project(a.flag()))?
        .forward(&a.floats([4, 2]), &a.graph());
    nn::sage_conv(
        &a.floats([4, 2]), &a.graph(),
        &SageWeights::new(&a.floats([2, 2])).lin_r(&a.floats([2, 2])).bias(&a.floats(2)).lin(&a.floats([2, 2])),
    );
    GatConv::new_with(
        &a.store, a.size(2), a.size(3),
        GatConvOptions::new().heads(a.size(2)).dropout(a.number(0.1)).negative_slope(a.number(0.2)).concat(a.flag()),
    )?.forward(&a.floats([4, 2]), &a.graph());
    nn::gat_conv(
        &a.floats([4, 2]), &a.graph(),
        &GatWeights::new(&a.floats([4, 2]), &a.floats([1, 2, 2]), &a.floats([1, 2, 2]))
            .lin_edge(&a.floats([4, 1])).att_edge(&a.floats([1, 2, 2])).res(&a.floats([4, 2])).bias(&a.floats(4)),
    );
    TransformerConv::new_with(
        &a.store, a.size(2), a.size(3),
        TransformerConvOptions::new().heads(a.size(2)).dropout(a.number(0.1)).edge_dim(a.size(1)).beta(a.flag()),
    )?.forward(&a.floats([4, 2]), &a.graph());
    nn::transformer_conv_with(
        &a.floats([4, 2]), &a.graph(),
        &TransformerWeights::new(&a.floats([4, 2]), &a.floats([4, 2]), &a.floats([4, 2]))
            .lin_edge(&a.floats([4, 1])).lin_skip(&a.floats([4, 2])).lin_beta(&a.floats([1, 12])),
        TransformerConvOptions::new().heads(a.size(2)).dropout(a.number(0.1)),
    );
    GinConv::new_with(&a.store, Tensor::relu, GinConvOptions::new().eps(a.number(0.1)))?
        .forward(&a.floats([4, 2]), &a.graph());
    nn::gin_conv(&a.floats([4, 2]), &a.graph(), a.floats(1), Tensor::relu);
    Gatv2Conv::new_with(
        &a.store, (a.size(2), a.size(2)), a.size(3),
        Gatv2ConvOptions::new().heads(a.size(2)).edge_dim(a.size(1)).fill_value(a.number(1.)).share_weights(a.flag()),
    )?.forward_with_attention((&a.floats([4, 2]), &a.floats([4, 2])), &a.graph()).map(|both| both.0);
    GineConv::new_with(&a.store, Tensor::relu, GineConvOptions::new().edge_dim(a.size(1)).in_channels(a.size(2)))?
        .forward(&a.floats([4, 2]), &a.graph());
    EdgeConv::new(Tensor::relu).forward((&a.floats([4, 2]), &a.floats([4, 2])), &a.graph());
    ResGatedGraphConv::new_with(&a.store, a.size(2), a.size(3), ResGatedGraphConvOptions::new().edge_dim(a.size(1)))?
        .forward(&a.floats([4, 2]), &a.graph());
    ChebConv::new_with(&a.store, a.size(2), a.size(3), a.size(3), ChebConvOptions::new().lambda_max(a.number(2.)))?
        .forward(&a.floats([4, 2]), &a.graph());
    Appnp::new_with(&a.store, 2, a.number(0.1), AppnpOptions::new().dropout(a.number(0.1)).normalize(a.flag()))?
        .forward(&a.floats([4, 2]), &a.graph());
    RgcnConv::new_with(&a.store, a.size(2), a.size(3), a.size(4), RgcnConvOptions::new().num_bases(a.size(2)).aggr(a.reduce()))?
        .forward(&a.floats([4, 2]), &Graph::new(&a.ids([2, 3]), a.size(4))?, &a.ids(3));
    Graph::new(&a.ids([2, 3]), a.size(4))?.with_edge_attr(&a.floats(3))?.drop_edges(a.number(0.1), true)?
        .to_undirected(a.reduce())?.propagate(&a.floats([4, 2]), a.reduce());
    Graph::from_adjacency(&a.graph())?.add_self_loops_with(a.number(1.))?.select_edges(&a.ids(3))?.adjacency();
    nn::collate(&[(a.floats([4, 2]), a.graph()), (a.floats([4, 2]), a.graph())])?.pool(&a.floats([8, 2]), a.reduce());
    nn::global_pool(&a.floats([4, 2]), &a.ids(4), a.size(2), a.reduce());

    nn::cross_entropy_with(
        &a.floats([4, 2]), &a.ids(4), CrossEntropyOptions::new().weight(&a.floats(2)).label_smoothing(a.number(0.1)),
    );
    nn::cross_entropy(&a.floats([4, 2]), &a.ids(4));
    nn::cross_entropy(&a.floats([4, 2]), &a.floats([4, 2]));
    nn::nll_loss_with(&a.floats([4, 2, 2]), &a.ids([4, 2]), NllOptions::new().ignore_index(a.size(1) as i64));
    nn::mse_loss(&a.floats([4, 2]), &a.floats([4, 2]));
    nn::l1_loss(&a.floats([4, 2]), &a.floats([4, 2]));
    nn::huber_loss_with(&a.floats([4, 2]), &a.floats([4, 2]), HuberOptions::new().delta(a.number(1.)));
    nn::binary_cross_entropy_with_logits_with(
        &a.floats([4, 2]), &a.ids([4, 2]), BceOptions::new().weight(&a.floats(2)).pos_weight(&a.floats(2)),
    );

    a.steps(|w| Sgd::new(w, a.number(0.1)).momentum(a.number(0.9)).dampening(a.number(0.)).nesterov(a.flag()));
    a.steps(|w| Adam::new(w, a.number(0.1)).betas(a.number(0.9), a.number(0.9)).eps(a.number(0.1)).amsgrad(a.flag()));
    a.steps(|w| {
        let group = ParamGroup::new([a.floats(1)], a.number(0.1)).weight_decay(a.number(0.1));
        AdamW::new(w, 0.1).weight_decay(a.number(0.1)).group(group)
    });
    a.steps(|w| Adagrad::new(w, a.number(0.1)).lr_decay(a.number(0.1)).eps(a.number(0.1)));
    a.scheduled(|optimizer| Schedule::step(optimizer, a.size(2), a.number(0.5)));
    a.scheduled(|optimizer| Schedule::cosine(optimizer, a.size(2), a.number(0.)));
    optim::clip_grad_norm_with(a.with_gradient()?, a.number(1.), ClipOptions::new().norm_type(a.number(2.)));
    optim::clip_grad_value(a.with_gradient()?, a.number(1.)).and_then(|()| Tensor::new(0f32, device()));

    Ok(sample::neighbors(&a.graph(), &a.ids(2), &[a.size(2), a.size(2)])?.blocks()[0].clone());
    sample::subgraph(&a.graph(), &a.ids(2));
    sample::negative_columns(&a.graph(), &a.ids(2));
    sample::negative_entries(&a.graph(), a.size(2));
}

/// Makes the call and its backward pass. Returns the arguments, and `None` after a panic.
fn attempt(call: Call, plan: Vec<(usize, usize)>) -> (Arguments, Option<Result<()>>) {
    let store = ParamStore::new(DType::F32, device());
    let arguments = Arguments { store, plan, ways: RefCell::default(), gave_nan: Cell::default() };
    let run = || {
        let result = call(&arguments)?;
        if result.requires_grad() {
            // Whatever was accepted may still be too large to differentiate.
            _ = result.sum_all().and_then(|sum| sum.backward());
        }
        Ok(())
    };
    let outcome = catch_unwind(AssertUnwindSafe(run)).ok();
    // A GPU reports a bad index at the next read, which must not be that of the next call.
    let reported = device().synchronize();
    let outcome = outcome.map(|outcome| outcome.and(reported));
    (arguments, outcome)
}

#[test]
fn nothing_panics_and_no_setting_may_be_nan() -> Result<()> {
    rushlight::manual_seed(0);
    let mut faults = Vec::new();
    for (name, call) in CALLS {
        let (valid, outcome) = attempt(*call, vec![]);
        assert!(matches!(outcome, Some(Ok(()))), "{name}: {outcome:?}");
        let ways = valid.ways.into_inner().into_iter().enumerate();
        let steps: Vec<_> =
            ways.flat_map(|(turn, ways)| (0..ways).map(move |way| (turn, way))).collect();

        let alone = steps.iter().map(|&step| vec![step]);
        // Arguments that are spoiled alike pass the checks that compare them.
        let alike = (0..SPOILERS.len())
            .map(|way| steps.iter().copied().filter(|step| step.1 == way).collect());
        let draws =
            Tensor::randint(0, steps.len() as i64, [MIXTURES, 2], device())?.to_vec::<i64>()?;
        let mixed = draws.chunks(2).map(|pair| pair.iter().map(|&at| steps[at as usize]).collect());
        for plan in alone.chain(alike).chain(mixed) {
            let (arguments, outcome) = attempt(*call, plan);
            let fault = match outcome {
                None => "panics",
                Some(Ok(())) if arguments.gave_nan.get() => "takes NaN",
                Some(_) => continue,
            };
            faults.push(format!("{fault} when (turn, way) is {:?}: {name}", arguments.plan));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}
