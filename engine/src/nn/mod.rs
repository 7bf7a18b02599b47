//! Layers, losses, and the store that holds their parameters.
//!
//! Defaults, initial values and parameter names are those of PyTorch and PyG.
//!
//! ```
//! use rushlight::nn::{self, Module};
//! use rushlight::{DType, Device, Tensor};
//!
//! let store = nn::ParamStore::new(DType::F32, Device::Cpu);
//! let head = nn::Linear::new(&store.scope("head"), 4, 3)?;
//!
//! let x = Tensor::randn([2, 4], DType::F32, Device::Cpu)?;
//! let labels = Tensor::new([0i64, 2], Device::Cpu)?;
//! nn::cross_entropy(&head.forward(&x)?, &labels)?.backward()?;
//! assert_eq!(store.get("head.weight")?.grad().unwrap().shape(), [3, 4]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod attention;
mod cells;
mod conv;
mod correlation;
mod dropout;
mod embedding;
mod embedding_bag;
mod graph;
mod groups;
mod init;
mod linear;
mod loss;
mod masks;
mod module;
mod multihead;
mod norm;
mod pool;
mod prune;
mod reach;
mod regrow;
mod state;
mod store;
mod table;
mod weights;
mod windows;

pub use attention::{
    AttentionOptions, scaled_dot_product_attention, scaled_dot_product_attention_with,
};
pub use cells::{CellOptions, GruCell, LstmCell};
pub use conv::{Conv1d, Conv2d, ConvOptions, conv1d, conv1d_with, conv2d, conv2d_with};
pub use dropout::Dropout;
pub use embedding::{Embedding, EmbeddingOptions, embedding, embedding_with};
pub use embedding_bag::{EmbeddingBag, EmbeddingBagOptions, embedding_bag, embedding_bag_with};
pub use graph::*;
pub use init::Init;
pub use linear::{Linear, LinearOptions, linear};
pub use loss::*;
pub use masks::MaskOptions;
pub use module::{Module, Sequential};
pub use multihead::{
    MultiheadAttention, MultiheadAttentionOptions, MultiheadWeights, multi_head_attention,
    multi_head_attention_with,
};
pub use norm::*;
pub use pool::*;
pub use prune::{PruneOptions, prune, prune_with};
pub use regrow::regrow;
pub use state::{LoadOptions, LoadReport};
pub use store::ParamStore;
