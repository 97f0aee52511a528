//! Runs pipelines compiled by Tegula.
