//! The op table, and the checks that it drives: op x layout x dtype x device.

mod checks;
mod oracle;
mod samples;
mod support;
mod table;
