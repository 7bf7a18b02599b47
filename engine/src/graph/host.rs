//! A graph as the host sees it, where searches and draws are made.

use rushlight_dense::{IndexMap, Indices, bail, ensure};
use rushlight_sparse::sampling::{Links, Neighbors, Pairs};

use super::{Edges, Graph};
use crate::{DType, Device, Result, Tensor};

impl Graph {
    /// Each edge's source and target. A GPU's are fetched and grouped once.
    pub(crate) fn ends_on_host(&self) -> Result<[IndexMap; 2]> {
        let ends = [self.sources(), self.targets()];
        if ends.iter().all(|end| end.sources().home() == Device::Cpu) {
            return Ok(ends.map(IndexMap::clone));
        }
        let pattern = self.edges.pattern()?.to_device(Device::Cpu)?;
        Ok([pattern.positions_in(&[1])?, pattern.positions_in(&[0])?])
    }

    /// The edges into each node; if `weighted`, with their attributes as weights.
    pub(crate) fn incoming(&self, weighted: bool) -> Result<Neighbors> {
        let own = [self.sources(), self.targets()].map(IndexMap::clone);
        let [sources, targets] = if weighted { self.ends_on_host()? } else { own };
        self.weigh(Neighbors::new(&targets, sources.sources())?, weighted)
    }

    /// [`incoming`](Self::incoming) for the edges out of each node, on the host.
    pub(crate) fn outgoing(&self, weighted: bool) -> Result<Neighbors> {
        let [sources, targets] = self.ends_on_host()?;
        self.weigh(Neighbors::new(&sources, targets.sources())?, weighted)
    }

    fn weigh(&self, neighbors: Neighbors, weighted: bool) -> Result<Neighbors> {
        match self.edge_attr() {
            _ if !weighted => Ok(neighbors),
            Some(weights) if weights.dim() == 1 => neighbors.weighted(&weights.to_vec()?),
            _ => bail!(
                Argument,
                "weighted draws need a vector of weights, but got {self:?}; use `with_edge_attr`"
            ),
        }
    }

    /// The pairs of nodes that edges join. Unless `directed`, a pair of one kind has no order.
    pub(crate) fn links(&self, directed: bool) -> Result<Links> {
        let (kind, pairs) = match (self.is_bipartite, directed) {
            (true, _) => (0, Pairs::Bipartite(self.num_sources(), self.num_targets())),
            (false, true) => (1, Pairs::Ordered(self.num_nodes())),
            (false, false) => (2, Pairs::Unordered(self.num_nodes())),
        };
        let pattern = self.edges.pattern()?.to_device(Device::Cpu)?;
        let find = || Links::new(pairs, &pattern.coordinates(1)?, &pattern.coordinates(0)?);
        pattern.view("links", &[kind], find)
    }

    /// Whether training may change the attributes.
    pub(crate) fn is_tracked(&self) -> bool {
        self.edge_attr().is_some_and(Tensor::requires_grad)
    }

    /// The `chosen` edges with their attributes, between `counts` nodes that `ends` name anew.
    pub(crate) fn renumbered(
        &self,
        chosen: &Indices,
        ends: [Indices; 2],
        counts: [usize; 2],
    ) -> Result<Self> {
        let [sources, targets] = [0, 1].map(|end| IndexMap::new(ends[end].clone(), counts[end]));
        let rows =
            |attr: &Tensor| attr.gather_by(&IndexMap::new(chosen.clone(), self.num_edges()), 0);
        Ok(self.with_edges(Edges::new(sources, targets)?, self.map_attr(rows)?))
    }
}

impl Tensor {
    /// A user's vector of ids below `bound`, which must be on `device`.
    pub(crate) fn ids(&self, bound: usize, device: Device) -> Result<Indices> {
        self.ids_checked_on(device, bound, device)
    }

    /// [`ids`](Self::ids) on the host, where a bad one fails at once.
    pub(crate) fn ids_on_host(&self, bound: usize, device: Device) -> Result<Indices> {
        self.ids_checked_on(Device::Cpu, bound, device)
    }

    fn ids_checked_on(&self, home: Device, bound: usize, device: Device) -> Result<Indices> {
        device.expect_same(self.device())?;
        ensure!(self.dim() <= 1, Shape, "the ids must be a vector, got shape {:?}", self.shape());
        ensure!(
            self.dtype() != DType::Bool,
            DType,
            "the ids must be i32 or i64, got a mask; `nonzero()?.flatten_all()` lists its positions"
        );
        Ok(IndexMap::from_index(&self.array()?.to_device(home)?, bound)?.sources().clone())
    }
}
