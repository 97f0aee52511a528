# A boot sector that enters long mode, loads SECTORS sectors of the first disk at IMAGE, and follows
# the script there, printing on the parallel port.
# It has no interrupt handlers, so any fault shuts the CPU down.
        .intel_syntax noprefix
        .set IMAGE, 0x1000000
        .set DIRECTORIES, 0x1000        # the three upper levels of the page tables
        .set PAGES, 0x100000            # an entry for each page of 256 MiB
        .set HOSTILE, 0x4000            # round upward, and unmask every exception
        .set PORT, 0x378

        .globl _start
        .code16
_start: cli
        xor ax, ax
        mov ds, ax
        mov al, 2                       # enable address line 20
        out 0x92, al
        lgdt [gdt]
        mov eax, cr0
        and eax, 0x1ffffffb             # caches on, no emulated FPU
        or al, 3
        mov cr0, eax
        jmp 8:protected

        .code32
protected:
        mov ax, 16
        mov ds, ax
        mov es, ax
        mov ss, ax
        mov edi, DIRECTORIES
        xor eax, eax
        mov ecx, 3 * 1024
        rep stosd
        mov dword ptr [DIRECTORIES], DIRECTORIES + 0x1003
        mov dword ptr [DIRECTORIES + 0x1000], DIRECTORIES + 0x2003
1:      mov eax, ecx                    # map page number ecx to itself
        shl eax, 12
        or al, 3
        mov [PAGES + 8 * ecx], eax
        and dword ptr [PAGES + 8 * ecx + 4], 0
        cmp ecx, 128
        jae 2f
        add eax, PAGES
        mov [DIRECTORIES + 0x2000 + 8 * ecx], eax
2:      inc cx
        jnz 1b
        mov eax, DIRECTORIES
        mov cr3, eax
        mov eax, 0x40620                # PAE, OSFXSR, OSXMMEXCPT, OSXSAVE
        mov cr4, eax
        xor edx, edx
        mov eax, 0xe7                   # every register up to AVX-512's
        xsetbv
        mov ecx, 0xc0000080
        mov eax, 0x100                  # long mode
        wrmsr
        mov eax, cr0
        bts eax, 31
        mov cr0, eax
        jmp 24:long

        .code64
long:   mov esp, IMAGE
        push 0
        push 0
        lidt [rsp]
        mov edi, IMAGE
        xor ebx, ebx
chunk:  mov rax, 0x20e000000000         # the ATA registers to read 256 sectors, from number ebx on
        imul ecx, ebx, 256
        or rax, rcx
        mov edx, 0x1f2
1:      out dx, al
        shr rax, 8
        inc edx
        cmp dl, 0xf8
        jne 1b
sector: mov dl, 0xf7
        in al, dx
        test al, 0x80                   # busy
        jnz sector
        mov dl, 0xf0
        mov ecx, 256
        rep insw
        inc ebx
        test bl, bl
        jnz sector
        cmp ebx, SECTORS
        jb chunk

        mov ebx, IMAGE - 56
step:   add rbx, 56
        mov rax, [rbx + 8]
        cmp dword ptr [rbx], 2
        ja report
        je kernel
        cmp dword ptr [rbx], 1
        jne stop
        mov rcx, rax
        shr ecx, 12
        and dword ptr [PAGES + 8 * rcx], 0
        invlpg [rax]
        jmp step

kernel: mov rdi, [rbx + 16]
        mov rsi, [rbx + 24]
        mov rdx, [rbx + 32]
        mov rcx, [rbx + 40]
        mov r8, [rbx + 48]
        mov dword ptr [rsp], HOSTILE
        ldmxcsr [rsp]
        call rax
        stmxcsr [rsp]
        cmp dword ptr [rsp], HOSTILE
        je step
stop:   ud2

report: mov rsi, rax
        mov rcx, [rbx + 16]
        jrcxz step
1:      mov dx, PORT
        outsb
        mov dx, PORT + 2
        mov al, 0x0d                    # strobe
        out dx, al
        mov al, 0x0c
        out dx, al
        loop 1b
        jmp step

        .balign 8
gdt:    .short 31                       # the unused first entry holds the table's own size and address
        .long gdt
        .short 0
        .quad 0x00cf9a000000ffff, 0x00cf92000000ffff, 0x00af9a000000ffff

        .org 510
        .short 0xaa55
