//! Rounds a model's weights to few bits so that its outputs change least.
