//! Words, control flow and memory in Cranelift's IR.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    BlockArg, ExtFuncData, ExternalName, InstBuilder, Type, UserExternalName, types,
};
use tegula_ir::strip::{Mem, WordOp};
use tegula_ir::target::Isa;

use super::vectors::{integers, vector_type};
use super::{ACCESS, Translator, signature};
use crate::cpu::emitter::{BLOCK, Block, BlockKind, Memory, Place, Scalars, Shape, Value};

impl Translator<'_> {
    /// A place as a pointer and an offset. Cranelift folds the arithmetic back into the access.
    fn pointer(&mut self, place: Place) -> (Value, i32) {
        let Some((index, scale)) = place.index else { return (place.base, place.offset) };
        let scaled = match scale {
            1 => index,
            _ => self.builder.ins().ishl_imm_u(index, i64::from(scale.ilog2())),
        };
        (self.builder.ins().iadd(place.base, scaled), place.offset)
    }

    fn load_as(&mut self, ty: Type, place: Place) -> Value {
        let (pointer, offset) = self.pointer(place);
        // Cranelift would fold a load of floats into `cmpps`, which faults unless it is aligned.
        let loaded = if ty.is_vector() { ty.as_int() } else { ty };
        let value = self.builder.ins().load(loaded, ACCESS, pointer, offset);
        self.cast(ty, value)
    }

    fn store_value(&mut self, place: Place, value: Value) {
        let (pointer, offset) = self.pointer(place);
        self.builder.ins().store(ACCESS, value, pointer, offset);
    }
}

/// A vector of units. Floats where there is a choice, since they never visit a general register.
fn units(bytes: u32) -> Type {
    match bytes {
        4 => types::F32X4,
        8 => types::F64X2,
        _ => integers(bytes),
    }
}

