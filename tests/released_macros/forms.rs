use std::sync::LazyLock;

use cutask::bytemuck::{Pod, Zeroable};
use cutask::{
    Backend, Call, Complex, Data, Element, ErrorKind, Flow, Grid, Kernel, MapCall, Module, Place, Result,
    Runtime, Scalar, UncheckedCall, bf16, f16, kernel, map,
};

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::cuda(include_str!("forms.cu")));

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Pair {
    low: u32,
    high: u32,
}

async fn contents<T: Element>(data: &Data<T>) -> Result<Vec<T>> {
    Ok(data.read().await?.to_vec())
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

// SAFETY, for the kernels of `MODULE`: each checks its lengths, and `pointers` uses one element of each argument.

kernel! {
    /// Attributes go on the function.
    #[must_use = "it has to be launched"]
    unsafe fn scalars(small: u8, wide: f64, pair: Pair, flag: bool, to: &out [u32]);
    cuda = MODULE.clone();
    host = |small, wide, pair, flag, to| {
        to.copy_from_slice(&[u32::from(small), wide as u32, pair.high - pair.low, u32::from(flag)]);
    };
}

fn slices_twin(from: &[u32], changed: &mut [u32], written: &mut [u32], total: &mut [u32]) {
    changed[0] *= from[0];
    written[0] = from[1];
    total[0] += from.len() as u32;
}

kernel! {
    pub unsafe fn slices(from: &[u32], changed: &mut [u32], written: &out [u32], total: &acc [u32],);
    cuda = MODULE.clone();
    host = slices_twin;
}

kernel! {
    pub(crate) unsafe fn tiles(from: &Tile<u32>, changed: &mut Tile<u32>, written: &out Tile<u32>, total: &acc Tile<u32>);
    cuda = MODULE.clone();
    host = |from, mut changed, mut written, mut total| {
        for at in [[0, 0], [1, 0]] {
            changed[at] *= from[at];
            written[at] = from[at];
            total[at] += from[at];
        }
    };
}

kernel! {
    pub(super) unsafe fn pointers(from: *const u32, to: *mut u32, amount: u32,);
    cuda = MODULE.clone();
    host = |from, to, amount| {
        // SAFETY: the launch promises one element behind each pointer.
        unsafe { *to += *from + amount }
    };
}

kernel! {
    unsafe fn symbols(#[symbol] factor: &[u32], #[symbol] product: &mut [u32], #[symbol] previous: &out [u32]);
    cuda = MODULE.clone();
    host = |factor, product, previous| {
        previous[0] = product[0];
        product[0] *= factor[0];
    };
}

#[tokio::test]
async fn a_kernel_takes_scalars() -> Result<()> {
    let (flow, to) = (Runtime::new().await?.flow(), Data::unwritten(4)?);
    let call: Call<'_> = scalars(1, &Scalar::new(2.5), Pair { low: 4, high: 7 }, true, &to);
    flow.launch(call, Grid::over(1))?;
    assert_eq!(contents(&to).await?, [1, 2, 3, 1]);
    Ok(())
}

#[tokio::test]
async fn a_kernel_takes_slices() -> Result<()> {
    let flow = Runtime::new().await?.flow();
    let (from, changed, written, total) =
        (Data::from([2, 3]), Data::from([5]), Data::unwritten(1)?, Data::from([7]));
    from.freeze();
    flow.launch(slices(&from, &changed, &written, &total), Grid::over(1))?;
    assert_eq!(
        [contents(&changed).await?, contents(&written).await?, contents(&total).await?],
        [[10], [3], [9]]
    );
    Ok(())
}

#[tokio::test]
async fn a_kernel_takes_tiles() -> Result<()> {
    let (flow, x) = (Runtime::new().await?.flow(), Data::from_iter(2..10).reshape([2, 4])?);
    let column = |at: usize| Data::tile(&x, .., at..=at);
    flow.launch(tiles(&column(0)?, &column(1)?, &column(2)?, &column(3)?), Grid::over(1))?;
    assert_eq!(contents(&x).await?, [2, 6, 2, 7, 6, 42, 6, 15]);
    Ok(())
}

#[tokio::test]
async fn a_kernel_takes_pointers() -> Result<()> {
    let (flow, from, to) = (Runtime::new().await?.flow(), Data::from([1]), Data::from([20]));
    let call: UncheckedCall<'_> = pointers(&from, &to, 300);
    // SAFETY: both have one element.
    unsafe { flow.launch_unchecked(call, Grid::over(1)) }?;
    assert_eq!(contents(&to).await?, [321]);
    Ok(())
}

#[tokio::test]
async fn a_kernel_takes_symbols() -> Result<()> {
    let (flow, product, previous) = (Runtime::new().await?.flow(), Data::from([5]), Data::unwritten(1)?);
    flow.launch(symbols(&Data::from([3]), &product, &previous), Grid::over(1))?;
    assert_eq!([contents(&product).await?, contents(&previous).await?], [[15], [5]]);
    Ok(())
}

#[tokio::test]
async fn each_line_of_a_kernel_is_optional() -> Result<()> {
    // SAFETY, for all of them: `twice` checks its length, and the other CUDA code does nothing.
    kernel! { unsafe fn nothing(); }
    kernel! { unsafe fn only_entry(); entry = "absent"; }
    kernel! { unsafe fn only_cuda(); cuda = "__global__ void only_cuda() {}"; }
    kernel! { unsafe fn only_host(x: &mut [u32]); host = |x| x[0] += 1; }
    kernel! { unsafe fn r#loop(); cuda = String::from("__global__ void loop() {}"); host = || (); }
    kernel! { unsafe fn all(x: &mut [u32]); cuda = MODULE.clone(); entry = "twice<unsigned>"; host = |x| x[0] *= 2; }

    let runtime = Runtime::new().await?;
    let (flow, x, one) = (runtime.flow(), Data::from([2]), Grid::over(1));
    let kernel: Kernel = all::kernel();
    runtime.prepare(kernel).await?;
    flow.on(Place::host()).launch(only_host(&x), one)?;
    flow.launch(all(&x), one)?;
    flow.launch(r#loop(), one)?.await?;
    assert_eq!((kernel.name(), contents(&x).await?), ("all", vec![6]));

    assert_eq!(
        [nothing(), only_entry()].map(|call| kind(flow.launch(call, one))),
        [Some(ErrorKind::Unsupported); 2]
    );
    let without_a_twin = (runtime.backend() == Backend::Host).then_some(ErrorKind::Unsupported);
    assert_eq!(kind(async { flow.launch(only_cuda(), one)?.await }.await), without_a_twin);
    Ok(())
}

async fn mapped<T: Element>(flow: &Flow, call: MapCall<'_, T>) -> Result<Vec<T>> {
    let out = Data::unwritten([2, 2])?;
    flow.map(call, &out)?;
    contents(&out).await
}

// SAFETY, for all functions of `map!`: the expressions are plain arithmetic.

map! {
    /// Attributes go on the function.
    #[must_use = "it has to be mapped"]
    pub unsafe fn affine(scale: u32, x: [u32], offset: &u32) -> u32;
    cuda = "scale * x + offset";
    host = |scale, x, offset| scale * x + offset;
}

const RANK: usize = 2;

map! {
    pub(crate) unsafe fn position(#[index] i: usize, #[index] at: [usize; 2], #[index] again: [usize; RANK],) -> [u32; 3];
    cuda = "{u32(i), u32(at[0]), u32(again[1])}";
    host = |i, at, again| [i as u32, at[0] as u32, again[1] as u32];
}

fn swapped_twin(pair: Pair) -> Pair {
    Pair { low: pair.high, high: pair.low }
}

map! {
    unsafe fn swapped(pair: [Pair]) -> Pair;
    prelude = "struct Pair { u32 low, high; };";
    cuda = "{pair.high, pair.low}";
    host = swapped_twin;
}

map! {
    pub(super) unsafe fn turned(z: Complex<f32>, re: f16, im: bf16,) -> Complex<f32>;
    cuda = "{z.im + re, z.re + im}";
    host = |z, re, im| Complex { re: z.im + re.to_f32(), im: z.re + im.to_f32() };
}

#[tokio::test]
async fn a_map_takes_values_arrays_and_single_elements() -> Result<()> {
    let runtime = Runtime::new().await?;
    runtime.prepare(affine::kernel()).await?;
    let (flow, x, offset) = (runtime.flow(), Data::from([1, 2, 3, 4]).reshape([2, 2])?, Data::from([5]));
    assert_eq!(mapped(&flow, affine(10, &x, &offset)).await?, [15, 25, 35, 45]);
    assert_eq!(mapped(&flow, affine(&Scalar::new(2), &x, &offset)).await?, [7, 9, 11, 13]);
    Ok(())
}

#[tokio::test]
async fn a_map_takes_indices() -> Result<()> {
    let flow = Runtime::new().await?.flow();
    assert_eq!(mapped(&flow, position()).await?, [[0, 0, 0], [1, 0, 1], [2, 1, 0], [3, 1, 1]]);
    Ok(())
}

#[tokio::test]
async fn a_map_takes_structs_halves_and_complex_numbers() -> Result<()> {
    let (flow, pairs) = (Runtime::new().await?.flow(), Data::from([Pair { low: 1, high: 2 }; 4]));
    assert_eq!(mapped(&flow, swapped(&pairs.reshape([2, 2])?)).await?, [Pair { low: 2, high: 1 }; 4]);
    let call = turned(Complex { re: 1.0, im: 2.0 }, f16::from_f32(0.5), bf16::from_f32(0.25));
    assert_eq!(mapped(&flow, call).await?, [Complex { re: 2.5, im: 1.25 }; 4]);
    Ok(())
}

#[tokio::test]
async fn each_line_of_a_map_is_optional() -> Result<()> {
    map! { unsafe fn nothing() -> u8; }
    map! { unsafe fn only_prelude() -> u8; prelude = "struct Unused {};"; }
    map! { unsafe fn only_cuda() -> u8; cuda = "7"; }
    map! { unsafe fn only_host() -> u8; host = || 8; }
    map! { unsafe fn r#loop() -> u8; cuda = "9"; host = || 9; }

    let runtime = Runtime::new().await?;
    let flow = runtime.flow();
    assert_eq!(mapped(&flow.on(Place::host()), only_host()).await?, [8; 4]);
    assert_eq!(mapped(&flow, r#loop()).await?, [9; 4]);
    for call in [nothing(), only_prelude()] {
        assert_eq!(kind(mapped(&flow, call).await), Some(ErrorKind::Unsupported));
    }
    let without_a_twin =
        if runtime.backend() == Backend::Host { Err(ErrorKind::Unsupported) } else { Ok(vec![7; 4]) };
    assert_eq!(mapped(&flow, only_cuda()).await.map_err(|error| error.kind()), without_a_twin);
    Ok(())
}

/// A user's macro hands names, types and expressions on as single tokens.
macro_rules! for_a_type {
    ($vis:vis $kernel:ident, $map:ident, $type:ty, $entry:expr) => {
        cutask::kernel! {
            // SAFETY: `twice` checks its length.
            $vis unsafe fn $kernel(x: &mut [$type]);
            cuda = MODULE.clone();
            entry = $entry;
            host = |x| x[0] += x[0];
        }
        cutask::map! {
            $vis unsafe fn $map(x: [$type], y: $type, z: &$type) -> $type;
            cuda = "x + y + z";
            host = |x, y, z| x + y + z;
        }
    };
}

for_a_type!(pub twice_f32, sum_f32, f32, "twice<float>");

#[tokio::test]
async fn both_can_be_called_from_a_macro() -> Result<()> {
    let (flow, x) = (Runtime::new().await?.flow(), Data::from([1.5]));
    flow.launch(twice_f32(&x), Grid::over(1))?;
    flow.map(sum_f32(&x, 10.0, &Data::from([100.0])), &x)?;
    assert_eq!(contents(&x).await?, [113.0]);
    Ok(())
}
