//! The public shell that the optimizers with a [`Rule`](super::rule::Rule) share.

/// Declares a public optimizer that follows `$rule`, with its default weight decay.
macro_rules! optimizer {
    ($(#[$doc:meta])* $name:ident, $rule:ty = $default:expr, weight_decay = $decay:literal) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            groups: super::groups::Groups,
            rule: $rule,
        }

        impl $name {
            /// An optimizer with one group of parameters, and PyTorch's defaults.
            pub fn new(
                parameters: impl IntoIterator<Item = impl AsRef<crate::Tensor>>,
                learning_rate: f64,
            ) -> Self {
                let first = super::ParamGroup::new(parameters, learning_rate);
                Self { groups: super::groups::Groups::new(first, $decay), rule: $default }
            }

            /// The weight decay of each group that has none of its own.
            #[doc = concat!("The default is ", $decay, ".")]
            #[must_use]
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.groups.weight_decay = weight_decay;
                self
            }

            /// Adds a group of parameters with a learning rate of its own.
            #[must_use]
            pub fn group(mut self, group: super::ParamGroup) -> Self {
                self.groups.add(group);
                self
            }
        }

        impl super::Optimizer for $name {
            #[track_caller]
            fn step(&mut self) -> crate::Result<()> {
                let name = concat!(stringify!($name), "::step");
                crate::tensor::call(name, || self.groups.step(&self.rule))
            }

            fn parameters(&self) -> Vec<crate::Tensor> {
                self.groups.parameters().cloned().collect()
            }

            fn learning_rates(&self) -> Vec<f64> {
                self.groups.rates()
            }

            #[track_caller]
            fn set_learning_rates(&mut self, rates: &[f64]) -> crate::Result<()> {
                crate::tensor::call("set_learning_rates", || self.groups.set_rates(rates, &[]))
            }

            fn initial_rates(&self) -> Vec<f64> {
                self.groups.initial_rates()
            }

            fn set_scheduled_rates(&mut self, rates: &[f64], initial: &[f64]) -> crate::Result<()> {
                self.groups.set_rates(rates, initial)
            }

            fn state_dict(&self) -> super::StateDict {
                self.groups.state_dict(&self.rule)
            }

            #[track_caller]
            fn load_state_dict(&mut self, state: &super::StateDict) -> crate::Result<()> {
                let name = concat!(stringify!($name), "::load_state_dict");
                crate::tensor::call(name, || self.groups.load(&self.rule, state))
            }
        }
    };
}

pub(super) use optimizer;
