//! The OpenTelemetry example.

#[path = "../../../examples/otel_gpu_totals.rs"]
#[allow(dead_code, clippy::duplicate_mod, reason = "an example has its own `main` and `hip`")]
mod example;

use opentelemetry::KeyValue;

use crate::support::gpu::{Sim, Source};

fn value(attributes: &[KeyValue], key: &str) -> String {
    attributes.iter().find(|pair| pair.key.as_str() == key).expect(key).value.to_string()
}

fn each_request_is_exported_with_its_one_total(source: Source) {
    Sim::new(source).run(|| {
        let mut found = Vec::new();
        for span in example::serve(&[1, 30, 1000]) {
            let [total] = &span.events[..] else { panic!("{span:?}") };
            let [kernels, time] =
                ["gpu.kernels", "gpu.time_ns"].map(|key| value(&total.attributes, key));
            found.push([value(&span.attributes, "tokens"), kernels, time]);
        }
        found.sort();
        assert_eq!(
            found,
            [["1", "1", "50000"], ["1000", "1000", "50000000"], ["30", "30", "1500000"]]
        );
    });
}
on_every_source!(each_request_is_exported_with_its_one_total);
