//! What onnxruntime calls: the registration of a library, and the callbacks of its ops.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use ort_sys::OrtCustomOpInputOutputCharacteristic as Characteristic;
use ort_sys::{
    ONNXTensorElementDataType, OrtApi, OrtApiBase, OrtCustomOp, OrtCustomOpDomain, OrtKernelContext,
    OrtKernelInfo, OrtMemType, OrtShapeInferContext, OrtStatusPtr,
};

use super::node::Query;
use super::{Api, Call, Node, VERSION, c_string, element_type};
use crate::error::guard;
use crate::ir::{Arity, Entry, Form, OpDefinition, Port};
use crate::onnxruntime::kernel::Kernel;
use crate::onnxruntime::schema::{self, Overload};
use crate::onnxruntime::{attributes, shapes};
use crate::{Context, Result, error};

/// From this version on, setting the shape of an output that the node lacks is an error, and not a crash.
const CHECKS_OUTPUTS: u32 = 32;

/// The ops that one library exports.
///
/// onnxruntime keeps pointers to domains, ops and names in every session and every set of options, and never
/// says when it has finished with them. So they are made once, and are never freed.
pub struct Library {
    module: &'static str,
    domains: &'static [&'static str],
    made: OnceLock<Result<Vec<Domain>>>,
}

struct Domain(*mut OrtCustomOpDomain);

// SAFETY: once it is filled, onnxruntime only reads it.
unsafe impl Send for Domain {}
// SAFETY: as for `Send`.
unsafe impl Sync for Domain {}

