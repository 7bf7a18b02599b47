//! Checking values and gradients.
