//! One piece of work on one input, and how it is timed.

use std::collections::BTreeMap;
use std::time::Instant;

use rushlight::check::{Tolerance, assert_close_with};
use rushlight::{DType, Device, Result, Tensor};
use serde::Deserialize;

use crate::machine;

/// A case is repeated for at least this long, and at least this often.
const SECONDS: f64 = 0.3;
const RUNS: usize = 3;

/// The dense tensors that both sides start from.
pub type Inputs = BTreeMap<String, Tensor>;

/// Does the work once.
pub type Step = Box<dyn FnMut() -> Result<Tensor>>;

/// What comes before the timed work.
pub type Prepare = fn(&Inputs) -> Result<Step>;

/// The bytes that must move and the floating-point operations that must run.
pub type Cost = fn(&Inputs) -> [f64; 2];

#[derive(Clone)]
pub struct Work {
    pub name: &'static str,
    /// The Python peers' function for this work, if they take part.
    pub peer: Option<&'static str>,
    /// A peer that runs in this process, and its name.
    pub rival: Option<(&'static str, Prepare)>,
    pub mode: Mode,
    pub prepare: Prepare,
    pub cost: Option<Cost>,
}

pub struct Case {
    pub work: Work,
    pub input: String,
    pub inputs: Box<dyn Fn() -> Result<Inputs>>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Prepared once.
    Steady,
    /// Prepared before each run, so that nothing is cached.
    Fresh,
    /// Steady. The result to compare is the second step's loss in a run without dropout.
    Training,
}

#[derive(Clone, Deserialize)]
pub struct Timing {
    pub name: String,
    pub first_seconds: f64,
    pub seconds: f64,
    /// The growth of the resident memory, beyond the inputs.
    pub peak_bytes: f64,
    /// Which Python process ran it, if one did.
    pub process: Option<usize>,
}

/// `inputs` with these names.
pub fn named<const N: usize>(inputs: [(&str, Tensor); N]) -> Inputs {
    inputs.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}

impl Work {
    pub fn new(name: &'static str, peer: &'static str, mode: Mode, prepare: Prepare) -> Self {
        Self { name, peer: Some(peer), rival: None, mode, prepare, cost: None }
    }

    pub fn costing(self, cost: Cost) -> Self {
        Self { cost: Some(cost), ..self }
    }

    pub fn on(
        &self,
        input: impl Into<String>,
        inputs: impl Fn() -> Result<Inputs> + 'static,
    ) -> Case {
        Case { work: self.clone(), input: input.into(), inputs: Box::new(inputs) }
    }

    /// The timing of the rival, whose result must be `expected`.
    pub fn measure_rival(
        &self,
        inputs: &Inputs,
        device: Device,
        expected: &Tensor,
    ) -> Result<Option<Timing>> {
        let Some((name, prepare)) = self.rival.filter(|_| device == Device::Cpu) else {
            return Ok(None);
        };
        let (timing, result) = Self { prepare, ..self.clone() }.measure(inputs, device)?;
        let scale = expected.abs()?.amax_all()?.item::<f64>()?;
        assert_close_with(&result, expected, Tolerance::new(1e-3, 1e-4 * scale))?;
        Ok(Some(Timing { name: name.into(), ..timing }))
    }

    /// The timing, and the result that the peers must give too.
    pub fn measure(&self, inputs: &Inputs, device: Device) -> Result<(Timing, Tensor)> {
        let moved =
            inputs.iter().map(|(name, tensor)| Ok((name.clone(), tensor.to_device(device)?)));
        let mut inputs = moved.collect::<Result<Inputs>>()?;
        let memory = machine::PeakMemory::start();

        let mut step = (self.prepare)(&inputs)?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() <= RUNS || start.elapsed().as_secs_f64() < SECONDS + times[0] {
            if self.mode == Mode::Fresh {
                step = (self.prepare)(&inputs)?;
            }
            let start = Instant::now();
            step()?.compute()?;
            device.synchronize()?;
            times.push(start.elapsed().as_secs_f64());
        }
        let (first_seconds, peak_bytes) = (times.remove(0), memory.growth());
        times.sort_by(f64::total_cmp);
        let timing = Timing {
            name: "rushlight".into(),
            first_seconds,
            seconds: times[times.len() / 2],
            peak_bytes,
            process: None,
        };

        if self.mode == Mode::Training {
            inputs.insert("dropout".into(), Tensor::zeros((), DType::F32, device)?);
            step = (self.prepare)(&inputs)?;
            step()?;
        }
        let result = step()?.detach().to_device(Device::Cpu)?;
        Ok((timing, if result.is_sparse() { result.values()? } else { result }))
    }
}
