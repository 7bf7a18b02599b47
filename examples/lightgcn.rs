//! Trains LightGCN (He et al. 2020) to recommend items to users.
//!
//! Built with the feature `mpi` and started by `mpirun`, the ranks share each batch.

use std::path::PathBuf;

use clap::Parser;
use rushlight::autograd::no_grad;
use rushlight::distributed::World;
use rushlight::io::{self, Checkpoint};
use rushlight::nn::{self, GcnNormOptions, Init, ParamStore};
use rushlight::optim::Adam;
use rushlight::{DType, Device, Error, ErrorKind, Generator, Layout, Result, Tensor};
use rushlight::{metrics, sample, sparse};
use rushlight_examples::{DeviceChoice, on_all_ranks, progress_bar, report, train_on_batches};

const LAYERS: usize = 3;
const WIDTH: usize = 64;
const BATCH: usize = 2048;
const L2: f64 = 1e-4;
const RECOMMENDED: usize = 20;
/// The users whose scores for all items are held at once.
const USERS_AT_ONCE: usize = 256;

/// Trains LightGCN to recommend items, and reports its recall@20
#[derive(Parser)]
struct Args {
    /// A folder with train.npz and test.npz, SciPy matrices of users by items [default: generated]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// cpu, cuda for a GPU of each rank's own, or cuda:N
    #[arg(long, default_value = "cpu")]
    device: DeviceChoice,
    /// Each epoch draws as many examples as there are interactions
    #[arg(long, default_value_t = 5)]
    epochs: u32,
    /// Save here after each epoch, and resume from here if the file exists
    #[arg(long, value_name = "FILE.safetensors")]
    checkpoint: Option<PathBuf>,
    /// The seed of the embeddings and the sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// The interactions to train on and to test on, as CSR matrices of ones.
fn interactions(args: &Args, device: Device) -> Result<[Tensor; 2]> {
    let [train, test] = match &args.data {
        Some(folder) => ["train.npz", "test.npz"].map(|name| io::load(folder.join(name), device)),
        None => Generator::new(0).scope(|| generated(device))?.map(Ok),
    }
    .map(|matrix| {
        let nonzero = sparse::prune(&matrix?.to_layout(Layout::Csr)?, 0.)?;
        Tensor::ones_on(&nonzero.pattern()?, DType::F32)
    });
    let (train, test) = (train?, test?);
    if train.shape() != test.shape() || train.dim() != 2 || train.nnz()?.min(test.nnz()?) == 0 {
        let (train, test) = (train.shape(), test.shape());
        let message =
            format!("needs two non-empty matrices of one shape, got {train:?} and {test:?}");
        return Err(Error::new(ErrorKind::Shape, message));
    }
    Ok([train, test])
}

/// 1,000 users and 800 items of 20 genres. Each user likes half of one genre, and a few others.
fn generated(device: Device) -> Result<[Tensor; 2]> {
    let genres = |count: i64| Tensor::arange(0, count, DType::I64, device)?.remainder(20);
    let matches = genres(1000)?.unsqueeze(1)?.eq(genres(800)?)?;
    let draw = || Tensor::rand(matches.shape(), DType::F32, device);
    let liked = draw()?.lt(matches.where_cond(0.5, 0.002)?)?;
    let held_out = draw()?.lt(0.2)?;
    Ok([liked.logical_and(&held_out.logical_not()?)?, liked.logical_and(&held_out)?])
}

/// The normalised graph whose nodes are the users and then the items.
fn joint_graph(train: &Tensor) -> Result<Tensor> {
    let (users, nodes) = (train.size(0)?, train.size(0)? + train.size(1)?);
    let shift = Tensor::new([[0], [users as i64]], train.device())?;
    let edges = train.pattern()?.coordinates()?.add(shift)?;
    let both_ways = Tensor::cat(&[&edges, &edges.flip(0)?], 1)?;
    let graph =
        sparse::from_edge_index(&both_ways, None, [nodes, nodes])?.to_layout(Layout::Csr)?;
    nn::gcn_norm_with(&graph, GcnNormOptions::new().add_self_loops(false))
}

/// For some nodes, the mean of their embeddings after 0 to [`LAYERS`] hops, by Horner's rule.
///
/// The last hop needs only those nodes' `own` embeddings and their `rows` of the graph.
fn propagate(graph: &Tensor, embeddings: &Tensor, own: &Tensor, rows: &Tensor) -> Result<Tensor> {
    let inner = (1..LAYERS).try_fold(embeddings.clone(), |sum, _| embeddings.addmm(graph, &sum))?;
    own.addmm(rows, &inner)?.div((LAYERS + 1) as f64)
}

/// The `[3, count]` nodes of examples: a user, an item that they like, and one that they don't.
/// All users are equally likely.
fn draw_examples(train: &Tensor) -> Result<Tensor> {
    let chances = train.div(train.sum_keepdim(1)?)?.values()?;
    let pairs = train.pattern()?.coordinates()?;
    let pairs = pairs.index_select(1, &chances.multinomial(train.nnz()?, true)?)?;
    let (users, liked) = (pairs.select(0, 0)?, pairs.select(0, 1)?);
    let others = sample::negative_columns(train, &users)?;
    let first_item = train.size(0)? as i64;
    Tensor::stack(&[users, liked.add(first_item)?, others.add(first_item)?], 0)
}

/// Bayesian personalised ranking: the liked item should score above the other one.
fn ranking_loss(graph: &Tensor, embeddings: &Tensor, examples: &Tensor) -> Result<Tensor> {
    let (nodes, count) = (examples.flatten_all()?, examples.size(1)?);
    let own = embeddings.index_select(0, &nodes)?;
    let roles =
        propagate(graph, embeddings, &own, &graph.index_select(0, &nodes)?)?.split(count, 0)?;
    let margins = roles[0].mul(roles[1].sub(&roles[2])?)?.sum(1)?;
    let squares = own.square()?.sum_all()?;
    squares.mul(L2 / 2. / count as f64)?.sub(margins.logsigmoid()?.mean_all()?)
}

/// The mean share of a user's test items among their best new items, over users who have any.
fn recall(embeddings: &Tensor, train: &Tensor, test: &Tensor) -> Result<f64> {
    let (users, items) = (train.size(0)?, train.size(1)?);
    let item_columns = embeddings.narrow(0, users, items)?.t()?;
    let mut top_k = vec![];
    for start in (0..users).step_by(USERS_AT_ONCE) {
        let part = |all: &Tensor| all.narrow(0, start, USERS_AT_ONCE.min(users - start));
        let scores = part(embeddings)?.matmul(&item_columns)?;
        let (_, best) = scores.sub(part(train)?.mul(f32::MAX)?)?.topk(RECOMMENDED.min(items), 1)?;
        top_k.push(best);
    }
    metrics::recall_at_k(&Tensor::cat(&top_k, 0)?, &test.nonzero()?.t()?)
}

fn run(world: &World, args: Args) -> Result<f64> {
    let device = args.device.for_rank(world.local_rank());
    let [train, test] = interactions(&args, device)?;
    report(format!("{} interactions of users and items {:?}", train.nnz()?, train.shape()));
    let graph = joint_graph(&train)?;

    rushlight::manual_seed(args.seed);
    let store = ParamStore::new(DType::F32, device);
    let embeddings =
        store.parameter("embeddings", [graph.size(0)?, WIDTH], Init::Normal(0., 0.1))?;
    let mut optimizer = Adam::new(store.parameters(), 1e-3);
    world.broadcast_parameters(&store)?;
    let mut done = 0;
    if let Some(path) = &args.checkpoint
        && let Some(checkpoint) = world.resume(path, &store, &mut optimizer)?
    {
        done = checkpoint.get("epoch")?.item::<i64>()?;
        report(format!("resuming after epoch {done}"));
    }
    let loss_of = |examples: &Tensor| ranking_loss(&graph, &embeddings, examples);
    for epoch in done + 1..=args.epochs.into() {
        let batches = world.broadcast(&draw_examples(&train)?)?.split(BATCH, 1)?;
        let bar = progress_bar(batches.len());
        let batches = bar.wrap_iter(batches.iter());
        let loss = train_on_batches(world, &store, &mut optimizer, batches, loss_of)?;
        bar.finish_and_clear();
        report(format!("epoch {epoch:>4}: loss {:.4}", loss.item::<f64>()?));
        if let Some(path) = &args.checkpoint {
            let epoch = Tensor::new(epoch, Device::Cpu)?;
            world.save_checkpoint(
                &Checkpoint::new(&store, &optimizer).with("epoch", &epoch),
                path,
            )?;
        }
    }

    let propagated = no_grad(|| propagate(&graph, &embeddings, &embeddings, &graph))?;
    let recall = recall(&propagated, &train, &test)?;
    report(format!("recall@{RECOMMENDED}: {recall:.4}"));
    Ok(recall)
}

fn main() -> Result<()> {
    let args = Args::parse();
    on_all_ranks(|world| run(world, args)).map(drop)
}

#[test]
fn training_raises_the_recall() {
    let after =
        |epochs| run(&World::single(), Args::parse_from(["lightgcn", "--epochs", epochs])).unwrap();
    assert!(after("5") > after("0") + 0.1);
}

#[test]
fn a_resumed_run_ends_like_an_unbroken_one() {
    let folder = tempfile::tempdir().unwrap();
    let file_after = |name, epochs| {
        let path = folder.path().join(format!("{name}.safetensors"));
        let args = ["lightgcn", "--epochs", epochs, "--checkpoint", path.to_str().unwrap()];
        run(&World::single(), Args::parse_from(args)).unwrap();
        Checkpoint::load(path).unwrap().model()["embeddings"].to_vec::<f32>().unwrap()
    };
    let [first, resumed] = ["1", "2"].map(|epochs| file_after("broken", epochs));
    assert!(resumed != first && resumed == file_after("whole", "2"));
}

#[test]
fn recall_skips_known_items_and_users_with_no_test_item() -> Result<()> {
    // Both users rank the 30 items in order. The first knows 5, so is shown those from 5 to 24.
    let scores = [1f32, 1.].into_iter().chain((0..30).map(|item| -item as f32));
    let embeddings = Tensor::from_vec(scores.collect(), [32, 1], Device::Cpu)?;
    let of_first_user = |items: &[i64]| {
        let edges =
            Tensor::from_vec([items, &vec![0; items.len()]].concat(), (2, -1), Device::Cpu)?;
        sparse::from_edge_index(&edges, None, [2, 30])
    };
    let (train, test) = (of_first_user(&[0, 1, 2, 3, 4])?, of_first_user(&[5, 6, 24, 25])?);
    assert_eq!(recall(&embeddings, &train, &test)?, 0.75);
    Ok(())
}
