//! Stopping and resuming a run.

use std::collections::BTreeMap;
use std::ops::Range;

use rushlight::io::{self, Checkpoint};
use rushlight::nn::{self, EmbeddingOptions, Init, ParamStore};
use rushlight::optim::{Adagrad, Adam, AdamW, Optimizer, ParamGroup, Schedule, Sgd};
use rushlight::{DType, Generator, Layout, LayoutOptions, Result, Tensor};
use serde_json::Value;

use super::{fixture, with_file};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

const WEIGHT: [[f32; 4]; 2] = [[1., 2., 0., 0.], [3., 4., 0., 0.]];

/// A parameter in each layout and a buffer, all `scale` times their saved values.
fn model(scale: f64) -> Result<(ParamStore, Adam)> {
    let store = ParamStore::new(DType::F32, device());
    for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
        store
            .parameter_from(&layout.to_string(), &tensor(WEIGHT).mul(scale)?.to_layout(layout)?)?;
    }
    store.buffer("seen", &tensor([5f32]).mul(scale)?)?;
    let optimizer = Adam::new(store.parameters(), 0.25 * scale);
    Ok((store, optimizer))
}

fn train(store: &ParamStore, optimizer: &mut Adam, steps: usize) -> Result<()> {
    for _ in 0..steps {
        let x = Tensor::randn([4, 3], DType::F32, device())?;
        let outputs: Result<Vec<_>> = store.parameters().iter().map(|w| w.matmul(&x)).collect();
        let loss = Tensor::stack(&outputs?, 0)?.dropout(0.5, true)?.square()?.sum_all()?;
        optimizer.backward_step(&loss)?;
        optimizer.set_learning_rate(0.9 * optimizer.learning_rates()[0])?;
    }
    Ok(())
}

fn bytes(store: &ParamStore, optimizer: &impl Optimizer) -> Result<Vec<u8>> {
    with_file("run.safetensors", "", |path| {
        Checkpoint::new(store, optimizer).save(path)?;
        Ok(std::fs::read(path)?)
    })
}

#[test]
fn a_resumed_run_gives_the_same_bits() -> Result<()> {
    rushlight::manual_seed(u64::MAX);
    let (store, mut optimizer) = model(1.)?;
    train(&store, &mut optimizer, 3)?;
    // The saved pattern is then not the one that a new model starts with.
    let pruned = store.get("strided")?;
    pruned.set_data(&pruned.triu(1)?.to_layout(Layout::Csr)?)?;
    let halfway = bytes(&store, &optimizer)?;
    train(&store, &mut optimizer, 3)?;
    let unbroken = bytes(&store, &optimizer)?;

    rushlight::manual_seed(1);
    let (store, mut optimizer) = model(2.)?;
    with_file("run.safetensors", &halfway, |path| Checkpoint::load(path))?
        .restore(&store, &mut optimizer)?;
    train(&store, &mut optimizer, 3)?;
    assert!(bytes(&store, &optimizer)? == unbroken && unbroken != halfway);
    Ok(())
}

/// The fixture is never written again: it stands for the files that users have.
#[test]
fn a_checkpoint_of_version_1_opens() -> Result<()> {
    let checkpoint = Checkpoint::load(fixture("checkpoint_v1.safetensors"))?;
    let (store, mut optimizer) = model(2.)?;
    checkpoint.restore(&store, &mut optimizer)?;

    // It is `model(1.)` after one step on a gradient of ones at the four entries.
    let (state, entries) = (optimizer.state_dict(), flat(&tensor(WEIGHT).gt(0.)?));
    for (place, layout) in LAYOUTS.into_iter().chain([Layout::Strided]).enumerate() {
        let weight = store.get(&layout.to_string())?;
        assert_eq!(weight.layout(), layout);
        assert_eq!(flat(&weight), [0.75, 1.75, 0., 0., 2.75, 3.75, 0., 0.]);
        let average = flat(&state[&format!("state.{place}.exp_avg")].mul(10.)?);
        approx::assert_relative_eq!(&average[..], &entries[..], max_relative = 1e-6);
        assert_eq!(state[&format!("state.{place}.step")].item::<i64>()?, 1);
    }
    assert_eq!(flat(&store.get("seen")?), [5.]);
    assert_eq!(optimizer.learning_rates(), [0.25]);
    assert_eq!(Generator::current(), Generator::new(u64::MAX - 1).with_offset(3));
    assert_eq!(checkpoint.get("epoch")?.item::<i64>()?, 7);
    assert_fails(checkpoint.get("step"), &["\"step\"", "\"epoch\""]);
    Ok(())
}

