"""Records what PyTorch and PyG compute, for the tests beside this file.

    python record.py torch    # writes torch.json
    python record.py pyg      # writes pyg.json; needs torch_geometric
    python record.py cells    # writes cells.json, with the cells and two norms; needs it too
    python record.py edges    # writes edges.json, with graph layers on awkward lists of edges

A case holds inputs and weights, the output with its node's name, and the gradients for the seed
cos(0), cos(1), ... A start holds the mean, spread and extreme of a new layer's parameters.
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn, tensor

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
CASES, STARTS = {}, {}


def rand(*shape):
    """Short numbers keep the file small. None is zero, so none is lost in a sparse layout."""
    return torch.randint(-100, 100, shape).add(0.5).div(100)


def encode(values):
    kind = {torch.bool: "bool", torch.int64: "int"}.get(values.dtype, "float")
    numbers = [float(f"{x:.11g}") for x in values.double().flatten().tolist()]
    return [kind, list(values.shape), [int(x) if x.is_integer() else x for x in numbers]]


def encode_all(named):
    return {name: encode(values) for name, values in named if values is not None}


def case(name, layer, *inputs, run=None, named=True):
    """`run` calls the layer. `named` says that PyTorch's name of the node is promised."""
    module = layer if isinstance(layer, nn.Module) else nn.Module()
    for parameter in module.parameters():
        parameter.data = rand(*parameter.shape)
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    state = encode_all(module.state_dict().items())
    output = run(layer, *inputs) if run else layer(*inputs)
    output.backward(torch.arange(output.numel()).double().cos().view_as(output))
    gradients = [(str(i), x.grad) for i, x in enumerate(inputs)]
    gradients += [(key, parameter.grad) for key, parameter in module.named_parameters()]
    CASES[name] = {
        "inputs": [encode(x) for x in inputs],
        "state": state,
        "output": encode(output),
        "node": type(output.grad_fn).__name__ if named else None,
        "gradients": encode_all(gradients),
        "buffers": encode_all(module.named_buffers()),
    }


def start(name, layer):
    STARTS[name] = {
        key: [round(x.item(), 5) for x in (p.mean(), p.std(), p.abs().max())]
        for key, p in layer.named_parameters()
    }


def dense_layers():
    case("linear", nn.Linear(4, 2), rand(2, 4))
    case("linear_vector", nn.Linear(4, 2), rand(4))
    case("linear_batch", nn.Linear(4, 2), rand(2, 3, 4))
    case("linear_unbiased", nn.Linear(4, 2, bias=False), rand(2, 4))
    case("sequential", nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)), rand(3, 3))
    case("layer_norm", nn.LayerNorm(4), rand(3, 4))
    case("layer_norm_matrix", nn.LayerNorm((2, 3), eps=0.1, bias=False), rand(2, 2, 3))
    case("layer_norm_bare", nn.LayerNorm(3, elementwise_affine=False), rand(3))
    case("batch_norm", nn.BatchNorm1d(3), rand(4, 3))
    case("batch_norm_images", nn.BatchNorm2d(2, eps=0.1, momentum=0.3), rand(2, 2, 2, 3))
    bare = nn.BatchNorm1d(2, affine=False, track_running_stats=False)
    case("batch_norm_bare", bare.eval(), rand(2, 2, 3))
    trained = nn.BatchNorm1d(3)
    trained.running_mean, trained.running_var = rand(3), rand(3).abs()
    case("batch_norm_eval", trained.eval(), rand(2, 3))
    start("linear", nn.Linear(50, 400))


def embeddings():
    matrix, vector = tensor([[1, 0, 1], [4, 2, 0]]), tensor([3, 1, 1, 0, 4, 1])
    offsets = tensor([0, 3, 3, 5])
    case("embedding", nn.Embedding(5, 2), matrix)
    case("embedding_padded", nn.Embedding(5, 2, padding_idx=1), matrix)
    case("bag_matrix", nn.EmbeddingBag(5, 2), matrix)
    for mode in ["sum", "mean", "max"]:
        case(f"bag_{mode}", nn.EmbeddingBag(5, 2, mode=mode, padding_idx=1), vector, offsets)
    weighted = nn.EmbeddingBag(5, 2, mode="sum", include_last_offset=True)
    case("bag_weighted", weighted, vector, tensor([0, 3, 3, 6]), rand(6))


