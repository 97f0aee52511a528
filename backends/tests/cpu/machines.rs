//! Runs machine code: on this CPU, or else under an emulator if `TG_TEST_EMULATORS` is set.
//!
//! Bochs runs x86 code with no operating system, and QEMU runs AArch64 code as a Linux process. Each
//! takes an image of memory that starts with a script of calls, and prints the bytes that it names.

use std::fs;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use memmap2::MmapMut;
use tegula_ir::target::Isa;

const PAGE: usize = 4096;

/// Where the programs in `emulators/` load an image.
const EMULATED_BASE: i64 = 0x100_0000;

/// An image takes no more cases once it has this many bytes, and one case adds at most as many again.
const BATCH_BYTES: usize = 96 << 20;

/// A script has a guard for every other page at most, and much less of the other steps.
const SCRIPT_BYTES: usize = 4 << 20;

/// A step of a script is seven words: one of these numbers, and its operands. Zero ends the script.
#[derive(Clone, Copy)]
enum Step {
    Guard(i64),
    Call(i64, [i64; 5]),
    Report(i64, usize),
}

/// Where bytes lie in pages of their own, between two guard pages.
#[derive(Clone, Copy)]
pub enum Placement {
    First,
    Last,
    /// Aligned for every element, but for no vector.
    Skewed,
}

pub struct Image {
    memory: MmapMut,
    base: i64,
    used: usize,
    script: Vec<Step>,
}

#[cfg(target_arch = "x86_64")]
fn is_native(isa: Isa) -> bool {
    use std::arch::is_x86_feature_detected as has;
    match isa {
        Isa::Sse42 => has!("sse4.2"),
        Isa::Avx2 => has!("avx2") && has!("fma") && has!("bmi2") && has!("f16c"),
        Isa::Avx512 => has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq"),
        Isa::Aarch64 => false,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn is_native(isa: Isa) -> bool {
    isa == Isa::Aarch64 && cfg!(target_arch = "aarch64")
}

pub fn can_run(isa: Isa) -> bool {
    is_native(isa) || std::env::var_os("TG_TEST_EMULATORS").is_some()
}

impl Image {
    pub fn new(isa: Isa) -> Image {
        let memory = MmapMut::map_anon(2 * BATCH_BYTES).unwrap();
        let base = if is_native(isa) { memory.as_ptr() as i64 } else { EMULATED_BASE };
        let script = vec![Step::Guard(base + SCRIPT_BYTES as i64)];
        Image { memory, base, used: SCRIPT_BYTES + PAGE, script }
    }

    pub fn has_room(&self) -> bool {
        self.used < BATCH_BYTES
    }

    /// Gives the address at which `bytes` now lie.
    pub fn add(&mut self, bytes: &[u8], placement: Placement) -> i64 {
        let skew = if let Placement::Skewed = placement { 8 } else { 0 };
        let end = self.used + (skew + bytes.len()).next_multiple_of(PAGE);
        let start = if let Placement::Last = placement { end - bytes.len() } else { self.used + skew };
        self.memory[start..][..bytes.len()].copy_from_slice(bytes);
        self.script.push(Step::Guard(self.base + end as i64));
        self.used = end + PAGE;
        self.base + start as i64
    }

    pub fn call(&mut self, entry: i64, args: [i64; 5]) {
        self.script.push(Step::Call(entry, args));
    }

    pub fn report(&mut self, address: i64, bytes: usize) {
        self.script.push(Step::Report(address, bytes));
    }

    fn save(mut self, path: &Path) {
        let words = self.script.iter().flat_map(|step| match *step {
            Step::Guard(page) => [1, page, 0, 0, 0, 0, 0],
            Step::Call(entry, [a, b, c, d, e]) => [2, entry, a, b, c, d, e],
            Step::Report(address, bytes) => [3, address, bytes as i64, 0, 0, 0, 0],
        });
        let script: Vec<u8> = words.flat_map(i64::to_le_bytes).collect();
        self.memory[..SCRIPT_BYTES - 8][..script.len()].copy_from_slice(&script);
        fs::write(path, &self.memory[..self.used]).unwrap();
    }
}

/// The bytes that the script reports, up to its first fault.
pub fn run(isa: Isa, image: Image) -> Vec<u8> {
    if is_native(isa) {
        return run_in_child(&image);
    }
    let folder = tempfile::tempdir().unwrap();
    image.save(&folder.path().join("image"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cpu/emulators/run.sh");
    let arch = if isa == Isa::Aarch64 { "aarch64" } else { "x86_64" };
    let run =
        Command::new("sh").arg(script).arg(arch).current_dir(&folder).stdin(Stdio::null()).output().unwrap();
    assert!(run.status.success(), "the emulator did not run: {}", String::from_utf8_lossy(&run.stderr));
    fs::read(folder.path().join("output")).unwrap()
}

/// Calls a kernel while rounding upward with every exception unmasked. False if it did not put that back.
///
/// # Safety
/// `entry` is a kernel for this CPU. It may write anywhere, so nothing may depend on this process.
#[cfg(target_arch = "x86_64")]
unsafe fn call(entry: i64, [a, b, c, d, e]: [i64; 5]) -> bool {
    const HOSTILE: u32 = 0x4000;
    let mut modes = [HOSTILE, 0, 0];
    let mut kept = [13, 14, 15];
    // SAFETY: the call follows the System V convention, and the mode is restored before Rust code runs.
    unsafe {
        std::arch::asm!(
            "stmxcsr [r12 + 8]", "ldmxcsr [r12]", "call rax", "stmxcsr [r12 + 4]", "ldmxcsr [r12 + 8]",
            in("rax") entry, in("rdi") a, in("rsi") b, in("rdx") c, in("rcx") d, in("r8") e,
            in("r12") modes.as_mut_ptr(), inout("r13") kept[0], inout("r14") kept[1], inout("r15") kept[2],
            clobber_abi("sysv64"),
        );
    }
    modes[1] == HOSTILE && kept == [13, 14, 15]
}

/// # Safety
/// `entry` is a kernel for this CPU. It may write anywhere, so nothing may depend on this process.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn call(entry: i64, [a, b, c, d, e]: [i64; 5]) -> bool {
    // SAFETY: this is a kernel's signature.
    let kernel: extern "C" fn(i64, i64, i64, i64, i64) = unsafe { std::mem::transmute(entry) };
    kernel(a, b, c, d, e);
    true
}

/// A child process takes any fault, so that the test lives to name the case.
fn run_in_child(image: &Image) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    // SAFETY: the child makes only system calls and kernel calls, on its own copy of the image, and exits.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "cannot fork");
        if child == 0 {
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            libc::mprotect(image.base as _, image.used, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
            let completed = image.script.iter().all(|step| match *step {
                Step::Guard(page) => libc::mprotect(page as _, PAGE, libc::PROT_NONE) == 0,
                Step::Call(entry, args) => call(entry, args),
                Step::Report(address, bytes) => {
                    libc::write(file.as_raw_fd(), address as _, bytes) == bytes as isize
                }
            });
            libc::_exit(i32::from(!completed));
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    let mut output = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut output)).unwrap();
    output
}
