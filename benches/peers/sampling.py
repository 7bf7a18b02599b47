"""The peers' ways to do each case of sampling.rs."""

import scipy.spatial
import torch
from common import HAS_PYG, HAS_TORCH_SPARSE, Inputs, Prepare, Step
from torch import Tensor

NEAREST = 16


def neighbors(inputs: Inputs) -> Step:
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    x, first_hop = inputs["x"], int(inputs["first_hop"])
    data = Data(edge_index=inputs["edge_index"].cpu(), num_nodes=len(x))
    if x.numel() > 0:
        data.x = x.cpu()
    seeds = inputs["seeds"].cpu()
    loader = NeighborLoader(data, [15, 10, 5], seeds, batch_size=1024)
    batches = iter(loader)
    return lambda: next(batches).to(x.device).edge_index[1, :first_hop].double()


def tree_search(inputs: Inputs) -> Step:
    points = inputs["points"].numpy()

    def step() -> Tensor:
        tree = scipy.spatial.KDTree(points)
        distances, _ = tree.query(points, NEAREST + 1, workers=torch.get_num_threads())
        return torch.from_numpy(distances[:, -1]).float()

    return step


def all_pairs(inputs: Inputs) -> Step:
    points = inputs["points"]

    def last(part: Tensor) -> Tensor:
        return torch.cdist(part, points).topk(NEAREST + 1, largest=False).values[:, -1]

    return lambda: torch.cat([last(part) for part in points.split(512)])


def knn(inputs: Inputs) -> Step:
    """A tree wins in few dimensions, and matrix products in many."""
    points = inputs["points"]
    return tree_search(inputs) if points.shape[1] < 16 and points.is_cpu else all_pairs(inputs)


WAYS: dict[str, dict[str, Prepare]] = {
    "neighbors": {"PyG NeighborLoader": neighbors} if HAS_PYG and HAS_TORCH_SPARSE else {},
    "knn": {"KDTree or cdist": knn},
}
