#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = tegula_fuzz::data(bytes));
