//! Driver libraries, and the queues of the devices that they drive.

#![cfg(unix)]

use std::path::Path;
use std::process::Command;
use std::sync::Barrier;

use tegula::Compiler;
use tegula_runtime::{Driver, ErrorKind, Input, Instance, Result, Runtime};

use crate::{POLICIES, fails, instance, plan, plan_with, run, runtime};

/// `bump` adds 100 times the calls that its device has had, and fails, half done, on a negative number.
const BUMP: &str = r#"
    #include <stdlib.h>
    #include <string.h>
    #include "tegula_driver.h"
    static int open_it(const char *device, void **handle, TgDriverMessage *message) {
        static int tries;
        if (strcmp(device, "fpga") != 0 || tries++ < REFUSALS) return strcpy(message->text, "not yet"), 1;
        return !(*handle = calloc(1, sizeof(int)));
    }
    static int bump(void *calls, const TgDriverCall *call, TgDriverMessage *message) {
        const TgDriverTensor *x = call->results;
        int *at = x->data;
        (void)message;
        if (call->task != 1 || x->elem != TG_ELEM_I32 || x->rank != 1 || x->data != call->args->data) return 9;
        ++*(int *)calls;
        for (size_t i = 0; i < x->shape[0]; i++) if (at[i] < 0) return 7; else at[i] += 100 * *(int *)calls;
        return 0;
    }
    const TgDriver *tg_driver(uint32_t version) {
        static const char *const tasks[] = {"other", "bump", NULL};
        static const TgDriver driver = {VERSION, "fpga", tasks, open_it, bump, free};
        return version ? &driver : NULL;
    }"#;

fn driver(source: &str, version: u32, refusals: u32) -> Result<Driver> {
    let folder = tempfile::tempdir().unwrap();
    let [c, library] = ["driver.c", "driver.so"].map(|name| folder.path().join(name));
    std::fs::write(&c, source).unwrap();
    let mut command = Command::new("cc");
    command.args([
        "-shared",
        "-fPIC",
        &format!("-DVERSION={version}"),
        &format!("-DREFUSALS={refusals}"),
        "-I",
    ]);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("bindings/c/include"));
    assert!(command.arg(c).arg("-o").arg(&library).status().unwrap().success());
    // SAFETY: it is one of the libraries in this file.
    unsafe { Driver::load(library) }
}

fn bumping(attributes: &str, body: &str, runtime: &Runtime) -> Instance {
    let source = format!(
        "{attributes} extern task bump(x: i32[2]) -> (x: i32[2]) {body}
        pipeline p(x: i32[2]) -> (y: i32[2]) {{ let y = bump(x + 1); }}"
    );
    Instance::new(&plan_with(Compiler::new().target("vehicle"), &source), runtime).unwrap()
}

/// The result, and any warning.
fn bump(p: &mut Instance, x: [i32; 2]) -> (Vec<i32>, String) {
    (run(p, &[Input::new(&x)]).unwrap(), p.warnings().iter().map(ToString::to_string).collect())
}

#[test]
fn a_driver_that_fails_gives_way_to_a_closure_or_the_body_and_is_tried_again() {
    let (driver, runtime) = (driver(BUMP, 1, 1).unwrap(), Runtime::default());
    let mut p = bumping("@on(fpga)", "{ let x = x * 2; }", &runtime);
    p.attach(&driver).unwrap();
    let (result, warning) = bump(&mut p, [1, 2]);
    assert!(
        result == [4, 6]
            && warning.contains("its body ran")
            && warning.ends_with("cannot open `fpga`: not yet")
    );
    assert_eq!(bump(&mut p, [1, 2]), (vec![102, 103], String::new()));
    let (result, warning) = bump(&mut p, [1, -5]);
    assert!(result == [4, -8] && warning.ends_with("it returned 7"), "{warning}");

    // The device stays open for another instance.
    let mut p = bumping("@on(fpga)", ";", &runtime);
    p.supply("bump", |call| {
        call.output(0)?.into_slice::<i32>()?.reverse();
        Ok(())
    })
    .unwrap();
    p.attach(&driver).unwrap();
    assert_eq!(bump(&mut p, [1, 2]).0, [302, 303]);
    let (result, warning) = bump(&mut p, [1, -5]);
    assert!(result == [-4, 2] && warning.contains("what was supplied before"), "{warning}");

    let strict = Runtime::builder().fallback(false).build();
    for (body, runtime, kind) in
        [(";", &runtime, ErrorKind::Extern), ("{ let x = x; }", &strict, ErrorKind::Device)]
    {
        let mut p = bumping("@on(fpga)", body, runtime);
        p.attach(&driver).unwrap();
        fails(run::<i32>(&mut p, &[Input::new(&[-5, 1])]), kind, "it returned 7");
    }
}

#[test]
fn a_driver_takes_a_call_unless_the_schedule_chose_another_device_that_can() {
    let (driver, runtime) = (driver(BUMP, 1, 0).unwrap(), Runtime::default());
    let cheaper_on_cpu = "@cost(cpu = 1us, fpga = 1s)";
    let bodiless = "extern task bump(x: i32[2]) -> (x: i32[2]); pipeline p(x: i32[2]) -> (y: i32[2]) { let y = bump(x); }";
    for (mut p, expected) in [
        (bumping(cheaper_on_cpu, "{ let x = x * 2; }", &runtime), [4, 6]),
        (bumping(cheaper_on_cpu, ";", &runtime), [102, 103]),
        (instance(&plan(bodiless), 1), [201, 202]),
    ] {
        p.attach(&driver).unwrap();
        assert_eq!(bump(&mut p, [1, 2]), (expected.to_vec(), String::new()));
    }
    let mut p = instance(&plan("pipeline p(x: i32) -> (y: i32) { let y = x; }"), 1);
    fails(p.attach(&driver), ErrorKind::Argument, "calls none of the tasks");
}

#[test]
fn a_library_that_is_no_driver_of_this_version_is_refused() {
    fails(driver(BUMP, 2, 0), ErrorKind::Device, "does not offer version 1 of the interface, but version 2");
    fails(driver("int unrelated;", 1, 0), ErrorKind::Device, "has no function `tg_driver`");
    // SAFETY: it is not a library.
    fails(unsafe { Driver::load(file!()) }, ErrorKind::Device, "cannot load the driver");
}

#[test]
fn each_device_has_a_queue_and_leaves_the_workers_free() {
    let source = "@cost(fpga = 5ms) extern task a(x: i32) -> (y: i32);
        @cost(gpu = 5ms) extern task b(x: i32) -> (y: i32);
        @cost(cpu = 5ms) extern task c(x: i32) -> (y: i32);
        pipeline p(x: i32) -> (y: i32) { let y = a(x) + b(x) + c(x) + c(x + 1); }";
    let plan = plan_with(Compiler::new().target("vehicle").device(tegula::Device::Cpu), source);
    for policy in [POLICIES[1], POLICIES[2]] {
        // All four calls are under way at once, on a runtime of two threads.
        let (mut p, barrier) =
            (Instance::new(&plan, &runtime(2, policy)).unwrap(), std::sync::Arc::new(Barrier::new(4)));
        for name in ["a", "b", "c"] {
            let barrier = barrier.clone();
            p.supply(name, move |call| {
                barrier.wait();
                let x = call.input(0)?.as_slice::<i32>()?[0];
                call.output(0)?.into_slice()?.fill(x);
                Ok(())
            })
            .unwrap();
        }
        assert_eq!(run::<i32>(&mut p, &[Input::new(&[3])]).unwrap(), [13]);
    }
}
