//! The Cranelift emitter: every loop nest, and strips in 128-bit registers.

mod scalars;
mod vectors;

use std::sync::OnceLock;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{
    AbiParam, ExternalName, Function, InstBuilder, MemFlagsData, Signature, StackSlot, StackSlotData,
    StackSlotKind, Type, UserFuncName, types,
};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, FinalizedRelocTarget};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use tegula_ir::strip::Routine;
use tegula_ir::target::Isa;

use super::emitter::{Emitter, Value, Wide};
use super::split::{Parameters, split};
use super::{Call, Compiled, Error, Role};

/// Loads and stores that cannot fault, at any alignment.
const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

struct Translator<'a> {
    builder: FunctionBuilder<'a>,
    isa: Isa,
    stack: StackSlot,
}

impl Emitter for Translator<'_> {
    fn wide(&mut self) -> Option<&mut dyn Wide> {
        None
    }
}

impl Translator<'_> {
    /// The same bits as another type: a vector has whichever its last operation gave it.
    fn cast(&mut self, ty: Type, a: Value) -> Value {
        if self.builder.func.dfg.value_type(a) == ty {
            return a;
        }
        let flags = MemFlagsData::new().with_endianness(cranelift_codegen::ir::Endianness::Little);
        self.builder.ins().bitcast(ty, flags, a)
    }
}

fn configure(triple: &str, features: &[&str]) -> Result<OwnedTargetIsa, Box<dyn std::error::Error>> {
    let mut shared = settings::builder();
    for (name, value) in [
        // Strips arrive with their operations shared and hoisted, which is most of what the optimiser does.
        ("opt_level", "none"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("unwind_info", "false"),
    ] {
        shared.set(name, value)?;
    }
    let mut target = isa::lookup_by_name(triple)?;
    features.iter().try_for_each(|feature| target.enable(feature))?;
    Ok(target.finish(settings::Flags::new(shared))?)
}

/// A nest has no vectors, so one x86 target serves every level.
fn target(isa: Isa) -> Result<&'static OwnedTargetIsa, Error> {
    static TARGETS: [OnceLock<Result<OwnedTargetIsa, String>>; 2] = [OnceLock::new(), OnceLock::new()];
    let (slot, triple, features): (_, _, &[&str]) = match isa {
        Isa::Aarch64 => (0, "aarch64-unknown-linux-gnu", &[]),
        _ => (1, "x86_64-unknown-linux-gnu", &["has_sse3", "has_ssse3", "has_sse41", "has_sse42"]),
    };
    let target = TARGETS[slot].get_or_init(|| configure(triple, features).map_err(|error| error.to_string()));
    target.as_ref().map_err(Error::new)
}

fn signature(words: usize) -> Signature {
    Signature {
        params: vec![AbiParam::new(types::I64); words],
        returns: Vec::new(),
        call_conv: CallConv::SystemV,
    }
}

/// A routine in Cranelift's IR.
pub fn translate(routine: &Routine, role: Role, isa: Isa) -> Result<Function, Error> {
    let words = if role == Role::Nest { routine.params.len() } else { 1 };
    let name = match role {
        Role::Nest => UserFuncName::testcase("nest"),
        Role::Strip(number) => UserFuncName::user(0, number),
    };
    let mut function = Function::with_name_signature(name, signature(words));
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    let stack = builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4));

    let mut translator = Translator { builder, isa, stack };
    let parameters =
        if role == Role::Nest { Parameters::Direct(&params) } else { Parameters::InMemory(params[0]) };
    split(&mut translator, isa, routine, parameters);
    translator.builder.ins().return_(&[]);
    translator.builder.seal_all_blocks();
    translator.builder.finalize(target(isa)?.frontend_config());
    Ok(function)
}

pub fn compile(routine: &Routine, role: Role, isa: Isa, listing: bool) -> Result<Compiled, Error> {
    let mut context = Context::for_function(translate(routine, role, isa)?);
    context.set_disasm(listing);
    context
        .compile(&**target(isa)?, &mut ControlPlane::default())
        .map_err(|error| Error(format!("{:?}", error.inner)))?;
    let code = context.take_compiled_code().expect("it has just been compiled");
    let calls = code.buffer.relocs().iter().map(|reloc| match (reloc.kind, &reloc.target) {
        (
            Reloc::X86CallPCRel4 | Reloc::Arm64Call,
            FinalizedRelocTarget::ExternalName(ExternalName::User(name)),
        ) => {
            let callee = Role::Strip(context.func.params.user_named_funcs()[*name].index);
            Ok(Call { at: reloc.offset as usize, callee })
        }
        _ => Err(Error(format!("the code needs a relocation, {reloc:?}"))),
    });
    let calls = calls.collect::<Result<_, _>>()?;
    Ok(Compiled {
        bytes: code.code_buffer().to_vec(),
        entry: 0,
        calls,
        listing: code.vcode.unwrap_or_default(),
    })
}