impl Library {
    /// The ops of `domains` or, with none, those of the crate that holds `module`.
    pub const fn new(module: &'static str, domains: &'static [&'static str]) -> Self {
        Self { module, domains, made: OnceLock::new() }
    }

    fn make(&self, api: Api, version: u32) -> Result<Vec<Domain>> {
        let ops = schema::library(self.module, self.domains)?;
        let make = |ops: &[Entry]| {
            let (name, mut domain) = (c_string(ops[0].definition.domain), ptr::null_mut());
            // SAFETY: the name is copied.
            unsafe { ort!(api, CreateCustomOpDomain(name.as_ptr(), &mut domain)) }?;
            for &entry in ops {
                for overload in schema::overloads(entry.definition) {
                    let (table, name) = (table(entry.definition), c_string(entry.definition.name));
                    let op = Box::into_raw(Box::new(Exported { table, api, version, entry, name, overload }));
                    // SAFETY: the op starts with its table, and lasts for ever.
                    unsafe { ort!(api, CustomOpDomain_Add(domain, op.cast())) }?;
                }
            }
            Ok(Domain(domain))
        };
        ops.chunk_by(|one, other| one.definition.domain == other.definition.domain).map(make).collect()
    }
}

/// Adds a library's ops to a session's options, and returns an `OrtStatus`.
///
/// # Safety
/// The pointers are the `OrtSessionOptions` and the `OrtApiBase` that onnxruntime gives to `RegisterCustomOps`.
pub unsafe fn register(library: &'static Library, options: *mut c_void, base: *const c_void) -> *mut c_void {
    // SAFETY: the caller vouches for the base. Its version is a C string, and every onnxruntime has API 1.
    let (api, first_api, release) = unsafe {
        let base = &*base.cast::<OrtApiBase>();
        (
            (base.GetApi)(VERSION),
            (base.GetApi)(1),
            CStr::from_ptr((base.GetVersionString)()).to_string_lossy(),
        )
    };
    if api.is_null() {
        let old =
            || Err(error!(Unsupported: "these ops need onnxruntime 1.{VERSION} or later, not {release}"));
        return Api(first_api).answer(old).0.cast();
    }
    let api = Api(api);
    let status = api.answer(|| {
        let version = release.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(VERSION);
        let domains =
            library.made.get_or_init(|| library.make(api, version)).as_ref().map_err(Clone::clone)?;
        // SAFETY: the caller vouches for the options, and the domains last for ever.
        domains
            .iter()
            .try_for_each(|domain| unsafe { ort!(api, AddCustomOpDomain(options.cast(), domain.0)) })
    });
    status.0.cast()
}

/// One kernel of an op. onnxruntime holds it by its first field.
#[repr(C)]
struct Exported {
    table: OrtCustomOp,
    api: Api,
    /// The minor version of onnxruntime.
    version: u32,
    entry: Entry,
    name: CString,
    overload: Overload,
}

/// A callback that answers a question about an op. Indices are below the counts that it gave.
macro_rules! getter {
    (|$op:pat_param $(, $index:pat_param)?| -> $type:ty $body:block) => {{
        unsafe extern "system" fn get(op: *const OrtCustomOp $(, $index: usize)?) -> $type {
            // SAFETY: this table is only ever the start of an `Exported`.
            let $op = unsafe { &*op.cast::<Exported>() };
            $body
        }
        Some(get)
    }};
}

fn table(definition: &OpDefinition) -> OrtCustomOp {
    // SAFETY: it holds a number and optional functions, which later versions add to.
    let mut table: OrtCustomOp = unsafe { std::mem::zeroed() };
    table.version = VERSION;
    table.GetName = getter!(|op| -> *const c_char { op.name.as_ptr() });
    table.GetStartVersion = getter!(|op| -> c_int { op.entry.since as c_int });
    // No provider means the CPU.
    table.GetExecutionProviderType = getter!(|_| -> *const c_char { ptr::null() });
    table.GetInputMemoryType = getter!(|_, _index| -> OrtMemType { OrtMemType::OrtMemTypeDefault });
    table.GetInputTypeCount = getter!(|op| -> usize { op.overload.inputs.len() });
    table.GetOutputTypeCount = getter!(|op| -> usize { op.overload.outputs.len() });
    table.GetInputType =
        getter!(|op, at| -> ONNXTensorElementDataType { element_type(op.overload.inputs[at]) });
    table.GetOutputType =
        getter!(|op, at| -> ONNXTensorElementDataType { element_type(op.overload.outputs[at]) });
    table.GetInputCharacteristic =
        getter!(|op, at| -> Characteristic { arity(&op.entry.definition.inputs[at]) });
    table.GetOutputCharacteristic =
        getter!(|op, at| -> Characteristic { arity(&op.entry.definition.outputs[at]) });
    // A variadic port has at least one tensor, and all are of one type.
    table.GetVariadicInputMinArity = getter!(|_| -> c_int { 1 });
    table.GetVariadicInputHomogeneity = table.GetVariadicInputMinArity;
    table.GetVariadicOutputMinArity = table.GetVariadicInputMinArity;
    table.GetVariadicOutputHomogeneity = table.GetVariadicInputMinArity;
    // Only that of an op's first kernel is ever called, so it takes every type from the node.
    table.InferOutputShapeFn = Some(infer_shapes);
    table.CreateKernelV2 = Some(create);
    table.KernelComputeV2 = Some(compute);
    table.KernelDestroy = Some(destroy);
    table.GetMayInplace = inplace_callback(definition);
    table.ReleaseMayInplace = Some(release_inplace);
    table
}

fn arity(port: &Port) -> Characteristic {
    match port.arity {
        Arity::Required => Characteristic::INPUT_OUTPUT_REQUIRED,
        Arity::Optional => Characteristic::INPUT_OUTPUT_OPTIONAL,
        Arity::Variadic => Characteristic::INPUT_OUTPUT_VARIADIC,
    }
}

unsafe extern "system" fn infer_shapes(
    op: *const OrtCustomOp,
    context: *mut OrtShapeInferContext,
) -> OrtStatusPtr {
    // SAFETY: the table is the start of an `Exported`.
    let op = unsafe { &*op.cast::<Exported>() };
    // SAFETY: the context lasts for this call.
    let query = unsafe { Query::new(op.api, context) };
    // onnxruntime would drop an error, and leak its status. The node's kernel meets the same fault again.
    let _ = guard(|| {
        let ports = op.entry.definition.outputs;
        let outlines = shapes::outputs(&attributes::create(op.entry, &query)?, &query.inputs()?)?;
        let certain = ports.iter().rposition(|port| port.arity != Arity::Optional).map_or(0, |last| last + 1);
        for index in 0..if op.version < CHECKS_OUTPUTS { certain } else { usize::MAX } {
            let is_last = index + 1 >= ports.len();
            match op.entry.definition.output(index).and(outlines[index.min(ports.len() - 1)].as_ref()) {
                // SAFETY: the schema demands the outputs below `certain`, and the version checks the others.
                Some(outline) => unsafe { query.set_output(index, outline) }?,
                None if is_last => break,
                None => {}
            }
        }
        Ok(())
    });
    OrtStatusPtr::default()
}

unsafe extern "system" fn create(
    op: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    made: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: the table is the start of an `Exported`.
    let &Exported { api, entry, .. } = unsafe { &*op.cast::<Exported>() };
    api.answer(|| {
        // SAFETY: the info lasts for this call.
        let node = unsafe { Node::new(api, info) };
        let kernel = Kernel::new(entry, &node).at(|| match node.name().unwrap_or_default() {
            name if name.is_empty() => format!("a node of {}", entry.definition.name),
            name => format!("node `{name}` ({})", entry.definition.name),
        })?;
        // SAFETY: it is where onnxruntime expects the kernel.
        unsafe { *made = Box::into_raw(Box::new((api, kernel))).cast() };
        Ok(())
    })
}

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    fn shared<T: Sync>(kernel: &T) -> &T {
        kernel
    }
    // SAFETY: it came from `create`, is not destroyed while it runs, and is `Sync`, as concurrent runs need.
    let (api, kernel) = shared(unsafe { &*kernel.cast::<(Api, Kernel)>() });
    // SAFETY: the context lasts for this call, and the kernel was registered for the CPU.
    api.answer(|| unsafe { Call::with(*api, context, |call| kernel.run(call)) })
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    // SAFETY: it came from `create`, and this is its last use.
    let kernel = unsafe { Box::from_raw(kernel.cast::<(Api, Kernel)>()) };
    // Prepared state is dropped by the op's own code.
    let _ = guard(|| {
        drop(kernel);
        Ok(())
    });
}

