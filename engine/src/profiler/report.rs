//! What the profiler measured, as a table and as a trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::json;

use super::{Event, Phase, Reading};

/// A longer name has a line to itself.
const MAX_WIDTH: usize = 48;

/// The result of [`profile`](super::profile). It prints as a table, with the slowest op first.
#[derive(Clone, Debug)]
pub struct Profile {
    events: Vec<Event>,
    rows: Vec<ProfileRow>,
}

/// All runs of one op or node. Its figures leave out other rows that ran inside it.
#[derive(Clone, Debug)]
pub struct ProfileRow {
    name: String,
    phase: Phase,
    calls: usize,
    own: Reading,
}

impl ProfileRow {
    /// The op, the node of backward, or `fused(..)` with those that ran as one kernel.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it ran in a backward pass.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// How often it ran.
    pub fn calls(&self) -> usize {
        self.calls
    }

    /// The time that it took in all.
    pub fn time(&self) -> Duration {
        self.own.time
    }

    /// The bytes that it allocated for results and temporaries, also from the cache of buffers.
    pub fn bytes(&self) -> u64 {
        self.own.bytes
    }
}

impl Reading {
    fn plus(self, other: Self) -> Self {
        Self { time: self.time + other.time, bytes: self.bytes.wrapping_add(other.bytes) }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_sub(other.time),
            bytes: self.bytes.wrapping_sub(other.bytes),
        }
    }
}

impl Phase {
    fn name(self) -> &'static str {
        if self == Self::Forward { "forward" } else { "backward" }
    }
}

impl Profile {
    pub(super) fn new(events: Vec<Event>) -> Self {
        let mut rows = BTreeMap::new();
        // For each depth, the total of its events since the last one further out.
        let mut inner: Vec<Reading> = Vec::new();
        for &Event { ref name, phase, depth, start, end, .. } in &events {
            inner.resize(depth + 2, Reading::default());
            let total = end.minus(start);
            let empty =
                || ProfileRow { name: name.to_string(), phase, calls: 0, own: Reading::default() };
            let row = rows.entry((phase, name)).or_insert_with(empty);
            row.calls += 1;
            row.own = row.own.plus(total.minus(std::mem::take(&mut inner[depth + 1])));
            inner[depth] = inner[depth].plus(total);
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_key(|row| Reverse(row.time()));
        Self { events, rows }
    }

    /// One row for each op and phase, the slowest first.
    pub fn rows(&self) -> &[ProfileRow] {
        &self.rows
    }

    /// Every run as JSON in Chrome's trace format. Save it, and open it in Perfetto or at
    /// `chrome://tracing`.
    pub fn to_chrome_trace(&self) -> String {
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let entry = |event: &Event| {
            let total = event.end.minus(event.start);
            let place = event.location.map(|place| format!("{}:{}", place.file(), place.line()));
            json!({
                "name": event.name, "cat": event.phase.name(), "ph": "X", "pid": 0, "tid": 0,
                "ts": microseconds(event.start.time), "dur": microseconds(total.time),
                "args": { "bytes": total.bytes, "call": place },
            })
        };
        json!({ "traceEvents": Vec::from_iter(self.events.iter().map(entry)) }).to_string()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.rows.iter().fold(Reading::default(), |total, row| total.plus(row.own));
        let widths = self.rows.iter().map(|row| row.name.chars().count());
        let width = widths.filter(|&width| width <= MAX_WIDTH).fold(5, usize::max);
        write!(f, "{:width$}  phase       calls        time   share   allocated", "op")?;
        let rows = self.rows.iter().map(|row| (row.name(), row.phase.name(), row.calls, row.own));
        for (name, phase, calls, own) in rows.chain([("total", "", self.events.len(), total)]) {
            let share = 100. * own.time.div_duration_f64(total.time.max(Duration::from_nanos(1)));
            let (time, size) = (own.time.as_secs_f64() * 1e3, bytes(own.bytes));
            let gap = if name.chars().count() > width {
                format!("\n{:width$}", "")
            } else {
                String::new()
            };
            write!(
                f,
                "\n{name:width$}{gap}  {phase:8} {calls:8} {time:8.3} ms {share:6.1}% {size:>11}"
            )?;
        }
        Ok(())
    }
}

/// A size in the largest binary unit that fits.
pub(crate) fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    match ["B", "KiB", "MiB", "GiB", "TiB"][power as usize] {
        "B" => format!("{count} B"),
        unit => format!("{:.1} {unit}", count as f64 / 1024f64.powi(power as i32)),
    }
}
