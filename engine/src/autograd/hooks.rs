//! Users' closures that see or change a gradient on its way.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rushlight_autograd::Hook;
use rushlight_dense::error;

use crate::modes::user_code;
use crate::tensor::{Node, Slot, call, is_grad_enabled};
use crate::{Result, Tensor};

type UserHook = Arc<dyn Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync>;

/// Removes a hook. Dropping the handle leaves the hook in place.
pub struct HookHandle {
    /// Emptied on removal, since `set_data` may have moved the hook to another node.
    closure: Weak<Mutex<Option<UserHook>>>,
    registered: Weak<dyn Fn(Tensor) -> Result<Tensor> + Send + Sync>,
    node: Weak<Node>,
}

impl HookHandle {
    /// Stops the hook from running, and drops its closure.
    pub fn remove(self) {
        let _closure = self.closure.upgrade().and_then(|closure| closure.lock().take());
        if let (Some(node), Some(registered)) = (self.node.upgrade(), self.registered.upgrade()) {
            node.remove_hook(&registered);
        }
    }
}

impl fmt::Debug for HookHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HookHandle").finish_non_exhaustive()
    }
}

impl Tensor {
    /// Runs `hook` on this tensor's complete gradient in each backward pass. If it returns a
    /// tensor, the pass goes on with that one.
    ///
    /// Hooks run in the order in which they were added. One that captures its own tensor keeps it
    /// alive until it is removed.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([1f32, 30.], Device::Cpu)?.requires_grad_(true)?;
    /// x.register_hook(|grad| grad.clamp(-5, 5).map(Some))?;
    /// x.square()?.sum_all()?.backward()?;
    /// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2., 5.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn register_hook(
        &self,
        hook: impl Fn(&Self) -> Result<Option<Self>> + Send + Sync + 'static,
    ) -> Result<HookHandle> {
        let location = Location::caller();
        call("register_hook", || {
            let edge = self.edge();
            let edge =
                edge.ok_or_else(|| error!(Autograd, "the tensor does not require a gradient"))?;
            let shared = Arc::new(Mutex::new(Some(Arc::new(hook) as UserHook)));
            let closure = Arc::downgrade(&shared);
            let registered: Hook<Self> = Arc::new(move |gradient| {
                let Some(hook) = shared.lock().clone() else { return Ok(gradient) };
                let place = || format!("the hook from {}:{}", location.file(), location.line());
                user_code(place, || match hook(&gradient)? {
                    Some(other) => gradient.slot().accept("the gradient that it returned", other),
                    None => Ok(gradient),
                })
            });
            let node = Arc::downgrade(&edge.node);
            let handle = HookHandle { closure, registered: Arc::downgrade(&registered), node };
            edge.add_hook(registered);
            Ok(handle)
        })
    }
}

impl Slot {
    /// A gradient that a user's closure gave as `what`, ready to flow on.
    pub(super) fn accept(&self, what: &str, gradient: Tensor) -> Result<Tensor> {
        self.check_shape(what, &gradient)?;
        let gradient = if is_grad_enabled() { gradient } else { gradient.detach() };
        // Only an embedding's rule may start a sparse gradient for a dense tensor.
        if self.pattern.is_some() { Ok(gradient) } else { gradient.to_dense() }
    }
}
