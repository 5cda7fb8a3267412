//! Comparisons of seeded runs.
