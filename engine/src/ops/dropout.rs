//! Dropout.

use rushlight_dense::random::Stream;

use super::check_float;
use crate::options::check_share;
use crate::random::next_stream;
use crate::tensor::{Record, call, op};
use crate::{Result, Tensor};

impl Tensor {
    /// While `training`, zeroes each element with probability `p` and scales the rest by
    /// `1 / (1 - p)`. A sparse tensor keeps its pattern.
    ///
    /// `p` counts to the nearest 1/65536. No mask is stored for the backward pass.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor};
    /// # rushlight::manual_seed(0);
    /// let x = Tensor::ones([100], DType::F32, Device::Cpu)?.dropout(0.5, true)?;
    /// assert!(x.to_vec::<f32>()?.iter().all(|&x| x == 0. || x == 2.));
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn dropout(&self, p: f64, training: bool) -> Result<Self> {
        call("dropout", || {
            check_share("p", p)?;
            if !training || p == 0. {
                return Ok(self.clone());
            }
            check_float(self)?;
            self.dropped(p, next_stream())
        })
    }

    fn dropped(&self, p: f64, stream: Stream) -> Result<Self> {
        op("dropout", "MulBackward0", &[self], || {
            if self.is_sparse() {
                return self.parts()?.map(|values| values.dropped(p, stream))?.build();
            }
            Record::new(stream.dropout(self.array()?, p)?)
                .input_in_place(self, [], move |grad, []| match grad.requires_grad() {
                    true => grad.dropped(p, stream),
                    false => stream.dropout(grad.into_array()?, p).map(Self::constant),
                })
                .finish_pointwise()
        })
    }
}
