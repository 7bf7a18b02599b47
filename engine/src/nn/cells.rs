//! One step of a recurrent network.

use rushlight_dense::{ensure, shape};

use super::weights::check_shape;
use super::{Init, ParamStore, linear};
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`GruCell::new_with`] and [`LstmCell::new_with`].
    CellOptions {
        /// Whether there are `bias_ih` and `bias_hh`. Default: true.
        bias: bool = true;
    }
}

/// The two affine maps that feed a cell's gates: the input's, then the hidden state's.
#[derive(Clone, Debug)]
struct Gates<const COUNT: usize> {
    weights: [Tensor; 2],
    biases: [Option<Tensor>; 2],
    hidden_size: usize,
}

impl<const COUNT: usize> Gates<COUNT> {
    fn new(store: &ParamStore, sizes: [usize; 2], options: CellOptions) -> Result<Self> {
        let [input_size, hidden_size] = sizes;
        let rows = shape::count(&[COUNT, hidden_size])?;
        let init = Init::for_fan_in(hidden_size as f64);
        let weight = |name, size| store.parameter(name, [rows, size], init);
        let weights = [weight("weight_ih", input_size)?, weight("weight_hh", hidden_size)?];
        let bias = |name| store.parameter_if(options.bias, name, rows, init);
        Ok(Self { weights, biases: [bias("bias_ih")?, bias("bias_hh")?], hidden_size })
    }

    /// The state called `name` for the input `x`, widened; zeros if none is given.
    fn state(&self, name: &str, given: Option<&Tensor>, x: &Tensor) -> Result<Tensor> {
        let dtype = x.dtype();
        ensure!(dtype.is_float(), DType, "the input must be floats, got {dtype}; use `to_dtype`");
        ensure!(x.dim() > 0, Shape, "the input must be [..., input_size], got a scalar");
        let shape = shape::resized(x.shape(), x.dim() - 1, self.hidden_size);
        check_shape(name, given, &shape)?;
        match given {
            Some(state) => state.to_dense()?.widen(),
            None => Tensor::zeros(shape, dtype.widened(), x.device()),
        }
    }

    /// What the input (`side` 0) or the hidden state (1) gives all gates, side by side.
    fn feed(&self, side: usize, x: &Tensor) -> Result<Tensor> {
        let bias = self.biases[side].as_ref().map(Tensor::widen).transpose()?;
        linear(&x.widen()?, &self.weights[side].widen()?, bias.as_ref())
    }

    fn split(&self, joint: Tensor) -> Result<[Tensor; COUNT]> {
        let parts = joint.split_with_sizes(&[self.hidden_size; COUNT], -1)?;
        Ok(std::array::from_fn(|gate| parts[gate].clone()))
    }
}

macro_rules! cell {
    ($(#[$doc:meta])* $name:ident, $gates:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(Gates<$gates>);

        impl $name {
            /// A cell with the parameters `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.
            #[track_caller]
            pub fn new(store: &ParamStore, input_size: usize, hidden_size: usize) -> Result<Self> {
                Self::new_with(store, input_size, hidden_size, CellOptions::new())
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(
                store: &ParamStore,
                input_size: usize,
                hidden_size: usize,
                options: CellOptions,
            ) -> Result<Self> {
                let gates = || Gates::new(store, [input_size, hidden_size], options);
                call(concat!(stringify!($name), "::new"), gates).map(Self)
            }
        }
    };
}

cell! {
    /// A gated recurrent unit (Cho et al., 2014).
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor, nn::{GruCell, ParamStore}};
    /// let cell = GruCell::new(&ParamStore::new(DType::F32, Device::Cpu), 3, 8)?;
    /// let x = Tensor::ones([5, 3], DType::F32, Device::Cpu)?;
    /// let hidden = cell.forward(&x, None)?;
    /// assert_eq!(cell.forward(&x, Some(&hidden))?.shape(), [5, 8]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    GruCell, 3
}

cell! {
    /// A long short-term memory (Hochreiter and Schmidhuber, 1997).
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor, nn::{LstmCell, ParamStore}};
    /// let lstm = LstmCell::new(&ParamStore::new(DType::F32, Device::Cpu), 3, 8)?;
    /// let x = Tensor::ones([5, 3], DType::F32, Device::Cpu)?;
    /// let (hidden, cell) = lstm.forward(&x, None)?;
    /// assert_eq!(lstm.forward(&x, Some((&hidden, &cell)))?.0.shape(), [5, 8]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    LstmCell, 4
}

impl GruCell {
    /// The next hidden state, `[..., hidden_size]`, for `x` of `[..., input_size]` and any layout.
    /// The state starts at zero.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, hidden: Option<&Tensor>) -> Result<Tensor> {
        call("GruCell", || {
            let gates = &self.0;
            let hidden = gates.state("the hidden state", hidden, x)?;
            let [reset_x, update_x, new_x] = gates.split(gates.feed(0, x)?)?;
            let [reset_h, update_h, new_h] = gates.split(gates.feed(1, &hidden)?)?;
            let new = reset_x.add(reset_h)?.sigmoid()?.mul(new_h)?.add(new_x)?.tanh()?;
            let update = update_x.add(update_h)?.sigmoid()?;
            hidden.sub(&new)?.mul(update)?.add(new)?.to_dtype(x.dtype())
        })
    }
}

impl LstmCell {
    /// The next hidden state and cell state, each `[..., hidden_size]`, for `x` of
    /// `[..., input_size]` and any layout. Both start at zero.
    #[track_caller]
    pub fn forward(
        &self,
        x: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, Tensor)> {
        call("LstmCell", || {
            let (gates, (hidden, cell)) = (&self.0, state.unzip());
            let hidden = gates.state("the hidden state", hidden, x)?;
            let cell = gates.state("the cell state", cell, x)?;
            let [input, forget, new, output] =
                gates.split(gates.feed(0, x)?.add(gates.feed(1, &hidden)?)?)?;
            let cell = forget.sigmoid()?.mul(cell)?.add(input.sigmoid()?.mul(new.tanh()?)?)?;
            let hidden = output.sigmoid()?.mul(cell.tanh()?)?;
            Ok((hidden.to_dtype(x.dtype())?, cell.to_dtype(x.dtype())?))
        })
    }
}
