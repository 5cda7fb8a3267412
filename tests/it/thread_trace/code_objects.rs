//! Instruction text from the real comgr.

use tracing_roctx::thread_trace::{Address, CodeObject, InstructionText, Placement};

use crate::support::{Child, required_path};
use crate::thread_trace::fixtures::*;

pub fn with_comgr(body: impl FnOnce()) {
    Child::new().env("ROCM_PATH", required_path("TEST_HIP_DIR")).run(body);
}

fn load(placement: Placement) -> CodeObject {
    CodeObject::new(code_object("gfx1100"), placement).unwrap()
}

#[test]
#[ignore = "needs comgr in TEST_HIP_DIR"]
fn a_code_object_gives_text_sizes_and_names() {
    with_comgr(|| {
        const BASE: u64 = 0x7000_0000_0000;
        let objects = vec![load(Placement::LoadedAt(BASE)), load(Placement::Id(2))];
        for (at, text, size) in lines() {
            for at in [at, Address { code_object: 0, address: BASE + at.address }] {
                let line = objects.instruction(at).unwrap();
                assert_eq!((&*line.text, line.size), (text, size));
                assert_eq!(objects.kernel_symbol(at).unwrap(), SYMBOL);
            }
        }
        for (code_object, address) in [(2, 0x15fc), (2, 0x161c), (3, 0x1600), (0, 0x1600)] {
            let at = Address { code_object, address };
            assert_eq!((objects.instruction(at), objects.kernel_symbol(at)), (None, None));
        }
    });
}

#[test]
#[ignore = "needs comgr in TEST_HIP_DIR"]
fn a_blank_header_needs_only_a_target() {
    with_comgr(|| {
        let mut elf = code_object("gfx1100");
        elf[5..40].fill(0);
        elf[48..60].fill(0);
        elf.truncate(elf.len() - 28);
        // The note's size.
        elf[64 * 5 + 32] = 0;
        assert_says(CodeObject::new(elf.clone(), Placement::Id(2)).unwrap_err(), &["for_target"]);
        let object = CodeObject::for_target(elf, Placement::Id(2), "gfx1100").unwrap();
        assert_eq!(object.instruction(ENTRY).unwrap().text, CODE[0].0);
    });
}

#[test]
#[ignore = "needs comgr in TEST_HIP_DIR"]
fn a_directory_without_tables_is_disassembled() {
    let decoder = standin();
    with_comgr(|| {
        let out = tempfile::tempdir().unwrap();
        for (process, target) in [("1", "gfx1100"), ("2", "gfx9999")] {
            let name = format!("{process}_9_shader_engine_0_1.att");
            write(out.path(), &name, trace_bytes(SCRIPT));
            let name = format!("{process}_{target}_code_object_id_2.out");
            write(out.path(), &name, code_object(target));
        }
        write(out.path(), "1_gfx1100_code_object_id_3.out", "never needed, so never read");
        let summary = decoder.summarize_path(out.path()).unwrap();
        let [known, unknown] = &summary.kernels[..] else { panic!("{summary}") };
        assert_eq!(known.hotspots[0].text.as_deref(), Some("s_waitcnt lgkmcnt(0)"));
        assert_eq!((known.addressed_instructions, unknown.addressed_instructions), (7, 0));
        assert_eq!(unknown.name.as_deref(), Some("scale(float*, int)"));
        assert_one(
            &summary.notes,
            &["2_gfx9999_code_object_id_2.out", "cannot disassemble gfx9999"],
        );
    });
}

#[test]
#[ignore = "needs comgr in TEST_HIP_DIR"]
fn damaged_code_objects_are_survived_on_several_threads() {
    with_comgr(|| {
        let work = |seed| {
            let (mut random, elf) = (fastrand::Rng::with_seed(seed), code_object("gfx1100"));
            let objects = (0..150)
                .flat_map(|_| CodeObject::new(mutated(&mut random, &elf), Placement::Id(2)));
            let decoded =
                |it: CodeObject| lines().filter_map(|line| it.instruction(line.0)).count();
            objects.map(decoded).sum::<usize>()
        };
        for thread in [1, 2, 3].map(|seed| std::thread::spawn(move || work(seed))) {
            assert!((100..150 * CODE.len()).contains(&thread.join().unwrap()));
        }
    });
}

#[test]
#[ignore = "needs comgr in TEST_HIP_DIR"]
fn reserved_sdwa_selectors_do_not_reach_llvm() {
    with_comgr(|| {
        let text = |words: [u32; 2]| {
            let mut elf = code_object("gfx942");
            elf[64 * 6..][..8].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
            let object = CodeObject::new(elf, Placement::Id(2)).unwrap();
            object.instruction(ENTRY).map(|line| line.text.into_owned())
        };
        let (add, compare, valid) = (0x0202_06f9, 0x7c84_06f9, 0x0606_0602);
        assert_says(text([add, valid]).unwrap(), &["v_add_f32_sdwa"]);
        // A comparison has a register's number where the others select their result.
        assert_says(text([compare, 0x0606_9802]).unwrap(), &["v_cmp_eq_f32_sdwa s[24:25]"]);
        for reserved in [1 << 8, 3 << 11, 1 << 16, 1 << 24] {
            assert_eq!(text([add, valid | reserved]), None);
        }
    });
}

#[test]
fn other_files_are_refused() {
    let for_the_cpu = std::fs::read(standin_file(LIBRARY, &[])).unwrap();
    for bytes in [Vec::new(), stats_csv().into(), code_object("gfx1100")[..200].into(), for_the_cpu]
    {
        let error = CodeObject::new(bytes, Placement::Id(2)).unwrap_err();
        assert!(error.is_invalid());
        assert_says(error, &["not a GPU code object: "]);
    }
}
