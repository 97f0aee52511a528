//! Internal to Tegula: the parser and checker of its language.
