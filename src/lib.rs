//! Tegula.
