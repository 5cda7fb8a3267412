"""Prints the GPU time of each span path in a folder of rocprofv3's CSV files, with pandas.

It is what the reader is compared with, so it loads only the columns that it needs.
"""

import sys
from pathlib import Path

import pandas as pd

START, END, THREAD, ID = "Start_Timestamp", "End_Timestamp", "Thread_Id", "Correlation_Id"


def load_ranges(file: Path) -> pd.DataFrame:
    """The ranges by their starts, each with its depth."""
    ranges = pd.read_csv(
        file, usecols=["Function", THREAD, ID, START, END], dtype={"Function": "category"}
    ).sort_values(START, ignore_index=True)
    ranges["depth"] = 0
    for _, own in ranges.groupby(THREAD):
        ended = own[END].sort_values().searchsorted(own[START], side="right")
        ranges.loc[own.index, "depth"] = pd.RangeIndex(len(own)) - ended
    return ranges


def main(folder: Path) -> None:
    ranges = load_ranges(folder / "1_marker_api_trace.csv")
    calls_file = folder / "1_hip_api_trace.csv"
    columns = [ID, THREAD, START]
    calls = pd.read_csv(calls_file, usecols=columns) if calls_file.exists() else ranges[columns]
    kernels = pd.read_csv(
        folder / "1_kernel_trace.csv",
        usecols=["Kernel_Name", ID, START, END],
        dtype={"Kernel_Name": "category"},
    )
    kernels["ns"] = kernels.pop(END) - kernels.pop(START)
    kernels = kernels.merge(calls, on=ID).sort_values(START, ignore_index=True)

    levels: list[str] = []
    for depth, level in ranges.groupby("depth"):
        around = pd.merge_asof(kernels[[THREAD, START]], level, on=START, by=THREAD)
        levels.append(f"level {depth}")
        kernels[levels[-1]] = around["Function"].where(kernels[START] <= around[END])
    by_kernel = kernels.groupby([*levels, "Kernel_Name"], observed=True, dropna=False)["ns"].sum()
    by_path = by_kernel.groupby(levels, observed=True, dropna=False).sum().reset_index()
    for *path, ns in by_path.itertuples(index=False):
        print("/".join(name for name in path if isinstance(name, str)), ns)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
