//! Mini-batches of a graph.
