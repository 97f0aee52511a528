//! The GPU for tests: any adapter, a software one included. Several test programs share this file.

#![allow(dead_code)]

use std::io::Write;
use std::sync::LazyLock;

use tegula_runtime::{Device, Runtime, RuntimeBuilder};

/// Whether there is one. If not, a test says that it was skipped, or fails if `TG_TEST_GPU` is set.
pub fn is_present() -> bool {
    #[cfg(feature = "gpu")]
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| !tegula_runtime::internal::adapters(Device::Gpu).is_empty());
    #[cfg(not(feature = "gpu"))]
    static FOUND: &bool = &false;
    if !*FOUND {
        let why = "there is no GPU adapter; Debian's `mesa-vulkan-drivers` has a software one";
        assert!(std::env::var_os("TG_TEST_GPU").is_none(), "{why}");
        // Past the harness, which hides what a passing test prints.
        _ = writeln!(
            std::io::stderr(),
            "skipped {}: {why}",
            std::thread::current().name().unwrap_or("a test")
        );
    }
    *FOUND
}

/// Whether it is a software one. Such a one rounds as a CPU does, and keeps NaN, which a GPU need not.
pub fn is_software() -> bool {
    #[cfg(feature = "gpu")]
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let first = tegula_runtime::internal::adapters(Device::Gpu).into_iter().next();
        first.is_some_and(|adapter| adapter.info.device_type == tegula_runtime::wgpu::DeviceType::Cpu)
    });
    #[cfg(not(feature = "gpu"))]
    static FOUND: &bool = &false;
    *FOUND
}

/// For a runtime that uses it, and that falls back to the CPU if it fails.
pub fn builder() -> Option<RuntimeBuilder> {
    is_present().then(|| Runtime::builder().device(Device::Gpu))
}

/// A runtime that all tests share, on which a failure of the GPU is an error.
pub fn runtime() -> Option<Runtime> {
    static SHARED: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::builder().device(Device::Gpu).fallback(false).threads(2).build());
    is_present().then(|| SHARED.clone())
}
