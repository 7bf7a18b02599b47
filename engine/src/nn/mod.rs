//! Parameters, layers and losses.
