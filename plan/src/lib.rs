//! Internal to Tegula: the format of compiled plans.
