//! Misuse that does not compile. Each case has a twin that does, so that it fails for its own reason.

macro_rules! cases {
    ($($name:ident: $good:literal, $bad:literal;)*) => {$(
        #[doc = cases!("no_run", $good)]
        #[doc = cases!("compile_fail", $bad)]
        struct $name;
    )*};
    ($kind:literal, $line:literal) => {
        concat!(
            "```", $kind, "\n",
            "use cutask::*;\n",
            "kernel! { unsafe fn double(x: &mut [f32]); }\n",
            "kernel! { unsafe fn raw(x: *mut f32); }\n",
            "fn sendable(_: impl Send) {}\n",
            "async fn case(runtime: Runtime, flow: Flow, x: Data<f32>, n: Data<u32>) -> Result<()> {\n",
            $line, ";\n Ok(()) }\nfn main() {}\n```"
        )
    };
}

cases! {
    WritingThroughARead: "x.write().await?[0] = 1.0", "x.read().await?[0] = 1.0";
    WritingATileThroughARead: "x.tile(.., ..)?.write().await?[[0, 0]] = 1.0", "x.tile(.., ..)?.read().await?[[0, 0]] = 1.0";
    ATwinWritingWhatItReads: "kernel! { unsafe fn k(x: &mut [u8]); host = |x| x[0] = 1; }", "kernel! { unsafe fn k(x: &[u8]); host = |x| x[0] = 1; }";
    ATwinKeepingItsSlice:
        "fn keep(_: &[u8]) {} kernel! { unsafe fn k(x: &[u8]); host = |x| keep(x); }",
        "fn keep(_: &'static [u8]) {} kernel! { unsafe fn k(x: &[u8]); host = |x| keep(x); }";
    ATwinKeepingItsTile:
        "fn keep(_: TileRef<'_, u8>) {} kernel! { unsafe fn k(x: &Tile<u8>); host = |x| keep(x); }",
        "fn keep(_: TileRef<'static, u8>) {} kernel! { unsafe fn k(x: &Tile<u8>); host = |x| keep(x); }";
    ADeclarationWithoutItsPromise: "kernel! { unsafe fn k(); }", "kernel! { fn k(); }";
    LinesOutOfOrder: r#"kernel! { unsafe fn k(); cuda = ""; entry = "k"; }"#, r#"kernel! { unsafe fn k(); entry = "k"; cuda = ""; }"#;
    AKernelThatReturns: "kernel! { unsafe fn k(x: &out [u8]); }", "kernel! { unsafe fn k() -> u8; }";
    VouchingForWhatIsWritten: "kernel! { unsafe fn k(#[only_read] x: &[u8]); }", "kernel! { unsafe fn k(#[only_read] x: &mut [u8]); }";
    AnotherElementType: "let _ = double(&x)", "let _ = double(&n)";
    ASafeLaunchOfRawPointers: "flow.launch(double(&x), Grid::over(1))?", "flow.launch(raw(&x), Grid::over(1))?";
    ASafeStreamTask: "unsafe { flow.stream_task((), |_, ()| Ok(())) }?", "flow.stream_task((), |_, ()| Ok(()))?";
    WritingThroughAReadSpan:
        "unsafe { flow.stream_task(x.write(), |_, x| Ok(x.as_mut_ptr().write(1.0))) }?",
        "unsafe { flow.stream_task(x.read(), |_, x| Ok(x.as_mut_ptr().write(1.0))) }?";
    ElementsWithInvalidPatterns: "Data::<u8>::zeros(1)?", "Data::<bool>::zeros(1)?";
    ASliceThatOutlivesItsGuard:
        "let guard = x.read().await?; let slice = &guard[..]; slice.len(); drop(guard)",
        "let guard = x.read().await?; let slice = &guard[..]; drop(guard); slice.len()";
    AHostTaskThatBorrows:
        "let v = vec![1]; flow.host_blocking((), move |()| v.len())?",
        "let v = vec![1]; flow.host_blocking((), |()| v.len())?";
    ARepeatableTaskThatRunsOnce:
        "flow.host_repeatable((), move |()| { drop(n.clone()); async { Ok::<_, Error>(()) } })?",
        "flow.host_repeatable((), move |()| { drop(n); async { Ok::<_, Error>(()) } })?";
    AContextEnteredOnAnotherThread: "sendable(runtime.stream(&Place::host())?)", "sendable(runtime.enter(&Place::host())?)";
}
