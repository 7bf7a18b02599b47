//! Tests of `cuda`.