/// Tensors in the forms that `checkpoint_v1` lacks.
fn rare_forms() -> Result<Vec<Tensor>> {
    use DType::*;
    let batch = tensor(WEIGHT).reshape([1, 2, 4, 1])?.expand([2, 2, 4, 3])?;
    let options = LayoutOptions::new().dense_dim(1).index_dtype(I32);
    let duplicates = Tensor::sparse_coo(&tensor([[1i64, 0, 1]]), &tensor([1f32, 2., 3.]), [2]);
    let layouts =
        [Layout::Coo, Layout::Bsr([1, 2])].map(|layout| batch.to_layout_with(layout, options));
    let dtypes = [Bool, U8, I32, F16, BF16, F64].map(|dtype| tensor([0f32, 3.]).to_dtype(dtype));
    layouts.into_iter().chain(dtypes).chain([duplicates]).collect()
}

/// As above, these fixtures are never written again.
#[test]
fn other_optimizers_and_rare_forms_of_version_1_open() -> Result<()> {
    type Build = fn(&Tensor) -> Box<dyn Optimizer>;
    let builds: [(&str, Build); 2] = [
        ("sgd", |weight| Box::new(Sgd::new([weight], 0.25).momentum(0.5))),
        ("adagrad", |weight| Box::new(Adagrad::new([weight], 0.25))),
    ];
    for (name, build) in builds {
        let checkpoint = fixture(&format!("checkpoint_v1_{name}.safetensors"));
        let stores = [(); 2].map(|()| ParamStore::new(DType::F32, device()));
        let start = tensor(WEIGHT).to_layout(Layout::Csr)?;
        let [unbroken, resumed] =
            stores.each_ref().map(|store| store.parameter_from("w", &start).unwrap());
        let [mut first, mut second] = [&unbroken, &resumed].map(build);
        first.backward_step(&unbroken.square()?.sum_all()?)?;
        let checkpoint = Checkpoint::load(checkpoint)?;
        checkpoint.restore(&stores[1], &mut *second)?;
        first.backward_step(&unbroken.square()?.sum_all()?)?;
        second.backward_step(&resumed.square()?.sum_all()?)?;
        rushlight::check::assert_close(&resumed, &unbroken)?;
        for (at, form) in rare_forms()?.iter().enumerate() {
            let loaded = checkpoint.get(&at.to_string())?.to_device(device())?;
            assert_eq!(loaded.to_string(), form.to_string());
        }
    }
    Ok(())
}

/// A run with AMSGrad, two groups, a schedule, a row-sparse gradient and random numbers.
struct Scheduled(ParamStore, AdamW, Schedule);

impl Scheduled {
    fn new() -> Result<Self> {
        let store = ParamStore::new(DType::F64, device());
        let start = tensor(WEIGHT).to_dtype(DType::F64)?;
        let weight = store.parameter_from("w", &start.to_layout(Layout::Csc)?)?;
        let table = ParamGroup::new([store.parameter_from("table", &start.t()?)?], 0.5);
        let optimizer = AdamW::new([weight], 0.25).betas(0.8, 0.5).amsgrad(true).group(table);
        let schedule = Schedule::cosine(&optimizer, 6, 0.).warmup(1, 0.5);
        Ok(Self(store, optimizer, schedule))
    }

    /// The gradients shrink, so the largest mean of squares is not the last.
    fn train(&mut self, steps: Range<usize>) -> Result<()> {
        let Self(store, optimizer, schedule) = self;
        for step in steps {
            schedule.apply(optimizer, step)?;
            let (rows, options) = (Tensor::randint(0, 4, [3], device())?, EmbeddingOptions::new());
            let x = nn::embedding_with(&rows, &store.get("table")?, options.sparse(true))?;
            let loss = x.matmul(&store.get("w")?)?.square()?.sum_all()?;
            optimizer.backward_step(&loss.div(1 << (2 * step))?)?;
        }
        Ok(())
    }
}

/// A sparse tensor of each dtype but `F32`, in all layouts in turn.
fn sparse_dtypes() -> Result<Vec<Tensor>> {
    use DType::*;
    let forms = [Bool, U8, I32, I64, F16, BF16, F64].into_iter().zip(LAYOUTS.into_iter().cycle());
    forms.map(|(dtype, layout)| tensor(WEIGHT).to_dtype(dtype)?.to_layout(layout)).collect()
}

/// Release 0.1.0 saved this fixture after three steps, and added its parameters after three more.
#[test]
fn a_run_of_version_1_goes_on_as_it_did_in_that_release() -> Result<()> {
    let checkpoint = Checkpoint::load(fixture("checkpoint_v1_amsgrad.safetensors"))?;
    let mut run = Scheduled::new()?;
    checkpoint.restore(&run.0, &mut run.1)?;
    run.train(3..6)?;
    for (name, parameter) in run.0.state_dict() {
        let expected = flat(&checkpoint.get(&name)?);
        approx::assert_relative_eq!(&flat(&parameter)[..], &expected[..], max_relative = 1e-12);
    }
    for (at, form) in sparse_dtypes()?.iter().enumerate() {
        let loaded = checkpoint.get(&at.to_string())?.to_device(device())?;
        assert_eq!(loaded.to_string(), form.to_string());
    }
    Ok(())
}

