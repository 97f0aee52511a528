//! The interpreter that loads the module supplies Python's symbols. macOS's linker must be told so.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
