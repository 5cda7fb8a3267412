//! Collectives' time, against a model that looks at each nanosecond.

use super::*;

const PATHS: [&str; 4] = ["a", "a/b", "a/c", "d"];
const COLLECTIVE: &str = "ncclDevKernel_Generic(ncclDevComm*)";

#[test]
fn operations_in_any_order_give_the_models_exposed_time() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut operation = |_| {
            let (start_ns, longest) = (random.u64(1..600), random.choice([2, 20, 90]).unwrap());
            let name =
                random.choice([COLLECTIVE, COLLECTIVE, "gemm", "fill", "copy", "blit"]).unwrap();
            let kind = match name {
                "fill" => OperationKind::Fill,
                "copy" | "blit" => OperationKind::Copy,
                _ => OperationKind::Kernel,
            };
            let (end_ns, device) =
                (start_ns + random.u64(..longest), random.choice(DEVICES).unwrap());
            let op = RawOp {
                device,
                is_dispatch: name != "copy",
                ..RawOp::new(kind, Name::new(name), start_ns, end_ns)
            };
            (random.choice(PATHS).unwrap(), op)
        };
        let all: Vec<_> = (0..80).map(&mut operation).collect();
        let mut feed = Feed::new();
        all.iter().for_each(|(span, op)| feed.launch(span, 1, op));
        let report = feed.report(0);

        for (span, total) in PATHS
            .map(|it| (it, report.span(it).unwrap().total))
            .into_iter()
            .chain([("", report.total)])
        {
            let is_ours = |it: &&(&str, RawOp)| it.0.starts_with(span) && it.1.name.is_collective();
            let is_exposed = |&(device, ns): &(DeviceId, u64)| {
                let runs = |it: &&(_, RawOp)| {
                    it.1.device == device && (it.1.start_ns..it.1.end_ns).contains(&ns)
                };
                let hides =
                    |it: &(_, RawOp)| ["gemm", "fill", "blit"].contains(&it.1.name.as_str());
                all.iter().filter(runs).any(|it| is_ours(&it))
                    && !all.iter().filter(runs).any(hides)
            };
            let moments =
                DEVICES.into_iter().flat_map(|device| (0..700).map(move |ns| (device, ns)));
            assert_eq!(
                total.exposed_communication_ns,
                Some(moments.filter(is_exposed).count() as u64),
                "{seed} {span}"
            );
            let sum = all.iter().filter(is_ours).map(|it| it.1.duration_ns()).sum();
            assert_eq!(total.communication_ns, Some(sum), "{seed} {span}");
        }
    }
}
