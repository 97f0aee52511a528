//! Internal to Tegula: its code generators.