impl Scalars for Translator<'_> {
    fn word(&mut self, value: i64) -> Value {
        self.builder.ins().iconst(types::I64, value)
    }

    fn word_op(&mut self, op: WordOp, a: Value, b: Value) -> Value {
        let ins = self.builder.ins();
        match op {
            WordOp::Add => ins.iadd(a, b),
            WordOp::Sub => ins.isub(a, b),
            WordOp::Mul => ins.imul(a, b),
            WordOp::Div => ins.udiv(a, b),
            WordOp::Min => ins.smin(a, b),
            WordOp::Max => ins.smax(a, b),
            WordOp::And => ins.band(a, b),
            WordOp::Or => ins.bor(a, b),
            WordOp::Xor => ins.bxor(a, b),
            WordOp::Shl => ins.ishl(a, b),
            WordOp::Sar => ins.sshr(a, b),
            WordOp::Lt | WordOp::Eq => {
                let holds =
                    ins.icmp(if op == WordOp::Lt { IntCC::SignedLessThan } else { IntCC::Equal }, a, b);
                self.builder.ins().uextend(types::I64, holds)
            }
        }
    }

    fn mul_high(&mut self, a: Value, b: Value) -> Value {
        self.builder.ins().umulhi(a, b)
    }

    fn address(&mut self, place: Place) -> Value {
        match self.pointer(place) {
            (pointer, 0) => pointer,
            (pointer, offset) => self.builder.ins().iadd_imm_s(pointer, i64::from(offset)),
        }
    }

    fn load_word(&mut self, mem: Mem, place: Place) -> Value {
        let (pointer, offset) = self.pointer(place);
        let ins = self.builder.ins();
        match mem {
            Mem::I8 => ins.sload8(types::I64, ACCESS, pointer, offset),
            Mem::U8 => ins.uload8(types::I64, ACCESS, pointer, offset),
            Mem::I16 => ins.sload16(types::I64, ACCESS, pointer, offset),
            Mem::U16 => ins.uload16(types::I64, ACCESS, pointer, offset),
            Mem::I32 => ins.sload32(ACCESS, pointer, offset),
            Mem::U32 | Mem::F32 => ins.uload32(ACCESS, pointer, offset),
            Mem::I64 | Mem::F64 => ins.load(types::I64, ACCESS, pointer, offset),
        }
    }

    fn store_word(&mut self, bytes: u32, place: Place, word: Value) {
        let low =
            if bytes == 8 { word } else { self.builder.ins().ireduce(integers(bytes).lane_type(), word) };
        self.store_value(place, low);
    }

    fn stack(&mut self, bytes: u32) -> Value {
        let slot = &mut self.builder.func.sized_stack_slots[self.stack];
        slot.size = slot.size.max(bytes.max(1));
        self.builder.ins().stack_addr(types::I64, self.stack, 0)
    }

    /// Cranelift has no such hint.
    fn prefetch(&mut self, _: Place, _: u8) {}

    fn fence(&mut self) {
        // Only the wide emitter's stores stream.
        if matches!(self.isa, Isa::Avx2 | Isa::Avx512) {
            self.builder.ins().fence();
        }
    }

    fn call(&mut self, strip: u32, arguments: Value) {
        let name = self.builder.func.declare_imported_user_function(UserExternalName::new(0, strip));
        let signature = self.builder.import_signature(signature(1));
        let callee =
            ExtFuncData { name: ExternalName::user(name), signature, colocated: true, patchable: false };
        let callee = self.builder.import_function(callee);
        self.builder.ins().call(callee, &[arguments]);
    }

    fn block(&mut self, kind: BlockKind) -> Block {
        let block = self.builder.create_block();
        if kind == BlockKind::Cold {
            self.builder.set_cold_block(block);
        }
        block
    }

    fn block_param(&mut self, block: Block, shape: Option<Shape>) -> Value {
        self.builder.append_block_param(block, shape.map_or(types::I64, |shape| vector_type(shape.lane)))
    }

    fn enter(&mut self, block: Block) {
        self.builder.switch_to_block(block);
    }

    fn jump(&mut self, to: Block, args: &[Value]) {
        let types: Vec<Type> = self.builder.func.dfg.block_param_types(to).collect();
        let args: Vec<BlockArg> =
            args.iter().zip(types).map(|(&arg, ty)| self.cast(ty, arg).into()).collect();
        self.builder.ins().jump(to, &args);
    }

    fn branch(&mut self, condition: Value, then: Block, otherwise: Block) {
        self.builder.ins().brif(condition, then, &[], otherwise, &[]);
    }
}

impl Memory for Translator<'_> {
    fn load(&mut self, bytes: u32, place: Place) -> Value {
        if bytes == BLOCK {
            return self.load_as(types::F32X4, place);
        }
        let (ty, scalar) = match bytes {
            1 | 2 => {
                let word = self.load_word(if bytes == 1 { Mem::U8 } else { Mem::U16 }, place);
                (types::I64X2, word)
            }
            _ => (units(bytes), self.load_as(units(bytes).lane_type(), place)),
        };
        self.builder.ins().scalar_to_vector(ty, scalar)
    }

    fn load_broadcast(&mut self, shape: Shape, place: Place) -> Value {
        let ty = vector_type(shape.lane);
        let scalar = self.load_as(ty.lane_type(), place);
        self.builder.ins().splat(ty, scalar)
    }

    fn load_lane(&mut self, unit: u32, lane: u32, place: Place, into: Value) -> Value {
        let (into, scalar) = (self.cast(units(unit), into), self.load_as(units(unit).lane_type(), place));
        self.builder.ins().insertlane(into, scalar, lane as u8)
    }

    fn store(&mut self, bytes: u32, place: Place, a: Value) {
        if bytes == BLOCK { self.store_value(place, a) } else { self.store_lane(bytes, 0, place, a) }
    }

    fn store_lane(&mut self, unit: u32, lane: u32, place: Place, a: Value) {
        let a = self.cast(units(unit), a);
        let scalar = self.builder.ins().extractlane(a, lane as u8);
        self.store_value(place, scalar);
    }
}
