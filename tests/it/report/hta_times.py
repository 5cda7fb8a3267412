"""Prints the busy, idle and non-compute microseconds that HTA finds in a folder of timelines."""

import sys

from hta.trace_analysis import TraceAnalysis


def main(folder: str) -> None:
    analysis = TraceAnalysis(trace_dir=folder)
    for _, row in analysis.get_temporal_breakdown(visualize=False).iterrows():
        idle = row["idle_time(us)"]
        print("=", row["kernel_time(us)"] - idle, idle, row["non_compute_time(us)"])


if __name__ == "__main__":
    main(sys.argv[1])
