//! Compiles and runs the Rust code in the README and the manual.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme "README.md"
    autograd "docs/autograd.md"
    candle "docs/candle.md"
    cuda "docs/cuda.md"
    derivatives "docs/derivatives.md"
    distributed "docs/distributed.md"
    factorisations "docs/factorisations.md"
    files "docs/files.md"
    fusion "docs/fusion.md"
    getting_started "docs/getting-started.md"
    gradient_checks "docs/gradient-checks.md"
    graphs "docs/graphs.md"
    graph_data "docs/graph-data.md"
    layers "docs/layers.md"
    pytorch "docs/pytorch.md"
    solves "docs/solves.md"
    sparse "docs/sparse.md"
    threads "docs/threads.md"
    training "docs/training.md"
}
