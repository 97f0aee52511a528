// Loads an image from standard input at IMAGE and follows its script, printing on standard output.
        .set IMAGE, 0x1000000
        .set HOSTILE, 0x400000          // round upward

        .globl _start
_start: mov x0, IMAGE
        mov x1, 0x10000000
        mov x2, 7                       // read, write, execute
        mov x3, 0x32                    // private, fixed, anonymous
        mov x4, -1
        mov x5, 0
        mov x8, 222                     // mmap
        svc 0
        mov x1, IMAGE
1:      mov x0, 0
        mov x2, 0x100000
        mov x8, 63                      // read
        svc 0
        add x1, x1, x0
        cmp x0, 0
        b.gt 1b
        mov x19, IMAGE
        mov x20, HOSTILE
        msr fpcr, x20

step:   ldp x10, x9, [x19]
        ldp x0, x1, [x19, 16]
        ldp x2, x3, [x19, 32]
        ldr x4, [x19, 48]
        add x19, x19, 56
        cbz x10, stop
        cmp x10, 2
        b.hi report
        b.eq kernel
        mov x0, x9
        mov x1, 4096
        mov x2, 0
        mov x8, 226                     // mprotect
        svc 0
        b step

kernel: blr x9
        mrs x9, fpcr
        cmp x9, x20
        b.eq step
stop:   mov x0, 0
        mov x8, 93                      // exit
        svc 0

report: mov x2, x0
        mov x1, x9
        mov x0, 1
        mov x8, 64                      // write
        svc 0
        b step