/// The dtype, shape and bytes of each array in a safetensors file, and its list of sparse tensors.
/// It shares no code with the reader under test.
fn contents(file: &[u8]) -> BTreeMap<String, Value> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut entries: BTreeMap<String, Value> = serde_json::from_slice(header).unwrap();
    let metadata = entries.remove("__metadata__").unwrap();
    for entry in entries.values_mut() {
        let [start, end] = [0, 1].map(|at| entry["data_offsets"][at].as_u64().unwrap() as usize);
        entry["data_offsets"] = data[start..end].into();
    }
    let layouts = serde_json::from_str(metadata["rushlight"].as_str().unwrap()).unwrap();
    entries.insert("rushlight".into(), layouts);
    entries
}

#[test]
fn checkpoints_of_version_1_lose_no_bit_on_their_way_through_a_model() -> Result<()> {
    type Build = fn(Vec<Tensor>) -> Box<dyn Optimizer>;
    let builds: [(&str, Build); 4] = [
        ("", |weights| Box::new(Adam::new(weights, 1.))),
        ("", |weights| Box::new(AdamW::new(weights, 1.))),
        ("_sgd", |weights| Box::new(Sgd::new(weights, 1.).momentum(0.5))),
        ("_adagrad", |weights| Box::new(Adagrad::new(weights, 1.))),
    ];
    for (name, build) in builds {
        let (mut store, mut extras) = (model(2.)?.0, vec!["epoch".to_string()]);
        if !name.is_empty() {
            store = ParamStore::new(DType::F32, device());
            store.parameter("w", [2, 4], Init::Zeros)?;
            extras = (0..rare_forms()?.len()).map(|at| at.to_string()).collect();
        }
        let path = fixture(&format!("checkpoint_v1{name}.safetensors"));
        let (old, mut optimizer) = (Checkpoint::load(&path)?, build(store.parameters()));
        old.restore(&store, &mut *optimizer)?;

        let mut new = Checkpoint::new(&store, &*optimizer);
        for extra in &extras {
            new = new.with(extra, &old.get(extra)?);
        }
        let mut saved = with_file("run.safetensors", "", |path| {
            new.save(path)?;
            Ok(contents(&std::fs::read(path)?))
        })?;
        // Release 0.1.0 saved no names.
        saved.remove("optimizer.param_groups.0.param_names").unwrap();
        assert_eq!(saved, contents(&std::fs::read(path)?), "{name}");
    }
    Ok(())
}

#[test]
fn a_checkpoint_of_a_later_version_asks_for_an_upgrade() -> Result<()> {
    let mut file = std::fs::read(fixture("checkpoint_v1.safetensors"))?;
    let key = br#"version\":"#;
    let at = file.windows(key.len()).position(|bytes| bytes == key).unwrap();
    file[at + key.len()] = b'9';
    assert_fails(
        with_file("run.safetensors", file, |path| Checkpoint::load(path)),
        &["Checkpoint::load", "run.safetensors", "format version 9", "upgrade"],
    );
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() -> Result<()> {
    // A checkpoint holds the generator, which other tests would reseed if this thread had no seed.
    rushlight::manual_seed(0);
    let checkpoint = Checkpoint::load(fixture("checkpoint_v1.safetensors"))?;

    let (store, _) = model(2.)?;
    let mut other_kind = Sgd::new(store.parameters(), 0.1);
    let before = bytes(&store, &other_kind)?;
    assert_fails(checkpoint.restore(&store, &mut other_kind), &["Checkpoint::restore", "exp_avg"]);
    assert!(bytes(&store, &other_kind)? == before);

    let other = ParamStore::new(DType::F32, device());
    other.parameter_from("strided", &tensor([1f32]))?;
    other.parameter_from("new", &tensor([1f32]))?;
    let mut optimizer = Adam::new(other.parameters(), 0.1);
    let before = bytes(&other, &optimizer)?;
    assert_fails(
        checkpoint.restore(&other, &mut optimizer),
        &["new", "sparse_coo", "strided", "[2, 4]"],
    );
    assert!(bytes(&other, &optimizer)? == before);
    Ok(())
}

#[test]
fn weights_travel_without_the_rest() -> Result<()> {
    let ((saved, _), (store, _)) = (model(1.)?, model(2.)?);
    with_file("weights.safetensors", "", |path| {
        io::save_all(path, saved.state_dict())?;
        assert_fails(Checkpoint::load(path), &["not a checkpoint", "load_all"]);
        store.load_state_dict(&io::load_all(path, device())?)
    })?;
    assert_eq!(flat(&store.get("sparse_bsc")?), flat(&tensor(WEIGHT)));
    Ok(())
}