/// The distinct lists of inplace pairs, each as its inputs and its outputs.
static PAIRS: Mutex<Vec<[&[c_int]; 2]>> = Mutex::new(Vec::new());

type GetMayInplace = unsafe extern "system" fn(*mut *mut c_int, *mut *mut c_int) -> usize;

/// The callback is not told which op it is for, so there is one for each distinct list of pairs. Ops beyond
/// the last still run, with a copy.
fn inplace_callback(definition: &OpDefinition) -> Option<GetMayInplace> {
    macro_rules! callbacks {
        ($($slot:literal)*) => { [$(may_inplace::<$slot> as GetMayInplace),*] };
    }
    let pairs = definition.inplace.iter().filter(|pair| pair.priority > 0.0 && definition.form != Form::View);
    let (inputs, outputs): (Vec<_>, Vec<_>) =
        pairs.map(|pair| (pair.input as c_int, pair.output as c_int)).unzip();
    if inputs.is_empty() {
        return None;
    }
    let mut known = PAIRS.lock().unwrap_or_else(PoisonError::into_inner);
    let slot = known.iter().position(|pairs| *pairs == [&inputs[..], &outputs[..]]).unwrap_or_else(|| {
        known.push([inputs.leak(), outputs.leak()]);
        known.len() - 1
    });
    callbacks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23).get(slot).copied()
}

unsafe extern "system" fn may_inplace<const SLOT: usize>(
    inputs: *mut *mut c_int,
    outputs: *mut *mut c_int,
) -> usize {
    let [from, to] = PAIRS.lock().unwrap_or_else(PoisonError::into_inner)[SLOT];
    // SAFETY: they are where onnxruntime expects the lists, which it only reads.
    unsafe { (*inputs, *outputs) = (from.as_ptr().cast_mut(), to.as_ptr().cast_mut()) };
    from.len()
}

/// The lists are never freed.
extern "system" fn release_inplace(_: *mut c_int, _: *mut c_int) {}
