//! Training a node classifier, with the validation nodes choosing the epoch.

use rushlight::autograd::no_grad;
use rushlight::nn::ParamStore;
use rushlight::{Result, Tensor};

use crate::{Dataset, Flags, progress_bar, report};

/// How long to train.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The most epochs.
    pub epochs: usize,
    /// Stops after so many epochs in which neither validation loss nor accuracy improved.
    pub patience: usize,
}

impl Plan {
    /// All of `epochs`, with no early stop.
    pub fn epochs(epochs: usize) -> Self {
        Self { epochs, patience: usize::MAX }
    }
}

/// Trains, restores the weights with the best validation accuracy, and returns their test accuracy.
///
/// `model` gives the logits of all nodes. `train` runs the given epoch and returns its loss.
pub fn fit(
    data: &Dataset,
    store: &ParamStore,
    plan: Plan,
    model: impl Fn() -> Result<Tensor>,
    mut train: impl FnMut(usize) -> Result<Tensor>,
) -> Result<f64> {
    let predict = || {
        store.set_training(false);
        no_grad(&model)
    };
    let bar = progress_bar(plan.epochs);
    let (mut best, mut best_weights) = ((0., f64::NEG_INFINITY), None);
    let (mut lowest_loss, mut last_gain) = (f64::INFINITY, 0);
    for epoch in 1..=plan.epochs {
        store.set_training(true);
        let loss = train(epoch)?;
        let mut status = format!("loss {:.4}", loss.item::<f64>()?);
        if let Some(val) = &data.val {
            let logits = predict()?;
            let (accuracy, val_loss) = (val.accuracy(&logits)?, val.loss(&logits)?.item::<f64>()?);
            // Of two equal accuracies, the one with the lower loss is better.
            if (accuracy, -val_loss) > best {
                (best, last_gain) = ((accuracy, -val_loss), epoch);
                best_weights = Some(store.state_dict());
            }
            if val_loss < lowest_loss {
                (lowest_loss, last_gain) = (val_loss, epoch);
            }
            status += &format!(", validation accuracy {accuracy:.3}");
        }
        if epoch == 1 {
            bar.suspend(|| report(format!("first loss: {loss}")));
        }
        if epoch % plan.epochs.div_ceil(10) == 0 {
            bar.suspend(|| report(format!("epoch {epoch:>4}: {status}")));
        }
        bar.set_message(status);
        bar.inc(1);
        if data.val.is_some() && epoch - last_gain >= plan.patience {
            break;
        }
    }
    bar.finish_and_clear();
    if let Some(weights) = best_weights {
        store.load_state_dict(&weights)?;
    }
    data.test.accuracy(&predict()?)
}

/// Calls `run` under each seed that the flags ask for. Prints and returns its mean test accuracy.
pub fn mean_over_seeds(flags: &Flags, run: impl Fn() -> Result<f64>) -> Result<f64> {
    mean_over_seeds_of("test accuracy", flags, run)
}

/// [`mean_over_seeds`] for the score called `name`.
pub fn mean_over_seeds_of(name: &str, flags: &Flags, run: impl Fn() -> Result<f64>) -> Result<f64> {
    let mut total = 0.;
    for seed in (0..flags.runs).map(|run| flags.seed.wrapping_add(run)) {
        rushlight::manual_seed(seed);
        let score = run()?;
        if flags.runs > 1 {
            report(format!("seed {seed}: {score:.3}"));
        }
        total += score;
    }
    let mean = total / flags.runs as f64;
    report(format!("{name}: {mean:.3}"));
    Ok(mean)
}
