//! Prints the GPUs that can be used, or why there are none.

use cutask::Probe;

fn main() {
    let probe = Probe::new();
    if let Some((major, minor)) = probe.driver_version() {
        println!("The driver supports CUDA {major}.{minor}.");
    }
    if let Some(why) = probe.unavailable() {
        println!("No GPU can be used: {why}.");
    }
    for device in probe.devices() {
        println!("{device}");
        if let Some((major, minor)) = device.compute_capability() {
            println!("  compute capability  {major}.{minor}");
        }
        println!("  memory              {} MiB", device.memory() >> 20);
        println!("  multiprocessors     {}", device.processors());
        println!("  shared memory       {} KiB per block", device.max_shared_memory() >> 10);
        println!("  features            {:?}", device.features());
    }
}
