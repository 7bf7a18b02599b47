//! The op table, and the checks that it drives: op x layout x dtype x device.

mod checks;
mod einsum;
mod oracle;
mod samples;
mod special_values;
mod support;
mod table;
