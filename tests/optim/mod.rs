//! Tests of `optim`.