def convolutions():
    case("conv1d", nn.Conv1d(2, 3, 2), rand(2, 2, 4))
    case("conv1d_single", nn.Conv1d(2, 2, 3, stride=2, padding=2, bias=False), rand(2, 5))
    case("conv2d", nn.Conv2d(2, 2, 2), rand(2, 2, 3, 3))
    full = nn.Conv2d(4, 2, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
    case("conv2d_options", full, rand(1, 4, 3, 4))
    case("max_pool1d", nn.MaxPool1d(2), rand(2, 2, 5))
    case("max_pool2d", nn.MaxPool2d(2), rand(1, 2, 4, 5))
    ties = torch.randint(-3, 0, (2, 4, 4)).double()
    case("max_pool2d_ties", nn.MaxPool2d(3, stride=(1, 2), padding=1), ties)
    case("avg_pool1d", nn.AvgPool1d(3, stride=2, padding=1), rand(2, 5))
    case("avg_pool2d", nn.AvgPool2d((2, 3)), rand(2, 1, 4, 4))
    start("conv2d", nn.Conv2d(8, 400, 3, groups=2))


def attention():
    def function(name, *masks, **options):
        def run(*inputs):
            return F.scaled_dot_product_attention(*inputs, **options)

        case(name, run, rand(2, 4, 3), rand(2, 4, 3), rand(1, 4, 2), *masks, named=False)

    def layer(name, module, inputs, **masks):
        def run(layer, query, key, value, *given):
            return layer(query, key, value, **dict(zip(masks, given, strict=True)))[0]

        case(name, module, *inputs, *masks.values(), run=run)

    allowed = tensor([[1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1], [0, 1, 0, 0]]).bool()
    function("attention")
    function("attention_causal", is_causal=True, scale=0.3)
    function("attention_masked", allowed)
    function("attention_offsets", rand(4, 4))

    def heads(**options):
        return nn.MultiheadAttention(4, 2, **options)

    layer("multihead", heads(), [rand(3, 2, 4), rand(2, 2, 4), rand(2, 2, 4)])
    single = [rand(2, 4), rand(3, 4), rand(3, 4)]
    layer("multihead_single", heads(bias=False), single, attn_mask=rand(2, 2, 3))
    layer(
        "multihead_masked",
        heads(batch_first=True),
        [rand(2, 2, 4), rand(2, 4, 4), rand(2, 4, 4)],
        attn_mask=tensor([[0, 1, 0, 0], [1, 0, 0, 1]]).bool(),
        key_padding_mask=tensor([[0, 0, 0, 1], [0, 0, 1, 0]]).bool(),
    )
    start("multihead", nn.MultiheadAttention(400, 4))


def losses():
    def loss(name, function, *inputs, **options):
        for how in ["mean", "sum", "none"]:
            case(f"{name}_{how}", lambda *x, r=how: function(*x, reduction=r, **options), *inputs)

    weight = tensor([0.5, 2, 1.5])
    labels, grid = tensor([2, 0, 1, 2]), tensor([[0, 2], [1, -100]])
    loss("entropy", F.cross_entropy, rand(4, 3), labels)
    loss("entropy_single", F.cross_entropy, rand(3), tensor(1))
    loss("entropy_grid", F.cross_entropy, rand(2, 3, 2), grid, weight=weight)
    smooth = {"weight": weight, "label_smoothing": 0.2}
    loss("entropy_smooth", F.cross_entropy, rand(4, 3), labels, ignore_index=1, **smooth)
    loss("entropy_soft", F.cross_entropy, rand(2, 3), rand(2, 3).abs(), **smooth)
    loss("nll", F.nll_loss, rand(4, 3), labels, weight=weight, ignore_index=0)
    loss("mse", F.mse_loss, rand(2, 2), rand(2, 2))
    loss("l1", F.l1_loss, rand(2, 2), rand(2, 2))
    loss("huber", F.huber_loss, tensor([0.25, 2, -3, 1]), tensor([0, 0.5, 1, 0.5]), delta=0.5)
    binary = F.binary_cross_entropy_with_logits
    loss("binary", binary, tensor([0, 800, -800, 0.3]), tensor([1, 0, 1, 0.25]))
    factors = {"weight": tensor([[2], [0.5]]), "pos_weight": weight}
    loss("binary_weighted", binary, rand(2, 3), rand(2, 3).abs(), **factors)


def uneven_pooling():
    overhang = {"stride": 2, "padding": 1, "ceil_mode": True}
    case("max_pool1d_ceil", nn.MaxPool1d(3, ceil_mode=True), rand(2, 2))
    case("max_pool2d_ceil", nn.MaxPool2d((3, 2), **overhang), rand(1, 4, 5))
    case("avg_pool2d_ceil", nn.AvgPool2d((3, 2), **overhang), rand(1, 4, 5))
    case("avg_pool2d_inner", nn.AvgPool2d(3, count_include_pad=False, **overhang), rand(1, 4, 3))
    case("adaptive_max_pool1d", nn.AdaptiveMaxPool1d(5), rand(1, 2, 3))
    ties = torch.randint(-2, 0, (1, 5, 7)).double()
    case("adaptive_max_pool2d", nn.AdaptiveMaxPool2d((3, 4)), ties)
    case("adaptive_avg_pool1d", nn.AdaptiveAvgPool1d(3), rand(2, 8))
    case("adaptive_avg_pool2d", nn.AdaptiveAvgPool2d((2, 3)), rand(2, 1, 4, 2))


def cross_attention():
    layer, inputs = nn.MultiheadAttention(4, 2, kdim=3, vdim=2), [(2, 2, 4), (3, 2, 3), (3, 2, 2)]
    case("multihead_widths", layer, *[rand(*x) for x in inputs], run=lambda f, *x: f(*x)[0])
    start("multihead_widths", nn.MultiheadAttention(400, 4, kdim=30, vdim=900))


def graph_layers():
    import torch_geometric.nn as pyg
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_dense_adj

    # Node 2 has a self-loop, node 4 only sends, and node 5 has no edge. In the block, the targets
    # are the first four sources.
    graph = tensor([[1, 0, 2, 3, 4, 0, 1, 3], [0, 1, 2, 2, 3, 2, 3, 0]])
    block = tensor([[1, 5, 2, 4, 0, 5], [0, 0, 2, 2, 3, 3]])
    repeated = torch.cat([graph, graph[:, :2]], 1)

    def conv(name, layer, edges, *attributes, features=3, run=None):
        def default(layer, x, edges, *attributes):
            return layer((x, x[:4]) if name.endswith("block") else x, edges, *attributes)

        case(name, layer, rand(6, features), edges, *attributes, run=run or default, named=False)

    def normalized(**options):
        def run(edges, weights):
            edges, weights = gcn_norm(edges, weights, 6, **options)
            return to_dense_adj(edges, edge_attr=weights, max_num_nodes=6)[0].t()

        return run

    weights = rand(8).abs()
    case("gcn_norm", normalized(), graph, weights, named=False)
    case("gcn_norm_improved", normalized(improved=True), graph, weights, named=False)
    cycle = tensor([[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]])
    case("gcn_norm_bare", normalized(add_self_loops=False), cycle, weights[:5], named=False)
    conv("gcn_narrowing", pyg.GCNConv(3, 2), graph, weights)
    conv("gcn_widening", pyg.GCNConv(2, 4), graph, weights, features=2)
    conv("gcn_repeated", pyg.GCNConv(3, 2, bias=False), repeated)

    conv("sage", pyg.SAGEConv(3, 2), graph)
    conv("sage_repeated", pyg.SAGEConv(3, 4), repeated)
    conv("sage_block", pyg.SAGEConv(3, 2), block)
    conv("sage_sum", pyg.SAGEConv(3, 2, aggr="sum", root_weight=False, bias=False), graph)
    conv("sage_max", pyg.SAGEConv(3, 2, aggr="max", normalize=True), graph)
    conv("sage_project", pyg.SAGEConv(3, 2, project=True), graph)

    conv("gat", pyg.GATConv(3, 2), graph)
    conv("gat_heads", pyg.GATConv(3, 2, heads=3), graph)
    conv("gat_block", pyg.GATConv(3, 2, heads=2, residual=True), block)
    bare = {"concat": False, "negative_slope": 0.1, "add_self_loops": False}
    conv("gat_mean", pyg.GATConv(3, 2, heads=2, **bare), graph)
    conv("gat_edges", pyg.GATConv(3, 2, heads=2, edge_dim=2), graph, rand(8, 2))
    conv("gat_weights", pyg.GATConv(3, 2, edge_dim=1, bias=False), graph, weights)

    conv("transformer", pyg.TransformerConv(3, 2, heads=2), graph)
    conv("transformer_block", pyg.TransformerConv(3, 2, heads=2, concat=False, beta=True), block)
    edged = pyg.TransformerConv(3, 2, heads=2, edge_dim=3, root_weight=False)
    conv("transformer_edges", edged, graph, rand(8, 3))

    conv("gin", pyg.GINConv(nn.Linear(3, 2), eps=0.25), repeated)
    conv("gin_block", pyg.GINConv(nn.Linear(3, 2), train_eps=True), block)

    batch = tensor([3, 0, 0, 3, 1, 0])
    for how in ["add", "mean", "max"]:
        pool = getattr(pyg, f"global_{how}_pool")
        case(f"pool_{how}", lambda x, b, pool=pool: pool(x, b, 5), rand(6, 2), batch, named=False)

    start("gcn", pyg.GCNConv(50, 400))
    start("sage", pyg.SAGEConv(50, 400))
    start("gat", pyg.GATConv(50, 50, heads=8, edge_dim=20, residual=True))
    start("transformer", pyg.TransformerConv(50, 50, heads=8, edge_dim=20, beta=True))


def layers_on_edge_lists():
    import torch_geometric.nn as pyg

    # The edge 1 -> 0 and the loop at 2 repeat, 3 and 4 only send, and 5 has no edge. The pair has
    # six sources and four targets. Edge 6 and the loop at 1 weigh nothing.
    awkward = tensor([[1, 2, 0, 1, 3, 2, 0, 4, 1], [0, 2, 1, 0, 2, 2, 2, 1, 1]])
    attributes = {
        "weights": lambda count: rand(count).abs() * tensor([1, 1, 1, 1, 1, 1, 0, 1, 0])[:count],
        "features": lambda count: rand(count, 2),
        "types": lambda count: tensor([0, 3, 1, 0, 3, 0, 3, 1, 0])[:count],
    }

    def layer(name, build, attr=None, shapes=("",), target_width=3, **arguments):
        """The inputs are x, the edges, their attributes if any, and for a pair the targets' x."""

        def run(layer, x, edges, *rest):
            if shape == "_pair":
                x, rest = (x, rest[-1]), rest[:-1]
            if attr == "weights" and shape != "_empty":
                # Of repeated loops only the last counts, but PyTorch gives the others its gradient.
                rest = [torch.where(torch.arange(9) == 1, rest[0].detach(), rest[0])]
            return layer(x, edges, *rest, **arguments)

        for shape in shapes:
            edges = awkward[:, :0] if shape == "_empty" else awkward
            rest = [attributes[attr](edges.size(1))] if attr else []
            rest += [rand(4, target_width)] if shape == "_pair" else []
            module = build((2, target_width) if shape == "_pair" else 2)
            case(f"on_{name}{shape}", module, rand(6, 2), edges, *rest, run=run, named=False)

    def sized(kind, *sizes, **options):
        return lambda channels: kind(channels, *sizes, **options)

    def around(kind, inputs=2, **options):
        return lambda _: kind(nn.Linear(inputs, 2), **options)

    both, every = ("", "_empty"), ("", "_empty", "_pair")
    layer("gcn", sized(pyg.GCNConv, 3), shapes=both)
    layer("gcn_weighted", sized(pyg.GCNConv, 2), "weights", both)
    layer("gcn_improved", sized(pyg.GCNConv, 2, improved=True), "weights")
    layer("gcn_improved_bare", sized(pyg.GCNConv, 2, improved=True))
    layer("gcn_no_loops", sized(pyg.GCNConv, 2, add_self_loops=False, bias=False))
    layer("gcn_raw", sized(pyg.GCNConv, 2, normalize=False))
    layer("sage", sized(pyg.SAGEConv, 2), shapes=every)
    layer("sage_max", sized(pyg.SAGEConv, 2, aggr="max"), shapes=every)
    layer("sage_project", sized(pyg.SAGEConv, 2, aggr="sum", project=True), shapes=["_pair"])
    layer("gin", around(pyg.GINConv, eps=0.5), shapes=every, target_width=2)
    layer("gine", around(pyg.GINEConv, train_eps=True), "features", every, 2)
    layer("gine_mapped", around(pyg.GINEConv, edge_dim=2), "features")
    layer("edge", around(pyg.EdgeConv, 4), shapes=every, target_width=2)
    layer("edge_mean", around(pyg.EdgeConv, 4, aggr="mean"))

    for name, kind in [("gat", pyg.GATConv), ("gatv2", pyg.GATv2Conv)]:
        layer(name, sized(kind, 2, heads=2), shapes=every)
        layer(f"{name}_edged", sized(kind, 2, edge_dim=2, residual=True), "features", every)
        layer(f"{name}_filled", sized(kind, 2, edge_dim=2, fill_value=0.5), "features")
        bare = {"concat": False, "negative_slope": 0.1, "add_self_loops": False, "bias": False}
        layer(f"{name}_bare", sized(kind, 2, heads=2, **bare))
    layer("gatv2_shared", sized(pyg.GATv2Conv, 2, share_weights=True))
    layer("transformer", sized(pyg.TransformerConv, 2), shapes=every)
    edged = sized(pyg.TransformerConv, 1, heads=2, edge_dim=2, beta=True)
    layer("transformer_edged", edged, "features", every)
    layer("gated", sized(pyg.ResGatedGraphConv, 2), shapes=every)
    edged = sized(pyg.ResGatedGraphConv, 2, edge_dim=2, root_weight=False, act=nn.Tanh())
    layer("gated_edged", edged, "features", every)

    layer("cheb", sized(pyg.ChebConv, 2, 4), shapes=both)
    layer("cheb_weighted", sized(pyg.ChebConv, 2, 3), "weights")
    layer("cheb_walk", sized(pyg.ChebConv, 2, 3, normalization="rw"), "weights", lambda_max=1.5)
    layer("cheb_plain", sized(pyg.ChebConv, 2, 3, normalization=None, bias=False), "weights")
    layer("appnp", lambda _: pyg.APPNP(3, 0.1), shapes=both)
    layer("appnp_weighted", lambda _: pyg.APPNP(2, 0.3), "weights")
    layer("appnp_raw", lambda _: pyg.APPNP(2, 0.3, normalize=False))
    layer("rgcn", sized(pyg.RGCNConv, 2, 4), "types", every)
    layer("rgcn_bases", sized(pyg.RGCNConv, 3, 4, num_bases=2, aggr="sum"), "types", every)
    layer("rgcn_blocks", sized(pyg.RGCNConv, 4, 4, num_blocks=2, root_weight=False), "types")
    layer("rgcn_max", sized(pyg.RGCNConv, 2, 4, aggr="max", bias=False), "types")

    start("gatv2", pyg.GATv2Conv((50, 30), 50, heads=8, edge_dim=20, residual=True))
    start("gated", pyg.ResGatedGraphConv(50, 400, edge_dim=20))
    start("cheb", pyg.ChebConv(50, 400, 2))
    start("rgcn", pyg.RGCNConv(50, 400, 40, num_bases=10))


def layers_on_relations():
    import torch_geometric.nn as pyg

    likes, follows = ("user", "likes", "item"), ("user", "follows", "user")
    serves = ("item", "serves", "user")

    def run(layer, users, items, liking, following):
        edges = {likes: liking, follows: following, serves: liking.flip(0)}
        output = layer({"user": users, "item": items}, edges)
        return torch.cat([output["user"].flatten(), output["item"].flatten()])

    for how in ["sum", "mean", "max", "cat"]:
        layers = {
            likes: pyg.SAGEConv((2, 3), 2),
            serves: pyg.GATConv((3, 2), 2, add_self_loops=False),
            follows: pyg.GCNConv(2, 2),
        }
        edges = tensor([[0, 2, 2, 2], [1, 0, 1, 1]]), tensor([[0, 1, 1], [1, 1, 2]])
        layer = pyg.HeteroConv(layers, aggr=how)
        case(f"hetero_{how}", layer, rand(3, 2), rand(2, 3), *edges, run=run, named=False)


def cells_and_norms():
    from torch_geometric.nn import GraphNorm

    def lstm(name, cell, *inputs):
        def run(cell, x, *state):
            return torch.stack(cell(x, state or None))

        case(name, cell, *inputs, run=run, named=False)

    case("gru", nn.GRUCell(3, 2), rand(4, 3), rand(4, 2), named=False)
    case("gru_first", nn.GRUCell(3, 2), rand(2, 3), named=False)
    case("gru_single", nn.GRUCell(3, 2, bias=False), rand(3), rand(2), named=False)
    lstm("lstm", nn.LSTMCell(3, 2), rand(4, 3), rand(4, 2), rand(4, 2))
    lstm("lstm_first", nn.LSTMCell(3, 2), rand(2, 3))
    lstm("lstm_single", nn.LSTMCell(3, 2, bias=False), rand(3), rand(2), rand(2))
    case("rms_norm", nn.RMSNorm(4), rand(3, 4), named=False)
    case("rms_norm_matrix", nn.RMSNorm((2, 3), eps=0.1), rand(2, 2, 3), named=False)
    case("rms_norm_tiny", nn.RMSNorm(3, elementwise_affine=False), rand(3) * 1e-8, named=False)
    # Out of order, with a graph of no nodes and a graph of one.
    case("graph_norm", GraphNorm(3), rand(6, 3), tensor([3, 0, 0, 3, 2, 0]), named=False)
    case("graph_norm_single", GraphNorm(3, eps=0.1), rand(4, 3), named=False)
    start("gru", nn.GRUCell(20, 200))
    start("lstm", nn.LSTMCell(20, 200))
    start("rms_norm", nn.RMSNorm(400))
    start("graph_norm", GraphNorm(400))


def main():
    source = sys.argv[1]
    groups = {
        "torch": [
            dense_layers,
            embeddings,
            convolutions,
            attention,
            losses,
            uneven_pooling,
            cross_attention,
        ],
        "pyg": [graph_layers],
        "cells": [cells_and_norms],
        "edges": [layers_on_edge_lists, layers_on_relations],
    }
    for record in groups[source]:
        record()

    def lines(named):
        compact = {"separators": (",", ":"), "allow_nan": False}
        return ",\n".join(f'"{key}":{json.dumps(x, **compact)}' for key, x in named.items())

    text = f'{{"cases":{{\n{lines(CASES)}\n}},"starts":{{\n{lines(STARTS)}\n}}}}\n'
    Path(__file__).with_name(f"{source}.json").write_text(text)


if __name__ == "__main__":
    main()
