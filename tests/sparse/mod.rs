//! What the op table can't say about sparse tensors: construction, storage and refusals.

mod construct;
mod rules;
