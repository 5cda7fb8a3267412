//! What a summary costs on top of AMD's decoder, which is found as `Decoder::load` finds it.
//!
//! `cargo bench --features thread-trace --bench thread_trace -- TRACE.att [TABLE.csv]`
//!
//! `BENCH_REPEAT=N` lengthens the trace by repeating its tokens, and `BENCH_ROUNDS=N` sets the
//! number of runs. To count instructions, give callgrind `--toggle-collect='*run_bare*'`, and then
//! `--toggle-collect='*run_summary*'`.

fn main() {
    #[cfg(all(target_os = "linux", feature = "thread-trace"))]
    bench::main();
}

#[cfg(all(target_os = "linux", feature = "thread-trace"))]
mod bench {
    use std::ffi::c_void;
    use std::hint::black_box;
    use std::time::{Duration, Instant};

    use tracing_roctx::thread_trace::{
        Address, CodeTable, Decoder, InstructionText, NoText, Trace,
    };

    /// The address, and the code object's id.
    #[repr(C)]
    struct Pc(u64, u64);

    type Parse = unsafe extern "C" fn(
        unsafe extern "C" fn(*mut *const u8, *mut u64, &mut Input<'_>) -> u64,
        extern "C" fn(u32, *const c_void, u64, &mut Input<'_>) -> u32,
        unsafe extern "C" fn(*mut u8, *mut u64, *mut u64, Pc, &mut Input<'_>) -> u32,
        &mut Input<'_>,
    ) -> u32;

    struct Input<'a> {
        bytes: &'a [u8],
        text: &'a dyn InstructionText,
    }

    unsafe extern "C" fn lend(start: *mut *const u8, size: *mut u64, input: &mut Input<'_>) -> u64 {
        let bytes = std::mem::take(&mut input.bytes);
        // SAFETY: the decoder passes two places to write to.
        unsafe { (*start, *size) = (bytes.as_ptr(), bytes.len() as u64) };
        bytes.len() as u64
    }

    extern "C" fn ignore(_: u32, _: *const c_void, _: u64, _: &mut Input<'_>) -> u32 {
        0
    }

    unsafe extern "C" fn look_up(
        buffer: *mut u8,
        size: *mut u64,
        room: *mut u64,
        Pc(address, code_object): Pc,
        input: &mut Input<'_>,
    ) -> u32 {
        let Some(line) = input.text.instruction(Address { code_object, address }) else { return 3 };
        // SAFETY: the sizes are places to write to, and `buffer` has `room` bytes.
        unsafe {
            if room.replace(line.text.len() as u64) < line.text.len() as u64 {
                return 2;
            }
            buffer.copy_from_nonoverlapping(line.text.as_ptr(), line.text.len());
            *size = line.size.into();
        }
        0
    }

    /// The least that a caller can do: every record is thrown away.
    #[inline(never)]
    fn run_bare(parse: Parse, bytes: &[u8], text: &dyn InstructionText) {
        // SAFETY: the callbacks are those of the decoder's header, and zeroes follow `bytes`.
        assert_eq!(unsafe { parse(lend, ignore, look_up, &mut Input { bytes, text }) }, 0);
    }

    #[inline(never)]
    fn run_summary(decoder: &Decoder, trace: &Trace, text: &dyn InstructionText) -> [u64; 2] {
        let kernels = black_box(decoder.summarize(trace, text).unwrap()).kernels;
        [
            kernels.iter().map(|kernel| kernel.instructions.hits).sum(),
            kernels.iter().map(|kernel| kernel.addressed_instructions).sum(),
        ]
    }

    pub fn main() {
        let mut files = std::env::args().skip(1).filter(|word| !word.starts_with("--"));
        let Some(file) = files.next() else {
            return println!("thread_trace: nothing measured; pass TRACE.att [TABLE.csv]");
        };
        let table = files.next().map(|file| CodeTable::read(file).unwrap());
        let text = table.as_ref().map_or(&NoText as &dyn InstructionText, |table| table);
        let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());

        let original = std::fs::read(file).unwrap();
        let (header, tokens) = original.split_at(8);
        let padded = [header, &tokens.repeat(setting("BENCH_REPEAT", 1)), &[0; 8]].concat();
        let bytes = &padded[..padded.len() - 8];
        let trace = Trace::new(bytes.to_vec()).unwrap();
        let decoder = Decoder::load().unwrap();
        // SAFETY: the library is loaded already, and `Parse` is the function's type.
        let parse = unsafe {
            let library = libloading::Library::new(decoder.library()).unwrap();
            *library.get::<Parse>(c"rocprof_trace_decoder_parse_data").unwrap()
        };

        let (mut bare, mut ours, mut counts) = (Duration::MAX, Duration::MAX, [0; 2]);
        // The first parse of a process builds the decoder's tables.
        let _ = decoder.visit(&trace, text, |_| {}).unwrap();
        for _ in 0..setting("BENCH_ROUNDS", 200) {
            let start = Instant::now();
            run_bare(parse, bytes, text);
            let middle = Instant::now();
            counts = run_summary(&decoder, &trace, text);
            ours = ours.min(middle.elapsed());
            bare = bare.min(middle - start);
        }
        let [executed, addressed] = counts;
        let extra = (ours.as_secs_f64() / bare.as_secs_f64() - 1.0) * 100.0;
        println!("{} bytes, {executed} instructions, {addressed} with an address", bytes.len());
        println!("best times: decoder alone {bare:.2?}, with summary {ours:.2?} ({extra:+.1}%)");
    }
}
