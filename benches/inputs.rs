//! The matrices and graphs that the cases run on.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Generator, Layout, LayoutOptions, Result, Tensor, io};

use crate::case::{Inputs, named};

const CPU: Device = Device::Cpu;

/// A matrix, and for a graph to train on, its nodes' features and labels.
pub struct Data {
    pub matrix: Tensor,
    pub nodes: Option<(Tensor, Tensor)>,
}

enum Source {
    /// Nodes, entries and features.
    Generated(usize, usize, usize),
    Graph(PathBuf),
    Edges(PathBuf),
    Matrix(PathBuf),
}

/// Loaded when a case first needs it.
pub struct Workload {
    pub name: &'static str,
    source: Source,
    data: OnceCell<Data>,
}

/// The generated workloads, and those of the real ones that `folder` has.
pub fn workloads(folder: Option<&Path>) -> Vec<Rc<Workload>> {
    let real = |name, source: fn(PathBuf) -> Source, file: &str| {
        Some((name, source(folder.map(|folder| folder.join(file)).filter(|path| path.exists())?)))
    };
    let sources = [
        Some(("dense-ish", Source::Generated(20_000, 3_400_000, 1))),
        real("Cora", Source::Graph, "graphs/planetoid_cora.npz"),
        real("Coauthor Physics", Source::Graph, "graphs/coauthor_phy.npz"),
        real("com-DBLP", Source::Edges, "graphs/com-dblp.tsv.gz"),
        real("Slashdot", Source::Edges, "graphs/soc-Slashdot0902.txt.gz"),
        real("pkustk02", Source::Matrix, "matrices/pkustk02.mtx.gz"),
        real("usroads", Source::Matrix, "matrices/usroads.mtx.gz"),
        real("pruned 90%", Source::Matrix, "matrices/pruned_ffn_90.npz"),
        real("pruned 98%", Source::Matrix, "matrices/pruned_ffn_98.npz"),
        real("Gowalla", Source::Matrix, "gowalla/train.npz"),
    ];
    let workload = |(name, source)| Rc::new(Workload { name, source, data: OnceCell::new() });
    let others = sources.into_iter().flatten().map(workload);
    [Workload::arxiv("arxiv-sized", 1)].into_iter().chain(others).collect()
}

impl Workload {
    /// The arxiv-sized graph with `times` as many nodes and entries.
    pub fn arxiv(name: &'static str, times: usize) -> Rc<Self> {
        let source = Source::Generated(169_343 * times, 2_500_000 * times, 128);
        Rc::new(Self { name, source, data: OnceCell::new() })
    }

    pub fn data(&self) -> Result<&Data> {
        if let Some(data) = self.data.get() {
            return Ok(data);
        }
        let alone = |matrix| Data { matrix, nodes: None };
        let data = match &self.source {
            Source::Generated(nodes, entries, features) => {
                Generator::new(1).scope(|| generate(*nodes, *entries, *features))?
            }
            Source::Graph(path) => {
                let graph = io::load_graph(path, CPU)?;
                Data {
                    matrix: graph.adjacency().clone(),
                    nodes: Some((graph.features().clone(), graph.labels().clone())),
                }
            }
            Source::Edges(path) => alone(io::load_edge_list(path, CPU)?.adjacency()?),
            Source::Matrix(path) => alone(io::load(path, CPU)?),
        };
        Ok(self.data.get_or_init(|| data))
    }

    /// The CSR arrays of the matrix, with random values.
    pub fn arrays(&self) -> Result<Inputs> {
        let matrix = self.data()?.matrix.to_layout(Layout::Csr)?;
        csr_arrays("a", &matrix.with_values(&Tensor::rand([matrix.nnz()?], DType::F32, CPU)?)?)
    }
}

/// A symmetric power-law graph with shuffled ids, in which half the edges stay within a class.
fn generate(nodes: usize, entries: usize, features: usize) -> Result<Data> {
    const CLASSES: usize = 40;
    // Squaring gives degrees with a tail of exponent 3, as preferential attachment does.
    let ends = || {
        Tensor::rand([entries / 2], DType::F64, CPU)?
            .square()?
            .mul(nodes - CLASSES)?
            .to_dtype(DType::I64)
    };
    let (sources, targets) = (ends()?, ends()?);
    let alike = targets.sub(targets.remainder(CLASSES)?)?.add(sources.remainder(CLASSES)?)?;
    let targets =
        Tensor::rand([entries / 2], DType::F32, CPU)?.lt(0.5)?.where_cond(alike, targets)?;
    let ids = Tensor::randperm(nodes, CPU)?;
    let edges = sparse::from_edge_index(
        &ids.i(&Tensor::stack(&[sources, targets], 0)?)?,
        None,
        [nodes, nodes],
    )?;

    let labels = ids.argsort(0, false)?.remainder(CLASSES)?;
    let centres = Tensor::randn([CLASSES, features], DType::F32, CPU)?.mul(0.3)?;
    let features = Tensor::randn([nodes, features], DType::F32, CPU)?.add(centres.i(&labels)?)?;
    Ok(Data {
        matrix: sparse::to_undirected(&edges, Reduce::Max)?.sign()?,
        nodes: Some((features, labels)),
    })
}

/// The arrays of `matrix` in CSR form, under `name`.
pub fn csr_arrays(name: &str, matrix: &Tensor) -> Result<Inputs> {
    let csr = matrix
        .to_dtype(DType::F32)?
        .to_layout_with(Layout::Csr, LayoutOptions::new().index_dtype(DType::I32))?;
    let shape = Tensor::new([csr.shape()[0] as i64, csr.shape()[1] as i64], CPU)?;
    let arrays = named([
        ("crow", csr.crow_indices()?),
        ("col", csr.col_indices()?),
        ("values", csr.values()?),
        ("shape", shape),
    ]);
    Ok(arrays.into_iter().map(|(part, array)| (format!("{name}.{part}"), array)).collect())
}

/// The matrix that [`csr_arrays`] took apart.
pub fn csr(inputs: &Inputs, name: &str) -> Result<Tensor> {
    let [crow, col, values, shape] =
        ["crow", "col", "values", "shape"].map(|part| &inputs[&format!("{name}.{part}")]);
    Tensor::sparse_csr(crow, col, values, shape.to_vec::<i64>()?)
}

/// Normally distributed `F32`s.
pub fn normal<const N: usize>(shape: [usize; N]) -> Result<Tensor> {
    Tensor::randn(shape, DType::F32, CPU)
}
