//! What bindings to other languages build on: declarations, arguments and call sites that are made at run time.

use std::sync::Arc;

use super::batches::{eager, warm};
use super::spy::{Call, Resource, Spy};
use super::support::kernels::MODULE;
use super::support::{assert_fails, contents, test, test_with, until, with_env};
use crate::backend::HostCode;
use crate::code::element::ElementType;
use crate::code::signature::{Param, Role};
use crate::code::{Declaration, KernelRef};
use crate::kernel::call::Unpacker;
use crate::kernel::checked::{Value, pack};
use crate::label::Label;
use crate::order::Mode;
use crate::schedule::{Origin, Uses, Work};
use crate::{Data, ErrorKind, Grid, Runtime};

/// The twin of `add`, with a context.
#[derive(Debug)]
struct Add {
    _context: Arc<()>,
}

impl HostCode for Add {
    unsafe fn run(&self, words: &[u64]) {
        let mut arguments = Unpacker(words);
        // SAFETY: these are the declaration's parameters.
        let (amount, x) = unsafe { (arguments.scalar::<u32>(), arguments.slice_mut::<u32>()) };
        x.iter_mut().for_each(|x| *x += amount);
    }
}

fn declare(context: &Arc<()>) -> KernelRef {
    let params = [Param::of::<u32>("amount", Role::Scalar), Param::of::<u32>("x", Role::Slice(Mode::Write))];
    let twin = Arc::new(Add { _context: Arc::clone(context) });
    // SAFETY: the CUDA code and the twin both take these parameters, and stay within the slice.
    KernelRef::Owned(Arc::new(unsafe {
        Declaration::with_context("add", &params, Some(MODULE.clone()), None, Some(twin))
    }))
}

#[test]
fn an_owned_kernel_runs_and_is_freed() {
    test(async |runtime, flow| {
        let (context, x, three) = (Arc::new(()), Data::from([1u32, 2]), 3u32.to_ne_bytes());
        for _ in 0..2 {
            let call = pack(
                &declare(&context),
                &[Value::Scalar(ElementType::of::<u32>(), &three), Value::Data(x.untyped())],
            )?;
            // SAFETY: it has no raw pointers.
            unsafe { flow.launch_unchecked(call, Grid::over(2)) }?;
        }
        assert_eq!(contents(&x).await?, [7, 8]);
        runtime.trim().await;
        until(|| Arc::strong_count(&context) == 1).await;
        Ok(())
    });
}

#[test]
fn an_owned_kernel_is_freed_with_the_graphs_of_its_batches() {
    with_env(&[], || {
        let spy = Spy::default();
        test_with(eager(spy.watch(Runtime::builder())), async |runtime, flow| {
            let (context, x, one) = (Arc::new(()), Data::from([0u32]), 1u32.to_ne_bytes());
            let (kernel, values) = (
                declare(&context),
                [Value::Scalar(ElementType::of::<u32>(), &one), Value::Data(x.untyped())],
            );
            // SAFETY: it has no raw pointers.
            let count =
                warm(&runtime, || unsafe { flow.launch_unchecked(pack(&kernel, &values)?, Grid::over(1)) })
                    .await?;
            assert_eq!(contents(&x).await?, [count]);
            drop(kernel);
            runtime.trim().await;
            let released =
                || spy.journal().iter().any(|it| matches!(it.call, Call::Released(Resource::Graph, _)));
            until(|| Arc::strong_count(&context) == 1 && released()).await;
            Ok(())
        });
    });
}

#[test]
fn arguments_are_checked_against_the_declaration() {
    let (kernel, x, floats) = (declare(&Arc::default()), Data::from([1u32]), Data::from([1f32]));
    let (amount, data) = (Value::Scalar(ElementType::of::<u32>(), &[0; 4]), Value::Data(x.untyped()));
    let wrong: [(&[Value<'_>], _); 6] = [
        (&[amount], "takes 2 arguments"),
        (&[data, data], "`amount: u32`"),
        (&[Value::Scalar(ElementType::of::<u32>(), &[0; 8]), data], "`amount: u32`"),
        (&[Value::Scalar(ElementType::record("u32", 4), &[0; 4]), data], "`amount: u32`"),
        (&[amount, Value::Data(floats.untyped())], "`x: &mut [u32]`"),
        (&[amount, Value::Tile(x.untyped(), 1)], "`x: &mut [u32]`"),
    ];
    for (values, part) in wrong {
        assert_fails(pack(&kernel, values), ErrorKind::InvalidInput, &[part]);
    }
}

#[test]
fn errors_name_a_foreign_call_site() {
    test(async |_, flow| {
        let label = || Label::foreign(&String::from("step"), &String::from("model.py"), 12);
        assert_eq!(label().site.id(), label().site.id());
        let mut uses = Uses::default();
        uses.push(Data::<u32>::unwritten(1)?.view(), Mode::Read);
        let origin = Origin { label: label(), ..flow.origin("unused", || Ok(()))? };
        assert_fails(
            flow.submit(origin, &uses, Work::Prefetch),
            ErrorKind::NoContents,
            &["`step` at model.py:12"],
        );
        Ok(())
    });
}
