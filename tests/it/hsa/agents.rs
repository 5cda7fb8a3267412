//! Starting the runtime, and what it says about the simulator's topology.

use std::ffi::{CStr, c_char, c_int};

use tracing_roctx::hsa::{AgentKind, Queue, Runtime, Segment, Signal};

use crate::hsa::rig::{Rig, agents_of, is_mapped, sim};
use crate::support::driver::Driver;
use crate::support::gpu::Sim;
use crate::support::{Child, c_library, required_path};

#[test]
fn a_switched_off_crate_loads_nothing() {
    Child::new().env("TRACING_ROCTX", "off").run(|| {
        let error = Runtime::start().unwrap_err();
        assert!(error.is_unavailable() && error.to_string().contains("TRACING_ROCTX is off"));
        assert!(!is_mapped("libhsa-runtime64"));
    });
}

#[test]
fn a_library_that_is_not_hsa_is_named() {
    let impostor = c_library("tests/standins/tracers/bridge.c", "libhsa-runtime64.so.1", &[]);
    Child::new().env("LD_PRELOAD", impostor).run(|| {
        let error = Runtime::start().unwrap_err();
        assert!(error.is_unavailable(), "{error}");
        assert!(error.to_string().contains("libhsa-runtime64.so.1: has no symbol hsa_init"));
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_failed_start_quotes_amd() {
    // With this the simulator has no driver to show, whatever the machine has.
    sim("no driver").under(["env", "SIMGPU_TOPOLOGY=/nonexistent"]).run(|| {
        let error = Runtime::start().unwrap_err();
        assert!(error.is_unavailable());
        assert!(error.to_string().starts_with("hsa_init: HSA_STATUS_ERROR"), "{error}");
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn the_runtime_runs_until_its_last_user_is_gone() {
    sim("counts").run(|| {
        let (first, second) = (Runtime::start().unwrap(), Runtime::start().unwrap());
        let driver = Driver::new(&first);
        let agent = first.agents().unwrap().remove(0);
        let signal = Signal::new(&second, 7).unwrap();
        drop((first, second));
        assert!(!agent.name().unwrap().is_empty());
        drop(agent);
        assert!(driver.is_started());
        assert_eq!(signal.load(), 7);
        drop(signal);
        assert!(!driver.is_started());

        assert_eq!(Runtime::start().unwrap().agents().unwrap().len(), 2);
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn the_clock_is_boottime() {
    fn boottime_ns() -> u64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is valid.
        unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
    sim("clock").run(|| {
        let runtime = Runtime::start().unwrap();
        assert_eq!(runtime.version().unwrap(), (1, 1));
        assert_eq!(runtime.ticks_per_second(), 1_000_000_000);
        assert!([boottime_ns(), runtime.now_ns().unwrap(), boottime_ns()].is_sorted());
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn agents_are_described_as_the_driver_has_them() {
    sim("agents").gpus(2).run(|| {
        let runtime = Runtime::start().unwrap();
        let [cpu, _, gpu] = runtime.agents().unwrap().try_into().unwrap();

        assert_eq!((gpu.kind(), gpu.node()), (AgentKind::Gpu, 2));
        assert_eq!(gpu.name().unwrap(), "gfx90a");
        assert_eq!(gpu.product().unwrap().unwrap(), "Simulated GPU");
        assert_eq!(gpu.pci_address().unwrap().unwrap(), "0000:02:00.0");
        assert_eq!(gpu.isa().unwrap().unwrap(), "amdgcn-amd-amdhsa--gfx90a:sramecc-:xnack-");
        assert_eq!((gpu.compute_units().unwrap(), gpu.wavefront_size().unwrap()), (104, Some(64)));
        let caches: Vec<_> = gpu.caches().unwrap().iter().map(|c| (c.level, c.bytes)).collect();
        assert_eq!(caches, [(1, 16 << 10), (2, 8 << 20)]);

        assert_eq!((cpu.kind(), cpu.node()), (AgentKind::Cpu, 0));
        assert_eq!((cpu.isa().unwrap(), cpu.pci_address().unwrap()), (None, None));
        assert_eq!((cpu.wavefront_size().unwrap(), cpu.hip_ordinal().unwrap()), (None, None));
        assert_eq!(cpu.caches().unwrap(), []);

        assert_eq!(runtime.agent(gpu.raw()).unwrap().node(), 2);
        assert!(runtime.agent(8).unwrap_err().is_invalid());
        assert!(!is_mapped("libamdhip64"));
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn pools_and_regions_are_described() {
    sim("memory").run(|| {
        let [cpu, gpu] = Runtime::start().unwrap().agents().unwrap().try_into().unwrap();
        for list in [gpu.memory_pools().unwrap(), gpu.regions().unwrap()] {
            let video = list[0];
            assert_eq!((video.segment, video.bytes), (Segment::Global, 16 << 30));
            assert_eq!((video.granule, video.is_fine_grained), (Some(4096), false));
            let lds = list.iter().find(|memory| memory.segment == Segment::Group).unwrap();
            assert_eq!((lds.bytes, lds.granule), (64 << 10, None));
        }
        assert!(gpu.memory_pools().unwrap().iter().all(|pool| !pool.holds_kernel_arguments));
        for list in [cpu.memory_pools().unwrap(), gpu.regions().unwrap()] {
            let for_arguments = list.iter().filter(|memory| memory.holds_kernel_arguments);
            assert_eq!(for_arguments.map(|m| m.is_fine_grained).collect::<Vec<_>>(), [true]);
        }
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn an_executable_lists_its_kernels() {
    sim("kernels").run(|| {
        let [share, work] = Rig::new().kernels.try_into().unwrap();
        assert_eq!((&*work.name, &*work.symbol, work.lds_bytes), ("work", "work.kd", 0));
        assert_eq!(share.name, "demo::share(int*, long)");
        assert_eq!(share.symbol, "_ZN4demo5shareEPil.kd");
        assert_eq!((share.argument_bytes, share.lds_bytes, share.scratch_bytes), (16, 1024, 0));
        assert!(share.object != 0 && share.object != work.object);
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_queue_is_described_and_bad_ones_are_refused() {
    sim("queue").run(|| {
        let Rig { driver, cpu, gpu, mut queue, .. } = Rig::unprofiled(0);
        assert_eq!((queue.capacity(), queue.agent()), (4096, &gpu));
        assert!(!queue.is_single_producer() && !queue.is_profiled());
        queue.enable_profiling().unwrap();
        assert!(queue.is_profiled());

        let other = driver.queue(&gpu);
        // SAFETY: each pointer is null or a live queue.
        unsafe {
            assert_eq!(Queue::from_raw(&gpu, other).unwrap().id(), queue.id() + 1);
            assert!(Queue::from_raw(&cpu, other).unwrap_err().is_invalid());
            assert!(Queue::from_raw(&gpu, std::ptr::null_mut()).unwrap_err().is_invalid());
        }
    });
}

/// The PCI address of each of HIP's devices, from HIP itself.
fn hip_devices() -> Vec<String> {
    let file = required_path("TEST_HIP_DIR").join("lib/libamdhip64.so");
    // SAFETY: the type is that of HIP's header, and the buffer is as long as is said.
    unsafe {
        let hip = Box::leak(Box::new(libloading::Library::new(file).unwrap()));
        let get = hip.get::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(
            "hipDeviceGetPCIBusId",
        );
        let get = *get.unwrap();
        let address = |ordinal| {
            let mut text = [0; 32];
            let found = get(text.as_mut_ptr(), 32, ordinal) == 0;
            found.then(|| CStr::from_ptr(text.as_ptr()).to_str().unwrap().to_owned())
        };
        (0..).map_while(address).collect()
    }
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn ordinals_are_those_of_the_real_hip() {
    const HIP: &str = "HIP_VISIBLE_DEVICES";
    const CUDA: &str = "CUDA_VISIBLE_DEVICES";
    const ROCR: &str = "ROCR_VISIBLE_DEVICES";
    type Variables = &'static [(&'static str, &'static str)];
    // With the nodes that HIP should end up with, in its order.
    let cases: [(Variables, &[u32]); 15] = [
        (&[], &[1, 2, 3]),
        (&[(HIP, "2,0")], &[3, 1]),
        (&[(CUDA, "1")], &[2]),
        (&[(HIP, "2"), (CUDA, "1")], &[3]),
        (&[(HIP, ""), (CUDA, "1")], &[]),
        (&[(ROCR, "2,0")], &[3, 1]),
        (&[(ROCR, "2,0,1"), (HIP, "2,0")], &[2, 3]),
        (&[(HIP, "1,1,0")], &[2, 1]),
        (&[(HIP, "1,7,0")], &[2]),
        (&[(HIP, "1, 0")], &[2]),
        (&[(HIP, "01")], &[]),
        (&[(HIP, "-1")], &[]),
        (&[(HIP, "\"2,1\"")], &[3, 2]),
        (&[(HIP, "GPU-0000000000000003,0")], &[3, 1]),
        (&[("GPU_DEVICE_ORDINAL", "1")], &[1, 2, 3]),
    ];
    for (variables, nodes) in cases {
        let sim = Sim::bare(variables).gpus(3).under(["env", "-u", CUDA]);
        let settings = variables.iter().map(|(name, value)| format!("{name}={value}"));
        sim.under(settings).run(|| {
            let of_hip = hip_devices();
            let mut gpus = agents_of(&Runtime::start().unwrap(), AgentKind::Gpu);
            for gpu in &gpus {
                let address = gpu.pci_address().unwrap().unwrap();
                let ordinal = of_hip.iter().position(|seen| *seen == address);
                assert_eq!(gpu.hip_ordinal().unwrap(), ordinal.map(|at| at as u32), "{of_hip:?}");
            }
            gpus.retain(|gpu| gpu.hip_ordinal().unwrap().is_some());
            gpus.sort_by_key(|gpu| gpu.hip_ordinal().unwrap());
            assert_eq!(gpus.iter().map(|gpu| gpu.node()).collect::<Vec<_>>(), nodes);
        });
    }
}
