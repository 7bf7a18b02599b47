//! Reads damaged files. Each gives sound tensors or an error with its path, and none a panic.

use std::path::Path;

use proptest::prelude::RngExt;
use rushlight::io::{self, Checkpoint, EdgeListOptions};
use rushlight::nn::ParamStore;
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Device, Layout, Result, Tensor};

use super::mutate::{self, Mutation};
use super::{assert_well_formed, effort, pick, rng_for, watched};

const CPU: Device = Device::Cpu;
const CASES: usize = 500;

type Reader = fn(&Path) -> Result<Vec<Tensor>>;

fn fuzz(name: &'static str, valid: Vec<Vec<u8>>, mutate: Mutation, read: Reader) {
    let outcome = watched(move |announce| {
        let (folder, rng) = (tempfile::tempdir().unwrap(), &mut rng_for(name));
        let path = folder.path().join(name);
        let is_accepted = |file: &[u8]| {
            announce(file.escape_ascii().to_string());
            std::fs::write(&path, file).unwrap();
            let tensors = read(&path).inspect_err(|error| assert!(error.message().contains(name)));
            tensors.map(|tensors| tensors.iter().for_each(assert_well_formed)).is_ok()
        };
        assert!(valid.iter().all(|file| is_accepted(file)));
        let (cases, mut accepted) = (CASES * effort(), 0);
        for _ in 0..cases {
            let mut file = pick(&valid, rng).clone();
            for _ in 0..rng.random_range(1..4) {
                file = mutate(&file, rng);
            }
            accepted += usize::from(is_accepted(&file));
        }
        println!("{name}: {accepted} of {cases} files accepted");
        assert!(0 < accepted && accepted < cases, "the damage must be neither fatal nor harmless");
    });
    assert_eq!(outcome, Ok(()));
}

fn fixtures(names: &[&str]) -> Vec<Vec<u8>> {
    names.iter().map(|name| std::fs::read(Path::new("io/fixtures").join(name)).unwrap()).collect()
}

fn saved(name: &str, save: impl FnOnce(&Path) -> Result<()>) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    save(&folder.path().join(name))?;
    Ok(std::fs::read(folder.path().join(name))?)
}

fn load_all(path: &Path) -> Result<Vec<Tensor>> {
    Ok(io::load_all(path, CPU)?.into_values().collect())
}

#[test]
fn matrix_market() {
    let files = [
        "matrix coordinate real general\n% note\n2 3 2\n1 2 .5\n2 3 1e1\n",
        "matrix coordinate integer skew-symmetric\n3 3 2\n2 1 4\n3 1 -2\n",
        "matrix coordinate pattern symmetric\n2 2 1\n2 1\n",
        "matrix array real symmetric\n2 2\n1\n2\n3\n",
        "matrix array integer general\n0 2\n",
        "vector coordinate real general\n3 1\n2 7\n",
    ];
    let files = files.map(|file| format!("%%MatrixMarket {file}").into());
    fuzz("a.mtx", files.into(), mutate::text, load_all);
}

#[test]
fn edge_lists() {
    let files = [
        "0 1\n1 2\n",
        "# note\n30\t7\t0.5\n7\t100\t2\n",
        "My graph;;\nsource;target;weight\n1;2;0,5\n2;3;1\n",
        "\"V1\" \"V2\"\n\"1\" 10 20\n\"2\" 20 30\n",
        "0 1 {'weight': 4}\n1 2 {'weight': 1, 'n': 2}\n",
        "% bip\n1::1::5::978300760\n",
        ",from,to\n0,Oslo,\"Paris, TX\"\n1,Rome,Oslo\n",
    ];
    fuzz("edges.txt", files.map(Into::into).into(), mutate::text, |path| {
        let new = EdgeListOptions::new();
        let with = |options| io::load_edge_list_with(path, CPU, options);
        let others = [
            new.header(true).bipartite(true),
            new.columns(1, 0).weight_column(None).text_ids(true),
        ];
        let lists = others.into_iter().flat_map(with).chain([with(new)?]);
        Ok(lists.map(|edges| edges.adjacency().unwrap()).collect())
    });
}

#[test]
fn numpy_arrays() -> Result<()> {
    let arrays =
        [Tensor::new([[1f32, 2.], [3., 4.]], CPU)?, Tensor::zeros([0, 2, 2], DType::I64, CPU)?];
    let files = arrays.iter().map(|array| saved("a.npy", |path| io::save(path, array)));
    fuzz("a.npy", files.collect::<Result<_>>()?, mutate::npy, load_all);
    Ok(())
}

#[test]
fn scipy_matrices() {
    let names = [
        "coo.npz",
        "coo_3d.npz",
        "csr.npz",
        "csc_unsorted.npz",
        "bsr.npz",
        "bsr_unsorted.npz",
        "dia.npz",
    ];
    fuzz("a.npz", fixtures(&names), mutate::npz, load_all);
}

#[test]
fn pytorch_files() {
    fuzz(
        "a.pt",
        fixtures(&["tensors.pt", "one.pt", "run.pt", "unsorted.pt"]),
        mutate::pt,
        load_all,
    );
    fuzz("old.pth", fixtures(&["run_old.pth"]), mutate::pickle, load_all);
}

#[test]
fn graphs() {
    fuzz("graph.npz", fixtures(&["graph.npz"]), mutate::npz, |path| {
        let graph = io::load_graph(path, CPU)?;
        Ok([graph.adjacency(), graph.features(), graph.labels()].map(Tensor::clone).into())
    });
}

#[test]
fn checkpoints() -> Result<()> {
    fn model(layout: Layout) -> Result<(ParamStore, Adam)> {
        let store = ParamStore::new(DType::F32, CPU);
        store.parameter_from("w", &Tensor::eye(2, DType::F32, CPU)?.to_layout(layout)?)?;
        let optimizer = Adam::new(store.parameters(), 0.1);
        Ok((store, optimizer))
    }
    let file = |layout| {
        let (store, mut optimizer) = model(layout)?;
        optimizer.backward_step(&store.get("w")?.sum_all()?)?;
        saved("run.safetensors", |path| Checkpoint::new(&store, &optimizer).save(path))
    };
    let files = [Layout::Strided, Layout::Coo, Layout::Csr, Layout::Bsc([1, 2])].map(file);
    fuzz(
        "run.safetensors",
        files.into_iter().collect::<Result<_>>()?,
        mutate::safetensors,
        |path| {
            let (checkpoint, (store, mut optimizer)) =
                (Checkpoint::load(path)?, model(Layout::Coo)?);
            let _may_fail = checkpoint.restore(&store, &mut optimizer);
            let _may_fail = optimizer.backward_step(&store.get("w")?.sum_all()?);
            Ok(store
                .state_dict()
                .into_values()
                .chain(optimizer.state_dict().into_values())
                .collect())
        },
    );
    Ok(())
}
